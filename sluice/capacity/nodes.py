"""Readies a site's nodes to serve either side."""

import collections
import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from simulator import model, placements, splits
from simulator.model import Array, Node, Side, Workload

_CONTROL_PLANE = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")
# A node with no labels at all would meet every selector.
_LABELLED = ("", "")
_FULL = 0.8


def is_control_plane(node: Node) -> bool:
    return any(taint.key in _CONTROL_PLANE for taint in node.taints)


def on_control_plane(work: Workload, nodes: Sequence[Node]) -> Array:
    """Marks the pods that may run there, and on no worker."""
    allowed = placements.verdicts(nodes, work)["allowed"]
    control = np.array(list(map(is_control_plane, nodes)))
    workers = np.array([bool(node.labels) for node in nodes]) & ~control
    tied = np.flatnonzero(allowed[:, control].any(axis=1) & ~allowed[:, workers].any(axis=1))
    return np.isin(work.jobs["placement"], tied)


def sided(nodes: Sequence[Node]) -> list[Node]:
    """Labels mark a worker of Kubernetes, and partitions a node of Slurm. If only one side's nodes
    are marked, the others are the other side's."""

    def marked(node: Node) -> Side | None:
        if node.side is not None:
            return node.side
        return Side.SLURM if node.partitions else Side.KUBERNETES if node.labels else None

    sides = list(map(marked, nodes))
    unmarked = {Side.SLURM, Side.KUBERNETES} - set(sides)
    rest = unmarked.pop() if len(unmarked) == 1 else None
    return [
        dataclasses.replace(node, side=rest if side is None else side)
        for node, side in zip(nodes, sides, strict=True)
    ]


def interchangeable(nodes: Sequence[Node], work: Workload) -> list[Node]:
    """Without the labels that no pod asks for, which would make each worker a kind of its own."""
    asked = "".join(work.texts["placement"])

    def matters(key: str, value: str) -> bool:
        return f'"{key}"' in asked and (key != "kubernetes.io/hostname" or f'"{value}"' in asked)

    def kept(node: Node) -> tuple[tuple[str, str], ...]:
        return node.labels and (_LABELLED, *(pair for pair in node.labels if matters(*pair)))

    plain = [dataclasses.replace(node, labels=kept(node)) for node in nodes]
    workers = _workers(plain)
    return [node if node.side == Side.KUBERNETES else _like(node, workers) for node in plain]


def as_worker(node: Node, pool: Sequence[Node]) -> Node:
    return _like(node, _workers(pool))


def imagined_workers(work: Workload, slurm: Sequence[Node]) -> list[Node]:
    """Copies of Slurm's commonest nodes, enough for the pods' peak and some to spare."""
    pods, found = work.jobs["side"] == Side.KUBERNETES, list[Node]()
    common = [slurm[kind[0]] for kind in sorted(splits.kinds(slurm), key=len, reverse=True)]
    needs = work.needs.copy()
    needs[:, model.GPUS] = work.gpu_demand() / model.WHOLE_GPU
    for gpus in (True, False):
        own = pods & ((needs[:, model.GPUS] > 0) == gpus)
        if not own.any():
            continue
        sample = min(common, key=lambda node: bool(node.gpus) != gpus)
        capacity = model.capacities([sample])[:, 0]
        own &= (needs <= capacity).all(axis=1)
        starts = work.jobs["submit"][own]
        order = np.argsort(
            np.concatenate([starts + work.jobs["duration"][own], starts]), kind="stable"
        )
        peak = (
            np.concatenate([-needs[own], needs[own]])[order].cumsum(axis=0).max(axis=0, initial=0)
        )
        found += [sample] * max(math.ceil((peak / np.maximum(capacity, 1)).max() / _FULL), 1)
    return [
        dataclasses.replace(node, name=f"assumed worker {number}", side=Side.KUBERNETES)
        for number, node in enumerate(found, 1)
    ]


def _workers(pool: Sequence[Node]) -> list[Node]:
    """One for each set of labels and taints. The untainted come first, then the common."""
    counts = collections.Counter(
        Node("", 0, gpu_model=n.gpu_model, gpus=min(n.gpus, 1), labels=n.labels, taints=n.taints)
        for n in pool
        if n.side == Side.KUBERNETES
    )
    return sorted(counts, key=lambda node: (bool(node.taints), -counts[node]))


def _like(node: Node, workers: Sequence[Node]) -> Node:
    """With the labels and taints that it would get on joining Kubernetes."""
    if node.labels or node.taints or not workers:
        return node
    like = min(workers, key=lambda w: (w.gpus != min(node.gpus, 1), w.gpu_model != node.gpu_model))
    return dataclasses.replace(node, labels=like.labels, taints=like.taints)
