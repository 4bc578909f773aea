"""Reads columns of plain decimals, several times faster than NumPy does."""

from collections.abc import Sequence

import numpy as np

from simulator.engine import state
from simulator.model import Array

_NEWLINE, _SPACE, _MINUS, _POINT, _ZERO = b"\n -.0"
# Up to here the digits are exact in a float, so that one division rounds correctly.
_EXACT = 2.0**53


def columns(lines: str, wanted: Sequence[int], needed: int) -> Array | None:
    """These fields of each line that is not blank. None if any is not plain, or if a line has
    fewer than `needed`. Others that it lacks are -1."""
    slots = np.full(max(wanted) + 1, -1)
    slots[list(wanted)] = np.arange(len(wanted))
    table = np.full((lines.count("\n") + 1, len(wanted)), -1.0)
    rows = _scan(np.frombuffer(f"{lines}\n".encode(), np.uint8), slots, needed, table)
    return None if rows < 0 else table[:rows]


@state.cached
def _scan(data: Array, slots: Array, needed: int, table: Array) -> int:
    """The data ends with a newline, which stops every inner loop."""
    at = row = field = 0
    while at < len(data):
        if data[at] == _NEWLINE and field:
            if field < needed:
                return -1
            row, field = row + 1, 0
        if data[at] <= _SPACE:
            at += 1
            continue
        if field == len(slots):
            while data[at] != _NEWLINE:
                at += 1
            continue
        negative = data[at] == _MINUS
        at += negative
        value, scale, digits, points, others = 0.0, 1.0, 0, 0, 0
        while data[at] > _SPACE:
            if _ZERO <= data[at] <= _ZERO + 9:
                value, digits = value * 10 + (data[at] - _ZERO), digits + 1
                scale *= 10.0 if points else 1.0
            elif data[at] == _POINT:
                points += 1
            else:
                others += 1
            at += 1
        if slots[field] >= 0:
            if others or points > 1 or not digits or max(value, scale) >= _EXACT:
                return -1
            table[row, slots[field]] = (-value if negative else value) / scale
        field += 1
    return row
