"""A bridge that may run squeue once in five minutes, with its requests counted by slurmctld."""

import os
import re
import time

import pytest

from tests.e2e import harness as h
from tests.e2e.strict import centre

IDLE_SECONDS = int(os.environ.get("SLUICE_IDLE_SECONDS", "300"))
# What squeue, sinfo and `scontrol show` ask for.
LOOKS = "REQUEST_(?:JOB_INFO|JOB_USER_INFO|JOB_INFO_SINGLE|NODE_INFO|PARTITION_INFO)"
POLICY = {"runtime": {"modules": ["apptainer"]}}


def counted(what):
    """Requests of some kinds, or of a user."""
    counts = re.findall(rf"^\s*{what}\s+\(.*?count:(\d+)", centre.slurm("sdiag", "root"), re.M)
    return sum(map(int, counts))


def jobs_named(pod):
    name = f"pod-{pod['metadata']['uid']}"
    return centre.slurm(f"squeue --all -h -t all -n {name} -o %T", "root").split()


@pytest.fixture(scope="module")
def seldom(strict_site):
    with centre.attached("seldom", POLICY, squeueSeconds=300) as where:
        yield where


@pytest.fixture
def unpolled(seldom):
    """Gives the spec, and checks that nobody has listed jobs or nodes since."""
    before = counted("REQUEST_(?:JOB_INFO|JOB_USER_INFO|JOB_INFO_SINGLE|NODE_INFO)")
    assert before, "the bridge's first look"
    yield seldom
    assert counted("REQUEST_(?:JOB_INFO|JOB_USER_INFO|JOB_INFO_SINGLE|NODE_INFO)") == before


def test_a_short_pods_end_and_whole_log_show_with_no_squeue(unpolled):
    h.apply(h.shell("short", "seq 20000; exit 3", spec=unpolled))
    assert h.container_state(h.until_phase("short", "Failed"))["terminated"]["exitCode"] == 3
    assert h.run("logs", "short").split() == [str(n + 1) for n in range(20000)]
    h.run("delete", "pod", "short", "--timeout=30s")


def test_start_exec_and_deletion_need_no_squeue(unpolled):
    h.apply(h.idle("idle", spec=unpolled))
    assert h.until_phase("idle", "Running")["status"]["hostIP"]
    assert h.run("exec", "idle", "--", "echo", "here") == "here\n"
    h.run("delete", "pod", "idle", "--timeout=30s")


def test_a_queued_pod_is_deleted_with_no_squeue(seldom):
    later = h.pod("later", "true", spec=seldom)
    later["metadata"]["annotations"] = {"slurm.sluice.dev/begin": "now+1hour"}
    h.apply(later)
    pod = h.until_condition("pod", "later", "sluice.dev/Submitted", status="True") and h.get(
        "pod", "later"
    )
    h.run("delete", "pod", "later", "--timeout=30s")
    assert jobs_named(pod) == ["CANCELLED"]


@pytest.mark.slow
def test_with_no_pods_or_only_ended_ones_slurmctld_gets_no_request(strict_site):
    with centre.attached("idle", POLICY, squeueSeconds=3) as where:
        h.apply(h.pod("ended", "true", spec=where), h.idle("deleted", spec=where))
        h.until_phase("ended", "Succeeded")
        h.until_phase("deleted", "Running")
        h.run("delete", "pod", "deleted", "--timeout=30s")
        h.until("the jobs to end", lambda: not centre.slurm("squeue --all -h -u robot", "root"))
        # The last pod's arrival may still have a look under way.
        time.sleep(5)
        before = counted("robot")
        time.sleep(IDLE_SECONDS)
        assert counted("robot") == before > 0
