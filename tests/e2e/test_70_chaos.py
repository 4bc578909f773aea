"""A short chaos run: each kind of fault once, with a duplicate and a lost job planted."""

from benchmarks.chaos import running
from tests.e2e import harness as h


def test_the_checker_finds_what_was_planted_and_nothing_else():
    settings = running.Settings(seconds=150, fault_seconds=1, longest_work=8, faults=10, plant=True)
    run = running.Run(settings)
    findings, missed, _ = running.verdict(run)
    assert (findings, missed, len(run.planted)) == ([], set(), 2)
    assert len({fault.kind for fault in run.faults}) >= 9
    assert h.output_of(h.pod("after-chaos", "whoami")) == "lab1\n"
