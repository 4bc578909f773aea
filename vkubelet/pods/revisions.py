"""Keeps each submitted pod's workload current: its spec, its ConfigMaps and Secrets, its tokens."""

import hashlib
import math
import time

from sluice.core.control.reconciling import Waiting, intent
from sluice.core.control.runtime import Runtime
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Json, Key
from sluice.core.resources.pods import PodPolicy
from slurm_bridge.protocol.client import BridgeError
from vkubelet.bridges.links import Link
from vkubelet.bridges.placements import Placements
from vkubelet.pods import statuses
from vkubelet.pods.memories import Memories, Memory
from vkubelet.pods.networking import Networking
from vkubelet.pods.publishing import Publisher
from vkubelet.pods.sources import PodInputs, Sources
from vkubelet.translation import volumes, workloads
from vkubelet.translation.inputs import Refusal

_RETRY_SECONDS = 2.0
# For what no poll watches: the admin's policy, Services, and a token that was refused.
_RESYNC_SECONDS = 60.0


class Reviser:
    def __init__(
        self,
        runtime: Runtime,
        placements: Placements,
        memories: Memories,
        sources: Sources,
        publisher: Publisher,
        networking: Networking,
    ) -> None:
        self._placements, self._sources, self._publisher = placements, sources, publisher
        self._memories, self._networking = memories, networking
        self._volumes = runtime.store(kinds.PERSISTENT_VOLUME)
        self.queue = runtime.queue("Workload", self._reconcile, concurrency=8)
        runtime.watch(kinds.POD, self.queue, lambda pod: [Key.of(pod)], _what_matters)

    async def translate(
        self, pod: Json, policy: PodPolicy, *, blank_tokens: bool = False
    ) -> workloads.Translation:
        memory = self._memories.of(pod)
        inputs = PodInputs(self._sources, pod, memory, policy.api_server, blank_tokens)
        translation = await workloads.translate(pod, policy, inputs)
        translation.workload["network"] = self._networking.plan(pod, policy, translation.workload)
        if any("path" in volume for volume in translation.workload["volumes"].values()):
            account = workloads.named_account(pod) or policy.account_of(memory.key.namespace)
            translation.workload["volumeHomes"] = volumes.homes(self._volumes.all(), account)
        return translation

    async def _reconcile(self, key: Key) -> float | None:
        if (found := self._placements.find(key)) is None:
            return None
        pod, _, bridge = found
        memory = self._memories.of(pod)
        submitted = memory.digest or statuses.was_submitted(pod)
        if not submitted or pod["status"]["phase"] in statuses.ENDED_PHASES:
            return None
        try:
            link, policy = self._placements.link(bridge), self._placements.policy(bridge)
            if not memory.digest and (left := await self._still_good(pod, policy, link)):
                return min(left, _RESYNC_SECONDS)
            workload = (await self.translate(pod, policy)).encode()
            if memory.digest != hashlib.sha256(workload).digest():
                # If the answer is lost, nobody knows which workload the spool has.
                note_sent(memory, b"")
                await link.client.revise(memory.uid, workload, stamp_of(memory, workload))
                note_sent(memory, workload)
        except (Waiting, BridgeError):
            return _RETRY_SECONDS
        except Refusal as error:
            self._publisher.warn(pod, error.reason, str(error))
        renewal = memory.next_renewal()
        return _RESYNC_SECONDS if renewal is None else min(renewal, _RESYNC_SECONDS)

    async def _still_good(self, pod: Json, policy: PodPolicy, link: Link) -> float:
        """For how many more seconds the workload that an earlier process sent will do."""
        uid = pod["metadata"]["uid"]
        stamp = link.pods[uid].stamp if uid in link.pods else ""
        digest, _, due = stamp.partition(" ")
        left = int(due) - time.time() if due.isdecimal() else math.inf
        if not digest or left <= 0:
            return 0
        workload = (await self.translate(pod, policy, blank_tokens=True)).encode()
        return left if hashlib.sha256(workload).hexdigest() == digest else 0


def stamp_of(memory: Memory, workload: bytes) -> str:
    """For the bridge to keep: a digest of all but the tokens, and when those are due."""
    for token in memory.tokens.values():
        workload = workload.replace(token.text.encode(), b"")
    renewal = memory.next_renewal()
    due = "" if renewal is None else int(time.time() + renewal)
    return f"{hashlib.sha256(workload).hexdigest()} {due}"


def note_sent(memory: Memory, workload: bytes) -> None:
    memory.digest = hashlib.sha256(workload).digest()


def _what_matters(pod: Json) -> list[object]:
    return [*intent(pod), statuses.was_submitted(pod)]
