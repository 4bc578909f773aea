"""Holds a deleted compute Machine until Slurm has no job on it, and says what it waits for."""

from collections.abc import Sequence

from capi_provider.slurm import members
from capi_provider.slurm.members import Member
from sluice import clock, names
from sluice.kube import events
from sluice.kube.client import Client
from sluice.resources import kinds
from sluice.resources.bootstrap import Role
from slurm_bridge.v1 import bridge_pb2 as pb

CONDITION = "SlurmDrained"
_LISTED_JOBS = 10


def request(machines: Sequence[Member]) -> pb.SyncNodesRequest:
    nodes = [member for member in machines if member.role is Role.COMPUTE and member.provisioned]
    return pb.SyncNodesRequest(
        members=[member.node_name for member in nodes if not member.deleting],
        leaving=[member.node_name for member in nodes if member.deleting],
    )


async def settle(
    api: Client, machines: Sequence[Member], reply: pb.SyncNodesReply | None, outage: str
) -> list[str]:
    """Let go of the Machines that Slurm is done with. Return what the others wait for."""
    departures = {item.node: item for item in reply.departures} if reply else {}
    waits = []
    for member in machines:
        if not member.deleting or member.role is Role.CONTROLLER:
            continue
        # A machine without a providerID was never admitted, so it never had a job.
        if member.role is not Role.COMPUTE or not member.provider_id:
            await members.let_go(api, member)
        elif reply is None or not member.provisioned:
            waits.append(await hold(api, member, "SlurmUnreachable", _unknown(outage)))
        elif departure := departures.get(member.node_name):
            reason = "WaitingForJobs" if departure.jobs else "WaitingForSlurm"
            waits.append(await hold(api, member, reason, describe(departure)))
        else:
            await members.set_condition(api, member, CONDITION, True, "Drained")
            await members.let_go(api, member)
    return waits


async def hold(api: Client, member: Member, reason: str, message: str) -> str:
    if await members.set_condition(api, member, CONDITION, False, reason, message):
        await events.post(api, kinds.MACHINE, member.body["metadata"], reason, message)
    return message


def describe(departure: pb.Departure) -> str:
    if not departure.jobs:
        return f"Slurm cannot remove node {departure.node} yet: {departure.obstacle}."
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
