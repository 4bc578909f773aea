"""The pod policies that score every node. The loops have no branches, so that they vectorise."""

import numpy as np

from simulator.engine import gpus, runs, state
from simulator.engine.state import Pool, Scoring, compiled, inlined
from simulator.model import BANDWIDTH, CPU, GPUS, MEMORY, STORAGE, WHOLE_GPU, Array

# Makes a product with an inverse round down as the exact quotient would.
_NUDGE = 1e-10
TAINT_WEIGHT, _AFFINITY_WEIGHT = 3.0, 2.0


@inlined
def _taints(nodes: Array, verdicts: Array, placement: int, node: int) -> int:
    return int(nodes[node].taints + (verdicts[placement, node].taints if len(verdicts) else 0))


@compiled
def taint_toleration(
    nodes: Array, verdicts: Array, placement: int, scores: Array, weight: float
) -> None:
    """Of 100 points, a node loses its share of the most taints that any node which fits has."""
    most = 0
    for node in range(len(scores)):
        most = max(most, _taints(nodes, verdicts, placement, node) * (scores[node] > -np.inf))
    for node in range(len(scores) if most else 0):
        scores[node] -= weight * (100 * _taints(nodes, verdicts, placement, node) // most)


@compiled
def node_affinity(verdicts: Array, placement: int, scores: Array) -> None:
    """Of 100 points, a node gains its share of the most liking that any node which fits has."""
    most = 0
    for node in range(len(scores)):
        most = max(most, verdicts[placement, node].liking * (scores[node] > -np.inf))
    for node in range(len(scores) if most else 0):
        scores[node] += _AFFINITY_WEIGHT * (100 * verdicts[placement, node].liking // most)


@compiled
def kubernetes_default(free: Array, scoring: Scoring, cpu: float, memory: float) -> None:
    """LeastAllocated plus BalancedAllocation, in whole points as kube-scheduler has them."""
    scores, inverse, assumed = scoring.scores, scoring.inverse, scoring.assumed
    counted_cpu, counted_memory = cpu or runs.ASSUMED_CPU, memory or runs.ASSUMED_MEMORY
    balanced = 1.0 if cpu or memory else 0.0
    for node in range(len(scores)):
        per_cpu, per_memory = inverse[CPU, node], inverse[MEMORY, node]
        cpu_left = max(free[CPU, node] - assumed[CPU, node] - counted_cpu, 0.0)
        memory_left = max(free[MEMORY, node] - assumed[MEMORY, node] - counted_memory, 0.0)
        least = np.floor(cpu_left * per_cpu * 100 + _NUDGE)
        least += np.floor(memory_left * per_memory * 100 + _NUDGE)
        gap = abs((free[CPU, node] - cpu) * per_cpu - (free[MEMORY, node] - memory) * per_memory)
        scores[node] += np.floor(least * 0.5) + balanced * np.floor(100 - 50 * gap + _NUDGE)


@compiled
def most_available(free: Array, scores: Array, needs: Array, job: int) -> None:
    """The squared length of what is left of the resources that the pod asks for, in raw units."""
    for resource in (CPU, MEMORY, STORAGE, BANDWIDTH):
        need = needs[job, resource]
        for node in range(len(scores) if need else 0):
            scores[node] += (free[resource, node] - need) * (free[resource, node] - need)


@compiled
def best_fit(
    scalars: Array, pool: Pool, scores: Array, needs: Array, job: int, share: float
) -> None:
    """The least left of CPU and GPU, or with no GPUs of CPU and memory, in whole points."""
    s, free = scalars[0], pool.free
    cpu, per_cpu = needs[job, CPU], 50 / s.largest_cpu
    if not s.largest_gpus:
        memory, per_memory = needs[job, MEMORY], 50 / s.largest_memory
        for node in range(len(scores)):
            left = (free[CPU, node] - cpu) * per_cpu + (free[MEMORY, node] - memory) * per_memory
            scores[node] += np.floor(100 - left + _NUDGE)
        return
    for node in range(len(scores)):
        if scores[node] == 0:
            scraps = gpus.left_over(pool.shared, node, WHOLE_GPU) - share
            gpu = free[GPUS, node] - needs[job, GPUS] + scraps / WHOLE_GPU
            left = (free[CPU, node] - cpu) * per_cpu + gpu * 50 / s.largest_gpus
            scores[node] = np.floor(100 - left + _NUDGE)


@compiled
def thrifty(
    policy: int, pool: Pool, scoring: Scoring, cpu: float, memory: float, gpu: float
) -> None:
    """The least energy that the pod adds, or the least price of its part of the node."""
    scores, inverse = scoring.scores, scoring.inverse
    for index in range(len(scores)):
        node, part = pool.nodes[index], cpu * inverse[CPU, index]
        if policy == state.ENERGY:
            # An empty node could be switched off, so its first pod pays for keeping it on.
            rate = part * (node.busy_watts - node.idle_watts) + gpu * node.gpu_watts
            rate += node.idle_watts * (node.runs == 0)
        else:
            part = max(part, memory * inverse[MEMORY, index])
            rate = node.price * (
                max(part, gpu / max(pool.capacity[GPUS, index], 1.0)) if gpu else part
            )
        scores[index] -= rate / node.speed
