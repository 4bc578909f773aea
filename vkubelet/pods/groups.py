"""Which pods go to Slurm together: a gang's, and the like pods of a Job."""

from collections.abc import Sequence
from typing import NamedTuple

from sluice.core import clock
from sluice.core.resources.kinds import Json, Key
from slurm_bridge.protocol import bridge_pb2 as pb
from vkubelet.mapping import gangs, jobs, time_limits
from vkubelet.translation import workloads

# A Job that runs fewer pods at once gains nothing from an array.
LEAST_ARRAY = 4


class GroupKey(NamedTuple):
    """Pods with the same go together."""

    bridge: Key
    namespace: str
    name: str
    # They must all be there: a gang's, or those of a script's array.
    gang: gangs.Gang | None
    # For an array: how many pods to expect, and when their Job was made.
    expected: int = 0
    created_at: float = 0
    # What makes them alike.
    likeness: tuple[object, ...] = ()


class Member(NamedTuple):
    group_key: GroupKey
    pod: Key
    place: tuple[object, ...]
    options: gangs.MemberOptions
    message: pb.GroupMember
    mpi: str
    grace_seconds: int


def member(
    pod: Json, owners: Sequence[Json], job: jobs.Job, bridge: Key, account: str
) -> Member | None:
    """None for a pod that goes alone."""
    key, uid = Key.of(pod), pod["metadata"]["uid"]
    place: tuple[object, ...] = (uid,)
    if gang := job.gang or job.array:
        group_key = GroupKey(bridge, key.namespace, gang.name, gang, likeness=(account,))
        place = gangs.place_of(pod, owners, gang)
    elif owners and owners[0]["kind"] == "Job" and not job.script:
        spec, metadata = owners[0]["spec"], owners[0]["metadata"]
        expected = min(spec["parallelism"], spec.get("completions", spec["parallelism"]))
        if expected < LEAST_ARRAY:
            return None
        likeness = (metadata["uid"], account, *sorted(job.options.items()))
        created_at = clock.parse_time(metadata["creationTimestamp"])
        group_key = GroupKey(
            bridge, key.namespace, metadata["name"], None, expected, created_at, likeness
        )
    else:
        return None
    message = pb.GroupMember(uid=uid, host_names=_host_names(pod) if job.gang else [])
    grace = min(pod["spec"]["terminationGracePeriodSeconds"], 2**31)
    return Member(group_key, key, place, job.as_member(pod["spec"]), message, job.mpi, grace)


def request(group_key: GroupKey, members: list[Member]) -> pb.GroupRequest:
    result = pb.GroupRequest(
        members=[member.message for member in members],
        title=f"{group_key.namespace}/{group_key.name}",
        options=gangs.merge([member.options for member in members]),
    )
    if group_key.gang and "array" not in result.options:
        result.gang.indivisible = group_key.gang.indivisible
        result.gang.mpi = next(filter(None, (member.mpi for member in members)), "")
        result.gang.grace_seconds = max(member.grace_seconds for member in members)
        if any("time" in member.options.firm for member in members):
            result.options.update(
                time_limits.room_to_stop(result.options, result.gang.grace_seconds)
            )
    return result


def _host_names(pod: Json) -> list[str]:
    """With NAME.SUBDOMAIN, which cluster DNS would find by its search path."""
    own = workloads.host_names(pod)
    return list(dict.fromkeys([*own, ".".join(own[0].split(".")[:2])]))
