"""Lays the pods over the period of the batch history.

Kubernetes forgets a pod soon after it ends, so its record is mostly far shorter than Slurm's. Left
as it is, the workers would seem idle for the rest of the time, and all that would count as gain."""

import dataclasses
import math

import numpy as np

from simulator import model
from simulator.model import CPU, MEMORY, Array, Side, Workload
from simulator.outputs.wording import duration
from sluice.core.errors import SluiceError

DAY, WEEK = 86400.0, 7 * 86400.0
# A record that covers this much of a period counts as covering it.
_MOST = 0.9


def aligned(work: Workload) -> tuple[Workload, list[str], list[str]]:
    """The work on a clock that starts with the period, what was assumed, and what is in doubt."""
    jobs, assumed, doubts = work.jobs, list[str](), list[str]()
    batch, submit = jobs["side"] == Side.SLURM, jobs["submit"]
    if batch.all() or not batch.any():
        return work, assumed, doubts
    begin = submit[batch].min()
    end = max((submit + np.nan_to_num(jobs["recorded_wait"]))[batch].max(), begin + 1)
    endless = ~batch & (jobs["duration"] == np.inf)
    passing, shifts = ~batch & ~endless, np.zeros(1)
    if endless.any():
        assumed.append(
            f"The {endless.sum():,} pods that have no end, such as a Deployment's, run throughout."
        )
    first, last = _recorded(submit[passing]) if passing.any() else (0, 0)
    if not passing.any():
        doubts.append(
            "No pod in the files has an end, so Kubernetes' load is taken to be constant. If it "
            "has peaks, the gain is smaller and more nodes are needed. Save the pods regularly, "
            "and pass all the files."
        )
    elif min(last, end) - max(first, begin) < _MOST * (submit[batch].max() - begin):
        cycle = _cycle(last - first)
        passing &= submit > last - cycle
        reach = min(jobs["duration"][passing].max(), end - begin)
        lowest, highest = math.ceil((begin - reach - last) / cycle), (end - last) // cycle + 1
        shifts = cycle * np.arange(lowest, highest + 1)
        (assumed if cycle >= WEEK else doubts).append(
            f"The pods that end were recorded over {duration(last - first)}, which does not cover "
            f"the jobs' period. They are repeated every {cycle / DAY:g} d to fill it."
        )
    if passing.sum() * len(shifts) + batch.sum() > model.MAX_JOBS:
        raise SluiceError(
            f"Repeated over the jobs' {(end - begin) / DAY:,.0f} days, the pods would pass the "
            f"limit of {model.MAX_JOBS:,}. Dump a shorter history of jobs."
        )
    # Large pods go first, or small ones that are spread might leave them no room.
    lasting = np.flatnonzero(endless)
    lasting = lasting[
        np.lexsort(
            -np.array([*work.needs[lasting][:, [MEMORY, CPU]].T, work.gpu_demand()[lasting]])
        )
    ]
    once, again = np.concatenate([lasting, np.flatnonzero(batch)]), np.flatnonzero(passing)
    rows = np.concatenate([once, np.tile(again, len(shifts))])
    copies = np.concatenate(
        [np.zeros(len(once), int), np.repeat(np.arange(len(shifts)), len(again))]
    )
    times = np.concatenate([submit[once], (shifts[:, None] + submit[again]).ravel()])
    times[: len(lasting)] = begin
    left = jobs["duration"][rows] - np.maximum(begin - times, 0)
    kept = np.flatnonzero((times <= end) & ((times >= begin) | (left > 0)))
    kept = kept[np.argsort(np.maximum(times[kept], begin), kind="stable")]
    found = picked(work, rows[kept], copies[kept])
    found.jobs["submit"], found.jobs["duration"] = np.maximum(times[kept], begin), left[kept]
    return _from_first_week(found), assumed, doubts


def picked(work: Workload, rows: Array, copies: Array | int = 0) -> Workload:
    """Some rows, of which those with the same number in `copies` keep their dependencies."""
    edges = work.dependencies
    if len(edges):
        keys = copies * len(work) + rows
        wanted = (np.unique(copies)[:, None, None] * len(work) + edges).reshape(-1, 2)
        order = np.argsort(keys)
        edges = order[np.searchsorted(keys[order], wanted[np.isin(wanted, keys).all(axis=1)])]
    return dataclasses.replace(
        work,
        jobs=work.jobs[rows],
        needs=work.needs[rows],
        names=work.names[rows],
        dependencies=edges.astype(np.int32),
    )


def _recorded(submit: Array) -> tuple[float, float]:
    """From when to when the record is whole. A few old pods that nobody deleted do not count."""
    first, last = float(submit.min()), float(submit.max())
    recent = 2 * (last - float(np.median(submit)))
    return last - recent if recent < (last - first) / 4 else first, last


def _cycle(span: float) -> float:
    """Whole weeks or days, so that each pod keeps its hour."""
    unit = WEEK if span >= _MOST * WEEK else DAY
    return unit * max(math.floor(span / unit + 1 - _MOST), 1)


def _from_first_week(work: Workload) -> Workload:
    """Without the empty weeks before it, through which a Balancer would have to be run."""
    skipped = work.jobs["submit"][0] // WEEK * WEEK
    work.jobs["submit"] -= skipped
    return dataclasses.replace(work, origin=None if work.origin is None else work.origin + skipped)
