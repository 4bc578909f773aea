"""Tells a pod that the scheduler cannot place what it has selected that does not exist.

Such a pod never reaches a bridge, so the attached ones are asked to look for what it waits for.
"""

import asyncio
import contextlib
import time

from sluice.core import clock, names
from sluice.core.control.runtime import Runtime
from sluice.core.resources import bodies, kinds
from sluice.core.resources.bridges import SlurmBridge
from sluice.core.resources.kinds import Json, Key
from slurm_bridge.protocol.client import BridgeError
from vkubelet.bridges.placements import Placements
from vkubelet.mapping import partitions
from vkubelet.pods import strays
from vkubelet.pods.publishing import Publisher
from vkubelet.pods.reports import Event
from vkubelet.translation.inputs import Refusal

# The API server drops an event after an hour, and such a pod may wait for days.
_REPEAT_SECONDS = 3000
_LOOK_SECONDS, _ANSWER_SECONDS = 3.0, 1.0


class Unplaced:
    def __init__(self, runtime: Runtime, placements: Placements, publisher: Publisher) -> None:
        self._placements, self._publisher = placements, publisher
        queue = runtime.queue("UnplacedPod", self._tell, concurrency=2)
        runtime.watch(kinds.POD, queue, lambda pod: [Key.of(pod)] if _is_one(pod) else [], _is_one)
        runtime.watch(kinds.NODE, queue, self._concerned, lambda x: x["metadata"].get("labels"))
        self._bridges = runtime.store(SlurmBridge.KIND)
        self._waiting: set[Key] = set()
        self._looks = runtime.queue("Look", self._ask_to_look, concurrency=1)

    async def _ask_to_look(self, _: None) -> float | None:
        known = filter(None, map(self._placements.pods.get, self._waiting))
        pods = list(filter(_is_one, known))
        self._waiting = set(map(Key.of, pods))
        chosen = {pod["spec"].get("nodeSelector", {}).get(names.BRIDGE_LABEL) for pod in pods}
        for key, link in list(self._placements.links.items()):
            spec = (self._bridges.get(key) or {}).get("spec", {})
            open_to_any = None in chosen and not spec.get("onlyWhenSelected")
            if "ssh" in spec and (key.name in chosen or open_to_any):
                with contextlib.suppress(BridgeError, TimeoutError):
                    await asyncio.wait_for(link.client.look(), _ANSWER_SECONDS)
        return _LOOK_SECONDS if self._waiting else None

    def _concerned(self, node: Json) -> list[Key]:
        pods = self._placements.pods.all() if partitions.among([node]) else []
        return [Key.of(pod) for pod in pods if _is_one(pod)]

    async def _tell(self, key: Key) -> float | None:
        pod = self._placements.pods.get(key)
        if pod is None or not _is_one(pod):
            return None
        if not self._waiting:
            self._looks.add(None)
        self._waiting.add(key)
        try:
            partitions.require_existing(pod["spec"], partitions.among(self._placements.nodes.all()))
        except Refusal as lack:
            age = max(0, time.time() - clock.parse_time(pod["metadata"]["creationTimestamp"]))
            count = 1 + int(age // _REPEAT_SECONDS)
            event = Event(reason=lack.reason, message=str(lack), warning=True, count=count)
            self._publisher.events(pod, [event])
            return _REPEAT_SECONDS
        return None


def _is_one(pod: Json) -> bool:
    if pod["spec"].get("nodeName") or not strays.opted_in(pod):
        return False
    return bodies.condition(pod, "PodScheduled").get("reason") == "Unschedulable"
