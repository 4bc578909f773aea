"""sacct's columns: which are read, and what their cells look like and mean."""

import functools
import math
import re
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from simulator import model
from simulator.inputs import values

COMMAND = (
    "TZ=UTC sacct -aXDP -S DATE -o JobID,User,Account,Partition,QOS,State,Submit,Eligible,Start,"
    "Elapsed,Timelimit,ReqTRES,AllocTRES"
)
# Of a field's two headings, the first is preferred. A fixed width cuts headings short too.
HEADINGS = {
    "id": ("jobid", "jobidraw"),
    "rawid": ("jobidraw",),
    "submit": ("submit",),
    "eligible": ("eligible",),
    "start": ("start",),
    "end": ("end",),
    "elapsed": ("elapsedraw", "elapsed"),
    "planned": ("planned", "reserved"),
    "suspended": ("suspended",),
    "limit": ("timelimit",),
    "minutes": ("timelimitraw", "timelimitr"),
    "cpus": ("alloccpus", "ncpus"),
    "nodes": ("nnodes", "allocnodes"),
    "reqcpus": ("reqcpus",),
    "reqnodes": ("reqnodes",),
    "reqmem": ("reqmem",),
    **{name: (name,) for name in ("alloctres", "reqtres", "allocgres", "reqgres", "state")},
    "user": ("user", "uid"),
    **{name: (name,) for name in ("account", "partition", "qos", "cluster")},
}
# What --column may name, as the fields of other traces are called.
NAMED = {
    **{name: name for name in ("submit", "start", "end", "nodes", "user", "account", "partition")},
    "qos": "qos",
    "name": "name",
    "duration": "elapsed",
    "estimate": "limit",
    "cpu": "cpus",
    "processors": "cpus",
    "memory": "reqmem",
    "gpus": "alloctres",
    "total_gpus": "alloctres",
}
DATES = ("submit", "eligible", "start", "end")
CLOCKS = ("elapsed", "planned", "suspended")
COUNTS = ("cpus", "nodes", "reqcpus", "reqnodes")
SIZES = (*COUNTS, "alloctres", "reqtres")
# A step leaves these blank.
JOBS_ONLY = ("partition", "user", "qos", "limit", "minutes")
# What users write, which may hold any delimiter, and even a line break.
FREE_TEXT = {
    *("jobname", "constraints", "comment", "admincomment", "systemcomment", "submitline", "extra"),
    *("workdir", "stdin", "stdout", "stderr", "container", "licenses"),
}
WITH_COMMAS = re.compile(r"partition|nodelist|flags|reqreservation|qosreq|.*(tres|gres).*")

ID = re.compile(r"\d+(_\d*|_\[.*)?(\+\d*)?(\.\S*)?\+?")
DATE = re.compile(r".*\d.*\d:\d\d.*|\d{9,10}|Unknown|None|")
CLOCK = re.compile(r"(\d+-)?\d+(:\d\d){1,2}(\.\d+)?|[-\d:]+\+|INVALID|UNLIMITED|Partition\S*|")
COUNT = re.compile(r"([\d.]+([KM]|[eE]\+\d+)?)?")
STATE = re.compile(r"[A-Z_]{6,}\+?( by \d+)?|")
MEMORY = re.compile(r"([\d.]+ ?[KMGTP]?i?B?)([cn]?)\??|", re.IGNORECASE)
# No name comes twice, which tells where AllocTRES ends and ReqTRES begins between commas.
TRES = re.compile(r"(?!(.*,)?([^,=]+)=.*,\2=)([^,=]+=[^,=]+(,|$))*(?<!,)|\S*\+")
_TIME = re.compile(rf"{CLOCK.pattern}|\d+")
_SHAPES = {
    "id": ID,
    "rawid": ID,
    "state": STATE,
    "reqmem": MEMORY,
    "alloctres": TRES,
    "reqtres": TRES,
    **dict.fromkeys(DATES, DATE),
    **dict.fromkeys((*CLOCKS, "limit", "minutes"), _TIME),
    **dict.fromkeys(COUNTS, COUNT),
}
SHAPES = {heading: shape for field, shape in _SHAPES.items() for heading in HEADINGS[field]}
# Backfill plans with this much for a job that has no limit.
_YEAR = 365 * 86400


class Resources(NamedTuple):
    cpus: float = 0
    nodes: float = 0
    memory: float = 0
    gpus: float = 0
    cut: bool = False
    """Whether a fixed width has cut the list short."""
    per_node: bool = False
    gpu_types: tuple[str, ...] = ()


def places(headings: list[str]) -> dict[str, int]:
    """Which column each field is in."""
    first = {name: place for place, name in reversed(list(enumerate(headings)))}
    found = (
        (field, first.get(names[0], first.get(names[-1]))) for field, names in HEADINGS.items()
    )
    return {field: place for field, place in found if place is not None}


def lacking(fields: Collection[str]) -> str | None:
    needs = {
        "Submit": "submit" in fields or "eligible" in fields,
        "Elapsed": "elapsed" in fields or ("start" in fields and "end" in fields),
        "AllocTRES": any(field in fields for field in SIZES),
    }
    return next((heading for heading, met in needs.items() if not met), None)


def or_unknown(parse: Callable[[str], float]) -> Callable[[str], float]:
    """INVALID is the time of a job that ended before it started, by a wrong clock."""
    return lambda cell: math.nan if cell.lower() in (*values.ABSENT, "invalid") else parse(cell)


def _limit(cell: str) -> float:
    """Nothing for Partition_Limit. A fixed width cuts off only the seconds."""
    if not cell[:1].isdigit():
        return _YEAR if cell.lower() in values.ENDLESS else 0
    if cell.endswith("+"):
        cell = cell.rstrip("+:")
    return values.seconds(cell) if ":" in cell or not cell.isdigit() else 60 * values.number(cell)


def _count(cell: str) -> float:
    return 0 if cell.lower() in values.ABSENT else values.shortened(cell, model.MAX_TASKS)


def _memory(cell: str) -> tuple[float, float, float]:
    """In all, for each CPU and for each node. Before Slurm 21.08, a letter said which."""
    if cell.lower() in values.ABSENT:
        return 0, 0, 0
    amount, per = found.groups() if (found := MEMORY.fullmatch(cell)) else (cell, "")
    size = values.mebibytes(amount)
    return size * (per == ""), size * (per == "c"), size * (per == "n")


def _tres(cell: str) -> Resources:
    items, cut = cell.split(","), cell.endswith("+")
    if not cut and "=" not in cell and cell.lower() not in values.ABSENT:
        raise ValueError("a list such as cpu=8,mem=4G")
    found = dict(map(_resource, items[:-1] if cut else items))
    types = tuple(name[9:] for name in found if name.startswith("gres/gpu:")) if ":" in cell else ()
    # A site may account for GPUs only by their type.
    gpus = found.get("gres/gpu") or sum(found[f"gres/gpu:{name}"] for name in types)
    return Resources(
        found.get("cpu", 0), found.get("node", 0), found.get("mem", 0), gpus, cut, False, types
    )


@functools.lru_cache(maxsize=4096)
def _resource(item: str) -> tuple[str, float]:
    name, _, amount = item.strip().partition("=")
    if name == "mem":
        return name, values.mebibytes(amount)
    return name, _count(amount) if name.partition(":")[0] in ("cpu", "node", "gres/gpu") else 0


def _gres(cell: str) -> Resources:
    """As gpu:a100:2. What is requested is for each node, unless it says otherwise."""
    found, per_node = values.gpus(cell), not re.search("PER_(?!NODE)", cell)
    return Resources(
        0, 0, 0, sum(found.values()), cell.endswith("+"), per_node, tuple(filter(None, found))
    )


# For the fields whose cells repeat.
READERS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(("limit", "minutes"), _limit),
    **dict.fromkeys(COUNTS, _count),
    **dict.fromkeys(("alloctres", "reqtres"), _tres),
    **dict.fromkeys(("allocgres", "reqgres"), _gres),
    **dict.fromkeys(("user", "account", "partition", "qos", "cluster", "name"), str),
    "reqmem": _memory,
    "state": lambda cell: cell.upper()[:7],  # As much as tells them apart, and is never cut.
}
