"""The output of Slurm's sacct: parsable, or in aligned columns."""

import math
import re

from simulator.inputs import values
from simulator.inputs.collecting import Collector
from simulator.inputs.tables import Row
from simulator.model import Side

COMMAND = "sacct -aXP -S DATE -o JobID,Submit,Start,Elapsed,Timelimit,NNodes,NCPUS,AllocTRES"
_CPUS = ("ncpus", "alloccpus", "reqcpus")
_NODES = ("nnodes", "allocnodes", "reqnodes")
_MEMORY_PER = re.compile(r"(.*?)([cn]?)\??")


def recognises(fields: set[str]) -> bool:
    slurms_own = {*_CPUS, *_NODES, "alloctres", "reqtres"}
    return bool(fields & {"jobid", "jobidraw"} and fields & slurms_own)


def lacking(fields: set[str]) -> str | None:
    if "submit" not in fields:
        return "Submit"
    timed = fields & {"elapsed", "elapsedraw"} or fields >= {"start", "end"}
    return None if timed else "Elapsed"


def add(row: Row, jobs: Collector) -> None:
    name = row.text("jobid") or row.text("jobidraw")
    if "." in name:  # A step of a job.
        return
    if not (run := _run_time(row)):
        jobs.skipped["no run time"] += 1
        return
    totals = _resources(row)
    cpus = next(filter(None, (row.get(field, _count) for field in _CPUS)), totals.get("cpu"))
    nodes = next(filter(None, (row.get(field, _count) for field in _NODES)), totals.get("node"))
    if not (cpus or nodes):
        jobs.skipped["no size"] += 1
        return
    cpus = cpus or nodes or 1
    tasks = nodes or cpus
    memory = totals.get("mem") or row.get("reqmem", lambda cell: _memory(cell, cpus, nodes or 1))
    jobs.add(
        row,
        name,
        submit=row.need("submit", values.instant),
        run=run,
        estimate=_limit(row),
        side=Side.SLURM,
        tasks=tasks,
        per_node=1 if nodes else None,
        cpu=1000 * math.ceil(cpus / tasks),
        memory=(memory or 0) / tasks,
        gpus=math.ceil(totals.get("gres/gpu", 0) / tasks),
    )


def _run_time(row: Row) -> float | None:
    if row.text("elapsed") == "INVALID":  # It ended before it started, by a wrong clock.
        return None
    if elapsed := row.get("elapsedraw", values.number) or row.get("elapsed", values.seconds):
        return elapsed
    start, end = row.get("start", values.instant), row.get("end", values.instant)
    return max(end - start, 0) if start and end else None


def _limit(row: Row) -> float | None:
    """A job with no limit of its own is estimated at its run time."""
    for field, parse, scale in (("timelimit", values.seconds, 1), ("timelimitraw", _count, 60)):
        if row.text(field)[:1].isdigit():
            return row.need(field, parse) * scale
    return None


def _resources(row: Row) -> dict[str, float]:
    def parse(cell: str) -> dict[str, float]:
        if cell.endswith("+"):
            raise ValueError("whole: sacct cut it short. Run sacct with -P")
        pairs = dict(item.partition("=")[::2] for item in cell.split(","))
        readers = {"cpu": _count, "node": _count, "gres/gpu": _count, "mem": values.mebibytes}
        found = {name: read(pairs[name]) for name, read in readers.items() if name in pairs}
        # A site may account for GPUs only by their type.
        typed = (_count(count) for name, count in pairs.items() if name.startswith("gres/gpu:"))
        return {"gres/gpu": sum(typed)} | found

    return row.get("alloctres", parse) or row.get("reqtres", parse) or {}


def _count(cell: str) -> float:
    """sacct shortens 2048 to 2K."""
    if cell.endswith("K"):
        return round(values.number(cell[:-1], 10**8, 1024))
    return values.count(cell)


def _memory(cell: str, cpus: float, nodes: float) -> float:
    """Before Slurm 21.08, a letter said whether it is for each CPU or each node."""
    found = _MEMORY_PER.fullmatch(cell)
    amount, per = found.groups() if found else (cell, "")
    return values.mebibytes(amount) * {"c": cpus, "n": nodes, "": 1}[per]
