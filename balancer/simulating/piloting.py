"""Steers a simulation with the decision function of the live balancer.

The live one decides every second. Here a decision is made once in each period of the forecast, and
between those only when a host may be wanted and had.
"""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator

import simulator as sim
from balancer import deciding, forecasting
from balancer.model import Proposal, Snapshot
from balancer.simulating.stages import Stage
from balancer.simulating.viewing import Viewer
from simulator.model import CPU

Propose = Callable[[Snapshot], Iterable[Proposal]]

_TICK_SECONDS, _MINUTE = 1.0, 60.0
# So that rounding cannot make an alarm early.
_LATE_SECONDS = 1e-3
# Drains take hours, so while some go on, a queue that only grows is looked at this seldom.
_DRAIN_SECONDS = 300.0
# The reasons of waits that any host which empties or arrives may end.
_UNSETTLED = frozenset({"Budget", "Draining", "OverMaximum"})


class Pilot:
    """For one run of its `scenario`. If `thorough`, it decides after every event."""

    def __init__(
        self, stage: Stage, propose: Propose | None = None, *, thorough: bool = False
    ) -> None:
        self.decisions, self._decided = 0, -math.inf
        self._stage, self._propose = stage, propose
        self._viewer = Viewer(stage, lists_running=bool(propose or stage.endless))
        start, groups = stage.start, stage.start.groups
        # Rules and a set amount of spare room can turn on any pod.
        thorough = thorough or bool(propose) or any(group.spare for group in groups)
        self._heeds_all = (
            thorough or bool(start.sites) or start.policy.power_off_seconds is not None
        )
        peers = len({group.priority for group in groups}) == 1
        one_a_side = len({group.side for group in groups}) == len(groups)
        self._jobs_need_empty_hosts = peers and one_a_side and not stage.endless
        self._due, self._recheck, self._unsettled = stage.begins, math.inf, False
        steering = sim.Steering(
            self._steer, _TICK_SECONDS, forecasting.PERIOD_SECONDS, self._alarm, thorough
        )
        self.scenario = dataclasses.replace(stage.scenario, steering=steering)

    def _alarm(self) -> float:
        return min(self._due, self._recheck)

    def _steer(self, pool: sim.Snapshot) -> list[sim.Action]:
        if pool.now < self._stage.begins:
            return []
        may_move = self._may_move(pool)
        if not may_move and pool.now < self._due:
            return []
        snapshot = self._viewer.look(pool)
        proposals = self._propose(snapshot) if self._propose else ()
        decision = deciding.decide(snapshot, proposals, explains=False)
        self.decisions, self._decided = self.decisions + 1, pool.now
        orders = [*self._viewer.note(snapshot.now, decision)]
        orders += self._stage.orders(snapshot, decision.actions)
        self._unsettled = any(wait.reason in _UNSETTLED for wait in decision.waits)
        self._unsettled |= any(action.evicts for action in decision.actions)
        now, period = snapshot.now, _MINUTE if self._propose else forecasting.PERIOD_SECONDS
        timers = self._timers(snapshot) if may_move or self._unsettled else ()
        due = min([now + period - now % period, *(t + _LATE_SECONDS for t in timers if t > now)])
        self._due = pool.now + (due - now)
        return orders

    def _may_move(self, pool: sim.Snapshot) -> bool:
        """False only where the forecast alone could move a host. It also sets the next look."""
        self._recheck = math.inf
        if not pool.queued:
            return self._heeds_all or self._unsettled
        only_jobs = self._jobs_need_empty_hosts and not len(pool.waiting(sim.Side.KUBERNETES))
        if only_jobs and not self._heeds_all:
            return self._may_serve_jobs(pool) or self._unsettled
        emptied = ((pool.running == 0) & (pool.touched_at > self._decided)).any()
        patience = self._decided + _DRAIN_SECONDS
        if self._unsettled and pool.now < patience and not (emptied or self._heeds_all):
            self._recheck = patience
            return False
        self._recheck = pool.next_batch_end
        return True

    def _may_serve_jobs(self, pool: sim.Snapshot) -> bool:
        slurms = pool.targets == int(sim.Side.SLURM)
        if not (empty := (pool.running == 0) & ~slurms).any():
            return False
        idle = self._stage.start.policy.idle_seconds + _LATE_SECONDS
        free_from = (pool.touched_at[empty] + idle).tolist()
        # With the room that a job leaves, these hosts may be enough to start another.
        self._recheck = min([pool.next_batch_end, *(t for t in free_from if t > pool.now)])
        if any(self._decided < time <= pool.now for time in free_from):
            return True
        works = filter(None, map(self._stage.work, pool.waiting(sim.Side.SLURM).tolist()))
        room, whole = pool.free[CPU] @ (slurms | empty), pool.capacity[CPU] @ slurms
        return any(not room < work.size.cpu * work.tasks <= whole for work in works)

    def _timers(self, snapshot: Snapshot) -> Iterator[float]:
        """When each of the policy's times runs out."""
        policy = snapshot.policy
        yield self._viewer.budget_renews_at()
        for host in snapshot.hosts:
            cooled = host.moved_at + policy.cooldown_seconds
            if not host.jobs:
                yield max(cooled, host.idle_since + policy.idle_seconds)
                yield max(cooled, host.idle_since + (policy.power_off_seconds or 0))
                yield host.idle_since + policy.give_back_seconds if host.vm else math.inf
            elif not self._jobs_need_empty_hosts:
                yield cooled
