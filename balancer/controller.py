"""Reconciles Balancers: look, decide, act, and say why."""

import asyncio
import dataclasses
import math
import time
from collections.abc import Sequence

from balancer import deciding, forecasting
from balancer.live import acting, history, inventory, observing, reporting, states, tainting
from balancer.live.feeds import Feed
from balancer.live.inventory import Inventory
from balancer.live.memory import Memory
from balancer.live.orders import Orders
from balancer.live.rulebooks import Rulebook
from balancer.live.sides import LiveGroup
from balancer.live.vacancies import Samples, Vacancy
from balancer.model import Action, Decision, Snapshot, Verb, Wait
from sluice.core import names
from sluice.core.control.reconciling import Problem, Reconciler
from sluice.core.control.runtime import Runtime
from sluice.core.kube.client import Conflict, NotFound
from sluice.core.resources.balancers import Balancer
from sluice.core.resources.hosts import Host
from sluice.core.resources.kinds import Json, Key
from sluice.core.resources.leases import HostLease
from sluice.core.resources.sites import Site
from sluice.moves import snapshots

_TICK_SECONDS = 1.0
# However busy the pool, deciding leaves most of the manager's time to the other controllers.
_REST = 3
_LEAST_REST_SECONDS = 0.2
_TEMPLATE_SECONDS = 30
# A restart, or a watch that breaks, should not send new pods to the workers that were emptying.
_STANDSTILL_SECONDS = 60
_STALE = "A watch has gone silent, so the Hosts may not be as they seem. It is being restarted."


@dataclasses.dataclass
class _Session:
    """What is kept in memory for one Balancer."""

    uid: str
    tainter: tainting.Tainter
    memory: Memory = dataclasses.field(default_factory=Memory)
    rulebook: Rulebook = dataclasses.field(default_factory=Rulebook)
    reporter: reporting.Reporter = dataclasses.field(default_factory=reporting.Reporter)
    feeds: dict[Key, tuple[Feed, asyncio.Task[None]]] = dataclasses.field(default_factory=dict)
    inventory: Inventory | None = None
    vacancies: dict[str, Vacancy] = dataclasses.field(default_factory=dict)
    samples: Samples = dataclasses.field(default_factory=dict)
    orders: Orders = dataclasses.field(default_factory=Orders)
    kubeadm: tuple[float, list[Json]] = (-math.inf, [])
    rested_at: float = 0.0
    decided_at: float = dataclasses.field(default_factory=time.monotonic)

    @property
    def sources(self) -> dict[Key, Feed]:
        return {cluster: feed for cluster, (feed, _) in self.feeds.items()}


class BalancerReconciler(Reconciler[Balancer]):
    model = Balancer

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        for kind in (*snapshots.KINDS, *inventory.KINDS, Site.KIND, HostLease.KIND):
            runtime.store(kind)
        self._sessions: dict[Key, _Session] = {}

    async def reconcile(self, balancer: Balancer) -> float:
        session = await self._session(balancer)
        await asyncio.sleep(session.rested_at - time.monotonic())
        began = time.process_time()
        seen = await self._observe(balancer, session)
        halt = seen.snapshot.standstill or (_STALE if self.runtime.staleness() else "")
        snapshot = session.memory.applied_to(dataclasses.replace(seen.snapshot, standstill=halt))
        snapshot = forecasting.recorded(snapshot)
        history.write(balancer, snapshot.history)
        decision = await self._decide(balancer, session, snapshot)
        rest = max(_LEAST_REST_SECONDS, _REST * (time.process_time() - began))
        session.rested_at = time.monotonic() + min(rest, _TICK_SECONDS)
        acts = balancer.spec.mode == "Act"
        # Ahead of the moves, so that evicted pods are drawn to the workers that they fit on.
        if acts and not halt:
            session.decided_at = time.monotonic()
            await session.tainter.steer(
                balancer, decision.avoided, seen.live_groups, session.sources
            )
        elif not acts or time.monotonic() - session.decided_at > _STANDSTILL_SECONDS:
            await self._untaint(balancer, "stands still" if acts else "only recommends")
        acted = acts and await self._act(balancer, session, decision.actions)
        if not acts:
            await self._call_off_drains(balancer)
        waits = [*session.memory.waits(), *session.tainter.waits()]
        waits += [*decision.waits, *seen.passed_over]
        advice = () if acts else decision.actions
        urgent = acted or balancer.status.observed_generation != balancer.metadata.generation
        news = session.reporter.describe(balancer.status, snapshot, waits, advice, urgent=urgent)
        for reason, message in news:
            await self.event(balancer, reason, message)
        await self._summarise(balancer, snapshot, seen.faults)
        return _TICK_SECONDS

    async def finalize(self, balancer: Balancer) -> None:
        await self._call_off_drains(balancer)
        await self._give_all_back(balancer)
        if waits := await self._untaint(balancer, "is being deleted"):
            advice = f"To leave the taint there, remove the finalizer {names.FINALIZER}."
            message = f"{waits[0].message} {advice}"
            raise Problem(waits[0].reason, message, retry=tainting.RETRY_SECONDS)

    async def while_paused(self, balancer: Balancer) -> float | None:
        waits = await self._untaint(balancer, "is paused")
        balancer.status.waits = reporting.notes(waits)
        return tainting.RETRY_SECONDS if waits else None

    async def _untaint(self, balancer: Balancer, why: str) -> list[Wait]:
        """Return what stands in the way."""
        tainter = (await self._session(balancer)).tainter
        for cluster in await tainter.withdraw(balancer):
            message = f"New pods may go to any worker of {cluster} again, as the Balancer {why}."
            await self.event(balancer, "NotSteering", message)
            for group in balancer.status.groups or ():
                group.surplus = None
        return tainter.waits()

    async def _give_all_back(self, balancer: Balancer) -> None:
        """Nobody else would. A machine that is in a group may have work, and stays."""
        own = f"{names.MADE_BY_LABEL}={balancer.key.name}"
        for body in await self.api.items(Host.KIND, balancer.key.namespace, labelSelector=own):
            host = Host.model_validate(body)
            claim, move, name = host.spec.claim, host.spec.move, host.key.name
            if host.deleting or not host.spec.instance:
                continue
            if (claim and not claim.released) or (move and move.to) or states.is_withheld(host):
                message = f"{name} stays, and may cost money. Delete that Host once it is free."
                await self.event(balancer, "NotGivenBack", message, warning=True)
            else:
                message = f"Destroying {name}, as the Balancer is being deleted."
                action = Action(Verb.DESTROY, name, "NotActing", message)
                await acting.carry_out(self.api, action, host, balancer.key.name)
                await self.event(balancer, action.verb, action.message)

    async def _call_off_drains(self, balancer: Balancer) -> None:
        """Nobody else would, once they were not needed."""
        for body in self.runtime.store(Host.KIND).all(balancer.key.namespace):
            move = body["spec"].get("move", {})
            if move.get("by") == balancer.key.name and not move.get("committed"):
                host, text = Host.model_validate(body), "as the Balancer no longer acts"
                message = f"Calling off the move of {host.key.name}, {text}."
                action = Action(Verb.CANCEL, host.key.name, "NotActing", message)
                await acting.carry_out(self.api, action, host, balancer.key.name)
                await self.event(balancer, action.verb, action.message)

    async def forget(self, key: Key) -> None:
        if session := self._sessions.pop(key, None):
            self._connect(key, session, [])
            session.rulebook.close()

    async def _session(self, balancer: Balancer) -> _Session:
        known = self._sessions.get(balancer.key)
        if known is None or known.uid != balancer.metadata.uid:
            await self.forget(balancer.key)
            tainter = tainting.Tainter(self.api, self.publish)
            self._sessions[balancer.key] = _Session(balancer.metadata.uid, tainter)
        return self._sessions[balancer.key]

    async def _observe(self, balancer: Balancer, session: _Session) -> observing.Observation:
        namespace = balancer.key.namespace
        if time.monotonic() - session.kubeadm[0] > _TEMPLATE_SECONDS:
            asked_at = time.monotonic()
            bodies = await inventory.items_if_known(self.api, inventory.KUBEADM_TEMPLATE, namespace)
            session.kubeadm = asked_at, bodies
        found = Inventory.cached(self.runtime, namespace, session.kubeadm[1], session.inventory)
        session.inventory = found
        # In a large pool these steps take long enough to hold up the other controllers.
        if found.sites:
            found = await asyncio.to_thread(found.widened, balancer, session.samples)
        session.vacancies = found.vacancies
        live_groups, faults = await asyncio.to_thread(found.live_groups, balancer)
        self._connect(balancer.key, session, live_groups)
        shunned = session.orders.shunned()
        return await asyncio.to_thread(
            observing.observe, balancer, found, live_groups, faults, session.sources, shunned
        )

    def _connect(self, key: Key, session: _Session, live_groups: Sequence[LiveGroup]) -> None:
        wanted = {live_group.cluster: live_group for live_group in live_groups}
        for cluster in session.feeds.keys() - wanted.keys():
            session.feeds.pop(cluster)[1].cancel()
        for cluster in wanted.keys() - session.feeds.keys():
            feed = observing.feed_of(self.api, wanted[cluster])
            task = asyncio.create_task(feed.run(lambda: self.queue.add(key)))
            session.feeds[cluster] = feed, task

    async def _decide(self, balancer: Balancer, session: _Session, snapshot: Snapshot) -> Decision:
        if snapshot.standstill:
            return deciding.decide(snapshot)
        proposals, fault = await session.rulebook.consult(balancer, snapshot)
        reason = "BadRule" if fault else "Accepted" if balancer.spec.rules else "NoRules"
        if balancer.set_condition("RulesAccepted", not fault, reason, fault) and fault:
            await self.event(balancer, reason, fault, warning=True)
        return await asyncio.to_thread(deciding.decide, snapshot, proposals)

    async def _act(self, balancer: Balancer, session: _Session, actions: Sequence[Action]) -> bool:
        assert session.inventory is not None
        hosts, done = {host.key.name: host for host in session.inventory.hosts}, []
        for action in actions:
            taken: Action | None = action
            try:
                if vacancy := session.vacancies.get(action.host):
                    taken = await session.orders.place(self.api, action, vacancy, balancer)
                else:
                    await acting.carry_out(self.api, action, hosts[action.host], balancer.key.name)
            except (Conflict, NotFound):
                self.queue.add(balancer.key)
                # The other actions count on a drain that is called off, and on a Host that may
                # exist unseen. None counts on the rest.
                if action.verb is Verb.CANCEL or action.host in session.vacancies:
                    break
                continue
            if action.verb is Verb.DESTROY and action.reason == "Failed":
                session.orders.note_failure(hosts[action.host].spec.site or "", action.host)
            if taken:
                reporting.record(balancer.status, taken, time.time())
                done.append(taken)
        for action in done:
            await self.event(balancer, action.verb, action.message)
        return bool(done)

    async def _summarise(self, balancer: Balancer, snapshot: Snapshot, faults: list[str]) -> None:
        # A stored Balancer may have this one, which nothing keeps true.
        conditions = balancer.status.conditions
        conditions[:] = [item for item in conditions if item.type != "Simulating"]
        if faults:
            if balancer.set_condition("Ready", False, "Misconfigured", message := " ".join(faults)):
                await self.event(balancer, "Misconfigured", message, warning=True)
        elif snapshot.standstill:
            balancer.set_condition("Ready", False, "StandingStill", snapshot.standstill)
        else:
            acts = balancer.spec.mode == "Act"
            balancer.set_condition("Ready", True, "Balancing" if acts else "Recommending")
