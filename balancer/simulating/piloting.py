"""Steers a simulation with the decision function of the live balancer.

The live one decides every second. Here a decision is made only when it may differ from the last.
"""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator

import simulator as sim
from balancer import deciding, forecasting
from balancer.model import Decision, Proposal, Snapshot
from balancer.simulating.stages import Stage
from balancer.simulating.viewing import Viewer

Propose = Callable[[Snapshot], Iterable[Proposal]]

_TICK_SECONDS, _MINUTE = 1.0, 60.0
# A little late, so that rounding cannot make an alarm early.
_LATE_SECONDS = 1e-3


class Pilot:
    """For one run of its `scenario`. If `thorough`, it decides after every event."""

    def __init__(
        self, stage: Stage, propose: Propose | None = None, *, thorough: bool = False
    ) -> None:
        self.decisions = 0
        start = stage.start
        self._stage, self._propose = stage, propose
        self._viewer = Viewer(stage, lists_running=bool(propose or stage.endless))
        # Rules and spare room can turn on any pod.
        self._thorough = thorough or bool(propose) or any(g.spare for g in start.groups)
        self._rests_hosts = start.policy.power_off_seconds is not None or bool(start.sites)
        self._takes_busy = len({group.priority for group in start.groups}) > 1 or stage.endless
        self._one_a_side = len({group.side for group in start.groups}) == len(start.groups)
        self._due, self._lacks_hosts = stage.begins, False
        steering = sim.Steering(
            self._steer, _TICK_SECONDS, forecasting.PERIOD_SECONDS, self._alarm, self._thorough
        )
        self.scenario = dataclasses.replace(stage.scenario, steering=steering)

    def _alarm(self) -> float:
        return self._due

    def _steer(self, pool: sim.Snapshot) -> list[sim.Action]:
        if pool.now < self._stage.begins or not (pool.now >= self._due or self._has_news(pool)):
            return []
        snapshot = self._viewer.look(pool)
        proposals = self._propose(snapshot) if self._propose else ()
        decision = deciding.decide(snapshot, proposals, explains=False)
        self.decisions += 1
        orders = [*self._viewer.note(snapshot.now, decision)]
        orders += self._stage.orders(snapshot, decision.actions)
        self._lacks_hosts = any(wait.reason in _LACKS for wait in decision.waits)
        self._lacks_hosts |= any(action.evicts for action in decision.actions)
        ahead = (time for time in self._times(pool, snapshot, decision) if time > snapshot.now)
        self._due = pool.now + min(ahead) - snapshot.now
        return orders

    def _has_news(self, pool: sim.Snapshot) -> bool:
        """Whether a host is wanted, and one may be had."""
        if self._thorough or self._rests_hosts:
            return True
        if not pool.queued and not self._lacks_hosts:
            return False
        if self._takes_busy or not self._one_a_side or len(pool.waiting(sim.Side.KUBERNETES)):
            return True
        sides = pool.sides[(pool.running == 0) & (pool.sides == pool.targets)].tolist()
        on_slurm = sides.count(sim.Side.SLURM)
        return bool(len(sides) > on_slurm or (on_slurm and self._lacks_hosts))

    def _times(self, pool: sim.Snapshot, snapshot: Snapshot, decision: Decision) -> Iterator[float]:
        """When the next decision may differ, though no queue has grown and no host has emptied."""
        now, policy = snapshot.now, snapshot.policy
        period = _MINUTE if self._propose else forecasting.PERIOD_SECONDS
        yield now + period - now % period
        if not (snapshot.waiting or self._lacks_hosts or self._rests_hosts or self._thorough):
            return
        yield self._viewer.budget_renews_at() + _LATE_SECONDS if self._lacks_hosts else math.inf
        sides = {work.side for work in snapshot.waiting}
        served = {g.name for g in snapshot.groups if {g.side} == sides and self._one_a_side}
        exact = self._lacks_hosts or self._rests_hosts or self._thorough
        for host in snapshot.hosts:
            if host.jobs:
                if self._takes_busy or self._thorough:
                    yield host.moved_at + policy.cooldown_seconds + _LATE_SECONDS
            elif exact or host.group not in served:
                cooled = host.moved_at + policy.cooldown_seconds
                for idle in (policy.idle_seconds, policy.power_off_seconds or 0):
                    yield max(cooled, host.idle_since + idle) + _LATE_SECONDS
                if host.vm:
                    yield host.idle_since + policy.give_back_seconds + _LATE_SECONDS
                if host.group not in served and not decision.actions:
                    # With the room that a job leaves, this host may be enough to start another.
                    yield now + pool.next_batch_end - pool.now


_LACKS = frozenset({"Budget", "Draining", "OverMaximum"})
