"""What a function that moves hosts gets to see."""

import dataclasses
import functools
from collections.abc import Callable, Iterable

import numpy as np

from simulator.engine import state
from simulator.engine.driving import Engine
from simulator.hosts import Action, Hosts
from simulator.model import Array, Side, Workload
from sluice.core.errors import SluiceError


class Snapshot:
    """The pool after a scheduling pass. Arrays have an entry for each host, and are only to be
    read, and only during the call. What is costly is worked out when it is asked for."""

    def __init__(self, engine: Engine, hosts: Hosts, workload: Workload, oldest: int) -> None:
        self.now = engine.now
        self.workload = workload
        self.sides, self.targets, self.phases = hosts.sides, hosts.targets, hosts.phases
        self.capacity, self.free = engine.pool.capacity, engine.pool.free
        self.changes = hosts.history
        self._engine, self._oldest = engine, oldest

    def waiting(self, side: Side) -> Array:
        """The workload's indexes of the jobs that lack only resources, in their queue's order."""
        world, recent = self._engine.world, slice(self._oldest, self._engine.scalars["arrived"])
        found = self._oldest + np.flatnonzero(world.progress["waiting"][recent])
        found = found[world.jobs["side"][found] == int(side)]
        ordered: Array = found[np.argsort(world.progress["rank"][found])]
        return ordered if side == Side.SLURM else found

    @property
    def running(self) -> Array:
        """How many jobs or pods each host has."""
        return self._engine.pool.nodes["runs"]

    @property
    def runs(self) -> Array:
        """Each time that a job has started so far, as in a Result."""
        return self._engine.world.runs[: self._engine.scalars["runs"]]

    @property
    def shares(self) -> Array:
        """The nodes of each run."""
        return self._engine.world.shares[: self._engine.scalars["shares"]]

    @property
    def touched_at(self) -> Array:
        """When work last began or ended on each host, or the host came into service."""
        return self._engine.pool.nodes["idle_since"]

    @property
    def idle_for(self) -> Array:
        return np.where(self.running, 0.0, self.now - self.touched_at)

    @functools.cached_property
    def free_at(self) -> Array:
        """When the time limits of each host's batch jobs will have ended them all."""
        world, latest = self._engine.world, np.full(len(self.sides), self.now)
        for run in world.runs[world.running[: self._engine.scalars["running"]]]:
            latest[world.shares["node"][run["first"] : run["first"] + run["count"]]] = run["limit"]
        return latest


@dataclasses.dataclass(frozen=True)
class Steering:
    decide: Callable[[Snapshot], Iterable[Action]]
    interval: float = 30.0
    """Seconds between calls."""
    quiet_interval: float = 600.0
    """The same while nothing happens, which is most of a long log."""
    alarm: Callable[[], float] = lambda: np.inf
    """When `decide` wants its next call, should nothing happen before."""

    def __post_init__(self) -> None:
        if not 0 < self.interval <= self.quiet_interval < np.inf:
            raise SluiceError("Steering needs an interval above 0, and a quiet one no shorter.")


class Helm:
    """Calls a Steering at its times."""

    def __init__(self, steering: Steering, engine: Engine, hosts: Hosts, work: Workload) -> None:
        self._steering, self._engine, self._hosts, self._workload = steering, engine, hosts, work
        self._last, self._seen = -np.inf, (-1, -1)
        self._oldest = self._skipped_at = 0

    def next_call(self, next_event: float) -> float:
        interval, now = self._steering.interval, self._engine.now
        news = now if self._news() != self._seen else next_event
        quiet = min(self._last + self._steering.quiet_interval, self._steering.alarm())
        wanted = max(now, min(news, quiet))
        return max(float(np.ceil(wanted / interval - 1e-9)) * interval, self._last + interval, now)

    def call(self) -> Iterable[Action]:
        self._last, self._seen = self._engine.now, self._news()
        self._skip_started()
        snapshot = Snapshot(self._engine, self._hosts, self._workload, self._oldest)
        return list(self._steering.decide(snapshot))

    def _news(self) -> tuple[int, int]:
        return int(self._engine.scalars["events"]), len(self._hosts.history)

    def _skip_started(self) -> None:
        """Keep the search for waiting jobs short, however long the log is."""
        world, s = self._engine.world, self._engine.scalars
        if s["events"] < self._skipped_at + 256:
            return
        self._skipped_at = int(s["events"])
        recent = world.progress[self._oldest : s["arrived"]]
        queued = np.flatnonzero((recent["waiting"] > 0) | (recent["blockers"] > 0))
        # A job that runs may be sent back to its queue.
        live = world.runs[world.ends[: s["ends"], 1].astype(int)]
        running = live["job"][live["ending"] == state.RUNNING]
        first = self._oldest + queued[0] if len(queued) else s["arrived"]
        self._oldest = int(running.min(initial=first))
