"""Which nodes a batch job may use, and why some jobs fit none."""

import collections
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from simulator import model
from simulator.model import CORE, CPU, GPUS, MEMORY, SLOTS, Array, Node, Side, Workload
from sluice.core.errors import SluiceError

_MAX_CELLS = 10**8
_UNITS = ((CORE, "CPUs"), (1, "MiB of memory"), (1, "GiB of storage"), (1, "Mbit/s"), (1, "GPUs"))


def of_nodes(nodes: Sequence[Node]) -> list[frozenset[str]]:
    """The partitions that each node is in while Slurm has it."""
    joined: dict[object, set[str]] = collections.defaultdict(set)
    for node in nodes:
        for likeness in _likenesses(node):
            joined[likeness].update(node.partitions)

    def of_its_like(node: Node) -> set[str]:
        return next((joined[like] for like in _likenesses(node) if joined[like]), set())

    return [frozenset(node.partitions or of_its_like(node)) for node in nodes]


def _likenesses(node: Node) -> tuple[object, ...]:
    """The closest first. All nodes share the last."""
    return (node.gpus > 0, node.gpu_model.lower()), node.gpus > 0, None


def members(nodes: Sequence[Node], workload: Workload) -> Array:
    """For each of the workload's texts of partitions, whether each node is in one of them."""
    texts = workload.texts["partition"]
    if len(texts) * len(nodes) > _MAX_CELLS:
        raise SluiceError(f"The partitions times the nodes must be at most {_MAX_CELLS:,}.")
    table = np.ones((len(texts), len(nodes)), bool)
    if len(texts) > 1 and any(node.partitions for node in nodes):
        own = of_nodes(nodes)
        for row, text in enumerate(texts[1:], 1):
            names = text.split(",")
            table[row] = [not joined.isdisjoint(names) for joined in own]
    return table


def model_bits(nodes: Sequence[Node], workload: Workload) -> list[int]:
    bits = {name: 1 << bit for bit, name in enumerate(workload.gpu_models)}
    return [sum(bits.get(name, 0) for name in {node.gpu_model, *node.traits}) for node in nodes]


def uneven(nodes: Sequence[Node], workload: Workload) -> Array:
    """The jobs whose totals do not divide among their nodes, or that fit only on unlike ones."""
    jobs = workload.jobs
    found = np.flatnonzero(sum(jobs[field] for field in model.TOTALS))
    if not len(found):
        return found
    means, tasks = workload.needs[found], jobs["tasks"][found]
    odd = (means[:, CPU] * tasks < jobs["total_cpu"][found]) | (
        means[:, GPUS] * tasks < jobs["total_gpus"][found]
    )
    shapes = _shapes(nodes, workload, found[~odd], np.ones(len(nodes), bool))
    return np.concatenate([found[odd], *(s.jobs for s in shapes if s.room() < s.spec["tasks"])])


def unfit(nodes: Sequence[Node], workload: Workload, slurms: Array) -> dict[str, Array]:
    """The batch jobs that Slurm's nodes could not hold even when empty, by what is lacking."""
    found = collections.defaultdict(list)
    batch = np.flatnonzero(workload.jobs["side"] == Side.SLURM)
    for shape in _shapes(nodes, workload, batch, slurms):
        if why := _lack(shape, workload):
            found[why].append(shape.jobs)
    return {why: np.sort(np.concatenate(jobs)) for why, jobs in found.items()}


class _Shape(NamedTuple):
    """Jobs that ask for the same."""

    jobs: Array
    spec: Array
    needs: Array
    in_partition: bool
    """Whether any node is."""
    capacity: Array
    """Of the nodes that they may use."""

    def room(self) -> float:
        """For how many tasks."""
        asked = self.needs > 0
        each = (self.capacity[asked] // self.needs[asked, None]).min(axis=0)
        return float(np.minimum(each, self.spec["per_node"]).sum())


def _shapes(
    nodes: Sequence[Node], workload: Workload, indexes: Array, slurms: Array
) -> Iterator[_Shape]:
    if not len(indexes):
        return
    table, capacity = members(nodes, workload), model.capacities(nodes)[:SLOTS]
    bits = np.array(model_bits(nodes, workload), np.int64)
    fields = ("tasks", "per_node", "partition", "gpu_models", *model.TOTALS)
    keys = [*workload.needs[indexes].T, *(workload.jobs[field][indexes] for field in fields)]
    order = np.lexsort(keys)
    edges = np.flatnonzero(np.any([np.diff(key[order]) != 0 for key in keys], axis=0)) + 1
    for alike in np.split(indexes[order], edges):
        spec = workload.jobs[alike[0]]
        within = table[spec["partition"]] & slurms
        usable = within & (bits & spec["gpu_models"] != 0) if spec["gpu_models"] else within
        needs = workload.needs[alike[0], :SLOTS]
        yield _Shape(alike, spec, needs, within.any(), capacity[:, usable])


def _lack(shape: _Shape, workload: Workload) -> str | None:
    spec, capacity, tasks = shape.spec, shape.capacity, int(shape.spec["tasks"])
    if shape.room() >= tasks and not any(spec[field] for field in model.TOTALS):
        return None
    partition = workload.texts["partition"][spec["partition"]]
    place = f"of the partition {partition}" if partition else "of Slurm's"
    if not shape.in_partition:
        return f"no node is in the partition {partition}" if partition else "Slurm has no nodes"
    if not capacity.size:
        models = spec["gpu_models"]
        wanted = (name for bit, name in enumerate(workload.gpu_models) if models >> bit & 1)
        return f"no node {place} has a GPU of the type {' or '.join(wanted)}"
    if (count := -(-tasks // spec["per_node"])) > capacity.shape[1]:
        return f"it needs {count:,} nodes, and can use only {capacity.shape[1]:,} {place}"
    if any(spec[field] for field in model.TOTALS):
        for field, resource in zip(model.TOTALS, (CPU, MEMORY, GPUS), strict=True):
            total = float(max(spec[field], tasks * shape.needs[resource]))
            if np.sort(capacity[resource])[-tasks:].sum() < total:
                return f"no {tasks:,} nodes {place} have {amount(resource, total)} together"
        return None
    for resource, need in enumerate(shape.needs):
        if need > capacity[resource].max():
            return f"no node {place} has {amount(resource, need)}"
    asked = " and ".join(amount(r, need) for r, need in enumerate(shape.needs) if need)
    return f"the nodes {place} cannot hold {tasks:,} times {asked}"


def amount(resource: int, size: float) -> str:
    scale, unit = _UNITS[resource]
    return f"{size / scale:,.12g} {unit.replace('PUs', 'PU') if size == scale else unit}"
