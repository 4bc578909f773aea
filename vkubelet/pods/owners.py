"""Finds the workloads that own a pod, whose annotations and deadline count for it too."""

import asyncio
import time

from sluice.core.control.reconciling import Waiting
from sluice.core.kube.client import Client
from sluice.core.resources.kinds import Json, Key, Kind, can_ask_for
from vkubelet.mapping import gangs

_KINDS = {
    (kind.api_version, kind.name): kind
    for kind in (
        *(Kind("batch", "v1", name) for name in ("Job", "CronJob")),
        *(Kind("apps", "v1", name) for name in ("ReplicaSet", "Deployment", "StatefulSet")),
        Kind("jobset.x-k8s.io", "v1alpha2", "JobSet"),
    )
}
_LEADER_WORKER_SET = Kind("leaderworkerset.x-k8s.io", "v1", "LeaderWorkerSet")
_PLUGIN_GROUP = Kind("scheduling.x-k8s.io", "v1alpha1", "PodGroup")
_NATIVE_GROUPS = [
    Kind("scheduling.k8s.io", version, "PodGroup")
    for version in ("v1", "v1beta1", "v1alpha3", "v1alpha2")
]
# So that a burst of pods costs one request.
_FRESH_SECONDS = 5
_MAX_DEPTH = 3


def controller_of(body: Json) -> Json | None:
    references = body["metadata"].get("ownerReferences", [])
    return next((item for item in references if item.get("controller")), None)


def kind_of(reference: Json) -> Kind | None:
    """None for an owner that Sluice cannot read."""
    kind = _KINDS.get((reference["apiVersion"], reference["kind"]))
    return kind if can_ask_for(reference["name"]) else None


class Owners:
    def __init__(self, api: Client) -> None:
        self._api = api
        self._reads: dict[str, tuple[float, asyncio.Task[Json | None]]] = {}

    async def of(self, pod: Json) -> list[Json]:
        """The nearest first, and then its PodGroup."""
        chain = [pod]
        while len(chain) <= _MAX_DEPTH and (owner := await self._controller(chain[-1])):
            chain.append(owner)
        # A ReplicaSet keeps its copy of an annotation that its Deployment has lost.
        workloads = chain[-1:] if chain[-1].get("kind") == "Deployment" else chain[1:]
        # Its workers' StatefulSet belongs to their leader, so only a label leads there.
        if can_ask_for(name := gangs.leader_worker_set_of(pod)):
            key = Key.of(pod).sibling(name)
            workloads += filter(None, [await self._read(_LEADER_WORKER_SET, key, "set")])
        return [*workloads, await self._pod_group(pod)] if gangs.pod_group_of(pod) else workloads

    async def _pod_group(self, pod: Json) -> Json:
        key = Key.of(pod).sibling(gangs.pod_group_of(pod))
        for kind in _NATIVE_GROUPS if "schedulingGroup" in pod["spec"] else [_PLUGIN_GROUP]:
            if can_ask_for(key.name) and (group := await self._read(kind, key, kind.api_version)):
                return group
        message = f"There is no PodGroup {key}. Create it, or take the pod out of it."
        raise Waiting("PodGroupMissing", message, retry=_FRESH_SECONDS)

    async def _controller(self, body: Json) -> Json | None:
        reference = controller_of(body)
        if not reference or not (kind := kind_of(reference)):
            return None
        owner = await self._read(kind, Key.of(body).sibling(reference["name"]), reference["uid"])
        return owner if owner and owner["metadata"]["uid"] == reference["uid"] else None

    async def _read(self, kind: Kind, key: Key, edition: str) -> Json | None:
        now, identity = time.monotonic(), f"{key}/{edition}"
        while self._reads and next(iter(self._reads.values()))[0] < now - _FRESH_SECONDS:
            del self._reads[next(iter(self._reads))]
        if identity not in self._reads:
            self._reads[identity] = (now, asyncio.create_task(self._api.find(kind, key)))
        return await asyncio.shield(self._reads[identity][1])
