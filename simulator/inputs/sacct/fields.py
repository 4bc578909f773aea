"""sacct's columns: which are read, and what their cells look like and mean."""

import functools
import math
import re
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from simulator.inputs import values

COMMAND = (
    "TZ=UTC sacct -aXDP -S DATE -o JobID,User,Account,Partition,QOS,State,Submit,Eligible,Start,"
    "Elapsed,Timelimit,ReqTRES,AllocTRES"
)
# Each field has the first of its headings that a dump has. A fixed width cuts headings short too.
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
COUNT = re.compile(r"([\d.]+[KM]?)?")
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
# Before 20.11, a type of GRES was at times printed as this sum of its name's letters.
_GRES = re.compile(r"(?:PER_(\w+):|gres[:/])?(?:gpu|7696487)(?::(?!\d+$)([^:]+))?(?::(\d+))?")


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
    found = {
        field: [name for name in names if name in headings] for field, names in HEADINGS.items()
    }
    return {field: headings.index(names[0]) for field, names in found.items() if names}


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
    """Nothing for UNLIMITED and Partition_Limit. A fixed width cuts off only the seconds."""
    if not cell[:1].isdigit():
        return 0
    if cell.endswith("+"):
        cell = cell.rstrip("+:")
    return values.seconds(cell) if ":" in cell or not cell.isdigit() else 60 * values.number(cell)


def _count(cell: str) -> float:
    """sacct shortens 2048 to 2K."""
    if cell.endswith(("K", "M")):
        return round(values.number(cell[:-1], 10**8, 1024 if cell[-1] == "K" else 2**20))
    return 0 if cell.lower() in values.ABSENT else values.count(cell)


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
    found = [match for item in cell.split(",") if (match := _GRES.fullmatch(item))]
    return Resources(
        gpus=sum(_count(match[3] or "1") for match in found),
        cut=cell.endswith("+"),
        per_node=all(match[1] in (None, "NODE") for match in found),
        gpu_types=tuple(match[2] for match in found if match[2]),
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
