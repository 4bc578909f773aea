"""Drops the moves for waiting work that a simulation shows to be no gain."""

import math
import time
from collections.abc import Hashable, Iterable

import simulator as sim
from balancer import serving, siting
from balancer.model import Action, Decision, Snapshot, Wait
from balancer.simulating import staging

# How long after its predicted start work is left to its scheduler.
GRACE_SECONDS = 10.0
_MEMORY_SECONDS = 3600.0


class Veto:
    """It remembers the start that it first predicted for each piece of work. Once that has passed,
    the prediction was wrong, and the work is never held back again."""

    def __init__(self, delays: sim.Delays | None = None) -> None:
        self._delays = delays
        self._due: dict[Hashable, float] = {}
        self._asked: dict[Hashable, float] = {}
        self._tidied = -math.inf

    def review(self, snapshot: Snapshot, decision: Decision, seconds: float = math.inf) -> Decision:
        """What cannot be tried within `seconds` is let through."""
        deadline, pool = time.monotonic() + seconds, tuple(g.name for g in snapshot.groups)
        names = list(dict.fromkeys(action.work for action in decision.actions if action.work))
        self._remember(((pool, name) for name in names), snapshot.now)
        names = [name for name in names if snapshot.now <= self._due.get((pool, name), math.inf)]
        # The simulator knows no sites, and would start such work across them.
        confined = {work.name for work in siting.split(snapshot)} if names else ()
        names = [name for name in names if name not in confined]
        if not names:
            return decision
        staged = staging.stage(snapshot, self._delays)
        if len(staged.queued) < len(snapshot.waiting):
            return decision

        def predict(actions: Iterable[Action]) -> dict[str, float]:
            return staged.waits(sim.simulate(staged.after(actions)))

        kept, promised = list(decision.actions), predict(decision.actions)
        dropped: list[str] = []
        # From the back of the queue, so that what is kept is for the work at its front.
        for name in reversed(names):
            if time.monotonic() >= deadline:
                break
            fewer = [action for action in kept if action.work != name]
            waits = predict(fewer)
            own = waits.get(name, math.inf)
            if own < math.inf and all(waits[other] <= wait for other, wait in promised.items()):
                self._due.setdefault((pool, name), snapshot.now + own + GRACE_SECONDS)
                kept, dropped = fewer, [name, *dropped]
        return Decision(kept, [*decision.waits, _no_gain(dropped)]) if dropped else decision

    def _remember(self, keys: Iterable[Hashable], now: float) -> None:
        self._asked.update(dict.fromkeys(keys, now))
        if now >= self._tidied + _MEMORY_SECONDS:
            self._tidied = now
            self._asked = {k: at for k, at in self._asked.items() if at > now - _MEMORY_SECONDS}
            self._due = {key: due for key, due in self._due.items() if key in self._asked}


def _no_gain(names: list[str]) -> Wait:
    cause = "no Host moves, as a simulation shows that no work would start sooner for it"
    return Wait("NoGain", f"For {serving.summary(names)}: {cause}.")
