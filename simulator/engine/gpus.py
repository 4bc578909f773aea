"""Shared GPUs, and their fragmentation (Weng et al., USENIX ATC 2023)."""

import numpy as np

from simulator.engine.state import NONE, Pool, compiled, inlined
from simulator.model import CPU, GPUS, WHOLE_GPU, Array


@inlined
def tightest(shared: Array, node: int, whole: float, share: float) -> int:
    """The GPU that a share fills best. A whole one is broken into only if no other will do."""
    best, least = NONE, np.inf
    for device in range(shared.shape[1]):
        left = shared[node, device]
        if share <= left < least and (left < WHOLE_GPU or whole >= 1):
            best, least = device, left
    return best


@inlined
def left_over(shared: Array, node: int, below: float) -> float:
    """What is free on those shared GPUs that have less than this."""
    total = 0.0
    for device in range(shared.shape[1]):
        total += shared[node, device] if shared[node, device] < below else 0.0
    return total


@compiled
def _fragments(shapes: Array, shared: Array, node: int, cpu: float, whole: float) -> float:
    """The free GPU on a node that the next pod is expected to be unable to use."""
    scraps = left_over(shared, node, WHOLE_GPU)
    everything = scraps + whole * WHOLE_GPU
    expected = 0.0
    for index in range(len(shapes)):
        shape = shapes[index]
        lost = everything
        if shape.cpu <= cpu and 0 < shape.gpus <= whole:
            lost = scraps
        elif shape.cpu <= cpu and shape.share > 0:
            lost = left_over(shared, node, shape.share) if scraps else 0.0
        expected += shape.weight * lost
    return expected


@compiled
def least_fragmenting(
    pool: Pool, shapes: Array, node: int, cpu: float, gpus: float, share: float
) -> tuple[float, int]:
    """By how much a pod can lower a node's fragmentation, and on which shared GPU."""
    shared, free_cpu, whole = pool.shared, pool.free[CPU, node], pool.free[GPUS, node]
    before = _fragments(shapes, shared, node, free_cpu, whole)
    if share == 0:
        return before - _fragments(shapes, shared, node, free_cpu - cpu, whole - gpus), NONE
    best, least, may_break = NONE, np.inf, whole >= 1
    for device in range(shared.shape[1]):
        left = shared[node, device]
        breaks = left == WHOLE_GPU
        if left < share or (breaks and not may_break):
            continue
        may_break &= not breaks  # Whole GPUs are all alike.
        shared[node, device] = left - share
        after = _fragments(shapes, shared, node, free_cpu - cpu, whole - breaks)
        shared[node, device] = left
        if after < least:
            best, least = device, after
    return before - least, best
