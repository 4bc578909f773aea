"""Admits nodes to Slurm and takes them out again. It ends no job before a deadline."""

from __future__ import annotations

import asyncio
import collections
import contextlib
import json
import logging
import pathlib
from collections.abc import Awaitable, Callable, Collection, Set

from slurm_bridge import durable
from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.protocol import wellknown
from slurm_bridge.server.nodes import node_plans
from slurm_bridge.server.nodes.node_plans import Action, Verb
from slurm_bridge.server.nodes.removals import Removals
from slurm_bridge.server.state.monitor import Monitor
from slurm_bridge.slurm.errors import Outage, Refusal
from slurm_bridge.slurm.interface import Slurm

_KEPT_STRAYS = 64
_RETRY_SECONDS = 1
log = logging.getLogger(__name__)


class Membership:
    def __init__(
        self,
        slurm: Slurm,
        monitor: Monitor,
        state: pathlib.Path,
        on_evict: Callable[[str], None],
        place_nodes: Callable[[bool, Collection[str]], Awaitable[None]],
    ) -> None:
        self._on_evict = on_evict
        self._place_nodes = place_nodes
        self._slurm = slurm
        self._monitor = monitor
        self._drains_file = state / "past-drains.json"
        self._removals = Removals(state)
        # Exists while a node's drain is lifted only to have it register.
        self._lifted = state / "lifted-drain.json"
        # The weight that each node was last seen to have from its profile.
        self._weights: dict[str, int] = {}
        self._strays: collections.deque[pb.Node] = collections.deque(maxlen=_KEPT_STRAYS)
        self._turn = asyncio.Lock()

    async def sync(self, request: pb.SyncNodesRequest) -> pb.SyncNodesReply:
        """Raises Outage rather than report a node as empty, or gone, on an old view."""
        async with self._turn:
            reply = pb.SyncNodesReply()
            obstacles: dict[str, str] = {}
            if self._unsettled(request):
                await self._monitor.refresh()
                awaited = node_plans.vanishing_features(self._monitor.cluster, request)
                awaited &= await self._slurm.queued_features() if awaited else set()
                reply.lost_features.extend(sorted(awaited))
                # Two rounds: a node is removed only after it has been seen drained and empty.
                for _ in range(2):
                    actions = [a for a in self._plan(request, awaited) if a.node not in obstacles]
                    for action in actions:
                        try:
                            if action.verb in (Verb.UNDRAIN, Verb.REMOVE):
                                await self._place_nodes(True, reply.lost_features)
                            await self._perform(action, request, reply)
                        except Refusal as error:
                            log.warning("Slurm refuses that: %s", error)
                            obstacles[action.node] = str(error)
                    if actions:
                        await self._monitor.refresh()
            try:
                await self._place_nodes(False, reply.lost_features)
            except Refusal as error:
                log.warning("Slurm refuses the topology: %s", error)
            reply.cluster.CopyFrom(self._monitor.cluster)
            reply.strays.extend(self._strays)
            members = {member.node: member for member in request.members}
            for node in (node for node in reply.cluster.nodes if node.name in members):
                if node.weight == members[node.name].weight:
                    self._weights[node.name] = node.weight
                if _is_departing(node, members[node.name].intent):
                    reply.departures.append(_departure(node, obstacles.get(node.name)))
            return reply

    async def ask_to_register(self, name: str) -> None:
        """Slurm asks a node for its jobs when it is undrained, even if it was not drained."""
        async with self._turn:
            await self._restore_drain()
            await self._monitor.refresh()
            for node in self._monitor.cluster.nodes:
                if node.name != name or node_plans.needs_a_person(node):
                    continue
                if "DRAIN" not in node.states:
                    await self._slurm.undrain(name)
                    continue
                reason = node.reason or wellknown.JOINING
                durable.write(self._lifted, json.dumps({"node": name, "reason": reason}))
                await self._slurm.undrain(name)
                await self._slurm.drain(name, reason)
                self._lifted.unlink()

    async def restore_drains(self) -> None:
        """Finishes what an outage, or the bridge's own end, cut short in `ask_to_register`."""
        while True:
            with contextlib.suppress(Outage, Refusal):
                async with self._turn:
                    await self._restore_drain()
            await asyncio.sleep(_RETRY_SECONDS)

    async def _restore_drain(self) -> None:
        if not self._lifted.exists():
            return
        lifted = json.loads(self._lifted.read_text())
        for node in await self._slurm.nodes():
            if node.name == lifted["node"] and "DRAIN" not in node.states:
                await self._slurm.drain(node.name, lifted["reason"])
        self._lifted.unlink()

    def _plan(self, request: pb.SyncNodesRequest, awaited: Set[str] = frozenset()) -> list[Action]:
        cluster = self._monitor.cluster
        undone = self._removals.undone(cluster)
        return node_plans.plan(cluster, request, self._past_drains(), awaited, undone)

    def _unsettled(self, request: pb.SyncNodesRequest) -> bool:
        known = {node.name for node in self._monitor.cluster.nodes}
        moving = any(
            m.intent in node_plans.DEPARTING or m.node not in known for m in request.members
        )
        return bool(self._monitor.cluster.error or moving or self._plan(request))

    async def _perform(
        self, action: Action, request: pb.SyncNodesRequest, reply: pb.SyncNodesReply
    ) -> None:
        if action.verb is Verb.EVICT and action.detail in [e.job_id for e in reply.evictions]:
            return
        log.info("%s %s %s", action.verb.name, action.node, action.detail)
        if action.spare is not None:
            await self._slurm.create_placeholder(action.node, action.spare)
        elif action.verb is Verb.DESCRIBE:
            weight = next(m.weight for m in request.members if m.node == action.node)
            now = self._node(action.node).weight
            ours = now in (1, self._weights.get(action.node))
            await self._slurm.describe(action.node, action.detail, weight if ours else now)
        elif action.verb is Verb.DRAIN:
            await self._slurm.drain(action.node, action.detail)
        elif action.verb is Verb.UNDRAIN:
            await self._slurm.undrain(action.node)
        elif action.verb is Verb.SET_DOWN:
            await self._slurm.set_down(action.node, action.detail)
        elif action.verb is Verb.SET_REASON:
            await self._slurm.set_reason(action.node, action.detail)
        elif action.verb is Verb.EVICT:
            self._on_evict(action.detail)
            requeued = await self._slurm.evict(action.detail)
            reply.evictions.add(node=action.node, job_id=action.detail, requeued=requeued)
        else:
            self._remember_drain(action.node)
            if node_plans.is_joining(node := self._node(action.node)):
                self._strays.append(node)
            await self._slurm.delete_node(action.node)
            if not action.node.startswith(wellknown.SPARE_PREFIX):
                self._removals.add(action.node)
        if action.verb is Verb.DRAIN and action.detail == self._past_drains().get(action.node):
            self._save_drains({k: v for k, v in self._past_drains().items() if k != action.node})

    def _node(self, name: str) -> pb.Node:
        return next(node for node in self._monitor.cluster.nodes if node.name == name)

    def _remember_drain(self, name: str) -> None:
        """Removing a node would otherwise undo an admin's drain, once the host came back."""
        reason = node_plans.admins_drain(self._node(name))
        if reason and reason != node_plans.DUPLICATE:
            self._save_drains({**self._past_drains(), name: reason})

    def _past_drains(self) -> dict[str, str]:
        if not self._drains_file.exists():
            return {}
        drains: dict[str, str] = json.loads(self._drains_file.read_text())["drains"]
        return drains

    def _save_drains(self, drains: dict[str, str]) -> None:
        durable.write(self._drains_file, json.dumps({"version": 1, "drains": drains}))


def _is_departing(node: pb.Node, intent: int) -> bool:
    emptied = "DRAIN" in node.states and node_plans.is_empty(node) and "RESERVED" not in node.states
    return intent == pb.Member.LEAVE or (intent == pb.Member.DRAIN and not emptied)


def _departure(node: pb.Node, refusal: str | None) -> pb.Departure:
    if node.jobs:
        return pb.Departure(node=node.name, jobs=node.jobs)
    if "RESERVED" in node.states:
        refusal = "it is in a reservation; take it out with `scontrol update reservation`"
    return pb.Departure(node=node.name, obstacle=refusal or f"it is {'+'.join(node.states)}")
