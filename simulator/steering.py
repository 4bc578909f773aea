"""What a function that moves hosts gets to see."""

import dataclasses
import functools
import math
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
        self._queues: tuple[Array, Array] | None = None

    def waiting(self, side: Side) -> Array:
        """The workload's indexes of the jobs that lack only resources, in their queue's order."""
        if self._queues is None:
            self._queues = self._find_queues()
        return self._queues[side == Side.SLURM]

    def _find_queues(self) -> tuple[Array, Array]:
        world = self._engine.world
        recent = world.progress["waiting"][self._oldest : self._engine.scalars["arrived"]]
        found = recent.nonzero()[0] + self._oldest
        progress, is_batch = (
            world.progress.take(found),
            world.jobs["side"][found] == state.BATCH,
        )
        order = np.where(is_batch, progress["rank"], progress["level"]).argsort(kind="stable")
        demand = is_batch & (progress["limited"] == 0)
        return found[order[~is_batch[order]]], found[order[demand[order]]]

    @property
    def queued(self) -> int:
        """How many jobs and pods wait."""
        return int(self._engine.scalars["queued"])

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
        return np.maximum(self.batch_limits, self.now)

    @property
    def batch_limits(self) -> Array:
        """The same, but minus infinity for a host that has none."""
        latest = np.full(len(self.sides), -np.inf)
        world = self._engine.world
        _raise_to_limits(latest, self._batch_runs, world.runs, world.shares)
        return latest

    @property
    def next_batch_end(self) -> float:
        """What no real controller could know. It serves to set an alarm."""
        return min(self._engine.world.runs["end"][self._batch_runs].tolist(), default=np.inf)

    @property
    def _batch_runs(self) -> Array:
        return self._engine.world.running[: self._engine.scalars["running"]]

    def present(self) -> tuple[Array, Array]:
        """For each share of a run that is going on: the run, and the share's index."""
        world = self._engine.world
        runs = world.runs[world.ends[: self._engine.scalars["ends"], 1].astype(int)]
        runs = runs[runs["ending"] == state.RUNNING]
        counts = runs["count"]
        offsets = (runs["first"] + counts - counts.cumsum()).repeat(counts)
        return runs.repeat(counts), offsets + np.arange(len(offsets))


@state.cached
def _raise_to_limits(latest: Array, by_limit: Array, runs: Array, shares: Array) -> None:
    for index in by_limit:
        run = runs[index]
        for share in range(run.first, run.first + run.count):
            latest[shares[share].node] = run.limit


@dataclasses.dataclass(frozen=True)
class Steering:
    decide: Callable[[Snapshot], Iterable[Action]]
    interval: float = 30.0
    """Seconds between calls."""
    quiet_interval: float = 600.0
    """The same while nothing happens, which is most of a long log."""
    alarm: Callable[[], float] = lambda: np.inf
    """When `decide` wants its next call, should nothing happen before."""
    every_event: bool = True
    """If not, all that counts as happening is that a queue grows, or a host empties or changes."""

    def __post_init__(self) -> None:
        if not 0 < self.interval <= self.quiet_interval < np.inf:
            raise SluiceError("Steering needs an interval above 0, and a quiet one no shorter.")


class Helm:
    """Calls a Steering at its times."""

    def __init__(self, steering: Steering, engine: Engine, hosts: Hosts, work: Workload) -> None:
        self._steering, self._engine, self._hosts, self._workload = steering, engine, hosts, work
        self._last, self._seen = -np.inf, (-1, -1)
        self._oldest = self._skipped_at = self._stops = 0
        if not steering.every_event:
            engine.scalars["heeds_queue"] = 1
            hosts.watch_all()

    def next_call(self, next_event: float) -> float:
        steering, now, s = self._steering, self._engine.now, self._engine.scalars
        self._stops, s["emptied"] = self._stops + int(s["emptied"]), 0
        quiet = min(self._last + steering.quiet_interval, steering.alarm())
        if self._news() != self._seen:
            wanted = now
        else:
            wanted = max(now, min(next_event, quiet) if steering.every_event else quiet)
        if steering.every_event:
            wanted = math.ceil(wanted / steering.interval - 1e-9) * steering.interval
        return max(wanted, self._last + steering.interval, now)

    def call(self) -> Iterable[Action]:
        self._last, self._seen = self._engine.now, self._news()
        self._skip_started()
        snapshot = Snapshot(self._engine, self._hosts, self._workload, self._oldest)
        return list(self._steering.decide(snapshot))

    def _news(self) -> tuple[int, int]:
        events = int(self._engine.scalars["events"]) if self._steering.every_event else self._stops
        return events, len(self._hosts.history)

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
