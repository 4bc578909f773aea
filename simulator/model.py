"""What is simulated: a pool of nodes, and a workload of pods and batch jobs."""

import dataclasses
import enum
import graphlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from sluice.core.errors import SluiceError

Array = npt.NDArray[Any]

# Amounts are whole numbers held in floats: millicores, MiB, GiB, Mbit/s, whole GPUs and pods.
CPU, MEMORY, STORAGE, BANDWIDTH, GPUS, SLOTS = range(6)
RESOURCES = ("cpu", "memory", "storage", "bandwidth", "gpus", "pods")
CORE = WHOLE_GPU = 1000.0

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


class Taint(NamedTuple):
    key: str
    value: str = ""
    effect: str = "NoSchedule"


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
    labels: tuple[tuple[str, str], ...] = ()
    """Keys and values, for pods' node affinity."""
    taints: tuple[Taint, ...] = ()
    weight: int = 1
    """A site's own scheduler prefers the nodes with the least."""
    partitions: tuple[str, ...] = ()
    """While Slurm has it. By default, those of the nodes that have the same kind of GPU or none."""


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
        ("held", "f8"),  # How long before `submit` it was handed in, without being eligible.
        ("recorded_wait", "f8"),  # From `submit` to its real start. NaN if that is not known.
        # What a batch job needs in all, however it falls on its nodes. With any of these, each
        # task is one node, and its needs become the mean, in whole CPUs and GPUs.
        ("total_cpu", "f8"),
        ("total_memory", "f8"),
        ("total_gpus", "f8"),
        # These are TEXTS.
        ("user", "i4"),
        ("account", "i4"),
        ("partition", "i4"),  # Several are joined with commas, as for sbatch.
        ("qos", "i4"),
        ("placement", "i4"),  # A pod's nodeSelector, affinity and tolerations, as a JSON object.
        ("priority", "i4"),  # A pod's. The highest goes first.
        ("preempts", "?"),  # Whether a pod may evict those of lower priority. By default it may.
        ("whole_nodes", "?"),  # Whether each task of a batch job takes a node for itself.
    ],
    align=True,
)
# The fields of JOB that hold an index of Workload.texts[field]. The first text is the empty one.
TEXTS = ("user", "account", "partition", "qos", "placement")
TOTALS = ("total_cpu", "total_memory", "total_gpus")


class Coded(NamedTuple):
    """A column of text, for a reader that has found its distinct values already."""

    indexes: npt.ArrayLike
    texts: Sequence[str]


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
    texts: dict[str, tuple[str, ...]] = dataclasses.field(
        default_factory=lambda: dict.fromkeys(TEXTS, ("",))
    )
    notes: tuple[str, ...] = ()
    """Sentences on what its trace does not tell, and what was assumed."""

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
        **columns: npt.ArrayLike | Coded,
    ) -> "Workload":
        """Further columns are resources, or fields of JOB. One value stands for a whole column.
        Those of TEXTS are given as strings."""
        count = np.size(submit)
        if not 0 < count <= MAX_JOBS:
            raise SluiceError(f"A workload needs 1 to {MAX_JOBS:,} jobs, and this has {count:,}.")
        jobs, needs = np.zeros(count, JOB), np.zeros((count, len(RESOURCES)))
        given = {"submit": submit, "duration": duration, "tasks": 1, "per_node": MAX_TASKS}
        jobs["recorded_wait"], jobs["preempts"] = np.nan, True
        texts = dict.fromkeys(TEXTS, tuple[str, ...]([""]))
        for name, values in (given | columns).items():
            if name in TEXTS:
                jobs[name], texts[name] = _merged(texts[name], _coded(name, values))
                continue
            _check(name, np.asarray(values))
            if name in RESOURCES:
                needs[:, RESOURCES.index(name)] = _whole(values)
            elif name in TOTALS:
                jobs[name] = _whole(values)
            else:
                jobs[name] = values
        jobs["estimate"] = np.maximum(jobs["estimate"], jobs["duration"])
        _apply_sides(jobs, needs)
        labels = np.arange(1, count + 1) if names is None else np.asarray(names)
        edges = np.asarray(dependencies, dtype=np.int32).reshape(-1, 2)
        _refuse_cycles(edges, labels)
        whole = cls(jobs, needs, labels, edges, tuple(model_names), tuple(homes), skipped or {})
        return dataclasses.replace(whole, origin=origin, texts=texts)._in_order()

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
        texts = {}
        for name in TEXTS:
            added[name], texts[name] = _merged(
                self.texts[name], Coded(added[name], other.texts[name])
            )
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
            texts,
            self.notes + other.notes,
        )._in_order()

    def text(self, field: str) -> Array:
        """One of TEXTS, as a string for each job."""
        found: Array = np.array(self.texts[field], dtype=object)[self.jobs[field]]
        return found

    def renamed(self, field: str, names: Mapping[str, str]) -> "Workload":
        """With some of the texts of one of TEXTS replaced."""
        jobs, texts = self.jobs.copy(), [names.get(text, text) for text in self.texts[field]]
        jobs[field], merged = _merged(("",), Coded(jobs[field], texts))
        return dataclasses.replace(self, jobs=jobs, texts=self.texts | {field: merged})

    def total(self, resource: int) -> Array:
        """The least that each job needs of a resource, on all its nodes together."""
        amounts: Array = self.needs[:, resource] * self.jobs["tasks"]
        field = f"total_{RESOURCES[resource]}"
        return np.maximum(amounts, self.jobs[field]) if field in TOTALS else amounts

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


def _whole(amounts: object) -> Array:
    rounded: Array = np.ceil(np.round(np.asarray(amounts, float), 6))
    return rounded


def _coded(name: str, values: npt.ArrayLike | Coded) -> Coded:
    if not isinstance(values, Coded):
        seen: dict[str, int] = {}
        cells = np.asarray(values, dtype=object).reshape(-1).tolist()
        return Coded([seen.setdefault(str(cell), len(seen)) for cell in cells], list(seen))
    indexes = np.asarray(values.indexes)
    if ((indexes < 0) | (indexes >= len(values.texts))).any():
        raise SluiceError(f"Every job's {name} must be the index of one of its texts.")
    return values


def _merged(known: tuple[str, ...], column: Coded) -> tuple[Array, tuple[str, ...]]:
    """The column as indexes of the known texts, and those with its own added."""
    places = {text: index for index, text in enumerate(dict.fromkeys([*known, *column.texts]))}
    indexes = np.array([places[text] for text in column.texts])[np.asarray(column.indexes)]
    return indexes, tuple(places)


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
        "held": (0, MAX_SECONDS),
        "recorded_wait": (0, MAX_SECONDS),
        "priority": (-(2**31), 2**31 - 1),
        "preempts": (0, 1),
        "whole_nodes": (0, 1),
    } | dict.fromkeys(RESOURCES[:SLOTS] + TOTALS, (0, MAX_AMOUNT))
    if name not in bounds:
        known = ", ".join([*bounds, *TEXTS])
        raise SluiceError(f"A workload has no column {name}. It has {known}.")
    least, most = bounds[name]
    if name == "recorded_wait":
        values = values[~np.isnan(values)]
    if not ((values >= least) & (values <= most)).all():
        raise SluiceError(f"Every job's {name} must be from {least:g} to {most:g}.")


def _apply_sides(jobs: Array, needs: Array) -> None:
    pods = jobs["side"] == Side.KUBERNETES
    if (jobs["tasks"][pods] > 1).any():
        raise SluiceError("A pod runs on one node. Give work with several tasks to the slurm side.")
    needs[:, SLOTS] = pods
    jobs["whole_nodes"] &= ~pods
    tasks, totalled = jobs["tasks"].astype(float), jobs["whole_nodes"].copy()
    for field, resource, unit in zip(TOTALS, (CPU, MEMORY, GPUS), (CORE, 1, 1), strict=True):
        if (total := jobs[field].copy()).any():
            mean = np.where(tasks > 1, np.floor(total / (tasks * unit)) * unit, total)
            np.maximum(needs[:, resource], mean, out=needs[:, resource])
            jobs[field], totalled = total * (tasks > 1), totalled | (total > 0)
    jobs["per_node"][totalled] = 1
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
