"""A bridge that may run squeue once in five minutes, with its requests counted by slurmctld."""

import os
import re
import time

import pytest

from tests.e2e import harness as h
from tests.e2e import indexed
from tests.e2e.strict import centre

IDLE_SECONDS = int(os.environ.get("SLUICE_IDLE_SECONDS", "300"))
# What squeue and `scontrol show` ask for.
LOOKS = "REQUEST_(?:JOB_INFO|JOB_USER_INFO|JOB_INFO_SINGLE|NODE_INFO)"


def counted(what):
    """Requests of some kinds, or of a user."""
    counts = re.findall(rf"^\s*{what}\s+\(.*?count:(\d+)", centre.slurm("sdiag", "root"), re.M)
    return sum(map(int, counts))


@pytest.fixture(scope="module")
def seldom(strict_site):
    with centre.attached("seldom", squeueSeconds=300) as where:
        yield where


@pytest.fixture
def unpolled(seldom):
    """Gives the spec, and checks that nobody has listed jobs or nodes since."""
    before = counted(LOOKS)
    assert before, "the bridge's first look"
    yield seldom
    assert counted(LOOKS) == before


def test_a_short_pods_end_and_whole_log_show_with_no_squeue(unpolled):
    h.apply(h.shell("short", "seq 20000; exit 3", spec=unpolled))
    assert h.container_state(h.until_phase("short", "Failed"))["terminated"]["exitCode"] == 3
    assert h.run("logs", "short").split() == [str(n + 1) for n in range(20000)]
    h.run("delete", "pod", "short", "--timeout=30s")


def test_start_exec_and_deletion_need_no_squeue(unpolled):
    h.apply(h.idle("idle", spec=unpolled))
    h.until_phase("idle", "Running")
    assert h.until("its node's address", lambda: h.get("pod", "idle")["status"].get("hostIP"), 10)
    assert h.run("exec", "idle", "--", "echo", "here") == "here\n"
    h.run("delete", "pod", "idle", "--timeout=30s")


def test_a_gang_runs_and_is_deleted_with_no_squeue(unpolled):
    script = "echo $RANK of $WORLD_SIZE; trap exit TERM; sleep 9999 & wait"
    h.apply(indexed.job("ranks", 2, script, indexed.GANG, spec=unpolled))
    _, last = indexed.pods_of("ranks", 2, "Running")
    assert h.run("exec", last["metadata"]["name"], "--", "sh", "-c", "echo $RANK") == "1\n"
    assert indexed.log(last) == "1 of 2"
    h.run("delete", "job", "ranks", "--cascade=foreground", "--timeout=30s")


def test_an_arrays_task_takes_exec_and_is_deleted_with_no_squeue(unpolled):
    h.apply(indexed.job("tasks", 4, "trap exit TERM; sleep 9999 & wait", spec=unpolled))
    for index, pod in enumerate(indexed.pods_of("tasks", 4, "Running")):
        assert "_" in h.job_of(pod)
        words = (pod["metadata"]["name"], "--", "sh", "-c", "echo $JOB_COMPLETION_INDEX")
        assert h.run("exec", *words) == f"{index}\n"
    h.run("delete", "job", "tasks", "--cascade=foreground", "--timeout=30s")


def test_queued_pods_are_deleted_with_no_squeue_and_spare_their_arrays_others(seldom):
    before, later = counted(LOOKS), {"slurm.sluice.dev/begin": "now+1hour"}
    body = indexed.job("later", 4, "true", spec=seldom)
    body["spec"]["template"]["metadata"] = {"annotations": later}
    body["spec"] |= {"backoffLimitPerIndex": 0, "backoffLimit": 9}
    h.apply(body)

    def submitted():
        pods = indexed.pods_of("later", 4, "Pending")
        return all("sluice.dev/job-id" in pod["metadata"]["annotations"] for pod in pods) and pods

    kept = h.until("their jobs", submitted)
    h.run("delete", "pod", kept.pop(1)["metadata"]["name"], "--timeout=30s")
    assert counted(LOOKS) == before
    queue = "squeue --all --sort=i -h -r -u robot -t pending -o %i"
    assert sorted(centre.slurm(queue, "root").split()) == sorted(map(h.job_of, kept))
    h.run("delete", "job", "later", "--cascade=foreground", "--timeout=30s")
    assert centre.slurm(queue, "root") == ""


@pytest.mark.slow
def test_an_image_that_a_job_pulls_arrives_with_no_squeue(strict_site):
    policy = {"images": {"bridgePullMiB": 0}, "spoolDir": "/scratch/robot/pulled"}
    with centre.attached("pulling", policy, squeueSeconds=300) as where:
        before = counted(LOOKS)
        assert h.output_of(h.pod("pulled", "echo", "here", spec=where)) == "here\n"
        assert counted(LOOKS) == before
        assert "pull-" in centre.slurm("squeue --all -h -t all -u robot -o %j", "root")
    centre.slurm("rm -rf /scratch/robot/pulled")


@pytest.mark.slow
def test_a_pod_that_waits_for_a_new_partition_makes_an_idle_bridge_look(strict_site):
    with (
        centre.configured("PrivateData=jobs"),
        centre.attached("looks", squeueSeconds=3) as where,
    ):
        centre.slurm("scontrol create PartitionName=fresh Nodes=ALL", "root")
        where["nodeSelector"]["sluice.dev/partition"] = "fresh"
        h.apply(h.pod("choosy", "true", spec=where))
        h.until("its Node", lambda: h.get("pod", "choosy")["spec"].get("nodeName"))


@pytest.mark.slow
def test_with_no_pods_or_only_ended_ones_slurmctld_gets_no_request(strict_site):
    with centre.attached("idle", squeueSeconds=3) as where:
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
