"""The files that tests/e2e/strict/test_history.py took from the lab's Slurm 24.11, with seed 1."""

import json
import pathlib

from tests.e2e.strict import history
from tests.unit.simulator.commands import sluice_sim

FILES = history.arguments(pathlib.Path(__file__).with_name("recorded"))


def errors(*words):
    partitions = json.loads(sluice_sim("run", *words, "-o", "json"))["partitions"]
    waits = [partitions[name]["recorded"] for name in ("wide", "serial", "gpu")]
    return [abs(wait["simulated_mean_wait_s"] / wait["mean_wait_s"] - 1) for wait in waits]


def test_each_partition_waits_as_it_really_did():
    assert max(errors(*FILES)) < 0.1


def test_that_takes_the_sites_own_settings():
    assert min(errors(*FILES[:4], "--policy", "easy")) > 0.3
