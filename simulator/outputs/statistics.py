"""The figures of one run, and their spread over several."""

import math
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

from simulator import model, results, scores
from simulator.engine import state
from simulator.hosts import Phase
from simulator.model import CPU, GPUS, MEMORY, RESOURCES, SLOTS, STORAGE, Array, Side
from simulator.outputs import records, unplaced
from simulator.results import Result

VERSION = 1
Summary = dict[str, Any]
_SAMPLES, _SAMPLED_CELLS = 128, 2**19


def summarise(result: Result) -> Summary:
    span, outcomes = result.end - result.start, np.bincount(result.outcomes, minlength=5).tolist()
    sides, capacity = result.workload.jobs["side"], model.capacities(result.nodes)
    stated = [r for r in range(SLOTS) if 0 < capacity[r].max() < model.MAX_AMOUNT]
    used = {resource: result.node_seconds(resource) for resource in {CPU, GPUS, *stated}}
    energy, cost = energy_and_cost(result, used[CPU], used[GPUS])
    lost = result.runs["ending"] > state.COMPLETED
    phases = [change.phase for change in result.changes if change.time <= result.end]
    summary: Summary = {
        "version": VERSION,
        "never_ran": unplaced.causes(result),
        **_waits(result, slice(None)),
        **dict(zip(results.OUTCOMES, outcomes, strict=True)),
        "skipped": sum(result.workload.skipped.values()),
        "skipped_because": result.workload.skipped,
        "interruptions": int(lost.sum()),
        "lost_run_time_s": float((result.run_ends[lost] - result.runs["start"][lost]).sum()),
        "nodes": len(result.nodes),
        "makespan_s": span,
        "throughput_per_s": outcomes[results.COMPLETED] / span if span else 0.0,
        "utilisation": {
            RESOURCES[r]: float(used[r].sum() / capacity[r].sum() / span) if span else 0.0
            for r in stated
        },
        "energy_kwh": float(energy.sum()),
        "cost": float(cost.sum()),
        "cost_of_work": _cost_of_work(result, capacity),
        "moves": phases.count(Phase.MOVING),
        "host_failures": phases.count(Phase.FAILED),
        "refused_actions": result.refused_actions,
        "wait_s": _spread(result.waits),
        "turnaround_s": _spread(result.waits + result.run_times),
        "bounded_slowdown": _spread(result.slowdowns),
    }
    if GPUS in stated:
        held = result.task_needs(GPUS) * result.workload.jobs["tasks"][result.runs["job"]]
        kept = held[result.runs["ending"] == state.RUNNING].sum()
        summary["gpu_allocation_at_end"] = float(kept / capacity[GPUS].sum())
    if MEMORY in stated:
        summary["balance"] = _balance(result, capacity)
    if sides.min() != sides.max():
        for side in (Side.KUBERNETES, Side.SLURM):
            summary[str(side)] = _waits(result, sides == side)
    if any(result.workload.texts["partition"]):
        found = records.partitions(result.workload).items()
        summary["partitions"] = {name: _waits(result, jobs) for name, jobs in found}
    return summary


def energy_and_cost(result: Result, cpu_seconds: Array, gpu_seconds: Array) -> tuple[Array, Array]:
    """For each node, in kWh and in the unit of its price."""
    cpu, idle, busy, gpu, price = (
        model.column(result.nodes, field)
        for field in ("cpu", "idle_watts", "busy_watts", "gpu_watts", "price")
    )
    powered = result.powered_seconds()
    joules = idle * powered + (busy - idle) * cpu_seconds / np.maximum(cpu, 1) + gpu * gpu_seconds
    return joules / 3.6e6, price * powered / 3600 + result.energy_price * joules / 3.6e6


def allocation(result: Result, resources: Sequence[int], step: float, count: int) -> Array:
    """What is allocated, by resource, node and instant. Those are `step` apart, from the start."""
    run, node, cells = result.shares["run"], result.shares["node"], len(result.nodes) * (count + 1)
    first, last = (
        node * np.int64(count + 1)
        + np.clip(np.ceil((times - result.start) / step), 0, count).astype(np.int32)[run]
        for times in (result.runs["start"], result.runs["end"])
    )
    seen = np.flatnonzero(first != last)
    first, last = first[seen], last[seen]
    levels = []
    for resource in resources:
        amounts = result.held(resource)[seen]
        steps = np.bincount(first, amounts, cells) - np.bincount(last, amounts, cells)
        levels.append(steps.reshape(-1, count + 1).cumsum(axis=1)[:, :count])
    return np.array(levels, dtype=float)


def flatten(summary: Summary) -> dict[str, float]:
    """The figures, with names such as utilisation.cpu."""
    flat: dict[str, float] = {}
    for name, value in summary.items():
        if isinstance(value, dict):
            flat |= {f"{name}.{inner}": figure for inner, figure in flatten(value).items()}
        elif name != "version" and isinstance(value, int | float):
            flat[name] = value
    return flat


def interval(values: Sequence[float]) -> float | None:
    """Half the width of the mean's 95% confidence interval, by Student's t."""
    if len(values) < 2:
        return None
    return _student(len(values) - 1) * statistics.stdev(values) / math.sqrt(len(values))


def _student(freedom: int) -> float:
    """Fisher's expansion of the 97.5% quantile, which is good to 0.1% from four degrees on."""
    if freedom <= 3:
        return (12.706, 4.303, 3.182)[freedom - 1]
    terms = (1.959964, 2.372272, 2.822499, 2.555850, 1.589534)
    return sum(term / freedom**power for power, term in enumerate(terms))


def _waits(result: Result, among: Array | slice) -> Summary:
    waits, placed = result.waits[among], result.placed[among]
    found: Summary = {
        "jobs": len(waits),
        "mean_wait_s": float(waits.mean()),
        "mean_bounded_slowdown": float(result.slowdowns[among].mean()),
    }
    if placed.any():
        found["mean_wait_of_placed_s"] = float(waits[placed].mean())
    if recorded := records.beside(result, among):
        found["recorded"] = recorded
    return found


def _spread(values: Array) -> dict[str, float]:
    least, median, high, most = np.quantile(values, [0, 0.5, 0.95, 1]).tolist()
    mean, deviation = float(values.mean()), float(values.std())
    return {
        "min": least,
        "median": median,
        "mean": mean,
        "p95": high,
        "max": most,
        "std": deviation,
    }


def _cost_of_work(result: Result, capacity: Array) -> float:
    """Each run pays for the largest part that it holds of its nodes' CPU, memory or GPUs."""
    prices = model.column(result.nodes, "price")
    run, node = result.shares["run"], result.shares["node"]
    if not prices.any():
        return 0.0
    part = np.zeros(len(run))
    for resource in (CPU, MEMORY, GPUS):
        part = np.maximum(part, result.held(resource) / np.maximum(capacity[resource], 1)[node])
    hours = (result.run_ends - result.runs["start"])[run] / 3600
    return float((part * prices[node] * hours).sum())


def _balance(result: Result, capacity: Array) -> dict[str, float]:
    count = max(min(_SAMPLES, _SAMPLED_CELLS // len(result.nodes)), 1)
    resources = [CPU, MEMORY, STORAGE]
    levels = allocation(result, resources, (result.end - result.start) / count or 1.0, count)
    used = np.moveaxis(levels / np.maximum(capacity[resources], 1)[:, :, None], 2, 0)
    return {
        "cluster": float(scores.cluster_balance(used).mean()),
        "node": float(scores.node_balance(used).mean()),
        "fragmentation": float(scores.evenness_of_free(used).mean()),
    }
