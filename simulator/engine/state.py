"""The arrays that the engine works on, and how its functions are compiled."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import numba
import numpy as np

from simulator.model import Array

F = TypeVar("F", bound=Callable[..., Any])

PODS, BATCH, CLOSED = 0, 1, 2
DEFAULT, ROUND_ROBIN, MOST_AVAILABLE, BEST_FIT, RANDOM, FGD, ENERGY, COST = range(8)
STRICT, EASY, CONSERVATIVE, SITE = range(4)
# How a run ended.
RUNNING, COMPLETED, EVICTED, CRASHED, CANCELLED = range(5)
# Where a job waits, if it does.
FRESH, IN_TREE = 1, 2
NONE = -1

# Nothing is allocated, so reference counts would only cost time, to compile and to run.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


# Hides a constant, for which Numba would compile another copy of the function that gets it.
variable = cast(Callable[[int], int], np.int64)


def cached(function: F) -> F:
    """For a function that Python calls. Its code is kept on disk."""
    try:
        return cast(F, numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # No folder for the cache can be written.
        return cast(F, numba.njit(**_OPTIONS)(function))


def compiled(function: F) -> F:
    """For the engine's own use: the result cannot be called from Python."""
    return cast(F, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def inlined(function: F) -> F:
    """The same, for a function that is cheaper than passing its arguments."""
    return cast(F, numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function))


def spliced(function: F) -> F:
    """For a large function with one caller. Compiled apart, all that it calls would be optimised
    once more."""
    return cast(F, numba.njit(inline="always", **_OPTIONS)(function))


def record(**types: str) -> np.dtype[Any]:
    fields = [(name, type_) for type_, names in types.items() for name in names.split()]
    return np.dtype(fields, align=True)


SCALARS = record(
    # batch_cpu is of the nodes that serve Slurm, and idle_* are what is free there.
    f8="now last_event batch_cpu idle_cpu idle_gpus slowest fastest largest_cpu largest_memory "
    "largest_gpus",
    # The first line counts the rows in use of the World's arrays.
    i8="arrived ends fresh freed running runs shares "
    "pod_policy batch_policy pod_count last_level max_restarts random turn epoch events "
    "asks asking answer batch_due evicting emptied tainted queued heeds_queue "
    # joined and preempted begin lists of jobs, which go on through their progress.
    "joined preempted preemptions orders ordering",
)
# limited marks a batch job that a limit of its QOS or association holds back.
# verdict is the epoch in which a batch job was found to fit the empty nodes, or minus it if not.
# level counts the priorities above a pod's own, up to SCALARS' last_level.
PROGRESS = record(
    f8="ready", i4="blockers rank first_child children restarts verdict waiting next limited level"
)
# taints counts those with the effect PreferNoSchedule, and SCALARS' tainted is their sum.
NODE = record(
    f8="speed idle_watts busy_watts gpu_watts price idle_since",
    i8="model",
    i4="runs freed watched evict taints first_run",
)
RUN = record(f8="start end limit", i8="first", i4="job count device ending next")
SHARE = record(i4="run node tasks")
SHAPE = record(f8="cpu gpus share weight")
STEP = record(f8="time cpu", i8="row")


class Pool(NamedTuple):
    nodes: Array
    serves: Array
    """The side that may start work on each node."""
    capacity: Array
    free: Array
    shared: Array
    """Thousandths left of each node's shared GPUs. An entry that is whole is not in use."""
    members: Array
    """For each partition that jobs name, whether each node is in it."""


class Scoring(NamedTuple):
    scores: Array
    inverse: Array
    """One over each node's CPU and memory."""
    assumed: Array
    """CPU and memory that Kubernetes counts for pods that request none."""
    shapes: Array
    """The commonest pods, for FGD."""
    verdicts: Array
    """As from `placements.verdicts`. It has no rows if no label or taint matters."""
    victims: Array
    """Runs that might be evicted."""


class Planning(NamedTuple):
    later: Array
    """What will be free at a reservation."""
    steps: Array
    plan: Array
    """What will be free from each step on, for conservative backfill."""


class World(NamedTuple):
    scalars: Array
    jobs: Array
    needs: Array
    progress: Array
    children: Array
    by_rank: Array
    """The leaves of the tree: pods, with like sizes together, then batch jobs in queue order."""
    tree: Array
    ends: Array
    """A heap of runs, by end."""
    fresh: Array
    """A heap of the pods that have not been tried yet."""
    freed: Array
    """Nodes that have gained room since the waiting pods were tried."""
    running: Array
    """Batch runs, by time limit."""
    runs: Array
    shares: Array
    """The nodes of each run."""
    extras: Array
    """The CPU, memory and GPUs that each share holds beyond its tasks' needs, or short of them.
    It has no rows unless some job takes whole nodes or is uneven."""
