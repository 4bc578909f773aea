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
from vkubelet.pods.publishing import Publisher
from vkubelet.pods.sources import PodInputs, Sources
from vkubelet.translation import workloads
from vkubelet.translation.inputs import Refusal

_RETRY_SECONDS = 2.0
# For what no poll watches: the admin's policy, Services, and a token that was refused.
_RESYNC_SECONDS = 60.0


class Reviser:
    def __init__(
        self, runtime: Runtime, placements: Placements, sources: Sources, publisher: Publisher
    ) -> None:
        self._placements, self._sources, self._publisher = placements, sources, publisher
        self._digests: dict[str, bytes] = {}
        self.queue = runtime.queue("Workload", self._reconcile, concurrency=8)
        runtime.watch(kinds.POD, self.queue, lambda pod: [Key.of(pod)], _what_matters)

    async def translate(
        self, pod: Json, policy: PodPolicy, *, blank_tokens: bool = False
    ) -> workloads.Translation:
        try:
            inputs = PodInputs(self._sources, pod, policy.api_server, blank_tokens)
            return await workloads.translate(pod, policy, inputs)
        finally:
            if not statuses.goes_on(pod, self._placements.pods.get(Key.of(pod))):
                self.release(pod["metadata"]["uid"])

    def stamp(self, uid: str, workload: bytes) -> str:
        """For the bridge to keep: a digest of all but the tokens, and when those are due."""
        for token in self._sources.tokens(uid):
            workload = workload.replace(token.encode(), b"")
        renewal = self._sources.next_renewal(uid)
        due = "" if renewal is None else int(time.time() + renewal)
        return f"{hashlib.sha256(workload).hexdigest()} {due}"

    def sent(self, pod: Json, workload: bytes) -> None:
        if statuses.goes_on(pod, self._placements.pods.get(Key.of(pod))):
            self._digests[pod["metadata"]["uid"]] = hashlib.sha256(workload).digest()

    def release(self, uid: str) -> None:
        self._digests.pop(uid, None)
        self._sources.release(uid)

    async def _reconcile(self, key: Key) -> float | None:
        if (found := self._placements.find(key)) is None:
            return None
        pod, _, bridge = found
        uid = pod["metadata"]["uid"]
        submitted = uid in self._digests or statuses.was_submitted(pod)
        if not submitted or pod["status"]["phase"] in statuses.ENDED_PHASES:
            return None
        try:
            link, policy = self._placements.link(bridge), self._placements.policy(bridge)
            if uid not in self._digests and (left := await self._still_good(pod, policy, link)):
                return min(left, _RESYNC_SECONDS)
            workload = (await self.translate(pod, policy)).encode()
            if self._digests.get(uid) != hashlib.sha256(workload).digest():
                # If the answer is lost, nobody knows which workload the spool has.
                self.sent(pod, b"")
                await link.client.revise(uid, workload, self.stamp(uid, workload))
                self.sent(pod, workload)
        except (Waiting, BridgeError):
            return _RETRY_SECONDS
        except Refusal as error:
            self._publisher.warn(pod, error.reason, str(error))
        renewal = self._sources.next_renewal(uid)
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


def _what_matters(pod: Json) -> list[object]:
    return [*intent(pod), statuses.was_submitted(pod)]
