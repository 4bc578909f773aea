"""Says on a Machine when its Slurm node takes no jobs, and only a person can change that."""

import collections
import time
from collections.abc import Sequence

from capi_provider import members
from capi_provider.members import Member
from sluice.core import clock, metrics, names
from sluice.core.control.caching import Store
from sluice.core.kube import events
from sluice.core.kube.client import Client
from sluice.core.resources import kinds
from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.server.nodes import node_plans

NOT_REGISTERED, OUT_OF_SERVICE = "NodeNotRegistered", "NodeOutOfService"
# slurmd registers within a second of its start, which is part of the bootstrap.
_PATIENCE_SECONDS = 30


async def report(api: Client, workers: Sequence[Member], reply: pb.SyncNodesReply) -> None:
    nodes = {node.name: node for node in reply.cluster.nodes}
    for member in workers:
        node = nodes.get(member.node_name)
        if not member.provisioned:
            continue
        if node and node_plans.needs_a_person(node):
            await _complain(api, member, OUT_OF_SERVICE, _out_of_service(node))
        elif not node and _is_overdue(member):
            await _complain(api, member, NOT_REGISTERED, _not_registered(member, reply.strays))
        elif member.condition(names.NODE_FAULT_CONDITION):
            await members.set_condition(api, member, names.NODE_FAULT_CONDITION, False, "NoFault")


def count(machines: Store) -> metrics.Readings:
    faulty = [m for m in map(Member, machines.all()) if m.is_true(names.NODE_FAULT_CONDITION)]
    return collections.Counter(
        (str(member.cluster), member.condition(names.NODE_FAULT_CONDITION)["reason"])
        for member in faulty
    )


def _is_overdue(member: Member) -> bool:
    # Sluice itself removes the node of a Machine that goes or reboots.
    if member.deleting or member.reboot:
        return False
    since = member.condition("InfrastructureReady").get("lastTransitionTime", member.created)
    return time.time() - clock.parse_time(since) > _PATIENCE_SECONDS


def _out_of_service(node: pb.Node) -> str:
    return (
        f"Slurm node {node.name} takes no jobs: {node.reason or 'no reason is given'}. "
        f"Once that is mended, run `scontrol update NodeName={node.name} State=RESUME`."
    )


def _not_registered(member: Member, strays: Sequence[pb.Node]) -> str:
    name = member.node_name
    for stray in reversed(strays):
        if stray.address == member.address or stray.name.lower().split(".")[0] == name.lower():
            return (
                f"slurmd registered as {stray.name}, and not as {name}, so it was removed. "
                "Make the machine's host name agree with the Machine's, and delete the Machine."
            )
    return (
        f"Slurm has no node {name}. See `journalctl -u slurmd` there, and check that it reaches "
        "the controller."
    )


async def _complain(api: Client, member: Member, reason: str, message: str) -> None:
    if await members.set_condition(api, member, names.NODE_FAULT_CONDITION, True, reason, message):
        metadata = member.body["metadata"]
        await events.post(api, kinds.MACHINE, metadata, reason, message, warning=True)
