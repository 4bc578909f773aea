"""Draws nodes and workloads. Each setting has its own random stream, so that changing one
leaves the others' draws as they were."""

import zlib

import numpy as np

from simulator import model
from simulator.inputs import keys
from simulator.inputs.distributions import Distribution
from simulator.inputs.settings import Settings
from simulator.model import Array, Node, Side, Workload

_DAY = 86400.0


def stream(seed: int, purpose: str) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(purpose.encode())])


def draw(settings: Settings, seed: int, key: str, count: int) -> Array:
    distribution: Distribution = settings[key]
    older_spelling = settings["workload_pods_require_bdw_prob"]
    if key == "workload_pods_bdw_dist" and older_spelling is not None:
        distribution = distribution.model_copy(update={"request_prob": older_spelling})
    return distribution.draw(stream(seed, key), count)


def nodes(settings: Settings, seed: int) -> list[Node]:
    found = []
    for kind in keys.CLASSES:
        prefix, count = f"cluster_node_{kind}_", settings[f"cluster_nodes_{kind}"]
        same = ("gpus", "side", "idle_watts", "busy_watts", "gpu_watts", "price")
        traits = {field: settings[prefix + field] for field in same}
        if traits["busy_watts"] < traits["idle_watts"]:
            raise settings.fault(f"{prefix}busy_watts", f"it is less than {prefix}idle_watts.")
        sizes = [draw(settings, seed, f"{prefix}{name}_dist", count) for name in keys.RESOURCES]
        for index, (cpu, memory, storage, bandwidth) in enumerate(np.transpose(sizes).tolist()):
            own = {"pods": settings[f"{prefix}max_pods"], "speed": _speed(settings, kind, cpu)}
            own |= {"memory": memory, "storage": storage, "bandwidth": bandwidth}
            found.append(Node(f"{kind}-{index}", cpu, kind=kind, **own, **traits))
    return found


def workload(settings: Settings, seed: int) -> Workload:
    """Tasks arrive whole. In each, every earlier pod is a parent with probability one half."""
    tasks = settings["workload_tasks"]
    sizes = np.maximum(draw(settings, seed, "workload_pods_number_dist", tasks), 1).round()
    if sizes.sum() > model.MAX_JOBS or (sizes * (sizes - 1)).sum() / 2 > model.MAX_DEPENDENCIES:
        limits = f"{model.MAX_JOBS:,} pods, and {model.MAX_DEPENDENCIES:,} pairs within tasks"
        raise settings.fault(
            "workload_tasks", f"they have {sizes.sum():,.0f} pods. At most: {limits}."
        )
    arrivals = draw(settings, seed, "workload_pods_interarrival_dist", tasks).cumsum()
    if arrivals[-1] > model.MAX_SECONDS:
        raise settings.fault("workload_pods_interarrival_dist", "they add up to millennia.")
    group = np.repeat(np.arange(tasks), sizes.astype(int))

    def each(name: str) -> Array:
        return draw(settings, seed, f"workload_pods_{name}_dist", len(group))

    side, gpus = Side[settings["workload_side"].upper()], np.round(each("gpu"), 3)
    return Workload.of(
        _by_day_and_night(arrivals, settings["workload_day_to_night_ratio"])[group],
        each("duration"),
        dependencies=_dependencies(sizes.astype(int), stream(seed, "dependencies")),
        group=group + 1,
        side=side,
        tasks=np.maximum(each("nodes").round(), 1) if side == Side.SLURM else 1,
        per_node=1,
        cpu=each("cpu"),
        memory=each("mem"),
        storage=each("stg"),
        bandwidth=each("bdw"),
        gpus=np.where(gpus < 1, 0, gpus.round()),
        gpu_share=np.where(gpus < 1, np.round(gpus * model.WHOLE_GPU), 0),
    )


def _speed(settings: Settings, kind: str, cpu: float) -> float:
    if not settings["simulation_node_aware_execution"]:
        return 1.0
    if settings["simulation_node_aware_execution_mode"] == "cpu_based":
        return float(cpu / settings["simulation_node_aware_reference_cpu"] or 1)
    return float(1 / settings[f"simulation_node_aware_{kind}_factor"])


def _dependencies(sizes: Array, random: np.random.Generator) -> Array:
    earlier = _counting(sizes)
    children = np.repeat(np.arange(len(earlier), dtype=np.int32), earlier)
    parents = children - 1 - _counting(earlier)
    kept = np.flatnonzero(random.integers(2, size=len(children), dtype=bool))
    return np.column_stack([parents[kept], children[kept]])


def _counting(lengths: Array) -> Array:
    """0 up to the first length, then 0 up to the second, and so on."""
    starts = (lengths.cumsum() - lengths).astype(np.int32)
    counted: Array = np.arange(lengths.sum(), dtype=np.int32) - np.repeat(starts, lengths)
    return counted


def _by_day_and_night(arrivals: Array, ratio: float) -> Array:
    """Bend time, so that the rate is a sine wave with its peak at noon and the same mean."""
    if ratio == 1:
        return arrivals
    clock, swing = np.linspace(0, _DAY, 289), (ratio - 1) / (ratio + 1)
    arrived = clock - swing * _DAY / (2 * np.pi) * np.sin(2 * np.pi * clock / _DAY)
    days, within = np.divmod(arrivals, _DAY)
    bent: Array = np.round(days * _DAY + np.interp(within, arrived, clock), 3)
    return bent
