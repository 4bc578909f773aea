"""Cancels the queued jobs of pods whose owner has ended, before Kubernetes deletes them all.

That takes it minutes for a large Job, in which Slurm would go on starting them. So the first pod
that goes is the sign to look at its owner.
"""

import logging
from typing import NamedTuple

from sluice.core.control.queueing import WorkQueue
from sluice.core.control.runtime import Runtime
from sluice.core.resources import bodies, kinds
from sluice.core.resources.kinds import Json, Key, Kind
from vkubelet.bridges.links import Link
from vkubelet.bridges.placements import Placements
from vkubelet.pods import owners, statuses

# With any of these, a Job's controller deletes the pods that are left, and makes no more.
_JOB_ENDINGS = {"FailureTarget", "Failed", "SuccessCriteriaMet", "Complete"}
log = logging.getLogger(__name__)


class _Owner(NamedTuple):
    kind: Kind
    key: Key
    uid: str


class Leftovers:
    def __init__(self, runtime: Runtime, placements: Placements) -> None:
        self._api, self._links, self._pods = runtime.api, placements.links, placements.pods
        # The uids of the unfinished pods of each owner that has not been seen to end.
        self._living: dict[_Owner, set[str]] = {}
        # The uids of the others' pods, oldest first, and whether each one's job is cancelled.
        self._left: dict[str, bool] = {}
        self._cancels: WorkQueue[Link] = runtime.queue("Leftover", self._cancel)
        self._queue: WorkQueue[_Owner] = runtime.queue("Owner", self._look, concurrency=4)
        placements.pods.subscribe(self._pod_changed)

    def takes(self, pod: Json, link: Link) -> bool:
        """Whether the pod's owner has ended. If not, that is looked out for from now on."""
        uid = pod["metadata"]["uid"]
        if uid in self._left:
            self._cancels.add(link)  # Its job may have been on its way.
        elif owner := _owner_of(pod):
            self._living.setdefault(owner, set()).add(uid)
        return uid in self._left

    def _pod_changed(self, old: Json | None, new: Json | None) -> None:
        if old is None:
            return
        uid, owner = old["metadata"]["uid"], _owner_of(old)
        if new is None or not statuses.goes_on(old, new) or owner != _owner_of(new):
            self._left.pop(uid, None)
            if owner in self._living:
                self._living[owner].discard(uid)
                if not self._living[owner]:
                    del self._living[owner]
        if owner in self._living and (new is None or "deletionTimestamp" in new["metadata"]):
            self._queue.add(owner)

    async def _look(self, owner: _Owner) -> None:
        if owner not in self._living:
            return
        if not _has_ended(await self._api.find(owner.kind, owner.key), owner.uid):
            return
        # Not from the cache, which may not show yet that the deletion has orphaned them.
        pods = await self._api.items(kinds.POD, owner.key.namespace)
        self._living.pop(owner, None)
        own = (pod for pod in pods if _owner_of(pod) == owner)
        left = [pod for pod in own if statuses.goes_on(pod, self._pods.get(Key.of(pod)))]
        log.info("%s %s has ended, and leaves %d pods", owner.kind.name, owner.key, len(left))
        # The oldest are the next that Slurm would start.
        left.sort(key=lambda pod: pod["metadata"]["creationTimestamp"])
        self._left |= {pod["metadata"]["uid"]: False for pod in left}
        for link in self._links.values():
            self._cancels.add(link)

    async def _cancel(self, link: Link) -> None:
        due = (uid for uid, done in self._left.items() if not done and uid in link.pods)
        if queued := [uid for uid in due if link.pods[uid].job.state == "PENDING"]:
            await link.client.cancel_queued(queued)
            self._left |= {uid: True for uid in queued if uid in self._left}


def _owner_of(pod: Json) -> _Owner | None:
    """None for a pod with several, as it lasts while any of them does."""
    match pod["metadata"].get("ownerReferences"):
        case [reference] if kind := owners.kind_of(reference):
            return _Owner(kind, Key.of(pod).sibling(reference["name"]), reference["uid"])
    return None


def _has_ended(body: Json | None, uid: str) -> bool:
    if body is None or body["metadata"]["uid"] != uid:
        return True
    metadata = body["metadata"]
    if "deletionTimestamp" in metadata:
        return "foregroundDeletion" in metadata.get("finalizers", [])
    return body["kind"] == "Job" and any(bodies.is_true(body, type_) for type_ in _JOB_ENDINGS)
