"""Gathers the pods that go to Slurm together: a gang's, and the like pods of a Job."""

import dataclasses
import logging
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from sluice.core import clock
from sluice.core.control.reconciling import Problem, Waiting
from sluice.core.control.runtime import Runtime
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Json, Key
from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.protocol import wellknown
from slurm_bridge.protocol.client import BridgeError, Busy, Refused
from vkubelet.bridges.placements import Placements
from vkubelet.mapping import gangs, jobs
from vkubelet.pods import statuses, submissions
from vkubelet.translation import workloads
from vkubelet.translation.inputs import Refusal

# A Job that runs fewer pods at once gains nothing from an array.
LEAST_ARRAY = 4
# An array goes when no pod has come for the first of these, or its oldest has waited the second.
# A young Job waits no longer than its age, so that its first pods run while the rest are made.
_LULL_SECONDS, _LONGEST_SECONDS = 0.3, 5.0
# For how long no pod must come, before a gang says what it lacks or a PodGroup counts as whole.
_SETTLE_SECONDS = 2.0
_RECHECK_SECONDS = 30.0
INCOMPLETE = "GangIncomplete"
log = logging.getLogger(__name__)


class GroupKey(NamedTuple):
    """Pods with the same go together."""

    bridge: Key
    namespace: str
    name: str
    gang: gangs.Gang | None
    # For an array: how many pods to expect, when their Job was made, and what makes them alike.
    expected: int = 0
    created_at: float = 0
    likeness: tuple[object, ...] = ()


class Member(NamedTuple):
    group_key: GroupKey
    pod: Key
    place: tuple[object, ...]
    options: gangs.MemberOptions
    message: pb.GroupMember
    mpi: str
    grace_seconds: int


@dataclasses.dataclass
class _Room:
    members: dict[str, Member] = dataclasses.field(default_factory=dict)
    opened: float = dataclasses.field(default_factory=time.monotonic)
    joined: float = 0
    wait: Waiting = dataclasses.field(default_factory=lambda: Waiting("Gathering", ""))


def member(pod: Json, owners: Sequence[Json], job: jobs.Job, bridge: Key) -> Member | None:
    """None for a pod that goes alone."""
    key, uid = Key.of(pod), pod["metadata"]["uid"]
    place: tuple[object, ...] = (uid,)
    if job.gang:
        group_key = GroupKey(bridge, key.namespace, job.gang.name, job.gang)
        place = gangs.place_of(pod, owners, job.gang)
    elif owners and owners[0]["kind"] == "Job":
        spec, metadata = owners[0]["spec"], owners[0]["metadata"]
        expected = min(spec["parallelism"], spec.get("completions", spec["parallelism"]))
        if expected < LEAST_ARRAY:
            return None
        likeness = (metadata["uid"], *sorted(job.options.items()))
        created_at = clock.parse_time(metadata["creationTimestamp"])
        group_key = GroupKey(
            bridge, key.namespace, metadata["name"], None, expected, created_at, likeness
        )
    else:
        return None
    message = pb.GroupMember(uid=uid, host_names=_host_names(pod) if job.gang else [])
    grace = min(pod["spec"]["terminationGracePeriodSeconds"], 2**31)
    return Member(group_key, key, place, job.as_member(pod["spec"]), message, job.mpi, grace)


class Gatherer:
    """Its pods are staged at the bridge. After a restart they are simply staged again."""

    def __init__(
        self, runtime: Runtime, placements: Placements, wake: Callable[[Key], None]
    ) -> None:
        self._api, self._placements, self._wake = runtime.api, placements, wake
        self._rooms: dict[GroupKey, _Room] = {}
        self._group_keys: dict[str, GroupKey] = {}
        # For pods that have left their room with no job: why they fail, or None to go alone.
        self._verdicts: dict[str, Problem | None] = {}
        self._queue = runtime.queue("Group", self._reconcile)

    def add(self, member: Member) -> None:
        room = self._rooms.setdefault(member.group_key, _Room())
        room.members[member.message.uid], room.joined = member, time.monotonic()
        self._group_keys[member.message.uid] = member.group_key
        self._queue.add(member.group_key)

    def hold(self, uid: str) -> None:
        """Raise why the pod waits here, or why it has failed here, if it has."""
        if uid in self._group_keys:
            wait = self._rooms[self._group_keys[uid]].wait
            raise Waiting(wait.reason, wait.message)
        if problem := self._verdicts.get(uid):
            raise Problem(problem.reason, problem.message)

    def goes_alone(self, uid: str) -> bool:
        return uid in self._verdicts

    def release(self, uid: str) -> None:
        self._verdicts.pop(uid, None)
        if group_key := self._group_keys.pop(uid, None):
            del self._rooms[group_key].members[uid]
            self._queue.add(group_key)

    async def _reconcile(self, group_key: GroupKey) -> float | None:
        room = self._rooms.get(group_key)
        if room is None or not room.members:
            self._rooms.pop(group_key, None)
            return None
        try:
            gang = group_key.gang
            members = await self._gang(group_key, gang, room) if gang else _array(group_key, room)
            if members:
                await self._submit(group_key, members)
                room.opened = room.joined = time.monotonic()
        except (Problem, Refusal) as problem:
            self._dismiss(list(room.members.values()), Problem(problem.reason, str(problem)))
        except BridgeError as error:
            return self._tell(room, submissions.unreachable(error, group_key.bridge))
        except Waiting as wait:
            return self._tell(room, wait)
        return 0

    def _tell(self, room: _Room, wait: Waiting) -> float | None:
        if wait.message and wait.message != room.wait.message:
            room.wait = wait
            for member in room.members.values():
                self._wake(member.pod)
        return wait.retry

    async def _gang(self, group_key: GroupKey, gang: gangs.Gang, room: _Room) -> list[Member]:
        places = {member.place: member for member in room.members.values()}
        members = [places[place] for place in sorted(places)]
        if len(members) >= gang.size and not gang.may_grow:
            return members[: gang.size]
        if (pause := room.joined + _SETTLE_SECONDS - time.monotonic()) > 0:
            raise Waiting("Gathering", "", retry=pause)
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
            return []
        if not gang.may_grow and (done or await self._has_lost_an_index(group_key, gang)):
            cause = "A pod of the gang has finished, and will not be made again"
            raise Problem(INCOMPLETE, f"{cause}. Start {gang.title} afresh.")
        message = (
            f"{gang.title} needs {gang.size} pods at once, and {len(members)} are ready for "
            f"SlurmBridge {group_key.bridge}. See the others' events and Nodes, and their owner."
        )
        raise Waiting(INCOMPLETE, message, retry=_RECHECK_SECONDS)

    async def _has_lost_an_index(self, group_key: GroupKey, gang: gangs.Gang) -> bool:
        key = Key(group_key.namespace, gang.name)
        job = await self._api.find(kinds.JOB, key) if gang.kind == "Job" else None
        status = (job or {}).get("status", {})
        return bool(status.get("failedIndexes") or status.get("completedIndexes"))

    async def _submit(self, group_key: GroupKey, members: list[Member]) -> None:
        link = self._placements.link(group_key.bridge)
        try:
            reply = await link.client.submit_group(_request(group_key, members))
        except (Refused, Busy) as error:
            if group_key.gang:
                raise submissions.explained(error, "SubmitRefused") from None
            # A site may forbid arrays, or have room for only some of the pods.
            log.info("Job %s/%s gets no array: %s", group_key.namespace, group_key.name, error)
            self._dismiss(members, None)
            return
        records = {record.uid: record for record in reply.pods}
        for member in members:
            record = records.get(member.message.uid)
            if record is None or record.HasField("job"):
                submissions.note(link, record)
                self.release(member.message.uid)
                self._wake(member.pod)

    def _dismiss(self, members: list[Member], verdict: Problem | None) -> None:
        for member in members:
            if (uid := member.message.uid) in self._group_keys:
                self.release(uid)
                self._verdicts[uid] = verdict
                self._wake(member.pod)


def _host_names(pod: Json) -> list[str]:
    """With NAME.SUBDOMAIN, which cluster DNS would find by its search path."""
    own = workloads.host_names(pod)
    return list(dict.fromkeys([*own, ".".join(own[0].split(".")[:2])]))


def _array(group_key: GroupKey, room: _Room) -> list[Member]:
    age = time.time() - group_key.created_at - (time.monotonic() - room.opened)
    longest = min(max(age, _LULL_SECONDS), _LONGEST_SECONDS)
    due = min(room.joined + _LULL_SECONDS, room.opened + longest)
    full = len(room.members) >= min(group_key.expected, wellknown.MAX_GROUP_PODS)
    if not full and (pause := due - time.monotonic()) > 0:
        raise Waiting("Gathering", "", retry=pause)
    return list(room.members.values())[: wellknown.MAX_GROUP_PODS]


def _request(group_key: GroupKey, members: list[Member]) -> pb.GroupRequest:
    request = pb.GroupRequest(
        members=[member.message for member in members],
        title=f"{group_key.namespace}/{group_key.name}",
        options=gangs.merge([member.options for member in members]),
    )
    if group_key.gang:
        request.gang.indivisible = group_key.gang.indivisible
        request.gang.mpi = next(filter(None, (member.mpi for member in members)), "")
        request.gang.grace_seconds = max(member.grace_seconds for member in members)
    return request


def _holds_a_job(pod: Json) -> bool:
    over = "deletionTimestamp" in pod["metadata"] or pod["status"]["phase"] in statuses.ENDED_PHASES
    return statuses.was_submitted(pod) and not over
