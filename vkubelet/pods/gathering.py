"""Keeps the pods of a group waiting for each other, and then submits them in one request."""

import dataclasses
import logging
import time
from collections.abc import Callable

from sluice.core.control.runtime import Runtime
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Json, Key
from slurm_bridge.protocol import wellknown
from slurm_bridge.protocol.client import Busy, Refused
from vkubelet.bridges.placements import Placements
from vkubelet.mapping import gangs
from vkubelet.pods import groups, outcomes, statuses
from vkubelet.pods.groups import GroupKey, Member
from vkubelet.pods.memories import Memories, Memory
from vkubelet.pods.outcomes import Done, Outcome, Refuse, Wait

# An array goes when no pod has come for the first of these, or its oldest has waited the second.
# A young Job waits no longer than its age, so that its first pods run while the rest are made.
_LULL_SECONDS, _LONGEST_SECONDS = 0.3, 5.0
# For how long no pod must come, before a gang says what it lacks or a PodGroup counts as whole.
_SETTLE_SECONDS = 2.0
_RECHECK_SECONDS = 30.0
_AT_ONCE = Done(retry=0)
INCOMPLETE = "GangIncomplete"
log = logging.getLogger(__name__)


@dataclasses.dataclass
class _Room:
    members: dict[str, Member] = dataclasses.field(default_factory=dict)
    opened: float = dataclasses.field(default_factory=time.monotonic)
    joined: float = 0
    wait: Wait | None = None


class Gatherer:
    """Its pods are staged at the bridge. After a restart they are simply staged again."""

    def __init__(
        self,
        runtime: Runtime,
        placements: Placements,
        memories: Memories,
        wake: Callable[[Key], None],
    ) -> None:
        self._api, self._placements, self._wake = runtime.api, placements, wake
        self._memories = memories
        self._rooms: dict[GroupKey, _Room] = {}
        self._queue = runtime.queue("Group", self._reconcile)
        memories.on_release(self.remove)

    def add(self, memory: Memory, member: Member) -> None:
        room = self._rooms.setdefault(member.group_key, _Room())
        room.members[memory.uid], room.joined = member, time.monotonic()
        memory.group = member.group_key
        self._queue.add(member.group_key)

    def remove(self, memory: Memory) -> None:
        if memory.group:
            del self._rooms[memory.group].members[memory.uid]
            self._queue.add(memory.group)
        memory.group, memory.goes_alone, memory.refusal = None, False, None

    def obstacle(self, memory: Memory) -> Outcome | None:
        """Why the pod waits here, or why it has failed here, if it has."""
        if memory.group is None:
            return memory.refusal
        # It needs no timer of its own, as its group wakes it.
        wait = self._rooms[memory.group].wait
        return Wait(wait.reason, wait.message) if wait else Done()

    async def _reconcile(self, group_key: GroupKey) -> float | None:
        room = self._rooms.get(group_key)
        if room is None or not room.members:
            self._rooms.pop(group_key, None)
            return None
        try:
            outcome = await self._step(group_key, room)
        except outcomes.ERRORS as error:
            outcome = outcomes.of_error(error, group_key.bridge)
        if isinstance(outcome, Refuse):
            self._dismiss(list(room.members.values()), outcome)
            return _AT_ONCE.retry
        if isinstance(outcome, Wait) and not (room.wait and room.wait.message == outcome.message):
            room.wait = outcome
            for member in room.members.values():
                self._wake(member.pod)
        return outcome.retry

    async def _step(self, group_key: GroupKey, room: _Room) -> Outcome:
        gang = group_key.gang
        members = await self._gang(group_key, gang, room) if gang else _array(group_key, room)
        if not isinstance(members, list):
            return members
        if rejection := await self._submit(group_key, members):
            return rejection
        room.opened = room.joined = time.monotonic()
        return _AT_ONCE

    async def _gang(
        self, group_key: GroupKey, gang: gangs.Gang, room: _Room
    ) -> list[Member] | Outcome:
        """The members to submit now, or why there are none."""
        places = {member.place: member for member in room.members.values()}
        members = [places[place] for place in sorted(places)]
        if len(members) >= gang.size and not gang.may_grow:
            return members[: gang.size]
        if (pause := room.joined + _SETTLE_SECONDS - time.monotonic()) > 0:
            return Done(retry=pause)
        others = [
            pod for pod in self._placements.pods.all(group_key.namespace) if gang.includes(pod)
        ]
        running = sum(map(_holds_a_job, others))
        done = sum(pod["status"]["phase"] == "Succeeded" for pod in others)
        if running < gang.size <= len(members):
            return members[: gang.size]
        # A PodGroup asks only for its minimum to have run together.
        if gang.may_grow and running + (done and done + len(members)) >= gang.size:
            self._dismiss(members, None)
            return _AT_ONCE
        if not gang.may_grow and (done or await self._has_lost_an_index(group_key, gang)):
            cause = "One of its pods has finished, and will not be made again"
            return Refuse(INCOMPLETE, f"{cause}. Start {gang.title} afresh.")
        message = (
            f"{gang.title} needs {gang.size} pods at once, and {len(members)} are ready for "
            f"SlurmBridge {group_key.bridge}. See the others' events and Nodes, and their owner."
        )
        return Wait(INCOMPLETE, message, retry=_RECHECK_SECONDS)

    async def _has_lost_an_index(self, group_key: GroupKey, gang: gangs.Gang) -> bool:
        key = Key(group_key.namespace, gang.name)
        job = await self._api.find(kinds.JOB, key) if gang.kind == "Job" else None
        status = (job or {}).get("status", {})
        return bool(status.get("failedIndexes") or status.get("completedIndexes"))

    async def _submit(self, group_key: GroupKey, members: list[Member]) -> Wait | Refuse | None:
        link = self._placements.link(group_key.bridge)
        try:
            reply = await link.client.submit_group(groups.request(group_key, members))
        except (Refused, Busy) as error:
            if group_key.gang:
                return outcomes.of_rejection(error, "SubmitRefused")
            # A site may forbid arrays, or have room for only some of the pods.
            log.info("Job %s/%s gets no array: %s", group_key.namespace, group_key.name, error)
            self._dismiss(members, None)
            return None
        records = {record.uid: record for record in reply.pods}
        for member in members:
            record = records.get(member.message.uid)
            if record is None or record.HasField("job"):
                link.note(record)
                if memory := self._memories.by_uid.get(member.message.uid):
                    self.remove(memory)
                self._wake(member.pod)
        return None

    def _dismiss(self, members: list[Member], refusal: Refuse | None) -> None:
        """Without a refusal, each goes alone."""
        for member in members:
            memory = self._memories.by_uid.get(member.message.uid)
            if memory and memory.group:
                self.remove(memory)
                memory.goes_alone, memory.refusal = refusal is None, refusal
                self._wake(member.pod)


def _array(group_key: GroupKey, room: _Room) -> list[Member] | Outcome:
    age = time.time() - group_key.created_at - (time.monotonic() - room.opened)
    longest = min(max(age, _LULL_SECONDS), _LONGEST_SECONDS)
    due = min(room.joined + _LULL_SECONDS, room.opened + longest)
    full = len(room.members) >= min(group_key.expected, wellknown.MAX_GROUP_PODS)
    if not full and (pause := due - time.monotonic()) > 0:
        return Done(retry=pause)
    return list(room.members.values())[: wellknown.MAX_GROUP_PODS]


def _holds_a_job(pod: Json) -> bool:
    over = "deletionTimestamp" in pod["metadata"] or pod["status"]["phase"] in statuses.ENDED_PHASES
    return statuses.was_submitted(pod) and not over
