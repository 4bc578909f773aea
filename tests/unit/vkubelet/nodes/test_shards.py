"""Two virtual kubelets with different watch filters, over a fake API."""

import argparse
import asyncio

import pytest

from sluice.core import names
from sluice.core.control.runtime import Runtime, Scope
from sluice.core.resources import kinds
from sluice.core.resources.bridges import SlurmBridge
from sluice.core.resources.kinds import Key
from vkubelet.bridges.placements import Placements
from vkubelet.bridges.reconciler import BridgeReconciler
from vkubelet.nodes.writer import NodeWriter


def body(name, namespace="default", labels=None, version=1, **spec):
    identity = {"namespace": namespace, "name": name, "uid": name, "resourceVersion": str(version)}
    return {"metadata": identity | {"labels": labels or {}}, "spec": spec}


def bridge(name, shard, version=1):
    return body(name, labels={names.WATCH_FILTER_LABEL: shard}, version=version)


def world(watch_filter):
    """The bridges `a` and `b` each have a Node, a pod and a shard of their name."""
    runtime = Runtime(argparse.Namespace(), Scope("", watch_filter))
    for name in "ab":
        runtime.store(SlurmBridge.KIND).put(bridge(name, name))
        labels = {names.BRIDGE_LABEL: name, names.BRIDGE_NAMESPACE_LABEL: "default"}
        runtime.store(kinds.NODE).put(body(name, "", labels))
        runtime.store(kinds.POD).put(body(name, nodeName=name))
    runtime.store(kinds.NODE).put(body("real", ""))
    return runtime


@pytest.mark.parametrize(("watch_filter", "served"), [("", "ab"), ("a", "a"), ("c", "")])
async def test_each_serves_only_its_own_pods_and_leases(watch_filter, served, monkeypatch):
    runtime, renewed = world(watch_filter), []
    placements = Placements(runtime, {})
    assert [name for name in "ab" if placements.find(Key("default", name))] == list(served)

    async def apply(kind, lease):
        renewed.append(lease["metadata"]["name"])

    async def end(seconds):
        raise InterruptedError

    runtime.api.apply = apply
    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(asyncio, "sleep", end)
        await NodeWriter(runtime, "127.0.0.1", 10250).renew_leases()
    assert renewed == list(served)


def test_a_relabelled_bridge_is_let_go_by_one_and_has_its_pods_queued_by_the_other():
    moved, closed, queued = bridge("a", "b", version=2), [], []
    links = {Key.of(moved): argparse.Namespace(close=lambda: closed.append("a"))}
    giver = BridgeReconciler(world("a"), None, links, None, None)
    assert giver.manages(SlurmBridge.model_validate(bridge("a", "a"))) and not closed
    assert not giver.manages(SlurmBridge.model_validate(moved))
    assert (closed, links) == (["a"], {})
    taker = world("b")
    placements = Placements(taker, {})
    placements.on_handover(argparse.Namespace(add=queued.append))
    taker.store(SlurmBridge.KIND).put(moved)
    assert Key("default", "a") in queued and placements.find(Key("default", "a"))
