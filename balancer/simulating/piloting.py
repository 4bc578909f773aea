"""Steers a simulation with the decision function of the live balancer."""

import dataclasses
import math
from collections.abc import Callable, Iterable

import simulator as sim
from balancer import deciding
from balancer.model import Proposal, Snapshot
from balancer.simulating.stages import Stage
from balancer.simulating.viewing import Viewer

Propose = Callable[[Snapshot], Iterable[Proposal]]

_TICK_SECONDS = 1.0
_QUIET_SECONDS, _MINUTE = 3600.0, 60.0


class Pilot:
    """For one run of its `scenario`."""

    def __init__(self, stage: Stage, propose: Propose | None = None) -> None:
        self.decisions = 0
        self._stage, self._propose, self._viewer = stage, propose, Viewer(stage)
        self._due = stage.begins
        steering = sim.Steering(self._steer, _TICK_SECONDS, _QUIET_SECONDS, self._alarm)
        self.scenario = dataclasses.replace(stage.scenario, steering=steering)

    def _alarm(self) -> float:
        """A decision changes only with the pool, with a policy's times, or with a rule's clock."""
        return min(self._viewer.alarm(), self._due)

    def _steer(self, pool: sim.Snapshot) -> list[sim.Action]:
        if pool.now < self._stage.begins:
            return []
        snapshot = self._viewer.look(pool)
        self._due = pool.now + _MINUTE - snapshot.now % _MINUTE if self._propose else math.inf
        decision = deciding.decide(snapshot, self._propose(snapshot) if self._propose else ())
        self.decisions += 1
        if not decision.actions:
            return []
        self._viewer.note(snapshot.now, decision.actions)
        return list(self._stage.orders(snapshot, decision.actions))
