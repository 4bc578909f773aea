"""The HYPER-AI simulator's measures of balance, from 0 to 1, where higher is better.

Each takes the used shares of CPU, memory and storage (the last axis but one) by node (the last).
"""

import numpy as np

from simulator.model import CPU, MEMORY, STORAGE, Array


def cluster_balance(used: Array) -> Array:
    """One minus the deviation across nodes. Storage counts only while some is used."""
    counted = 2 + used[..., STORAGE, :].any(axis=-1)
    balance: Array = 1 - used[..., : STORAGE + 1, :].std(axis=-1).sum(axis=-1) / counted
    return balance


def node_balance(used: Array) -> Array:
    """For each node, one minus the gap between its CPU and its memory."""
    balance: Array = 1 - np.abs(used[..., CPU, :] - used[..., MEMORY, :])
    return balance


def evenness_of_free(used: Array) -> Array:
    """For each node, the smaller over the larger of its free shares. A full node wastes nothing."""
    cpu, memory = 1 - used[..., CPU, :], 1 - used[..., MEMORY, :]
    larger = np.maximum(cpu, memory)
    return np.where(larger > 0, np.minimum(cpu, memory) / np.maximum(larger, 1e-12), 1.0)
