"""Reads which jobs lack only nodes, what they would take of one, and what is taken already."""

from __future__ import annotations

import collections
import itertools
import math
import re

from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.slurm import parsing, units

MAX_WAITING = 2000
JOB_FIELDS = (
    *("JobArrayID", "UserName", "State", "Reason", "PriorityLong", "Partition", "Reservation"),
    *("SubmitTime", "TimeLimit", "EndTime", "NodeList", "ReqNodes", "ExcNodes", "Feature"),
    *("NumNodes", "NumCPUs", "NumTasks", "NTPerNode", "MinMemory", "OverSubscribe", "tres-alloc"),
    *("tres-per-job", "tres-per-node", "tres-per-socket", "tres-per-task"),
)
NODE_FIELDS = ("NodeList", "CPUsState", "AllocMem", "GresUsed")

_FOR_NODES = re.compile(
    r"Resources$|Priority$|NodeDown$|Nodes required for job are DOWN"
    r"|ReqNodeNotAvail(?!, Reserved for maintenance)"
)
# A new job has no reason until the scheduler has seen it, and may then turn out to be over a limit.
_UNSEEN_SECONDS = 5
_NOTHING = ("", "(null)", "N/A")

Row = dict[str, str]


def job_fields(version: str) -> tuple[str, ...]:
    """From 26.05, OverSubscribe is NO for nearly every job, and a new field says what it did."""
    release = tuple(map(int, re.findall(r"\d+", version)[:2]))
    return (*JOB_FIELDS, "Exclusive") if release >= (26, 5) else JOB_FIELDS


def rows(text: str, fields: tuple[str, ...], separator: str) -> list[Row]:
    *cells, rest = text.split(separator)
    if len(cells) % len(fields) or rest.strip():
        raise ValueError("the output is cut short")
    plain = ["" if cell.strip() in _NOTHING else cell.strip() for cell in cells]
    starts = range(0, len(plain), len(fields))
    return [dict(zip(fields, plain[start : start + len(fields)])) for start in starts]


def load(jobs: list[Row], nodes: list[Row], now: float) -> pb.Load:
    found = pb.Load()
    started = [job for job in jobs if job["NodeList"] and job["State"] != "PENDING"]
    found.running.extend(map(_running, started))
    by_array = collections.Counter(job["JobArrayID"].partition("_")[0] for job in started)
    room = MAX_WAITING
    pending = (job for job in jobs if job["State"] == "PENDING")
    for job in sorted(pending, key=lambda job: -int(job["PriorityLong"])):
        if not _lacks_only_nodes(job, now):
            if job["Reason"] != "None":
                found.other_reasons[job["Reason"].partition(",")[0][:64]] += 1
            continue
        try:
            if ids := _startable(job["JobArrayID"], by_array, room):
                found.waiting.append(_waiting(job, ids))
                room -= len(ids)
        except ValueError:
            # One user's odd request, such as 2**32 GPUs, must not hide the whole queue.
            found.other_reasons["Unreadable"] += 1
    for node in (node for node in nodes if node["NodeList"]):
        use = found.uses[node["NodeList"]]
        use.cpus = int(node["CPUsState"].partition("/")[0])
        use.memory_mib = int(node["AllocMem"] or 0)
        use.gpus = gpus_in(re.sub(r"\([^)]*\)", "", node["GresUsed"]))[0]
    return found


def _lacks_only_nodes(job: Row, now: float) -> bool:
    # No new node would be in a reservation.
    if job["Reservation"] or job["PriorityLong"] == "0":
        return False
    if job["Reason"] == "None":
        return now - int(job["SubmitTime"]) > _UNSEEN_SECONDS
    return bool(_FOR_NODES.match(job["Reason"]))


def _startable(id_: str, running: collections.Counter[str], most: int) -> list[str]:
    """A job's id, or those of as many of an array's tasks as its throttle would let start."""
    array, bracket, tasks = id_.partition("_[")
    if not bracket:
        return [id_][:most]
    tasks, _, throttle = tasks.rstrip("]").partition("%")
    most = max(0, min(most, int(throttle) - running[array])) if throttle else most
    return [f"{array}_{index}" for index in itertools.islice(parsing.indices(tasks), most)]


def _waiting(job: Row, ids: list[str]) -> pb.WaitingJob:
    asked = dict(item.partition("=")[::2] for item in job["tres-alloc"].split(","))
    total, gpu_type = _total(job, asked)
    return pb.WaitingJob(
        ids=ids,
        user=job["UserName"],
        partitions=job["Partition"].split(","),
        total=total,
        gpu_type=gpu_type,
        nodes=_nodes(job),
        nodes_estimated=int(asked.get("node") or 1) < _nodes(job),
        tasks=_tasks(job),
        tasks_per_node=int(job["NTPerNode"] or 0),
        exclusive=_is_exclusive(job),
        constraint=job["Feature"],
        required_nodes=parsing.expand(job["ReqNodes"]),
        excluded_nodes=parsing.expand(job["ExcNodes"]),
        submitted_at=int(job["SubmitTime"]),
        time_limit_seconds=_seconds(job["TimeLimit"]),
    )


def _is_exclusive(job: Row) -> bool:
    if "Exclusive" in job:
        return job["Exclusive"] in ("NODE", "TOPO")
    return job["OverSubscribe"] in ("NO", "TOPO")


def _running(job: Row) -> pb.StartedJob:
    held = dict(item.partition("=")[::2] for item in job["tres-alloc"].split(","))
    total = _total(job, held)[0]
    total.memory_mib = _mebibytes(held.get("mem", ""))
    ends_at = (
        int(job["EndTime"]) if _seconds(job["TimeLimit"]) and job["EndTime"].isdecimal() else 0
    )
    return pb.StartedJob(
        job=pb.RunningJob(id=job["JobArrayID"], user=job["UserName"], ends_at=ends_at),
        nodes=parsing.expand(job["NodeList"]),
        total=total,
    )


def _total(job: Row, tres: Row) -> tuple[pb.Amounts, str]:
    cpus, nodes = int(job["NumCPUs"]), _nodes(job)
    least, memory = _mebibytes(job["MinMemory"]), _mebibytes(tres.get("mem", ""))
    # squeue does not say whether MinMemory is for a CPU or a node, but the total shows it.
    if not math.isclose(memory, least * cpus, rel_tol=0.01):
        memory = max(memory, least * nodes)
    times = {"job": 1, "node": nodes, "socket": nodes, "task": _tasks(job)}
    asks = [(gpus_in(job[f"tres-per-{unit}"]), count) for unit, count in times.items()]
    gpus, type_ = max((number * count, type_) for (number, type_), count in asks)
    return pb.Amounts(cpus=cpus, memory_mib=memory, gpus=gpus), type_


def _nodes(job: Row) -> int:
    return max(1, int(job["NumNodes"].partition("-")[0]))


def _tasks(job: Row) -> int:
    # Slurm prints its word for "not set" as a number.
    count = int(job["NumTasks"] or 0)
    return count if _nodes(job) <= count < 2**31 else _nodes(job)


def gpus_in(gres: str) -> tuple[int, str]:
    """From such as gres/gpu:a100:2, gres:gpu or cpu=2,gres/gpu=1."""
    count, type_ = 0, ""
    for item in gres.split(","):
        name, *words = re.split("[:=]", re.sub("^gres[/:]", "", item))
        if name == "gpu":
            count += int(words.pop()) if words and words[-1].isdecimal() else 1
            type_ = words[0] if words else type_
    return count, type_


def _mebibytes(text: str) -> int:
    return math.ceil(units.mebibytes(text)) if text[:1].isdecimal() else 0


def _seconds(limit: str) -> int:
    """Zero is no limit."""
    return int(units.seconds(limit)) if limit[:1].isdecimal() else 0
