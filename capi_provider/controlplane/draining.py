"""Holds a Machine that is leaving until Slurm has no job on it, and says what it waits for."""

import contextlib
import time
from collections.abc import Sequence

from capi_provider import members
from capi_provider.members import Member
from sluice.core import clock, names
from sluice.core.control.caching import Store
from sluice.core.kube import events
from sluice.core.kube.client import Client
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Json, Key
from slurm_bridge.protocol import bridge_pb2 as pb

_LISTED_JOBS = 10


def request(workers: Sequence[Member], nodes: Store) -> pb.SyncNodesRequest:
    wishes = [
        pb.Member(node=member.node_name, intent=_intent(member, nodes), evict=_overdue(member))
        for member in workers
        if member.provisioned
    ]
    return pb.SyncNodesRequest(members=wishes, expecting=len(wishes) < len(workers))


async def settle(
    api: Client, workers: Sequence[Member], reply: pb.SyncNodesReply | None, outage: str
) -> list[str]:
    """Let go of the Machines that Slurm is done with. Return what the others wait for."""
    departures = {item.node: item for item in reply.departures} if reply else {}
    waits = []
    for member in workers:
        await _report_evictions(api, member, reply)
        if not (member.deleting or member.asked_to_drain or member.reboot):
            if member.condition(names.DRAINED_CONDITION):
                await members.set_condition(api, member, names.DRAINED_CONDITION, False, "Serving")
        # A machine without a providerID was never admitted, so it never had a job.
        elif member.provider_id and (reply is None or not member.provisioned):
            waits.append(await hold(api, member, "SlurmUnreachable", _unknown(outage)))
        elif member.provider_id and (departure := departures.get(member.node_name)):
            reason = "WaitingForJobs" if departure.jobs else "WaitingForSlurm"
            waits.append(await hold(api, member, reason, _describe(departure) + _deadline(member)))
        else:
            reason = names.LEFT_FOR_REBOOT if member.reboot == names.REBOOT_WANTED else "Drained"
            await members.set_condition(api, member, names.DRAINED_CONDITION, True, reason)
            if member.deleting:
                await members.let_go(api, member)
    return waits


async def hold(api: Client, member: Member, reason: str, message: str) -> str:
    if await members.set_condition(api, member, names.DRAINED_CONDITION, False, reason, message):
        await events.post(api, kinds.MACHINE, member.body["metadata"], reason, message)
    return message


def is_cordoned(node: Json) -> bool:
    tainted = any(item["key"] == names.ANOMALY_TAINT for item in node["spec"].get("taints", []))
    return tainted or bool(node["spec"].get("unschedulable"))


def _intent(member: Member, nodes: Store) -> pb.Member.Intent:
    if member.deleting or member.reboot == names.REBOOT_WANTED:
        return pb.Member.LEAVE
    if member.asked_to_drain or member.reboot:
        return pb.Member.DRAIN
    node = nodes.get(Key("", member.node))
    return pb.Member.CORDON if node and is_cordoned(node) else pb.Member.SERVE


def _deadline_of(member: Member) -> float | None:
    """A time that cannot be read, or has no zone, ends no job."""
    with contextlib.suppress(ValueError):
        return clock.parse_time(member.annotations.get(names.DRAIN_DEADLINE_ANNOTATION, ""))
    return None


def _overdue(member: Member) -> bool:
    deadline = _deadline_of(member)
    return deadline is not None and deadline <= time.time()


def _deadline(member: Member) -> str:
    if (deadline := _deadline_of(member)) is not None:
        return f" Jobs that still run at {clock.format_time(deadline)} are requeued."
    if names.DRAIN_DEADLINE_ANNOTATION in member.annotations:
        return f" {names.DRAIN_DEADLINE_ANNOTATION} is ignored; write it as 2030-01-31T12:00:00Z."
    return ""


async def _report_evictions(api: Client, member: Member, reply: pb.SyncNodesReply | None) -> None:
    for eviction in reply.evictions if reply else ():
        if eviction.node == member.node_name:
            reason = "JobRequeued" if eviction.requeued else "JobCancelled"
            fate = "requeued" if eviction.requeued else "cancelled, as Slurm cannot requeue it"
            message = (
                f"The deadline for {eviction.node} has passed. Job {eviction.job_id} was {fate}."
            )
            metadata = member.body["metadata"]
            await events.post(api, kinds.MACHINE, metadata, reason, message, warning=True)


def _describe(departure: pb.Departure) -> str:
    if not departure.jobs:
        return f"Slurm cannot let node {departure.node} go yet: {departure.obstacle}."
    listed = ", ".join(map(_job, departure.jobs[:_LISTED_JOBS]))
    hidden = len(departure.jobs) - _LISTED_JOBS
    more = f" and {hidden} more" if hidden > 0 else ""
    return f"Node {departure.node} is draining, and waits for {listed}{more}."


def _job(job: pb.RunningJob) -> str:
    limit = f", time limit at {clock.format_time(job.ends_at)}" if job.ends_at else ""
    return f"job {job.id} ({job.user}{limit})"


def _unknown(outage: str) -> str:
    return (
        f"It is not known whether jobs run here, so the Machine is kept. {outage} "
        f"If Slurm is gone for good, remove the annotation {names.SLURM_DRAIN_HOOK}."
    )
