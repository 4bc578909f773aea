"""Each way in which Slurm delays or ends a job gives its pod the right phase and reason."""

import pytest

from sluice.core import shipped
from sluice.lab import layout
from tests.e2e import harness as h

# It needs its image after the signal, and ends well, so only Slurm's word can fail the pod.
GRACEFUL = "trap '/bin/cat /etc/group; exit 0' TERM; while :; do sleep 999 & wait; done"
PARTITIONS = [{"name": "batch"}, {"name": "urgent", "settings": {"PriorityTier": 9}}]
PREEMPTION = {"PreemptType": "preempt/partition_prio", "PreemptMode": "REQUEUE"}


def running(name, **fields):
    h.apply(h.shell(name, GRACEFUL, **fields))
    return h.job_of(h.until_phase(name, "Running"))


def ending(name):
    body = h.until_phase(name, "Succeeded", "Failed")
    disrupted = h.condition(body, "DisruptionTarget").get("status") == "True"
    return body["status"]["phase"], body["status"].get("reason"), disrupted


def node_of(job):
    return h.slurm(f"squeue -h -j {job} -o %N")


@pytest.fixture(scope="module", autouse=True)
def overdue(demo_clusters):
    """Started first, as slurmctld looks at time limits only twice a minute."""
    h.slurm(f"scontrol update job={running('overdue')} EndTime=now+1")


def test_scancel():
    h.slurm(f"scancel {running('cancelled')}")
    assert ending("cancelled") == ("Failed", "Cancelled", False)
    assert "nogroup" in h.run("logs", "cancelled")


def test_a_container_hears_of_a_scancel_once():
    script = "trap 'echo TERM; n=1' TERM; echo up; until [ $n ]; do sleep 9 & wait; done"
    h.apply(h.shell("counting", f"{script}; sleep 1 & wait; sleep 1 & wait"))
    job = h.job_of(h.until_phase("counting", "Running"))
    h.until("its trap", lambda: h.run("logs", "counting"))
    h.slurm(f"scancel {job}")
    assert ending("counting")[1] == "Cancelled"
    assert h.run("logs", "counting").split().count("TERM") == 1


@pytest.mark.slow
def test_a_container_that_ignores_a_scancel_is_known_to_be_killed():
    h.apply(h.shell("deaf", "while :; do sleep 9; done"))
    h.slurm(f"scancel {h.job_of(h.until_phase('deaf', 'Running'))}")
    assert ending("deaf")[1] == "Cancelled"
    ended = h.container_state(h.get("pod", "deaf"))["terminated"]
    assert (ended["reason"], ended["exitCode"]) == ("Error", 137)


def test_a_scancel_of_a_queued_pod_stands():
    manifest = h.pod("unwanted", "true")
    manifest["metadata"]["annotations"] = {"slurm.sluice.dev/hold": "true"}
    h.apply(manifest)
    job = h.until("its job", lambda: h.job_of(h.get("pod", "unwanted")))
    h.slurm(f"scancel {job}")
    assert ending("unwanted") == ("Failed", "Cancelled", False)


@pytest.mark.slow
def test_a_pod_waits_out_a_partitions_maintenance():
    h.slurm("scontrol update partition=batch state=drain")
    try:
        h.apply(h.pod("patient", "true"))
        assert h.until("the event", lambda: h.event_messages("patient", "SubmitDeferred"))
    finally:
        h.slurm("scontrol update partition=batch state=up")
    assert ending("patient")[0] == "Succeeded"


@pytest.mark.slow
@pytest.mark.promise
@pytest.mark.parametrize("flags", [None, "ForceRequeueOnFail"], ids=["cancelled", "held"])
def test_a_pod_whose_launch_fails_runs_in_another_job(flags):
    prolog, trap = layout.SHARED / "prolog", layout.SHARED / "fail-once"
    prolog.write_text("#!/bin/sh\n! rm /shared/fail-once\n")
    prolog.chmod(0o755)
    trap.touch()
    assert h.plane(settings={"Prolog": "/shared/prolog", "PrologFlags": flags})["status"] == "True"
    try:
        body = h.finish(h.pod("unlucky", "true"))
        assert body["status"]["phase"] == "Succeeded"
        states = h.slurm(f"squeue -h -t all -n pod-{body['metadata']['uid']} -S i -o %T").split()
        assert len(states) == 2 and states[0] in ("CANCELLED", "FAILED")
    finally:
        h.plane(settings={"Prolog": None, "PrologFlags": None})
        for node in set(h.slurm("sinfo -hN -t drain -o %N").split()):
            h.slurm(f"scontrol update node={node} state=resume")


def test_a_requeued_pod_fails_and_leaves_no_job_behind():
    job = running("requeued")
    h.slurm(f"scontrol update job={job} Requeue=1; scontrol requeue {job}")
    assert ending("requeued") == ("Failed", "Requeued", True)
    assert h.job_state(job) == "CANCELLED"


def test_out_of_memory():
    greedy = h.shell(
        "greedy",
        "dd if=/dev/zero bs=300M count=1 | sleep 99",
        resources={"limits": {"memory": "100Mi"}},
    )
    # So that the job has room, and only the container's own limit can end it.
    roomy = h.pod("", "true", resources={"limits": {"memory": "400Mi"}})["spec"]["containers"]
    greedy["spec"]["initContainers"] = [roomy[0] | {"name": "roomy"}]
    ended = h.container_state(h.finish(greedy))["terminated"]
    assert (ended["reason"], ended["exitCode"]) == ("OOMKilled", 137)


def test_an_empty_dir_past_its_limit_evicts_the_pod():
    volumes = [{"name": "v", "emptyDir": {"sizeLimit": "1Mi"}}]
    script = f"head -c 2000000 /dev/zero > /v/big; {GRACEFUL}"
    h.apply(
        h.shell(
            "hoarder",
            script,
            volumeMounts=[{"name": "v", "mountPath": "/v"}],
            spec={"volumes": volumes},
        )
    )
    assert ending("hoarder") == ("Failed", "Evicted", False)


def test_a_killed_runner_takes_its_containers_along():
    job = running("orphaned")
    node = node_of(job)
    h.slurm(f"scancel --batch --signal=KILL {job}")
    assert ending("orphaned")[0] == "Failed"
    state = h.container_state(h.get("pod", "orphaned"))["terminated"]
    assert state["reason"] == "ContainerStatusUnknown"
    uid = h.get("pod", "orphaned")["metadata"]["uid"]
    assert uid not in h.on(node, "ps -o args= -u lab1 || true")


def test_the_time_limit():
    assert ending("overdue") == ("Failed", "DeadlineExceeded", True)
    assert "time limit" in h.get("pod", "overdue")["status"]["message"]


def test_a_queued_pod_has_slurms_reason_and_estimate():
    gate = h.Gate("-N2 --exclusive --time=60").wait("RUNNING")
    h.apply(h.pod("queued", "true"))
    try:
        h.until("the reason", lambda: "queued: " in h.get("pod", "queued")["status"]["message"])
        job = h.job_of(h.get("pod", "queued"))
        h.slurm(f"scontrol update job={job} StartTime=2099-01-01T12:00:00")
        h.until(
            "the estimate",
            lambda: "start at 2099-01-01" in h.get("pod", "queued")["status"]["message"],
        )
        body = h.get("pod", "queued")
        assert (body["status"]["phase"], h.container_state(body)["waiting"]["reason"]) == (
            "Pending",
            "Queued",
        )
        h.slurm(f"scontrol update job={job} StartTime=now")
    finally:
        gate.open()
    assert "message" not in h.until_phase("queued", "Succeeded")["status"]


def test_node_failure():
    node = node_of(running("stranded"))
    h.slurm(f"scontrol update node={node} state=down reason=test")
    try:
        assert ending("stranded") == ("Failed", "NodeFailure", True)
    finally:
        h.slurm(f"scontrol update node={node} state=resume")


def test_preemption():
    assert h.plane(partitions=PARTITIONS, settings=PREEMPTION)["status"] == "True"
    try:
        running("meek")
        gate = h.Gate("-p urgent -N2 --exclusive")
        assert ending("meek") == ("Failed", "Preempted", True)
        gate.open()
        gate.wait("COMPLETED")
    finally:
        h.run("apply", "--filename", shipped.EXAMPLES / "hpc.yaml")
        h.plane(settings=dict.fromkeys(PREEMPTION))
