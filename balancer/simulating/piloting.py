"""Steers a simulation with the decision function of the live balancer."""

import dataclasses
from collections.abc import Callable, Iterable

import simulator as sim
from balancer import deciding
from balancer.model import Proposal, Snapshot
from balancer.simulating.stages import Stage
from balancer.simulating.vetoing import Veto
from balancer.simulating.viewing import Viewer

Propose = Callable[[Snapshot], Iterable[Proposal]]

_TICK_SECONDS = 1.0
# A decision changes only with the pool or when a policy's time runs out, but rules read the clock.
_QUIET_SECONDS, _QUIET_SECONDS_WITH_RULES = 3600.0, 60.0


class Pilot:
    """For one run of its `scenario`."""

    def __init__(self, stage: Stage, propose: Propose | None = None, *, veto: bool = True) -> None:
        self.decisions = 0
        self.vetoed = 0
        """Decisions from which the veto dropped something."""
        self._stage, self._propose, self._viewer = stage, propose, Viewer(stage)
        self._veto = Veto(stage.scenario.delays) if veto else None
        quiet = _QUIET_SECONDS_WITH_RULES if propose else _QUIET_SECONDS
        steering = sim.Steering(self._steer, _TICK_SECONDS, quiet, self._viewer.alarm)
        self.scenario = dataclasses.replace(stage.scenario, steering=steering)

    def _steer(self, pool: sim.Snapshot) -> list[sim.Action]:
        if pool.now < self._stage.begins:
            return []
        snapshot = self._viewer.look(pool)
        decision = deciding.decide(snapshot, self._propose(snapshot) if self._propose else ())
        self.decisions += 1
        if not decision.actions:
            return []
        kept = self._veto.review(snapshot, decision) if self._veto else decision
        self.vetoed += len(kept.actions) < len(decision.actions)
        self._viewer.note(snapshot.now, kept.actions)
        return list(self._stage.orders(snapshot, kept.actions))
