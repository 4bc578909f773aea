"""Pods that Sluice does not run: refused, not meant for Slurm, or left by their owner."""

import pytest

from sluice.core import names
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Key
from slurm_bridge.protocol.client import Refused
from tests.support import merged
from tests.unit.vkubelet.fake_kubelet import MACHINE, PARTITION, has_job, shown

ALWAYS = {"restartPolicy": "Always"}


@pytest.mark.parametrize("kind", ["ReplicaSet", "StatefulSet", "Job", "Workflow"])
@pytest.mark.parametrize(
    ("reason", "pod"),
    [
        ("UnsupportedField", {"securityContext": {"privileged": True}}),
        ("InvalidOption", {"metadata": {"annotations": {"slurm.sluice.dev/array": "1-9"}}}),
        ("OptionNotAllowed", {"metadata": {"annotations": {"slurm.sluice.dev/qos": "high"}}}),
        ("NamespaceNotMapped", {}),
        ("SubmitRefused", {}),
    ],
)
async def test_a_refused_pod_fails_only_if_nothing_would_replace_it(kubelet, kind, reason, pod):
    kubelet.bridge.error = Refused("Invalid account")
    if reason == "NamespaceNotMapped":
        kubelet.set_policy()
    kubelet.add_pod("owned", kubelet.add_owner(kind), **pod)
    await kubelet.settle()
    assert shown(kubelet.pod("owned")) == ("Pending", reason)
    assert (kubelet.api.events, kubelet.bridge.tries) == ([reason], reason == "SubmitRefused")
    kubelet.add_pod("bare", **pod)
    await kubelet.settle()
    assert shown(kubelet.pod("bare")) == ("Failed", reason)


async def test_a_refused_pod_is_tried_ever_more_seldom_and_says_so_once(kubelet, pass_time):
    kubelet.bridge.error = Refused("Invalid account")
    kubelet.add_pod("p", kubelet.add_owner("ReplicaSet"))
    await kubelet.settle()
    for _ in range(60):
        await pass_time(60)
    assert 5 < kubelet.bridge.tries < 12 and kubelet.api.events == ["SubmitRefused"]
    kubelet.bridge.error = None
    await pass_time(900)
    assert has_job(kubelet.pod("p")) and shown(kubelet.pod("p")) == ("Pending", None)


async def test_a_refused_pod_runs_as_soon_as_the_policy_allows_it(kubelet):
    kubelet.set_policy()
    kubelet.add_pod("p", kubelet.add_owner("Job"))
    await kubelet.settle()
    kubelet.set_policy(accounts={"default": "ada"})
    await kubelet.settle()
    assert has_job(kubelet.pod("p"))


async def test_a_refused_gang_waits_and_is_tried_again(kubelet, pass_time):
    gang = {"annotations": {names.GANG_ANNOTATION: "true"}}
    job = kubelet.add_owner("Job", gang, parallelism=2, completions=2, completionMode="Indexed")

    async def refuse(request):
        tries.append(len(request.members))
        raise Refused("Node count specification invalid")

    tries, kubelet.bridge.submit_group = [], refuse
    for index in "01":
        notes = {"batch.kubernetes.io/job-completion-index": index}
        kubelet.add_pod(index, job, metadata={"annotations": notes, "labels": notes})
    await kubelet.settle()
    await pass_time(11)
    assert {shown(kubelet.pod(index)) for index in "01"} == {("Pending", "SubmitRefused")}
    assert tries == [2, 2]


async def test_pods_whose_jobs_cannot_start_are_replaced_ever_more_slowly(kubelet, pass_time):
    owner, made = kubelet.add_owner("ReplicaSet"), 0
    kubelet.add_pod("0", owner, spec=ALWAYS)
    for _ in range(60):
        await pass_time(10)
        if has_job(kubelet.pod(str(made))):
            kubelet.bridge.tell(str(made), state="FAILED", ended=True)
            await kubelet.settle()
            made += 1
            kubelet.add_pod(str(made), owner, spec=ALWAYS)
    assert 4 < made < 9
    (told,) = kubelet.pod(str(made))["status"]["conditions"]
    assert told["reason"] == "BackOff" and "RunnerFailed" in told["message"]


@pytest.mark.parametrize("node", [PARTITION, MACHINE, "real"])
async def test_a_daemon_sets_pod_holds_up_no_rollout_and_is_not_shown_as_running(kubelet, node):
    field = {"key": "metadata.name", "operator": "In", "values": [node]}
    required = {"nodeSelectorTerms": [{"matchFields": [field]}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}
    full = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    kubelet.put(kinds.NODE, {"metadata": {"name": "real", "uid": "real"}})
    spec = {"nodeName": None, "runtimeClassName": None, "affinity": affinity}
    kubelet.add_pod("p", kubelet.add_owner("DaemonSet"), spec=spec, status={"conditions": [full]})
    await kubelet.settle()
    pod = kubelet.pod("p")
    found = {item["type"]: item["status"] for item in pod["status"]["conditions"]}
    if node == "real":
        assert (pod["spec"].get("nodeName"), list(found)) == (None, ["PodScheduled"])
    else:
        assert (found["Ready"], found["ContainersReady"]) == ("True", "False")
        assert shown(pod) == ("Pending", "NotRunOnVirtualNode")
    assert (kubelet.bridge.tries, kubelet.api.events) == (0, [])


async def test_a_daemon_set_that_asks_for_slurm_is_never_ready(kubelet):
    kubelet.add_pod("p", kubelet.add_owner("DaemonSet"))
    await kubelet.settle()
    (told,) = kubelet.pod("p")["status"]["conditions"]
    assert (told["reason"], kubelet.api.events) == ("NotASlurmPod", ["NotASlurmPod"])


async def test_a_stray_pod_does_not_hold_up_its_machines_deletion(kubelet):
    kubelet.add_pod("p", spec={"nodeName": MACHINE, "runtimeClassName": None})
    await kubelet.settle()
    assert kubelet.pod("p")["metadata"]["labels"] == {names.DRAIN_LABEL: "skip"}


def deleting(*finalizers):
    return {"metadata": {"deletionTimestamp": "now", "finalizers": list(finalizers)}}


async def delete_one_pod_after(kubelet, change, orphaned=False):
    """Return the pods whose jobs are cancelled."""
    job = kubelet.add_owner("Job")
    for name in ("first", "queued", "started"):
        kubelet.add_pod(name, job)
    kubelet.add_pod("shared", job, {"apiVersion": "v1", "kind": "Secret", "name": "s", "uid": "s"})
    await kubelet.settle()
    kubelet.bridge.tell("started", {"prepared": True}, state="RUNNING")
    body = kubelet.api.objects.pop(("jobs", "owner"))
    if change is not None:
        kubelet.api.objects["jobs", "owner"] = merged(body, change)
    if orphaned:
        freed = merged(kubelet.pod("queued"), {"metadata": {"ownerReferences": None}})
        kubelet.api.put("pods", freed)  # The cache has not heard of it.
    await kubelet.api.delete(kinds.POD, Key("default", "first"))
    await kubelet.settle()
    return set(kubelet.bridge.cancelled) - {"first"}


@pytest.mark.parametrize(
    "change",
    [
        None,
        deleting("foregroundDeletion"),
        {"metadata": {"uid": "made-again"}},
        {"status": {"conditions": [{"type": "FailureTarget", "status": "True"}]}},
    ],
    ids=["deleted", "in the foreground", "replaced", "failed"],
)
async def test_no_more_pods_start_once_their_owner_has_ended(kubelet, change):
    assert await delete_one_pod_after(kubelet, change) == {"queued"}


@pytest.mark.parametrize(
    ("change", "orphaned"),
    [({}, False), (deleting("orphan"), False), (deleting("a.test/b"), False), (None, True)],
    ids=["living", "orphaning", "held", "orphaned before the cache knows"],
)
async def test_pods_that_outlast_their_owner_are_left_alone(kubelet, change, orphaned):
    assert await delete_one_pod_after(kubelet, change, orphaned) == set()
