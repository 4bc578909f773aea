"""Which pods a Balancer's move evicts, on a fake API server."""

import contextlib

import pytest

from sluice.core import names
from sluice.core.kube import workloads
from sluice.core.kube.client import ApiError
from sluice.moves import evicting, reconciler
from tests.unit.sluice.moves import two_groups

SAFE = {"annotations": {names.SAFE_TO_EVICT_ANNOTATION: "True"}}
CLAIM = {"volumes": [{"persistentVolumeClaim": {}}]}


def pod(name, owner, metadata=(), spec=(), phase="Running"):
    owners = [{"kind": owner, "controller": True}] if owner else []
    metadata = {"name": name, "ownerReferences": owners, **dict(metadata)}
    return {
        "metadata": metadata,
        "spec": {"nodeName": "h", **dict(spec)},
        "status": {"phase": phase},
    }


@pytest.mark.parametrize(
    ("owner", "metadata", "spec", "evictable"),
    [
        ("ReplicaSet", {}, {}, True),
        ("StatefulSet", {}, CLAIM, False),
        ("StatefulSet", SAFE, CLAIM, True),
        ("StatefulSet", {"annotations": {names.SAFE_TO_EVICT_ANNOTATION: "false"}}, {}, False),
        ("Database", {}, {}, False),
        ("Database", SAFE, {}, True),
        ("Job", SAFE, {}, False),
        ("PyTorchJob", SAFE, {"restartPolicy": "OnFailure"}, False),
        (None, SAFE, {}, False),
        ("ReplicaSet", {"labels": {names.DRAIN_LABEL: "wait-completed"}}, {}, False),
        ("ReplicaSet", {"labels": {names.KUEUE_MANAGED_LABEL: "true"}}, {}, False),
        ("ReplicaSet", SAFE, {"tolerations": [{"operator": "Exists"}]}, False),
        ("ReplicaSet", {}, {"tolerations": [{"operator": "Exists", "effect": "NoExecute"}]}, True),
        (
            "ReplicaSet",
            {"managedFields": [{"fieldsV1": {"f:spec": {"f:nodeName": {}}}}]},
            {},
            False,
        ),
    ],
)
def test_only_a_pod_that_would_start_again_elsewhere_is_evictable(owner, metadata, spec, evictable):
    assert evicting.is_evictable(pod("p", owner, metadata, spec)) == evictable


@pytest.fixture
def leaving(monkeypatch):
    """Host h is a worker with one Deployment's pod, and a Balancer has asked for it."""
    api, evicted = two_groups.pool(), []
    kubeadm = {"bootstrap": {"configRef": {"kind": "KubeadmConfig"}}}
    api.change("machines", "old", {"spec": kubeadm, "status": {"nodeRef": {"name": "h"}}})
    api.change("hosts", "h", {"spec": {"move": {"by": "pool"}}})
    api.add("nodes", "h", spec={})
    api.put("pods", pod("web", "ReplicaSet"))
    api.fault = lambda _, path: evicted.append(path.split("/")[-2]) if "eviction" in path else None
    monkeypatch.setattr(workloads, "connect", lambda *_: contextlib.nullcontext(api))
    monkeypatch.setattr(reconciler, "_BINDING_SECONDS", 0)
    return api, evicted


async def test_nothing_is_evicted_while_a_pod_that_came_after_the_decision_must_stay(leaving):
    api, evicted = leaving
    for late in (pod("job", "Job"), pod("done", "Job", phase="Succeeded"), pod("d", "DaemonSet")):
        api.put("pods", late)
    move = (await two_groups.settle(api))["status"]["move"]
    assert (move["message"], evicted) == ("Waiting for pod default/job to end.", [])
    api.remove("pods", "job")
    await two_groups.settle(api)
    assert set(evicted) == {"web", "done"}


async def test_a_jobs_pod_that_is_bound_during_a_drain_is_not_evicted(leaving, monkeypatch):
    (api, evicted), listing = leaving, evicting.pods_on

    async def then_one_more(*arguments):
        found = await listing(*arguments)
        api.put("pods", pod("job", "Job"))
        return found

    monkeypatch.setattr(evicting, "pods_on", then_one_more)
    assert (await two_groups.settle(api))["status"]["move"]["phase"] == "Draining"
    assert evicted == ["web"]


async def test_a_jobs_pod_that_a_drain_would_pass_by_is_waited_for(leaving):
    api, evicted = leaving
    api.put("pods", pod("job", "Job", {"labels": {names.DRAIN_LABEL: "skip"}}))
    move = (await two_groups.settle(api))["status"]["move"]
    assert (move["message"], evicted) == ("Waiting for pod default/job to end.", [])


async def test_a_budget_that_refuses_is_named(leaving):
    api, _ = leaving
    api.fault = lambda _, path: "eviction" in path and ApiError(429, "Too many")
    assert "PodDisruptionBudget" in (await two_groups.settle(api))["status"]["move"]["message"]
