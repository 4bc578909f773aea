"""Finds the pods whose owner has ended, well before Kubernetes has deleted them all.

That takes it minutes for a large Job, in which Slurm would go on starting them. So the first pod
that goes is the sign to look at its owner.
"""

from collections.abc import Callable
from typing import NamedTuple

from sluice.control.queueing import WorkQueue
from sluice.control.runtime import Runtime
from sluice.resources import kinds
from sluice.resources.kinds import Json, Key, Kind
from vkubelet import owners, statuses
from vkubelet.placements import Placements

# With any of these, a Job's controller deletes the pods that are left, and makes no more.
_JOB_ENDINGS = {"FailureTarget", "Failed", "SuccessCriteriaMet", "Complete"}


class _Owner(NamedTuple):
    kind: Kind
    key: Key
    uid: str


class Leftovers:
    def __init__(
        self, runtime: Runtime, placements: Placements, wake: Callable[[Key], None]
    ) -> None:
        self._api, self._placements, self._wake = runtime.api, placements, wake
        # The uids of the unfinished pods of each owner that has not been seen to end.
        self._living: dict[_Owner, set[str]] = {}
        self._left: set[str] = set()
        self._queue: WorkQueue[_Owner] = runtime.queue("Owner", self._look, concurrency=4)
        placements.pods.subscribe(self._pod_changed)

    def has(self, pod: Json) -> bool:
        return pod["metadata"]["uid"] in self._left

    def follow(self, pod: Json) -> None:
        if (owner := _owner_of(pod)) and not self.has(pod):
            self._living.setdefault(owner, set()).add(pod["metadata"]["uid"])

    def _pod_changed(self, old: Json | None, new: Json | None) -> None:
        if old is None:
            return
        uid, owner = old["metadata"]["uid"], _owner_of(old)
        if new is None or not statuses.goes_on(old, new) or owner != _owner_of(new):
            self._left.discard(uid)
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
        living = self._living.pop(owner, set())
        left = [pod for pod in pods if pod["metadata"]["uid"] in living and _owner_of(pod) == owner]
        # The oldest are the next that Slurm would start.
        for pod in sorted(left, key=lambda pod: pod["metadata"]["creationTimestamp"]):
            self._left.add(pod["metadata"]["uid"])
            self._wake(Key.of(pod))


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
    conditions = body.get("status", {}).get("conditions", []) if body["kind"] == "Job" else []
    return any(item["type"] in _JOB_ENDINGS and item["status"] == "True" for item in conditions)
