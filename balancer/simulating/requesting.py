"""What Slurm's queue would show of a job, from the arguments of its sbatch."""

import math
from collections.abc import Iterable, Mapping

from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.server.nodes import demand
from slurm_bridge.slurm import parsing, units
from slurm_bridge.slurm.sbatch import values

_MOST = 2**31 - 1


def job_of(arguments: Iterable[str]) -> pb.WaitingJob:
    """The partition's own defaults, of memory and time, are not known."""
    options = dict(argument.removeprefix("--").partition("=")[::2] for argument in arguments)

    def number(name: str, default: int = 0) -> int:
        return int(options.get(name, "").partition("-")[0] or default)

    nodes, per_node = number("nodes", 1), number("ntasks-per-node")
    tasks = number("ntasks", nodes * (per_node or 1))
    gpus, gpu_type = _gpus(options, nodes, tasks)
    cpus = gpus * number("cpus-per-gpu") or tasks * number("cpus-per-task", 1)
    memories = {"mem": nodes, "mem-per-cpu": cpus, "mem-per-gpu": gpus}
    memory = max(values.mebibytes(options.get(name, "0")) * n for name, n in memories.items())
    return pb.WaitingJob(
        ids=["0"],
        partitions=list(filter(None, options.get("partition", "").split(","))),
        total=pb.Amounts(cpus=min(cpus, _MOST), memory_mib=memory, gpus=min(gpus, _MOST)),
        gpu_type=gpu_type,
        nodes=nodes,
        tasks=tasks,
        tasks_per_node=per_node,
        exclusive=options.get("exclusive") in ("", "true"),
        constraint=options.get("constraint", ""),
        required_nodes=parsing.expand(options.get("nodelist", "")),
        excluded_nodes=parsing.expand(options.get("exclude", "")),
        time_limit_seconds=min(_seconds(options.get("time", "")), _MOST),
    )


def _gpus(options: Mapping[str, str], nodes: int, tasks: int) -> tuple[int, str]:
    times = {"gpus": 1, "gpus-per-node": nodes, "gpus-per-socket": nodes, "gpus-per-task": tasks}
    asks = [(f"gpu:{options[name]}", count) for name, count in times.items() if name in options]
    found = (
        (demand.gpus_in(gres), count) for gres, count in [*asks, (options.get("gres", ""), nodes)]
    )
    return max((number * count, type_) for (number, type_), count in found)


def _seconds(limit: str) -> int:
    """Zero is no limit."""
    if not limit[:1].isdecimal():
        return 0
    return math.ceil(units.seconds(limit) / 60) * 60
