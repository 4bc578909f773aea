"""Cancels the jobs of pods that are gone, and then has the bridge forget them."""

import logging
from collections.abc import Mapping

from sluice.core.control.queueing import WorkQueue
from sluice.core.control.runtime import Runtime
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Key
from slurm_bridge.protocol.client import BridgeError
from vkubelet.bridges.links import Link

_RETRY_SECONDS = 2.0
_GRACE_SECONDS = 2
log = logging.getLogger(__name__)


class Reaper:
    def __init__(self, runtime: Runtime, links: Mapping[Key, Link]) -> None:
        self._api = runtime.api
        self._links = links
        self.queue: WorkQueue[tuple[Link, str]] = runtime.queue("Job", self._reap)

    def pod_gone(self, uid: str) -> None:
        for link in self._links.values():
            if uid in link.pods:
                self.queue.add((link, uid))

    async def _reap(self, orphan: tuple[Link, str]) -> float | None:
        link, uid = orphan
        record = link.pods.get(uid)
        if record is None or self._links.get(link.key) is not link:
            return None
        # Only the API server's own word is enough to cancel a job on.
        pod = await self._api.find(kinds.POD, Key(record.namespace, record.name))
        if pod and pod["metadata"]["uid"] == uid:
            return None
        try:
            if record.job.ended:
                await link.client.forget(uid)
            else:
                await link.cancel(uid, _GRACE_SECONDS)
        except BridgeError as error:
            log.warning("Job %s of a deleted pod: %s", record.job.id, error)
            return _RETRY_SECONDS
        return None
