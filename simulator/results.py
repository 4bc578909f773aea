"""What happened in one run, whichever back end ran it."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from simulator.engine import state
from simulator.hosts import Change, Phase
from simulator.model import CPU, GPUS, MEMORY, WHOLE_GPU, Array, Node, Workload

OUTCOMES = ("completed", "running", "failed", "unplaced", "blocked")
COMPLETED, RUNNING, FAILED, UNPLACED, BLOCKED = range(len(OUTCOMES))
# Shorter jobs count as this long in the bounded slowdown.
_SHORTEST_SECONDS = 10.0


@dataclasses.dataclass(frozen=True)
class Result:
    nodes: Sequence[Node]
    workload: Workload
    ready: Array
    """When each job joined its queue. Infinite if a parent never completed."""
    runs: Array
    """Each time that a job ran, in order of start."""
    shares: Array
    """The nodes of each run."""
    end: float
    changes: Sequence[Change] = ()
    refused_actions: int = 0
    energy_price: float = 0.0
    max_restarts: int = 5
    unfit: Callable[[], Mapping[str, Array]] = dict
    """Finds the work that even an empty pool would not take, by the reason."""
    extras: Array = dataclasses.field(default_factory=lambda: np.zeros((0, 3)))
    """The CPU, memory and GPUs of each share beyond its tasks' needs, if any share has some."""

    @property
    def start(self) -> float:
        return float(self.workload.jobs["submit"][0])

    @functools.cached_property
    def run_ends(self) -> Array:
        ends: Array = np.minimum(self.runs["end"], self.end)
        return ends

    @functools.cached_property
    def last_runs(self) -> Array:
        """For each job, an index of `runs`, or -1."""
        last = np.full(len(self.workload), -1)
        np.maximum.at(last, self.runs["job"], np.arange(len(self.runs)))
        return last

    def of_last_run(self, values: Array, otherwise: float) -> Array:
        """For each job, the value of its last run."""
        picked: Array = np.append(values, otherwise)[self.last_runs]
        return picked

    @functools.cached_property
    def outcomes(self) -> Array:
        ending = self.of_last_run(self.runs["ending"], state.EVICTED)
        crashes = self._per_job(self.runs["ending"] == state.CRASHED)
        failed = (crashes > self.max_restarts) | (ending == state.CANCELLED)
        cases = [ending == state.COMPLETED, ending == state.RUNNING, failed]
        found = np.select([*cases, self.ready < np.inf], range(BLOCKED), BLOCKED)
        return found.astype(np.int8)

    @functools.cached_property
    def placed(self) -> Array:
        """For each job, whether it got its place."""
        placed: Array = self.outcomes < UNPLACED
        return placed

    @functools.cached_property
    def run_times(self) -> Array:
        return self._per_job(self.run_ends - self.runs["start"])

    @functools.cached_property
    def waits(self) -> Array:
        """Time in the queue. Work that never gets a place waits until the run ends. So that it
        never lowers a mean, that is no less than its own duration, or than any other wait."""
        since = np.where(self.ready < np.inf, self.ready, self.workload.jobs["submit"])
        placed, durations = self.placed, self.workload.jobs["duration"]
        last_start = self.of_last_run(self.runs["start"], self.end)
        lengths = self.run_ends - self.runs["start"]
        earlier = self.run_times - np.where(placed, self.of_last_run(lengths, 0), 0)
        waits: Array = np.maximum(np.where(placed, last_start, self.end) - since - earlier, 0)
        if not placed.all():
            least = np.maximum(np.nan_to_num(durations, posinf=0), waits[placed].max(initial=0))
            waits[~placed] = np.maximum(waits, least)[~placed]
        return waits

    @functools.cached_property
    def slowdowns(self) -> Array:
        durations = self.workload.jobs["duration"]
        unrun = ~self.placed & (durations < np.inf)
        run = np.where(unrun, durations, self.run_times)
        slowdowns: Array = np.maximum(1, (self.waits + run) / np.maximum(run, _SHORTEST_SECONDS))
        return slowdowns

    def task_needs(self, resource: int) -> Array:
        """For each run, what each of its tasks holds. GPUs count with their fractions."""
        whole = self.workload.needs[:, resource]
        needs = self.workload.gpu_demand() / WHOLE_GPU if resource == GPUS else whole
        held: Array = needs[self.runs["job"]]
        return held

    def held(self, resource: int) -> Array:
        """What each share holds on its node."""
        amounts: Array = self.task_needs(resource)[self.shares["run"]] * self.shares["tasks"]
        if len(self.extras) and resource in (CPU, MEMORY, GPUS):
            amounts += self.extras[:, (CPU, MEMORY, GPUS).index(resource)]
        return amounts

    def node_seconds(self, resource: int) -> Array:
        """For each node, the amount allocated times how long."""
        weights = self.held(resource) * (self.run_ends - self.runs["start"])[self.shares["run"]]
        return np.bincount(self.shares["node"], weights, len(self.nodes))

    def powered_seconds(self) -> Array:
        powered = np.full(len(self.nodes), self.end - self.start)
        dark: set[int] = set()
        for time, host, phase, _ in self.changes:
            if (phase in (Phase.OFF, Phase.FAILED)) != (host in dark):
                dark ^= {host}
                rest = self.end - min(max(time, self.start), self.end)
                powered[host] += -rest if host in dark else rest
        return powered

    def _per_job(self, values: Array) -> Array:
        return np.bincount(self.runs["job"], values, len(self.workload))
