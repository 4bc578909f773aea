"""From a real Slurm's own files, the simulator gives the waits that its jobs had."""

import contextlib
import json
import os

import pytest

from tests.e2e import harness as h
from tests.e2e.strict import centre, history


@pytest.fixture
def busy_centre():
    """Slurm works out fair shares when it is reconfigured, so the accounts come first."""
    with contextlib.ExitStack() as stack:
        stack.callback(centre.slurm, history.RESTORE, "root")
        centre.slurm(history.PREPARE, "root")
        stack.enter_context(centre.configured(*history.SETTINGS))
        stack.callback(centre.slurm, f"scancel -p wide,serial,gpu; {history.WAIT}", "root")
        yield


@pytest.mark.slow
@pytest.mark.timeout(660)
def test_each_partitions_mean_wait_is_simulated_to_within_a_tenth(busy_centre, tmp_path):
    since, seed = centre.slurm("date +%FT%T"), int(os.environ.get("SLUICE_E2E_SEED", "1"))
    centre.slurm(history.submissions(seed), "root", timeout=120)
    centre.slurm(history.WAIT, "root", timeout=480)

    def has_all_jobs():
        for name, command in history.records(since).items():
            (tmp_path / name).write_text(centre.slurm(command, "root") + "\n")
        return (tmp_path / "sacct.txt").read_text().count("|COMPLETED|") >= history.JOBS

    h.until("the database to have every job", has_all_jobs, 30)
    done = h.sluice("sim", "run", *history.arguments(tmp_path), "-o", "json")
    partitions = json.loads(done.stdout)["partitions"]
    waits = {name: partition["recorded"] for name, partition in partitions.items()}
    assert waits.keys() == {"wide", "serial", "gpu"}
    assert sum(wait["jobs"] for wait in waits.values()) == history.JOBS
    for wait in waits.values():
        assert wait["mean_wait_s"] > 20, waits
        assert wait["simulated_mean_wait_s"] == pytest.approx(wait["mean_wait_s"], rel=0.1), waits
