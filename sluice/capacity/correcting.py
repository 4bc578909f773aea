"""Lengthens simulated waits by as much as today's fall short of the record.

A site has outages, reservations and rules that no file shows, so a replay is mostly kinder than
what happened, and a pool that was sized by it would be too small."""

import numpy as np

from simulator.model import Array, Side
from simulator.outputs import records
from simulator.results import Result
from sluice.capacity.answers import Check

# A larger gap is no matter of degree. Its cause is not a lack of nodes, so no purchase removes it.
MAX_FACTOR = 10.0


class Correction:
    def __init__(self, today: Result, held_back: Array) -> None:
        work = today.workload
        self._factors, self._added = np.ones(len(work)), held_back.copy()
        queues = {(Side.SLURM, name): jobs for name, jobs in records.partitions(work).items()}
        queues[Side.KUBERNETES, ""] = np.flatnonzero(work.jobs["side"] == Side.KUBERNETES)
        self.checks: list[Check] = []
        for (side, partition), jobs in queues.items():
            if not (found := records.beside(today, jobs)):
                continue
            recorded, simulated = found["mean_wait_s"], found["simulated_mean_wait_s"]
            ratio = recorded / simulated if simulated >= records.NOTICEABLE_SECONDS else 1.0
            factor = min(max(ratio, 1.0), MAX_FACTOR)
            added = max(round(recorded - factor * simulated, 6), 0.0)
            self._factors[jobs] = factor
            self._added[jobs] += added
            held = float(held_back[jobs].mean())
            recorded, simulated = recorded + held, simulated + held
            self.checks.append(
                Check(str(side), partition, found["jobs"], recorded, simulated, factor, added)
            )

    def waits(self, result: Result) -> Array:
        """Of another run of the same work."""
        corrected: Array = np.where(result.placed, self._factors, 1) * result.waits + self._added
        return corrected
