"""What a node sees when it bids."""

from collections.abc import Sequence

import numpy as np

from simulator import model
from simulator.engine.driving import Engine
from simulator.inputs import keys
from simulator.model import Array, Node


def size(names: Sequence[str]) -> int:
    resources = len(set(names) & set(keys.RESOURCES))
    return (3 + ("load" in names)) * resources + ("cost" in names)


def cheapness(nodes: Sequence[Node]) -> Array:
    """One for the nodes of the lowest price, in even steps down to zero for the highest."""
    prices, tiers = np.unique(model.column(nodes, "price"), return_inverse=True)
    return 1 - tiers / max(len(prices) - 1, 1)


class Observer:
    """For each resource: the node's free share, its share of the cluster, and the request over its
    free amount. `load` adds the cluster's mean free share, and `cost` the node's cheapness."""

    def __init__(self, names: Sequence[str], nodes: Sequence[Node]) -> None:
        self._names = names
        self._rows = [row for row, name in enumerate(keys.RESOURCES) if name in names]
        self._capacity = np.maximum(model.capacities(nodes)[self._rows], 1)
        self._sizes = self._capacity / self._capacity.sum(axis=1, keepdims=True)
        self._cheapness = cheapness(nodes)[None]

    def __call__(self, engine: Engine, pod: int | None) -> Array:
        """A row for each node, from 0 to 1."""
        free = engine.pool.free[self._rows]
        need = 0.0 if pod is None else engine.world.needs[pod, self._rows, None]
        shares = free / self._capacity
        parts = [shares, self._sizes, np.minimum(need / np.maximum(free, 1), 1)]
        if "load" in self._names:
            parts.append(np.broadcast_to(shares.mean(axis=1, keepdims=True), shares.shape))
        if "cost" in self._names:
            parts.append(self._cheapness)
        return np.concatenate(parts).T.astype(np.float32)
