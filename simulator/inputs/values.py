"""Reads one cell of a table. Each function raises ValueError with what it expected."""

import datetime
import re

from simulator import model
from simulator.model import Side

_NUMBER = re.compile(r"\+?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?", re.ASCII)
_CLOCK = re.compile(r"(?:(\d{1,6})-)?(\d{1,9}):(\d\d)(?::(\d\d(?:\.\d+)?))?", re.ASCII)
_SIZE = re.compile(r"(.*?) ?([kmgtp])i?b?", re.IGNORECASE)
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_SIDES = {"pod": Side.KUBERNETES, "batch": Side.SLURM} | {str(side): side for side in Side}
ENDLESS = ("inf", "infinite", "unlimited")


def number(cell: str, most: float = model.MAX_AMOUNT, scale: float = 1) -> float:
    if not _NUMBER.fullmatch(cell) or float(cell) * scale > most:
        raise ValueError(f"a number from 0 to {most / scale:g}, written like 1500.5")
    return float(cell) * scale


def count(cell: str, most: int = model.MAX_TASKS) -> int:
    if (value := number(cell, most)) % 1:
        raise ValueError("a whole number")
    return int(value)


def millicores(cell: str) -> float:
    """Cores, or as in Kubernetes 500m."""
    return number(cell[:-1]) if cell.endswith("m") else number(cell, scale=1000)


def mebibytes(cell: str) -> float:
    """As in Slurm, G and Gi are the same."""
    sized = _SIZE.fullmatch(cell)
    if not sized:
        return number(cell)
    return number(sized[1], scale=1024.0 ** ("kmgtp".index(sized[2].lower()) - 1))


def gibibytes(cell: str) -> float:
    return mebibytes(cell) / 1024 if _SIZE.fullmatch(cell) else number(cell)


def seconds(cell: str) -> float:
    """90, 1.5h, or a clock as Slurm writes it."""
    if cell.lower() in ENDLESS:
        return float("inf")
    if clock := _CLOCK.fullmatch(cell):
        days, first, second, third = (float(part or 0) for part in clock.groups())
        if clock[4] is None and clock[1] is None:
            return first * 60 + second
        return days * 86400 + first * 3600 + second * 60 + third
    try:
        if cell[-1:].lower() in _SECONDS:
            return number(cell[:-1].rstrip(), model.MAX_SECONDS, _SECONDS[cell[-1].lower()])
        return number(cell, model.MAX_SECONDS)
    except ValueError:
        raise ValueError("a time such as 90, 1.5h or 1-12:00:00") from None


def instant(cell: str) -> float:
    """Seconds. A date with no zone is taken as UTC."""
    try:
        if _NUMBER.fullmatch(cell.rstrip("".join(_SECONDS))):
            return seconds(cell)
        date = datetime.datetime.fromisoformat(cell)
        return date.replace(tzinfo=date.tzinfo or datetime.UTC).timestamp()
    except ValueError:
        raise ValueError("seconds, or a date such as 2026-01-31T08:00:00") from None


def side(cell: str) -> Side:
    if cell.lower() not in _SIDES:
        raise ValueError("kubernetes or slurm, or for a node also free")
    return _SIDES[cell.lower()]
