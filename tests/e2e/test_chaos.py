"""Short chaos runs. Nothing in them repairs Slurm."""

import pytest

from tests.e2e import harness as h
from tests.e2e.chaos import running


@pytest.mark.slow
@pytest.mark.promise
def test_the_checker_finds_what_was_planted_and_nothing_else():
    """Each kind of fault once, with a duplicate and a lost job planted."""
    settings = running.Settings(
        seconds=170, fault_seconds=1, longest_work=8, faults=11, requeue=False, plant=True
    )
    run = running.Run(settings)
    findings, missed, _ = running.verdict(run)
    assert (findings, missed, len(run.planted)) == ([], set(), 2)
    assert len({fault.kind for fault in run.faults}) >= 10
    assert h.output_of(h.pod("after-chaos", *h.HOST_UID)) == "2001\n"
    h.slurm("scancel --user=lab1")  # The checker has judged any that are held.


@pytest.mark.slow
@pytest.mark.promise
@pytest.mark.timeout(1200, func_only=True)
def test_slurm_heals_from_twenty_crashes_under_a_stream_of_pods_and_plain_jobs():
    settings = running.Settings(
        seconds=600,
        fault_seconds=2,
        longest_work=8,
        faults=20,
        kinds=("kill slurmctld",),
        job_seconds=2,
    )
    run = running.Run(settings)
    findings, _, _ = running.verdict(run)
    assert (findings, len(run.faults)) == ([], 20)
    assert {piece.is_pod for piece in run.load.pieces if piece.ends} == {True, False}
