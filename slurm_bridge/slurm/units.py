"""Reads times and sizes as Slurm's commands take and print them."""

from __future__ import annotations

import math
import re

_ENDLESS = ("-1", "infinite", "unlimited")
_TIME = re.compile(r"(\d{1,9})-|(?:(\d{1,9})-)?(\d{1,9}(?::\d{1,9}){0,2}(?:\.\d+)?)", re.ASCII)
# The seconds in each part of a time, by how many parts it has. After days, hours always come first.
_PARTS = {1: (60,), 2: (60, 1), 3: (3600, 60, 1)}
_SIZE = re.compile(r"(\d{1,15}\.?\d*|\.\d+) ?(?:([kmgtp])i?b?)?", re.ASCII | re.IGNORECASE)


def seconds(text: str) -> float:
    """Of MINUTES, MM:SS, HH:MM:SS, DAYS-HH[:MM[:SS]] or UNLIMITED."""
    if text.lower() in _ENDLESS:
        return math.inf
    found = _TIME.fullmatch(text)
    if not found:
        raise ValueError(f"{text!r} is not a time")
    days, parts = found[1] or found[2], (found[3] or "0").split(":")
    units = _PARTS[3 if days else len(parts)]
    return int(days or 0) * 86400 + sum(float(part) * unit for part, unit in zip(parts, units))


def mebibytes(text: str) -> float:
    """A bare number is in MiB, and G is the same as Gi."""
    found = _SIZE.fullmatch(text)
    if not found:
        raise ValueError(f"{text!r} is not a size")
    return math.ldexp(float(found[1]), 10 * "kmgtp".index((found[2] or "m").lower()) - 10)
