"""Sets simulated waits beside those that the trace recorded."""

from typing import Any

import numpy as np

from simulator.model import Array, Side, Workload
from simulator.results import Result

# Waits agree if they differ by no more than this share, or by a scheduler's own delay.
_CLOSE, NOTICEABLE_SECONDS = 0.1, 60.0


def partitions(workload: Workload) -> dict[str, Array]:
    """The indexes of each partition's batch jobs. Those that name none are under the empty name."""
    batch = np.flatnonzero(workload.jobs["side"] == Side.SLURM)
    codes = workload.jobs["partition"][batch]
    order = np.argsort(codes, kind="stable")
    used, firsts = np.unique(codes[order], return_index=True)
    names = (workload.texts["partition"][code] for code in used)
    return dict(sorted(zip(names, np.split(batch[order], firsts[1:]), strict=False)))


def beside(result: Result, among: Array | slice) -> dict[str, Any]:
    """Both means, over the same work: that which has a recorded wait, and ran in the simulation."""
    recorded = result.workload.jobs["recorded_wait"][among]
    both = result.placed[among] & ~np.isnan(recorded)
    if not both.any():
        return {}
    return {
        "jobs": int(both.sum()),
        "mean_wait_s": float(recorded[both].mean()),
        "simulated_mean_wait_s": float(result.waits[among][both].mean()),
    }


def agree(simulated: float, recorded: float) -> bool:
    return abs(simulated - recorded) <= max(_CLOSE * recorded, NOTICEABLE_SECONDS)
