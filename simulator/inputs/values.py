"""Reads one cell of a table. Each function raises ValueError with what it expected."""

import contextlib
import datetime
import re

from simulator import model
from simulator.model import Side
from sluice.core import clock
from slurm_bridge.slurm import units

_NUMBER = re.compile(r"\+?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?", re.ASCII)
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
