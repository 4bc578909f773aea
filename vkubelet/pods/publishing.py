"""Writes a pod's status and its events."""

import contextlib
import dataclasses
import hashlib
import json
import logging

from sluice.core import names
from sluice.core.control.queueing import WorkQueue
from sluice.core.control.runtime import Runtime
from sluice.core.kube import events
from sluice.core.kube.client import ApiError, Conflict, NotFound
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Json, Key
from vkubelet.nodes import conditions
from vkubelet.pods import container_statuses, statuses
from vkubelet.pods.memories import Memories
from vkubelet.pods.pacing import Pacer
from vkubelet.pods.reports import Event

# Few, so that a burst of events never holds up a status.
_EVENT_WRITERS = 2
_REMEMBERED_EVENTS = 256
# With more pods than this, events no longer give way, as they might never be written.
_MAX_BACKLOGS = 5000
_NOT_BEGUN = {"Queued", "ContainerCreating", "PodInitializing"}
log = logging.getLogger(__name__)


@dataclasses.dataclass
class _Backlog:
    """It outlasts the pod's memory, until the last event is written."""

    pod: Json
    # As JSON, which takes far less memory.
    unsent: dict[str, str] = dataclasses.field(default_factory=dict)
    counts: dict[str, int] = dataclasses.field(default_factory=dict)


class Publisher:
    def __init__(self, runtime: Runtime, memories: Memories) -> None:
        self._api, self._memories = runtime.api, memories
        self.pacer = Pacer()
        self._backlogs: dict[str, _Backlog] = {}
        self._pods = runtime.store(kinds.POD)
        self._pods.subscribe(self._pod_changed)
        self._queue: WorkQueue[str] = runtime.queue("Event", self._send, concurrency=_EVENT_WRITERS)

    async def status(self, pod: Json, status: Json, job_id: str = "") -> float:
        """Write what differs, or return for how many seconds that has been put off."""
        if not (patch := _changes(pod["status"], status)):
            return 0
        if job_id and (delay := self._delay(pod, status)):
            return delay
        self.pacer.note_write(detail=bool(job_id) and not _has_begun(status))
        for field in patch.keys() & {"podIPs", "hostIPs"}:
            patch[field] = [*patch[field], {"$patch": "replace"}]
        metadata: Json = {"uid": pod["metadata"]["uid"]}
        if job_id:
            metadata["annotations"] = {names.JOB_ID_ANNOTATION: job_id}
        body = {"metadata": metadata, "status": patch}
        try:
            await self._api.patch(
                kinds.POD, Key.of(pod), body, subresource="status", strategic=True
            )
        except NotFound:
            return 0
        if job_id and not statuses.was_submitted(pod):
            self.events(pod, [Event(reason="Submitted", message=f"The pod is Slurm job {job_id}.")])
        expected = "deletionTimestamp" in pod["metadata"]
        if patch.get("phase") == "Failed" and status["reason"] and not expected:
            self.warn(pod, status["reason"], status["message"])
        return 0

    def _delay(self, pod: Json, status: Json) -> float:
        if not _has_begun(status):
            return self.pacer.delay_detail(self._memories.of(pod))
        starting = (pod["status"]["phase"], status["phase"]) == ("Pending", "Running")
        if starting and pod["spec"]["restartPolicy"] != "Always":
            return self.pacer.delay_start(self._memories.of(pod))
        return 0

    def warn(self, pod: Json, reason: str, message: str) -> None:
        self.events(pod, [Event(reason=reason, message=message[:4096], warning=True)])

    def adopt(self, pod: Json, status: Json, told: list[Event]) -> None:
        """Whoever wrote a pod's status has told how it came about, so a restart repeats nothing.

        Warnings are told again, as they may have come since and left the status as it was.
        """
        uid = pod["metadata"]["uid"]
        if uid not in self._backlogs and statuses.was_submitted(pod):
            backlog = self._backlog(pod)
            if not _changes(pod["status"], status):
                backlog.counts = {_suffix(uid, e): e.count for e in told if not e.warning}
            if not statuses.goes_on(pod, self._pods.get(Key.of(pod))):
                self._queue.add(uid)

    def events(self, pod: Json, told: list[Event]) -> None:
        """Each is named for what it says, so one that is told again only has its count raised."""
        uid = pod["metadata"]["uid"]
        for event in told:
            backlog, suffix = self._backlog(pod), _suffix(uid, event)
            is_news = backlog.counts.get(suffix) != event.count
            if is_news and len(backlog.unsent) < _REMEMBERED_EVENTS:
                backlog.unsent[suffix] = json.dumps(vars(event))
                self._queue.add(uid)

    def _backlog(self, pod: Json) -> _Backlog:
        return self._backlogs.setdefault(pod["metadata"]["uid"], _Backlog(pod))

    def _pod_changed(self, old: Json | None, new: Json | None) -> None:
        if old and not statuses.goes_on(old, new) and old["metadata"]["uid"] in self._backlogs:
            self._queue.add(old["metadata"]["uid"])
        # Or each backlog would keep an earlier state of its pod in memory.
        if new and (backlog := self._backlogs.get(new["metadata"]["uid"])):
            backlog.pod = new

    async def _send(self, uid: str) -> None:
        backlog = self._backlogs.get(uid)
        while backlog and backlog.unsent:
            if len(self._backlogs) < _MAX_BACKLOGS:
                await self.pacer.turn()
            suffix = next(iter(backlog.unsent))
            event = Event.model_construct(**json.loads(backlog.unsent.pop(suffix)))
            known = backlog.counts.pop(suffix, None)
            backlog.counts[suffix] = event.count
            try:
                await self._write(_describe(backlog.pod, suffix, event), exists=known is not None)
            except ApiError as error:
                log.warning("Could not post an event on Pod %s: %s", Key.of(backlog.pod), error)
            if len(backlog.counts) > _REMEMBERED_EVENTS:
                del backlog.counts[next(iter(backlog.counts))]
        if backlog and not statuses.goes_on(backlog.pod, self._pods.get(Key.of(backlog.pod))):
            del self._backlogs[uid]

    async def _write(self, body: Json, *, exists: bool) -> None:
        if not exists:
            with contextlib.suppress(Conflict):
                await self._api.create(kinds.EVENT, body)
                return
        try:
            progress = {field: body[field] for field in ("count", "lastTimestamp")}
            await self._api.patch(kinds.EVENT, Key.of(body), progress)
        except NotFound:  # It has expired.
            await self._api.create(kinds.EVENT, body)


def _changes(old: Json, status: Json) -> Json:
    patch = {k: v for k, v in status.items() if k != "conditions" and (v or None) != old.get(k)}
    if changed := conditions.changed(old.get("conditions", []), status["conditions"]):
        patch["conditions"] = changed
    return patch


def _suffix(uid: str, event: Event) -> str:
    identity = "\0".join((uid, event.container, event.reason, event.message))
    return hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:16]


def _has_begun(status: Json) -> bool:
    """Until then, a change only tells people how the wait is going."""
    everyone = container_statuses.declared(status)
    reasons = (item["state"].get("waiting", {}).get("reason") for item in everyone)
    return status.get("phase") != "Pending" or not _NOT_BEGUN.issuperset(reasons)


def _describe(pod: Json, suffix: str, event: Event) -> Json:
    body = events.describe(
        kinds.POD, pod["metadata"], suffix, event.reason, event.message, warning=event.warning
    )
    for group in ("initContainers", "containers", "ephemeralContainers"):
        if any(item["name"] == event.container for item in pod["spec"].get(group, [])):
            body["involvedObject"]["fieldPath"] = f"spec.{group}{{{event.container}}}"
    if event.last_at:
        body["firstTimestamp"] = body["lastTimestamp"] = event.last_at
    return body | {"count": event.count}
