"""Finds the nodes that a pod fits."""

import numpy as np

from simulator.engine import gpus
from simulator.engine.state import PODS, Pool, compiled
from simulator.model import BANDWIDTH, CPU, GPUS, MEMORY, SLOTS, STORAGE, Array


@compiled
def fits(pool: Pool, verdicts: Array, jobs: Array, needs: Array, job: int, node: int) -> bool:
    spec = jobs[job]
    room: bool = pool.serves[node] == PODS and (spec.home == 0 or spec.home == node + 1)
    for resource in range(SLOTS + 1):
        room &= pool.free[resource, node] >= needs[job, resource]
    if len(verdicts):
        room &= verdicts[spec.placement, node].allowed
    if spec.gpu_models:
        room &= spec.gpu_models & pool.nodes[node].model != 0
    if room and spec.gpu_share:
        return gpus.tightest(pool.shared, node, pool.free[GPUS, node], spec.gpu_share) >= 0
    return room


@compiled
def mark(pool: Pool, scores: Array, verdicts: Array, jobs: Array, needs: Array, job: int) -> bool:
    """Score the nodes that fit zero, and the others minus infinity. False if none can fit."""
    free, serves, found = pool.free, pool.serves, 0
    cpu, memory, storage = needs[job, CPU], needs[job, MEMORY], needs[job, STORAGE]
    bandwidth, whole = needs[job, BANDWIDTH], needs[job, GPUS]
    for node in range(len(scores)):
        room = (serves[node] == PODS) & (free[CPU, node] >= cpu) & (free[MEMORY, node] >= memory)
        room &= (free[STORAGE, node] >= storage) & (free[BANDWIDTH, node] >= bandwidth)
        room &= (free[GPUS, node] >= whole) & (free[SLOTS, node] >= 1)
        scores[node] = 0.0 if room else -np.inf
        found += room
    if jobs[job].gpu_share or jobs[job].gpu_models or jobs[job].home or len(verdicts):
        for node in range(len(scores)):
            if scores[node] == 0 and not fits(pool, verdicts, jobs, needs, job, node):
                scores[node] = -np.inf
    return found > 0
