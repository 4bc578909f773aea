"""Spreads a batch job's tasks over nodes."""

import numpy as np

from simulator.engine.state import BATCH, Pool, World, compiled, inlined
from simulator.model import CPU, SLOTS, Array


@inlined
def room(pool: Pool, amounts: Array, node: int, jobs: Array, needs: Array, job: int) -> int:
    """How many of a job's tasks a node can take, if it has these amounts free."""
    if amounts[CPU, node] < needs[job, CPU] or pool.serves[node] != BATCH:
        return 0
    spec = jobs[job]
    if spec.gpu_models and not spec.gpu_models & pool.nodes[node].model:
        return 0
    if spec.home and spec.home != node + 1:
        return 0
    tasks = float(min(spec.tasks, spec.per_node))
    for resource in range(SLOTS):
        if tasks * needs[job, resource] > amounts[resource, node]:
            tasks = np.floor(amounts[resource, node] / needs[job, resource])
    return int(tasks)


@compiled
def fit(w: World, pool: Pool, amounts: Array, job: int) -> int:
    """Write the first nodes that hold a job after the last share in use. Zero if none do."""
    first, count, wanted = w.scalars[0].shares, 0, int(w.jobs[job].tasks)
    for node in range(len(pool.serves)):
        tasks = min(room(pool, amounts, node, w.jobs, w.needs, job), wanted)
        if tasks:
            w.shares[first + count].node, w.shares[first + count].tasks = node, tasks
            count += 1
            wanted -= tasks
            if not wanted:
                return count
    return 0


@inlined
def possible(w: World, pool: Pool, job: int) -> bool:
    """Whether Slurm's nodes could hold a job when empty. If not, it holds up no other."""
    epoch, progress = w.scalars[0].epoch, w.progress[job]
    if abs(progress.verdict) != epoch:
        progress.verdict = epoch if fit(w, pool, pool.capacity, job) else -epoch
    return bool(progress.verdict > 0)


@compiled
def copy(source: Array, target: Array) -> None:
    for resource in range(SLOTS):
        for node in range(source.shape[1]):
            target[resource, node] = source[resource, node]
