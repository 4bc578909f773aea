"""Reads one cell of a table. Each function raises ValueError with what it expected."""

import contextlib
import datetime
import re

from simulator import model
from simulator.model import Side
from sluice.core import clock
from slurm_bridge.slurm import units

_NUMBER = re.compile(r"\+?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?", re.ASCII)
# As pandas and Python print a length of time.
_DAYS = re.compile(r"(\d{1,6}) days?(?:,? (\d\d?:[\d:.]+))?", re.ASCII)
# Before Slurm 20.11, sacct at times printed gpu as this sum of its letters.
_GPU = re.compile(r"(PER_\w+:|gres[:/])?(gpu|7696487)", re.IGNORECASE)
_SIDES = {"pod": Side.KUBERNETES, "batch": Side.SLURM} | {str(side): side for side in Side}
ABSENT = ("", "na", "n/a", "nan", "null", "none", "unknown")
ENDLESS = ("inf", "infinite", "unlimited")


def number(cell: str, most: float = model.MAX_AMOUNT, scale: float = 1) -> float:
    if not _NUMBER.fullmatch(cell) or float(cell) * scale > most:
        raise ValueError(f"a number from 0 to {most / scale:g}, written like 1500.5")
    return float(cell) * scale


def count(cell: str, most: int = model.MAX_TASKS) -> int:
    if (value := number(cell, most)) % 1:
        raise ValueError("a whole number")
    return int(value)


def shortened(cell: str, most: int = 2**32) -> int:
    """A count of sacct's or sacctmgr's, which shorten 2048 to 2K."""
    if scale := {"k": 2**10, "m": 2**20}.get(cell[-1:].lower()):
        return round(number(cell[:-1], most, scale))
    return count(cell, most)


def pairs(cell: str) -> dict[str, str]:
    """Of a list such as cpu=8,mem=4G, in lower case."""
    items = (item.strip().partition("=") for item in cell.lower().split(","))
    return {name: value for name, _, value in items if name}


def gpus(cell: str) -> dict[str, int]:
    """By type, of GRES such as gpu:a100:4(S:0-1),shard:16."""
    found: dict[str, int] = {}
    for item in re.sub(r"\([^)]*\)|:no_consume", "", cell).split(","):
        if (name := _GPU.match(item)) and item[name.end() :][:1] in ("", ":"):
            parts = item[name.end() :].split(":")[1:]
            amount = count(parts.pop()) if parts and parts[-1].isdecimal() else 1
            type_ = parts[0] if parts else ""
            found[type_] = found.get(type_, 0) + amount
    return found


def priority(cell: str) -> int:
    if not re.fullmatch(r"[-+]?\d{1,10}", cell, re.ASCII) or not -(2**31) <= int(cell) < 2**31:
        raise ValueError("a whole number of 32 bits, as a PriorityClass has")
    return int(cell)


def millicores(cell: str) -> float:
    """Cores, or as in Kubernetes 500m."""
    return number(cell[:-1]) if cell.endswith("m") else number(cell, scale=1000)


def mebibytes(cell: str) -> float:
    if _NUMBER.fullmatch(cell):
        return number(cell)
    with contextlib.suppress(ValueError):
        if (size := units.mebibytes(cell)) <= model.MAX_AMOUNT:
            return size
    raise ValueError(f"a number of MiB up to {model.MAX_AMOUNT:g}, or a size such as 1.5G")


def gibibytes(cell: str) -> float:
    return number(cell) if _NUMBER.fullmatch(cell) else mebibytes(cell) / 1024


def seconds(cell: str) -> float:
    """90, 1.5h, or a clock as Slurm writes it."""
    if cell.lower() in ENDLESS:
        return float("inf")
    with contextlib.suppress(ValueError):
        if days := _DAYS.fullmatch(cell):
            return units.seconds(f"{days[1]}-{days[2] or 0}")
        if ":" in cell:
            return units.seconds(cell)
        if _NUMBER.fullmatch(cell):
            return number(cell, model.MAX_SECONDS)
        if (spelled := clock.parse_duration(cell)) is not None and spelled <= model.MAX_SECONDS:
            return spelled
    raise ValueError("a time such as 90, 1.5h or 1-12:00:00")


def instant(cell: str) -> float:
    """Seconds. A date with no zone is taken as UTC."""
    try:
        if _NUMBER.fullmatch(cell.rstrip("smhd")):
            return seconds(cell)
        date = datetime.datetime.fromisoformat(cell)
        return date.replace(tzinfo=date.tzinfo or datetime.UTC).timestamp()
    except ValueError:
        raise ValueError("seconds, or a date such as 2026-01-31T08:00:00") from None


def side(cell: str) -> Side:
    if cell.lower() not in _SIDES:
        raise ValueError("kubernetes or slurm, or for a node also free")
    return _SIDES[cell.lower()]
