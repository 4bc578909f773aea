"""Pods that reach a virtual Node without being meant for Slurm. None ever becomes a job.

Each stays Pending, as its controller would only replace a failed one.
"""

import contextlib

from sluice.core import names
from sluice.core.control.runtime import Runtime
from sluice.core.kube.client import Client, Conflict, NotFound
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Json, Key
from vkubelet.bridges.placements import Placements
from vkubelet.mapping import partitions
from vkubelet.nodes import virtual
from vkubelet.nodes.conditions import condition
from vkubelet.pods import owners, statuses
from vkubelet.pods.publishing import Publisher

_NOTHING_TO_DO = (
    "This Node is virtual, so a DaemonSet has nothing to do here, and no container runs. "
    "The pod counts as ready only so that it holds up no rollout."
)


def is_one(pod: Json, node: Json) -> bool:
    return not opted_in(pod) or _is_daemons(pod) or virtual.partition_of(node) is None


class Strays:
    def __init__(self, runtime: Runtime, placements: Placements, publisher: Publisher) -> None:
        self._api, self._placements, self._publisher = runtime.api, placements, publisher
        queue = runtime.queue("DaemonPod", self._bind, concurrency=8)
        runtime.watch(kinds.POD, queue, lambda pod: [Key.of(pod)] if _unplaced_on(pod) else [])

    async def show(self, pod: Json, node: Json) -> None:
        if _is_placeholder(pod):
            await self._publisher.status(pod, _placeholder_status())
            return
        self._publisher.warn(pod, *partitions.NOT_FOR_SLURM)
        await self._publisher.status(pod, statuses.waiting(*partitions.NOT_FOR_SLURM))
        # Or it would hold up its Machine's deletion, as sluice-node-access may evict no pod.
        skipped = pod["metadata"].get("labels", {}).get(names.DRAIN_LABEL) == "skip"
        if not skipped and virtual.partition_of(node) is None:
            metadata = {"uid": pod["metadata"]["uid"], "labels": {names.DRAIN_LABEL: "skip"}}
            with contextlib.suppress(NotFound):
                await self._api.patch(kinds.POD, Key.of(pod), {"metadata": metadata})

    async def _bind(self, key: Key) -> None:
        """The scheduler cannot: a machine's Node has no room, so that no other pod lands there."""
        pod = self._placements.pods.get(key)
        node = self._placements.nodes.get(Key("", _unplaced_on(pod))) if pod else None
        if pod and node and self._placements.shard.has(virtual.bridge_of(node)):
            await bind(self._api, pod, node)


async def bind(api: Client, pod: Json, node: Json) -> None:
    binding = {
        "metadata": {"name": Key.of(pod).name, "uid": pod["metadata"]["uid"]},
        "target": {"kind": kinds.NODE.name, "name": Key.of(node).name},
    }
    with contextlib.suppress(Conflict, NotFound):
        await api.request("POST", kinds.POD.path(*Key.of(pod), "binding"), binding)


def opted_in(pod: Json) -> bool:
    return bool(pod["spec"].get("runtimeClassName") == names.RUNTIME_CLASS)


def _is_daemons(pod: Json) -> bool:
    controller = owners.controller_of(pod)
    return controller is not None and controller["kind"] == "DaemonSet"


def _is_placeholder(pod: Json) -> bool:
    """No taint keeps off a DaemonSet that tolerates everything, and it counts each Node."""
    return _is_daemons(pod) and not opted_in(pod)


def _placeholder_status() -> Json:
    """A DaemonSet's controller reads only Ready. All else says that nothing runs."""
    reason = "NotRunOnVirtualNode"
    conditions = [
        condition("ContainersReady", False, reason, _NOTHING_TO_DO),
        condition("Ready", True, reason, _NOTHING_TO_DO),
    ]
    return {"reason": reason, "message": _NOTHING_TO_DO, "conditions": conditions}


def _unplaced_on(pod: Json) -> str:
    """The Node that a placeholder was made for, if the scheduler has found no room there."""
    if pod["spec"].get("nodeName") or not _is_placeholder(pod):
        return ""
    if not any(c.get("reason") == "Unschedulable" for c in pod["status"].get("conditions", [])):
        return ""
    affinity = pod["spec"].get("affinity", {}).get("nodeAffinity", {})
    match affinity.get("requiredDuringSchedulingIgnoredDuringExecution"):
        case {"nodeSelectorTerms": [{"matchFields": [{"operator": "In", "values": [str(name)]}]}]}:
            return name
    return ""
