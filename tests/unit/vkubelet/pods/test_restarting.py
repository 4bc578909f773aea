"""A virtual kubelet that has just started, over a fake API and a fake bridge."""

import argparse
import asyncio
import time

import pytest

from sluice.core import names
from sluice.core.control.reconciling import Waiting
from sluice.core.control.runtime import Runtime, Scope
from sluice.core.resources import kinds
from sluice.core.resources.bridges import SlurmBridge
from sluice.core.resources.kinds import Key
from sluice.core.resources.pods import PodPolicy
from slurm_bridge.protocol import bridge_pb2 as pb
from tests.unit import builders
from tests.unit.fake_api import FakeApi
from vkubelet.bridges.reconciler import BridgeReconciler
from vkubelet.pods.memories import Memories
from vkubelet.pods.networking import Networking
from vkubelet.pods.publishing import Publisher
from vkubelet.pods.reports import Event
from vkubelet.pods.revisions import Reviser
from vkubelet.pods.sources import Sources

SUBMITTED = {"type": names.SUBMITTED_CONDITION, "status": "True"}


def running_pod():
    token = {"serviceAccountToken": {"path": "token", "expirationSeconds": 600}}
    pod = builders.pod()
    pod["spec"]["volumes"][0]["projected"] = {"sources": [token, {"configMap": {"name": "c"}}]}
    pod["metadata"]["resourceVersion"] = "1"
    return pod | {"status": {"phase": "Running", "conditions": [SUBMITTED]}}


@pytest.mark.parametrize(
    ("phase", "posted"), [("Running", ["Unhealthy"]), ("Failed", ["Started", "Unhealthy"])]
)
async def test_only_warnings_are_told_again_of_a_pod_whose_status_is_in_step(phase, posted):
    runtime, pod = Runtime(FakeApi(), Scope()), running_pod()
    publisher = Publisher(runtime, Memories(runtime.store(kinds.POD)))
    runtime.store(kinds.POD).put(pod)
    told = [
        Event(reason="Started", message=""),
        Event(reason="Unhealthy", message="", warning=True),
    ]
    for events in (told, [*told, Event(reason="Killing", message="")]):
        publisher.adopt(pod, pod["status"] | {"phase": phase}, events)
        publisher.events(pod, events)
        await publisher._send(pod["metadata"]["uid"])
    assert runtime.api.events == [*posted, "Killing"]
    await publisher._queue.stop()


async def test_a_bridge_stays_ready_while_connecting_unless_its_spec_has_changed():
    reconciler = BridgeReconciler(Runtime(FakeApi(), Scope()), None, {}, None, None)
    link = argparse.Namespace(connected=None, outage="Still connecting")
    reconciler._connect = lambda bridge: asyncio.sleep(0, link)
    status = {"observedGeneration": 1, "conditions": [{"type": "Ready", "status": "True"}]}
    body = {"metadata": {"name": "hpc", "generation": 1}, "spec": {}, "status": status}
    bridge = SlurmBridge.model_validate(body)
    await reconciler.reconcile(bridge)
    before, after = bridge.take_status_change()
    assert before == after
    bridge.metadata.generation = 2
    with pytest.raises(Waiting, match="Still connecting"):
        await reconciler.reconcile(bridge)


async def test_a_workload_is_sent_again_only_if_it_has_changed_or_its_token_is_due(monkeypatch):
    api, pod, sent = FakeApi(), running_pod(), []
    api.add("configmaps", "c", data={"text": "first"})
    record = pb.Pod(uid=pod["metadata"]["uid"])

    async def revise(uid, workload, stamp):
        sent.append(workload)
        record.stamp = stamp

    link = argparse.Namespace(pods={record.uid: record}, client=argparse.Namespace(revise=revise))

    async def restart(second):
        monkeypatch.setattr(time, "time", lambda: 1_000_000 + second)
        runtime = Runtime(api, Scope())
        runtime.store(kinds.POD).put(pod)
        placements = argparse.Namespace(
            pods=runtime.store(kinds.POD),
            find=lambda key: (pod, None, None),
            link=lambda bridge: link,
            policy=lambda bridge: PodPolicy(),
        )
        memories = Memories(placements.pods)
        sources, networking = Sources(runtime, memories, None), Networking(None, placements)
        reviser = Reviser(runtime, placements, memories, sources, None, networking)
        return await reviser._reconcile(Key.of(pod)), len(sent), api.tokens

    assert await restart(0) == (60, 1, 1)
    assert await restart(470) == (10, 1, 1)
    assert await restart(480) == (60, 2, 2)
    api.add("configmaps", "c", data={"text": "second"})
    assert await restart(481) == (60, 3, 3)
    assert b"second" in sent[-1] and b"token-3" in sent[-1] and "token" not in record.stamp
    record.stamp = ""  # The bridge has restarted too.
    assert await restart(482) == (60, 4, 4)
