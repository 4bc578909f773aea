"""The life of hosts: they drain, move between the sides, power off, boot and fail."""

import dataclasses
import enum
import heapq
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from simulator.engine import state
from simulator.engine.driving import Engine
from simulator.model import Node, Side
from sluice.core.errors import SluiceError


class Phase(enum.IntEnum):
    READY = 0
    DRAINING = 1
    MOVING = 2
    STOPPING = 3
    OFF = 4
    BOOTING = 5
    FAILED = 6

    def __str__(self) -> str:
        return self.name.lower()


class Verb(enum.StrEnum):
    MOVE = "move"
    POWER_OFF = "power-off"
    POWER_ON = "power-on"
    DRAIN = "drain"
    RESUME = "resume"
    FAIL = "fail"
    TAINT = "taint"
    """With PreferNoSchedule, so that pods go to it only when they fit nowhere else."""


class Action(NamedTuple):
    verb: Verb
    host: int
    to: Side | None = None
    """Where a host moves, also once it has been powered on."""
    seconds: float | None = None
    """For a failure, until repair. For a drain, until batch jobs are requeued; by default never."""
    evicts: bool = True
    """Whether a drain evicts pods, or waits for them."""
    becomes: Node | None = None
    """The amounts and traits that a host has once it has moved. With this, a move may stay on one
    side, as between two of its groups."""
    taints: int = 1
    """How many it has from now on, after a TAINT."""


@dataclasses.dataclass(frozen=True)
class Delays:
    """Seconds. The moves are the lab's; the others are a cloud's, from the EC3 paper."""

    to_kubernetes: float = 10.7
    to_slurm: float = 8.9
    to_free: float = 4.5
    boot: float = 99.0
    power_off: float = 86.0
    repair: float = 3600.0


class Change(NamedTuple):
    time: float
    host: int
    phase: Phase
    side: Side


class Hosts:
    def __init__(
        self, engine: Engine, nodes: Sequence[Node], sides: Sequence[Side], delays: Delays
    ) -> None:
        self.sides = np.array(sides, np.int8)
        self.targets = self.sides.copy()
        """The side that each host is on its way to, or else on."""
        self.phases = np.zeros(len(sides), np.int8)
        self.history: list[Change] = []
        self.refused = 0
        """Actions that made no sense in their host's phase."""
        self._engine, self._nodes, self._delays = engine, nodes, delays
        self._timers: list[tuple[float, int, int, Callable[[], None]]] = []
        self._serials = itertools.count()
        # A host has one timer at most. Any other in the heap has been overtaken.
        self._timer_of: dict[int, int] = {}
        self._when_empty: dict[int, Callable[[], None]] = {}
        self._watches_all = False
        for host, side in enumerate(sides):
            if nodes[host].on:
                engine.serve(host, int(side))
            else:
                self._enter(host, Phase.OFF, side)

    def watch_all(self) -> None:
        """Have the engine stop when any host empties, and not only one that drains."""
        self._engine.pool.nodes["watched"] = self._watches_all = True

    def next_timer(self) -> float:
        while self._timers and self._timer_of.get(self._timers[0][2]) != self._timers[0][1]:
            heapq.heappop(self._timers)
        return self._timers[0][0] if self._timers else np.inf

    def catch_up(self) -> bool:
        """Take the steps that are due, and say whether there were any."""
        if not self._timers and not self._when_empty:
            return False
        known, runs = len(self.history), self._engine.pool.nodes["runs"]
        for host in [host for host in self._when_empty if not runs[host]]:
            self._when_empty[host]()
        due = self.next_timer() <= self._engine.now
        while self.next_timer() <= self._engine.now:
            heapq.heappop(self._timers)[3]()
        return due or len(self.history) > known

    def can_fail(self, host: int) -> bool:
        return self.phases[host] not in (Phase.OFF, Phase.FAILED)

    def apply(self, action: Action) -> None:
        verb, host, to, seconds, _, becomes, _ = action
        if not 0 <= host < len(self.phases) or not (seconds or 0) >= 0:
            raise SluiceError(f"{action} needs the index of a host, and seconds from 0.")
        phase, side = self.phases[host], Side(self.sides[host])
        in_service = phase in (Phase.READY, Phase.DRAINING)
        if verb == Verb.FAIL and self.can_fail(host):
            self._engine.evict(host, state.CRASHED)
            self._enter(host, Phase.FAILED, side)
            repair = self._delays.repair if seconds is None else seconds
            self._after(host, repair, lambda: self._boot(host, side))
        elif verb == Verb.POWER_ON and phase == Phase.OFF:
            self._boot(host, side if to is None else to, becomes)
        elif verb == Verb.RESUME and phase == Phase.DRAINING:
            self._enter(host, Phase.READY, side)
        elif verb == Verb.MOVE and in_service and to is not None and (to != side or becomes):
            self._drain(action, to, lambda: self._move(host, to, becomes))
        elif verb == Verb.POWER_OFF and in_service:
            self._drain(action, side, lambda: self._stop(host))
        elif verb == Verb.DRAIN and in_service:
            self._drain(action, side, None)
        elif verb == Verb.TAINT:
            self._engine.taint(host, action.taints)
        else:
            self.refused += 1

    def _drain(self, action: Action, to: Side, then: Callable[[], None] | None) -> None:
        """As `sluice move` does: pods are evicted, and batch jobs are waited for."""
        host, deadline = action.host, action.seconds
        self._enter(host, Phase.DRAINING, to)
        if then:
            self._when_empty[host] = then
            self._engine.pool.nodes["watched"][host] = 1
        if self.sides[host] == Side.KUBERNETES and action.evicts:
            self._engine.evict(host, state.EVICTED)
        elif deadline is not None:
            self._after(host, deadline, lambda: self._engine.evict(host, state.EVICTED))

    def _move(self, host: int, to: Side, becomes: Node | None) -> None:
        self._enter(host, Phase.MOVING, to)
        self._after(host, getattr(self._delays, f"to_{to}"), lambda: self._join(host, to, becomes))

    def _join(self, host: int, side: Side, becomes: Node | None) -> None:
        if becomes:
            self._engine.refit(host, becomes)
        self.sides[host] = side
        self._engine.taint(host, 0)
        self._enter(host, Phase.READY, side)

    def _stop(self, host: int) -> None:
        side = Side(self.sides[host])
        self._enter(host, Phase.STOPPING, side)
        self._after(host, self._delays.power_off, lambda: self._enter(host, Phase.OFF, side))

    def _boot(self, host: int, to: Side, becomes: Node | None = None) -> None:
        self._enter(host, Phase.BOOTING, to)
        step = self._join if to == self.sides[host] else self._move
        own = self._nodes[host].boot_seconds
        self._after(
            host, self._delays.boot if own is None else own, lambda: step(host, to, becomes)
        )

    def _enter(self, host: int, phase: Phase, target: Side) -> None:
        """Whatever the host was waiting for is forgotten."""
        self._timer_of.pop(host, None)
        self._when_empty.pop(host, None)
        self._engine.pool.nodes["watched"][host] = self._watches_all
        self.phases[host], self.targets[host] = phase, target
        self._engine.serve(host, int(target) if phase == Phase.READY else state.CLOSED)
        self.history.append(Change(self._engine.now, host, phase, Side(self.sides[host])))

    def _after(self, host: int, seconds: float, then: Callable[[], None]) -> None:
        serial = self._timer_of[host] = next(self._serials)
        heapq.heappush(self._timers, (self._engine.now + seconds, serial, host, then))
