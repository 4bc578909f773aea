"""Finds the workloads that own a pod, whose annotations and deadline count for it too."""

import asyncio
import time

from sluice.kube.client import Client
from sluice.resources.kinds import Json, Key, Kind, can_ask_for

_KINDS = {
    (kind.api_version, kind.name): kind
    for kind in (
        *(Kind("batch", "v1", name) for name in ("Job", "CronJob")),
        *(Kind("apps", "v1", name) for name in ("ReplicaSet", "Deployment", "StatefulSet")),
        Kind("jobset.x-k8s.io", "v1alpha2", "JobSet"),
    )
}
# So that a burst of pods costs one request.
_FRESH_SECONDS = 5
_MAX_DEPTH = 3


class Owners:
    def __init__(self, api: Client) -> None:
        self._api = api
        self._reads: dict[str, tuple[float, asyncio.Task[Json | None]]] = {}

    async def of(self, pod: Json) -> list[Json]:
        """The nearest first."""
        chain = [pod]
        while len(chain) <= _MAX_DEPTH and (owner := await self._controller(chain[-1])):
            chain.append(owner)
        # A ReplicaSet keeps its copy of an annotation that its Deployment has lost.
        return chain[-1:] if chain[-1].get("kind") == "Deployment" else chain[1:]

    async def _controller(self, body: Json) -> Json | None:
        references = body["metadata"].get("ownerReferences", [])
        reference = next((item for item in references if item.get("controller")), None)
        kind = _KINDS.get((reference["apiVersion"], reference["kind"])) if reference else None
        if not reference or not kind or not can_ask_for(reference["name"]):
            return None
        key, now = Key.of(body).sibling(reference["name"]), time.monotonic()
        while self._reads and next(iter(self._reads.values()))[0] < now - _FRESH_SECONDS:
            del self._reads[next(iter(self._reads))]
        identity = f"{key}/{reference['uid']}"
        if identity not in self._reads:
            self._reads[identity] = (now, asyncio.create_task(self._api.find(kind, key)))
        owner = await asyncio.shield(self._reads[identity][1])
        return owner if owner and owner["metadata"]["uid"] == reference["uid"] else None
