"""Spreads a batch job's tasks over nodes."""

from typing import Any

import numpy as np

from simulator.engine.state import BATCH, NONE, Pool, World, compiled, inlined
from simulator.model import CORE, CPU, GPUS, MEMORY, SLOTS, Array

# The columns of World.extras.
_RESOURCES = (CPU, MEMORY, GPUS)


@inlined
def room(pool: Pool, amounts: Array, node: int, jobs: Array, needs: Array, job: int) -> int:
    """How many of a job's tasks a node can take, if it has these amounts free."""
    spec = jobs[job]
    least = CORE if spec.total_cpu else needs[job, CPU]
    if amounts[CPU, node] < least or pool.serves[node] != BATCH:
        return 0
    if spec.gpu_models and not spec.gpu_models & pool.nodes[node].model:
        return 0
    if (spec.home and spec.home != node + 1) or not pool.members[spec.partition, node]:
        return 0
    if spec.whole_nodes and amounts[CPU, node] < pool.capacity[CPU, node]:
        return 0
    if spec.total_cpu:
        return 1
    tasks = float(min(spec.tasks, spec.per_node))
    for resource in range(SLOTS):
        if tasks * needs[job, resource] > amounts[resource, node]:
            tasks = np.floor(amounts[resource, node] / needs[job, resource])
    return int(tasks)


@compiled
def fit(w: World, pool: Pool, amounts: Array, job: int, first: int) -> int:
    """Write the first nodes that hold a job as shares from `first` on, and count them. Zero if
    none do."""
    count, wanted = 0, int(w.jobs[job].tasks)
    least = CORE if w.jobs[job].total_cpu else w.needs[job, CPU]
    for node in range(len(pool.serves)):
        if amounts[CPU, node] < least:  # As most nodes of a busy pool are.
            continue
        tasks = min(room(pool, amounts, node, w.jobs, w.needs, job), wanted)
        if tasks:
            w.shares[first + count].node, w.shares[first + count].tasks = node, tasks
            count += 1
            wanted -= tasks
            if not wanted:
                return settle(w, pool, amounts, job, first, count) if len(w.extras) else count
    return 0


@compiled
def settle(w: World, pool: Pool, amounts: Array, job: int, first: int, count: int) -> int:
    """Work out the extras of shares that have been written. Returns their count, or zero."""
    spec, last = w.jobs[job], first + count
    if spec.total_cpu:
        _widen(w, pool, amounts, job, first, last)
    for column in range(3):
        resource, need = _RESOURCES[column], w.needs[job, _RESOURCES[column]]
        least = CORE if resource == CPU else 0.0
        left = (spec.total_cpu, spec.total_memory, spec.total_gpus)[column] - count * least
        for share in range(first, last):
            free, held = amounts[resource, w.shares[share].node], need
            if spec.total_cpu:
                held = least + min(left, free - least)
                left -= held - least
            if spec.whole_nodes and resource != MEMORY:
                held = free
            w.extras[share, column] = held - need
        if spec.total_cpu and left > 0:
            return 0
    return count


@inlined
def _lack(spec: Any, cpu: float, memory: float, gpus: float) -> float:
    """What a job still lacks, as parts of its totals."""
    lack = max(cpu, 0.0) / spec.total_cpu + max(memory, 0.0) / max(spec.total_memory, 1.0)
    return float(lack + max(gpus, 0.0) / max(spec.total_gpus, 1.0))


@inlined
def _widen(w: World, pool: Pool, amounts: Array, job: int, first: int, last: int) -> None:
    """Swap an uneven job's nodes for later ones, for as long as it lacks what those have."""
    spec, shares = w.jobs[job], w.shares
    cpu, memory, gpus = spec.total_cpu, spec.total_memory, spec.total_gpus
    for share in range(first, last):
        node = shares[share].node
        cpu, memory = cpu - amounts[CPU, node], memory - amounts[MEMORY, node]
        gpus -= amounts[GPUS, node]
    for node in range(shares[last - 1].node + 1, len(pool.serves)):
        if max(cpu, memory, gpus) <= 0:
            return
        if not room(pool, amounts, node, w.jobs, w.needs, job):
            continue
        best, least = NONE, _lack(spec, cpu, memory, gpus)
        cpu, memory = cpu - amounts[CPU, node], memory - amounts[MEMORY, node]
        gpus -= amounts[GPUS, node]
        for share in range(first, last):
            out = shares[share].node
            without = cpu + amounts[CPU, out], memory + amounts[MEMORY, out]
            lack = _lack(spec, without[0], without[1], gpus + amounts[GPUS, out])
            if lack < least:
                best, least = share, lack
        out = node
        if best != NONE:
            out, shares[best].node = shares[best].node, node
        cpu, memory = cpu + amounts[CPU, out], memory + amounts[MEMORY, out]
        gpus += amounts[GPUS, out]


@inlined
def possible(w: World, pool: Pool, job: int) -> bool:
    """Whether Slurm's nodes could hold a job when empty. If not, it holds up no other."""
    epoch, progress = w.scalars[0].epoch, w.progress[job]
    if abs(progress.verdict) != epoch:
        fits = fit(w, pool, pool.capacity, job, w.scalars[0].shares)
        progress.verdict = epoch if fits else -epoch
    return bool(progress.verdict > 0)


@compiled
def copy(source: Array, target: Array) -> None:
    for resource in range(SLOTS):
        for node in range(source.shape[1]):
            target[resource, node] = source[resource, node]
