"""Admits nodes to Slurm and takes them out again, without ever ending a job."""

from __future__ import annotations

import asyncio
import dataclasses
import enum
import logging

from slurm_bridge import wellknown
from slurm_bridge.server.errors import Refusal
from slurm_bridge.server.monitor import Monitor
from slurm_bridge.server.slurm import Slurm
from slurm_bridge.v1 import bridge_pb2 as pb

# Only these base states show that a node is empty. UNKNOWN, and any new state, do not.
_EMPTY = ("IDLE", "DOWN")
log = logging.getLogger(__name__)


class Verb(enum.Enum):
    ADMIT = "Admitting"
    DRAIN = "Draining"
    REMOVE = "Removing"


@dataclasses.dataclass(frozen=True)
class Action:
    verb: Verb
    node: str


def plan(cluster: pb.Cluster, request: pb.SyncNodesRequest) -> list[Action]:
    if cluster.error or not cluster.known:
        return []
    members, leaving = set(request.members), set(request.leaving)
    actions = []
    for node in cluster.nodes:
        drained = "DRAIN" in node.states
        joining = drained and node.reason == wellknown.JOINING
        if node.name in leaving:
            if not drained:
                actions.append(Action(Verb.DRAIN, node.name))
            elif _is_empty(node):
                actions.append(Action(Verb.REMOVE, node.name))
        elif joining and node.name in members:
            actions.append(Action(Verb.ADMIT, node.name))
        elif joining and "NOT_RESPONDING" in node.states and _is_empty(node):
            # It registered while its Machine was already being deleted.
            actions.append(Action(Verb.REMOVE, node.name))
    return actions


def _is_empty(node: pb.Node) -> bool:
    return node.states[0] in _EMPTY and "COMPLETING" not in node.states and not node.job_ids


class Membership:
    def __init__(self, slurm: Slurm, monitor: Monitor) -> None:
        self._slurm = slurm
        self._monitor = monitor
        self._turn = asyncio.Lock()

    async def sync(self, request: pb.SyncNodesRequest) -> pb.SyncNodesReply:
        """Raises Outage rather than report a node as gone on an old view."""
        async with self._turn:
            obstacles: dict[str, str] = {}
            if self._unsettled(request):
                await self._monitor.refresh()
                # Two rounds: a node is removed only after it has been seen drained and empty.
                for _ in range(2):
                    actions = plan(self._monitor.cluster, request)
                    for action in actions:
                        obstacles[action.node] = await self._perform(action)
                    if actions:
                        await self._monitor.refresh()
            cluster = self._monitor.cluster
            departures = [
                self._departure(node, obstacles.get(node.name, ""))
                for node in cluster.nodes
                if node.name in request.leaving
            ]
            return pb.SyncNodesReply(departures=departures, cluster=cluster)

    def _unsettled(self, request: pb.SyncNodesRequest) -> bool:
        cluster = self._monitor.cluster
        missing = set(request.members) - {node.name for node in cluster.nodes}
        return bool(cluster.error or request.leaving or missing or plan(cluster, request))

    async def _perform(self, action: Action) -> str:
        """Return Slurm's objection, if it has one."""
        log.info("%s node %s", action.verb.value, action.node)
        try:
            if action.verb is Verb.ADMIT:
                await self._slurm.resume(action.node)
            elif action.verb is Verb.DRAIN:
                await self._slurm.drain(action.node, wellknown.LEAVING)
            else:
                await self._slurm.delete_node(action.node)
        except Refusal as error:
            return str(error)
        return ""

    def _departure(self, node: pb.Node, obstacle: str) -> pb.Departure:
        jobs = [
            pb.RunningJob(id=job.id, user=job.user, ends_at=job.ends_at)
            for job in self._monitor.jobs
            if not job.ended and node.name in job.nodes
        ]
        if "RESERVED" in node.states:
            obstacle = "it is in a reservation; take it out with `scontrol update reservation`"
        state = f"its state is {'+'.join(node.states)}"
        return pb.Departure(node=node.name, jobs=jobs, obstacle="" if jobs else obstacle or state)
