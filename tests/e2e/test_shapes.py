"""Gangs, which are multi-node jobs, and job arrays."""

import contextlib

import pytest
import yaml

from sluice.core import shipped
from sluice.core.errors import SluiceError
from sluice.lab import layout
from tests.e2e import api
from tests.e2e import harness as h
from tests.e2e.indexed import GANG, job, log, pods_of

IDLE = "trap exit TERM; echo $JOB_COMPLETION_INDEX; sleep 9999 & wait"


@pytest.fixture(autouse=True)
def no_leftovers():
    yield
    h.run("delete", "jobs,pods", "--selector=test=e2e", "--cascade=foreground", "--timeout=60s")
    h.until("the groups' folders to go", lambda: not list(layout.SHARED.glob("sluice/*/groups/*")))
    h.until("an empty queue", lambda: not h.slurm("squeue -h"))


def example(name, program=None):
    body = yaml.safe_load((shipped.EXAMPLES / "jobs/mpi.yaml").read_text())
    body["metadata"] |= {"name": name, "labels": {"test": "e2e"}}
    command = body["spec"]["template"]["spec"]["containers"][0]["command"]
    command[-1] += program or ""
    return body


def exit_code(body):
    return h.container_state(body)["terminated"]["exitCode"]


def test_a_mistaken_annotation_is_refused_at_once():
    with pytest.raises(SluiceError, match="one of none, pmi2, pmix"):
        h.apply(job("wrong", 2, "true", GANG | {"sluice.dev/mpi": "mpich"}))
    with pytest.raises(SluiceError, match=r"Did you mean sluice\.dev/gang\?"):
        h.apply(job("wrong", 2, "true", {"sluice.dev/gangs": "true"}))


def test_an_all_reduce_runs_across_two_hosts():
    body = example("sum")
    body["spec"] |= {"completions": 4, "parallelism": 4}
    body["metadata"]["annotations"]["slurm.sluice.dev/ntasks-per-node"] = "2"
    h.apply(body)
    pods = pods_of("sum", 4, "Succeeded", "Failed")
    assert [log(body) for body in pods] == [f"rank {n} of 4: the sum is 10" for n in range(4)]
    assert {body["status"]["phase"] for body in pods} == {"Succeeded"}
    assert len({body["status"]["podIP"] for body in pods}) == 2
    (id_,) = {h.job_of(body) for body in pods}
    h.until("the job to complete", lambda: h.job_state(id_) == "COMPLETED")
    assert h.slurm(f"squeue -h -t all -j {id_} -o %D") == "2"


def test_when_a_rank_dies_the_gang_ends():
    dying = "import os, time\nos._exit(7) if world.rank else time.sleep(9999)\n"
    body = example("dying", dying)
    body["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = 1
    # So that Kubernetes does not delete the survivor, which would end it too.
    body["spec"] |= {"backoffLimit": 9, "backoffLimitPerIndex": 0}
    h.apply(body)
    survivor, dead = pods_of("dying", 2, "Failed")
    assert (exit_code(dead), h.condition(dead, "DisruptionTarget")) == (7, {})
    assert h.condition(survivor, "DisruptionTarget")["reason"] == "GangFailed"
    assert f"{dead['metadata']['name']}, rank 1" in survivor["status"]["message"]
    h.until("the job to fail", lambda: h.job_state(h.job_of(dead)) == "FAILED")


def test_ranks_know_each_other_and_a_deleted_one_takes_the_rest_with_it():
    facts = "$RANK $WORLD_SIZE $LOCAL_RANK $NODE_RANK $MASTER_ADDR $MASTER_PORT"
    script = f"touch /dev/shm/$RANK; echo {facts}; trap exit TERM; sleep 9999 & wait"
    annotations = GANG | {"slurm.sluice.dev/ntasks-per-node": "2"}
    resources = {"requests": {"cpu": "2", "memory": "1Gi"}}
    # With all but one CPU of a node taken, half of the gang would fit.
    blocker = h.Gate("-c7").wait("RUNNING")
    h.apply(job("four", 4, script, annotations, {"backoffLimitPerIndex": 0}, resources=resources))
    h.until("a reason", lambda: pods_of("four", 4, "Pending")[3]["status"]["message"])
    blocker.open()
    pods = pods_of("four", 4, "Running")
    names = [body["metadata"]["name"] for body in pods]
    addresses = [body["status"]["podIP"] for body in pods]
    assert addresses[0] == addresses[1] != addresses[2] == addresses[3]
    told = [h.until("its output", lambda: log(body)).split() for body in pods]  # noqa: B023
    for rank, words in enumerate(told):
        assert words == [str(rank), "4", str(rank % 2), str(rank // 2), addresses[0], told[0][5]]
    assert h.slurm(f"squeue -h -j {h.job_of(pods[0])} -o '%D %C %m'") == "2 8 2G"
    inside = h.run("exec", names[3], "--", "sh", "-c", "ls /dev/shm; grep four-1 /etc/hosts")
    assert inside.split() == ["2", "3", addresses[1], "four-1"]

    api.delete_pod("default", names[2], 30)
    h.until("the pod to go", lambda: not h.exists("pod", names[2]))
    for body in pods_of("four", 3, "Failed"):
        assert body["status"]["reason"] == "GangFailed"


@pytest.fixture
def short_kill_wait():
    """Slurm waits that long after it has told a step to end, however soon the tasks do."""
    assert h.plane(settings={"KillWait": 2})["status"] == "True"
    yield
    h.plane(settings={"KillWait": None})


def test_a_killed_runner_ends_its_gang(short_kill_wait):
    h.apply(job("killed", 2, IDLE, GANG, {"backoffLimitPerIndex": 0}))
    victim = pods_of("killed", 2, "Running")[1]
    host = h.condition(victim, "sluice.dev/Submitted")["message"].split()[-1].rstrip(".")
    pids = h.on(host, f"scontrol listpids {h.job_of(victim)}.0 | awk '$4 == 0 {{print $1}}'")
    h.on(host, f"kill -KILL {pids}")
    assert {body["status"]["reason"] for body in pods_of("killed", 2, "Failed")} == {"GangFailed"}


def test_no_rank_succeeds_unless_all_do():
    script = '[ "$RANK" = 0 ] || { trap "exit 3" USR1; echo up; sleep 9999 & wait; }'
    rule = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
    fields = {"backoffLimitPerIndex": 0, "podFailurePolicy": {"rules": [rule]}}
    h.apply(job("late", 2, script, GANG, fields))
    first, second = (body["metadata"]["name"] for body in pods_of("late", 2, "Running"))
    h.until("rank 0 to end", lambda: h.container_state(api.pod("default", first))["terminated"])
    h.until("rank 1 to listen", lambda: api.log("default", second))
    with contextlib.suppress(SluiceError):  # The session ends with the container.
        h.run("exec", second, "--", "kill", "-USR1", "1")
    assert [exit_code(h.until_phase(name, "Failed")) for name in (first, second)] == [0, 3]
    # Only rank 0 is made again, and must not wait for ever.
    reasons = [body["status"].get("reason") for body in pods_of("late", 3, "Failed")]
    assert set(reasons) == {"GangFailed", "GangIncomplete", None}


def test_a_pod_group_waits_until_it_is_whole():
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    # A PodGroup is only data. This is scheduler-plugins' kind, without its schema.
    definition = h.thing("CustomResourceDefinition", "podgroups.scheduling.x-k8s.io")
    definition["apiVersion"] = "apiextensions.k8s.io/v1"
    definition["metadata"]["annotations"] = {"api-approved.kubernetes.io": "unapproved"}
    definition["spec"] = {
        "group": "scheduling.x-k8s.io",
        "scope": "Namespaced",
        "names": {"kind": "PodGroup", "plural": "podgroups"},
        "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}],
    }
    h.apply(definition)
    h.run("wait", "--for=condition=Established", "crd/podgroups.scheduling.x-k8s.io")
    group = h.thing("PodGroup", "pair", "scheduling.x-k8s.io/v1alpha1", spec={"minMember": 2})
    group["metadata"]["annotations"] = {"slurmjob.slinky.slurm.net/timelimit": "7"}
    members = [
        h.shell(name, "echo $RANK", resources={"requests": {"cpu": cpus}})
        for name, cpus in (("pair-10", "1"), ("pair-9", "3"))
    ]
    for body in members:
        body["metadata"]["labels"]["scheduling.x-k8s.io/pod-group"] = "pair"
    h.apply(group, members[0])
    waiting = h.until_condition("pod", "pair-10", "sluice.dev/Submitted", reason="GangIncomplete")
    assert "PodGroup pair needs 2 pods at once, and 1 are ready" in waiting["message"]
    assert not h.slurm("squeue -h")
    h.apply(members[1])
    pods = [h.until_phase(name, "Succeeded") for name in ("pair-9", "pair-10")]
    assert [log(body) for body in pods] == ["0", "1"]
    assert h.slurm(f"squeue -h -t all -j {h.job_of(pods[0])} -o '%D %C %l'") == "2 6 7:00"
    h.run("delete", "crd/podgroups.scheduling.x-k8s.io")


def test_a_leader_and_its_workers_are_one_job():
    """With pods as LeaderWorkerSet's controller makes them."""
    group, prefix = "leaderworkerset.x-k8s.io", "leaderworkerset.sigs.k8s.io/"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    definition = {
        "group": group,
        "scope": "Namespaced",
        "names": {"plural": "leaderworkersets", "kind": "LeaderWorkerSet"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    name = f"leaderworkersets.{group}"
    h.apply(h.thing("CustomResourceDefinition", name, "apiextensions.k8s.io/v1", spec=definition))
    h.run("wait", "--for=condition=Established", f"crd/{name}")
    members = [h.shell(x, "echo $RANK $WORLD_SIZE") for x in ("serve-0", "serve-0-1")]
    for index, body in enumerate(members):
        own = {"name": "serve", "group-index": "0", "group-key": "k", "worker-index": str(index)}
        body["metadata"]["labels"] |= {prefix + key: value for key, value in own.items()}
    template = {"size": 2, "workerTemplate": {"spec": members[0]["spec"]}}
    owner = h.thing(
        "LeaderWorkerSet", "serve", f"{group}/v1", spec={"leaderWorkerTemplate": template}
    )
    h.apply(owner, *reversed(members))
    pods = [h.until_phase(x, "Succeeded") for x in ("serve-0", "serve-0-1")]
    assert [log(body) for body in pods] == ["0 2", "1 2"] and len({*map(h.job_of, pods)}) == 1
    h.run("delete", f"crd/{name}")


def test_each_task_of_an_array_has_its_own_status_log_and_deletion():
    # Two nodes hold four of these, so that some run and some wait.
    sized = {"resources": {"requests": {"cpu": "4"}}}
    h.apply(job("many", 8, IDLE, fields={"backoffLimitPerIndex": 0}, **sized))
    running = pods_of("many", 4, "Running")
    h.until("the ids", lambda: [h.job_of(body) for body in pods_of("many", 4, "Pending")])
    waiting = sorted(pods_of("many", 4, "Pending"), key=h.job_of)
    ids = [h.job_of(body) for body in (*running, *waiting)]
    assert len(set(ids)) == 8 and all("_" in id_ for id_ in ids)
    assert len({id_.partition("_")[0] for id_ in ids}) < 8
    for body in running:
        index = body["metadata"]["name"].split("-")[1]
        assert h.until("its output", lambda: log(body)) == index  # noqa: B023

    def states():
        lines = h.slurm("squeue -hr -o '%i %T'").splitlines()
        return dict(line.split() for line in lines)

    api.delete_pod("default", waiting[0]["metadata"]["name"])
    h.slurm(f"scancel {h.job_of(waiting[1])}")
    assert (
        h.until_phase(waiting[1]["metadata"]["name"], "Failed")["status"]["reason"] == "Cancelled"
    )
    h.until("the deleted pod's task to go", lambda: h.job_of(waiting[0]) not in states())
    for body in running[:2]:
        api.delete_pod("default", body["metadata"]["name"])
    # The last task has the array's own id, so ending it by that would end them all.
    last = h.until_phase(waiting[3]["metadata"]["name"], "Running")
    assert h.run("exec", last["metadata"]["name"], "--", "hostname").startswith("many-")
    api.delete_pod("default", last["metadata"]["name"])
    left = {h.job_of(body): "RUNNING" for body in (*running[2:], waiting[2])}
    h.until("the others to go on", lambda: states() == left)


COUNTING = """import signal, time
seen = []
signal.signal(signal.SIGTERM, lambda *_: (seen.append(1), print("SIGTERM", len(seen))))
print("up")
while not seen: time.sleep(0.1)
time.sleep({})
print("checkpoint written")"""


def counting(name, seconds, annotations=None, fields=None):
    body = job(name, 2, "", GANG | (annotations or {}), fields, image="lab.test/python:3")
    spec = body["spec"]["template"]["spec"]
    spec["containers"][0]["command"] = ["python3", "-uc", COUNTING.format(seconds)]
    spec["terminationGracePeriodSeconds"] = 2 * seconds
    return body


def test_a_rank_hears_of_a_scancel_once():
    h.apply(counting("counting", 2, fields={"backoffLimitPerIndex": 0}))
    pods = pods_of("counting", 2, "Running")
    h.until("their handlers", lambda: all(map(log, pods)))
    h.slurm(f"scancel {h.job_of(pods[0])}")
    logs = [log(body) for body in pods_of("counting", 2, "Failed")]
    assert logs == ["up\nSIGTERM 1\ncheckpoint written"] * 2


@pytest.mark.slow
@pytest.mark.promise
def test_a_checkpoint_finishes_before_the_time_limit_and_costs_no_retry():
    body = yaml.safe_load((shipped.EXAMPLES / "jobs/checkpoints.yaml").read_text())
    body["metadata"]["labels"] = {"test": "e2e"}
    long = counting("terms", 60, {"slurm.sluice.dev/time": "1"}, {"backoffLimitPerIndex": 0})
    hook = {"preStop": {"exec": {"command": ["sh", "-c", "echo hook >/proc/1/fd/1"]}}}
    long["spec"]["template"]["spec"]["containers"][0]["lifecycle"] = hook
    h.apply(body, long)
    h.run("wait", "--for=condition=Complete", "job/training", "--timeout=100s")
    assert "failed" not in h.get("job", "training")["status"]
    first, second = (
        log(x) for phase in ("Failed", "Succeeded") for x in pods_of("training", 1, phase)
    )
    assert f"resuming at step {first.split()[-1]}" in second
    for pod in pods_of("terms", 2, "Failed"):
        assert log(pod) == "up\nhook\nSIGTERM 1\ncheckpoint written"
        assert (exit_code(pod), pod["status"]["reason"]) == (0, "DeadlineExceeded")
        assert h.condition(pod, "DisruptionTarget")["status"] == "True"
    (layout.SHARED / "checkpoints/step").unlink()
