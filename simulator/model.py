"""What is simulated: a pool of nodes, and a workload of pods and batch jobs."""

import dataclasses
import enum
import graphlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from sluice.core.errors import SluiceError

Array = npt.NDArray[Any]

# Amounts are whole numbers held in floats: millicores, MiB, GiB, Mbit/s, whole GPUs and pods.
CPU, MEMORY, STORAGE, BANDWIDTH, GPUS, SLOTS = range(6)
RESOURCES = ("cpu", "memory", "storage", "bandwidth", "gpus", "pods")
WHOLE_GPU = 1000.0

MAX_JOBS = 5_000_000
MAX_NODES = 50_000
MAX_DEPENDENCIES = 20_000_000
MAX_GPUS = 64
MAX_GPU_MODELS = 62
MAX_AMOUNT = 1e12
MAX_TASKS = 10**8
MAX_SECONDS = 1e11


class Side(enum.IntEnum):
    """Which scheduler has a node, or a job."""

    KUBERNETES = 0
    SLURM = 1
    FREE = 2

    def __str__(self) -> str:
        return self.name.lower()


@dataclasses.dataclass(frozen=True)
class Node:
    name: str
    cpu: float
    """Millicores."""
    memory: float = MAX_AMOUNT
    """MiB. Like storage and bandwidth, it is no limit unless stated."""
    storage: float = MAX_AMOUNT
    """GiB."""
    bandwidth: float = MAX_AMOUNT
    """Mbit/s."""
    gpus: int = 0
    pods: int = 110
    gpu_model: str = ""
    kind: str = ""
    """Its class, such as edge."""
    side: Side | None = None
    """Who has it at first. By default, the only side that has work."""
    speed: float = 1.0
    """Work takes its duration over the speed of its slowest node."""
    idle_watts: float = 0.0
    busy_watts: float = 0.0
    """With every CPU allocated. Power is linear in between."""
    gpu_watts: float = 0.0
    """More, for each allocated GPU."""
    price: float = 0.0
    """For each hour that it is on."""
    on: bool = True
    """Whether it is on at first."""
    boot_seconds: float | None = None
    """By default, the scenario's."""
    traits: frozenset[str] = frozenset()
    """More names that it answers to, besides its GPU model, when work lists those it runs on."""


def capacities(nodes: Sequence[Node]) -> Array:
    """A row for each resource, and a column for each node."""
    return np.floor([[float(getattr(node, name)) for node in nodes] for name in RESOURCES])


def column(nodes: Sequence[Node], field: str) -> Array:
    return np.array([getattr(node, field) for node in nodes], dtype=float)


JOB = np.dtype(
    [
        ("submit", "f8"),
        ("duration", "f8"),  # Infinite for work that never ends.
        ("estimate", "f8"),
        ("gpu_share", "f8"),  # Thousandths of one GPU, for a pod that needs no whole one.
        ("gpu_models", "i8"),  # Bits for Workload.gpu_models; none for any model.
        ("tasks", "i4"),  # How many times a batch job needs its amounts,
        ("per_node", "i4"),  # and how many of those may share a node.
        ("home", "i4"),  # One more than an index of Workload.homes, if it runs there already.
        ("side", "i4"),
        ("group", "i4"),  # The generated task that it belongs to, counted from one.
    ],
    align=True,
)


@dataclasses.dataclass(frozen=True)
class Workload:
    """Jobs in order of submission. `Workload.of` makes one from columns."""

    jobs: Array
    needs: Array
    """A row for each job: what each of its tasks needs of each resource."""
    names: Array
    dependencies: Array
    """Rows of a parent and a child, by index."""
    gpu_models: tuple[str, ...] = ()
    homes: tuple[str, ...] = ()
    skipped: dict[str, int] = dataclasses.field(default_factory=dict)
    """How many records of a trace were left out, by reason."""
    origin: float | None = None
    """The Unix time at which its clock starts, if its trace has dates."""

    def __len__(self) -> int:
        return len(self.jobs)

    @classmethod
    def of(
        cls,
        submit: npt.ArrayLike,
        duration: npt.ArrayLike,
        *,
        names: npt.ArrayLike | None = None,
        dependencies: npt.ArrayLike = (),
        model_names: Sequence[str] = (),
        homes: Sequence[str] = (),
        skipped: dict[str, int] | None = None,
        origin: float | None = None,
        **columns: npt.ArrayLike,
    ) -> "Workload":
        """Further columns are resources, or fields of JOB. One value stands for a whole column."""
        count = np.size(submit)
        if not 0 < count <= MAX_JOBS:
            raise SluiceError(f"A workload needs 1 to {MAX_JOBS:,} jobs, and this has {count:,}.")
        jobs, needs = np.zeros(count, JOB), np.zeros((count, len(RESOURCES)))
        given = {"submit": submit, "duration": duration, "tasks": 1, "per_node": MAX_TASKS}
        for name, values in (given | columns).items():
            _check(name, np.asarray(values))
            if name in RESOURCES:
                needs[:, RESOURCES.index(name)] = np.ceil(np.round(np.asarray(values, float), 6))
            else:
                jobs[name] = values
        jobs["estimate"] = np.maximum(jobs["estimate"], jobs["duration"])
        _apply_sides(jobs, needs)
        labels = np.arange(1, count + 1) if names is None else np.asarray(names)
        edges = np.asarray(dependencies, dtype=np.int32).reshape(-1, 2)
        _refuse_cycles(edges, labels)
        whole = cls(jobs, needs, labels, edges, tuple(model_names), tuple(homes), skipped or {})
        return dataclasses.replace(whole, origin=origin)._in_order()

    def beside(self, other: "Workload") -> "Workload":
        """Both workloads, on one clock. They start together, unless both have dates."""
        models = tuple(dict.fromkeys(self.gpu_models + other.gpu_models))
        if len(self) + len(other) > MAX_JOBS or len(models) > MAX_GPU_MODELS:
            raise SluiceError(
                f"Together, the workloads pass {MAX_JOBS:,} jobs or {MAX_GPU_MODELS} GPU models."
            )
        own, added = self.jobs.copy(), other.jobs.copy()
        origin = min((w.origin for w in (self, other) if w.origin is not None), default=None)
        for jobs, since in ((own, self.origin), (added, other.origin)):
            jobs["submit"] += 0 if since is None or origin is None else since - origin
        added["gpu_models"] = 0
        for bit, model in enumerate(other.gpu_models):
            added["gpu_models"] |= (other.jobs["gpu_models"] >> bit & 1) << models.index(model)
        added["home"][added["home"] > 0] += len(self.homes)
        reasons = self.skipped | other.skipped
        return Workload(
            np.concatenate([own, added]),
            np.concatenate([self.needs, other.needs]),
            np.concatenate([self.names.astype(object), other.names.astype(object)]),
            np.concatenate([self.dependencies, other.dependencies + len(self)]),
            models,
            self.homes + other.homes,
            {why: self.skipped.get(why, 0) + other.skipped.get(why, 0) for why in reasons},
            origin,
        )._in_order()

    def gpu_demand(self) -> Array:
        """Thousandths of a GPU, for each task of each job."""
        demand: Array = self.needs[:, GPUS] * WHOLE_GPU + self.jobs["gpu_share"]
        return demand

    def _in_order(self) -> "Workload":
        if (np.diff(self.jobs["submit"]) >= 0).all():
            return self
        order = np.argsort(self.jobs["submit"], kind="stable")
        return dataclasses.replace(
            self,
            jobs=self.jobs[order],
            needs=self.needs[order],
            names=self.names[order],
            dependencies=np.argsort(order).astype(np.int32)[self.dependencies],
        )


def _check(name: str, values: Array) -> None:
    """The compiled engine checks nothing, so nothing odd may reach it."""
    bounds = {
        "submit": (0, MAX_SECONDS),
        "duration": (0, np.inf),
        "estimate": (0, np.inf),
        "gpu_share": (0, WHOLE_GPU - 1),
        "gpu_models": (0, 2**MAX_GPU_MODELS),
        "tasks": (1, MAX_TASKS),
        "per_node": (1, MAX_TASKS),
        "home": (0, MAX_NODES),
        "side": (0, 1),
        "group": (0, MAX_JOBS),
    } | dict.fromkeys(RESOURCES[:SLOTS], (0, MAX_AMOUNT))
    if name not in bounds:
        raise SluiceError(f"A workload has no column {name}. It has {', '.join(bounds)}.")
    least, most = bounds[name]
    if not ((values >= least) & (values <= most)).all():
        raise SluiceError(f"Every job's {name} must be from {least:g} to {most:g}.")


def _apply_sides(jobs: Array, needs: Array) -> None:
    pods = jobs["side"] == Side.KUBERNETES
    if (jobs["tasks"][pods] > 1).any():
        raise SluiceError("A pod runs on one node. Give work with several tasks to the slurm side.")
    needs[:, SLOTS] = pods
    # Slurm gives out whole GPUs, and no job goes without a CPU.
    jobs["gpu_share"] = np.where(needs[:, GPUS] > 0, 0, np.ceil(jobs["gpu_share"]))
    needs[~pods & (jobs["gpu_share"] > 0), GPUS] = 1
    jobs["gpu_share"][~pods] = 0
    needs[~pods & (needs[:, CPU] == 0), CPU] = 1000


def _refuse_cycles(edges: Array, names: Array) -> None:
    if len(edges) > MAX_DEPENDENCIES or ((edges < 0) | (edges >= len(names))).any():
        raise SluiceError(f"Dependencies must be at most {MAX_DEPENDENCIES:,} pairs of indexes.")
    if (edges[:, 0] < edges[:, 1]).all():
        return
    sorter: graphlib.TopologicalSorter[int] = graphlib.TopologicalSorter()
    for parent, child in edges.tolist():
        sorter.add(child, parent)
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        cycle = " -> ".join(str(names[index]) for index in error.args[1][:10])
        raise SluiceError(f"These jobs wait for each other: {cycle}. Remove one link.") from None
