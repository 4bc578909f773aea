"""Finds the times at which the real Slurm started nothing, as during maintenance.

More nodes would not have shortened those waits. Taking them for load would advise too few."""

import numpy as np

from simulator.model import Array, Side, Workload
from sluice.capacity import periods

_SHORTEST, _WAITED, _PROMPTLY = 3 * 3600.0, 3600.0, 900.0


def held_back(work: Workload) -> tuple[Workload, Array]:
    """Jobs that came during a stoppage now come at its end. With how long each was held back,
    which is taken off its recorded wait."""
    jobs = work.jobs
    begins, ends = _stoppages(jobs[(jobs["side"] == Side.SLURM) & ~np.isnan(jobs["recorded_wait"])])
    until = np.append(0, ends)[np.searchsorted(begins, jobs["submit"])]
    delays = np.maximum(until - jobs["submit"], 0) * (jobs["side"] == Side.SLURM)
    order = np.argsort(jobs["submit"] + delays, kind="stable")
    found, delays = periods.picked(work, order), delays[order]
    found.jobs["submit"] += delays
    found.jobs["recorded_wait"] = np.maximum(found.jobs["recorded_wait"] - delays, 0)
    return found, delays


def _stoppages(jobs: Array) -> tuple[Array, Array]:
    """No job starts for hours, and then one that has long waited does, though none has just ended
    to make room for it."""
    jobs = jobs[np.argsort(jobs["submit"] + jobs["recorded_wait"], kind="stable")]
    starts = jobs["submit"] + jobs["recorded_wait"]
    ends = np.sort(starts + jobs["duration"])
    after = 1 + np.flatnonzero(np.diff(starts) >= _SHORTEST)
    freed = np.searchsorted(ends, starts[after] + 1) - np.searchsorted(
        ends, starts[after] - _PROMPTLY
    )
    after = after[(freed == 0) & (jobs["recorded_wait"][after] >= _WAITED)]
    return starts[after - 1], starts[after]
