"""Splits lines into cells and reads whole columns of them, in compiled code.

Python sees only each column's distinct values, and the lines that are out of the ordinary.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from simulator.engine import state
from simulator.engine.state import inlined
from simulator.inputs import text
from simulator.model import Array

T = TypeVar("T")
_NEWLINE, _SPACE, _QUOTE, _PLUS, _MINUS, _POINT, _ZERO, _COLON, _T, _BAR = b'\n "+-.0:T|'
_WORD = 8
_DAYS_BEFORE = np.cumsum([0, 0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
_ONES = np.full(256, -(10**12))
_ONES[_ZERO : _ZERO + 10] = range(10)
_TENS = 10 * _ONES
_MIXER = np.uint64(0x9E3779B97F4A7C15)
# Times a single bit, its top six bits tell which that was.
_DE_BRUIJN = np.uint64(0x03F79D71B4CB0A89)
_LOWEST = np.argsort(_DE_BRUIJN << np.arange(64, dtype=np.uint64) >> np.uint64(58))
_LONGEST_NAME = 40
DECLINED = -np.inf


class Column(NamedTuple):
    data: Array
    bounds: Array
    """Where each cell starts and ends in the data."""

    @classmethod
    def of(cls, cells: Sequence[str]) -> "Column":
        encoded = [cell.encode(errors="replace") for cell in cells]
        ends = np.array([0, *itertools.accumulate(map(len, encoded))], np.int32)
        return cls(_padded(b"".join(encoded)), np.column_stack([ends[:-1], ends[1:]]))

    def texts(self, rows: Array | slice) -> list[str]:
        view = self.data.data
        return [str(view[a:b], "utf-8", "replace") for a, b in self.bounds[rows].tolist()]

    def hashes(self) -> Array:
        """Of 64 bits, so that a million cells have one chance in 10^7 of a clash."""
        words = np.ndarray(len(self.data) - _WORD + 1, "<u8", self.data.data, strides=(1,))
        found = np.empty(len(self.bounds), np.uint64)
        _hash(words, self.bounds, found)
        return found

    def times(self, dates: bool) -> Array:
        """Seconds, of digits and of either ISO dates or Slurm's clocks. Others are DECLINED."""
        found = np.empty(len(self.bounds))
        _times(self.data, self.bounds, dates, found)
        return found

    def names(self) -> tuple[Array, Array]:
        """Short cells in ASCII as strings, and whether each ends with a plus."""
        width = np.clip((self.bounds[:, 1] - self.bounds[:, 0]).max(initial=1), 1, _LONGEST_NAME)
        letters = np.zeros((len(self.bounds), width), np.uint32)
        _copy(self.data, self.bounds, letters)
        return letters.view(f"U{width}")[:, 0], self.data[self.bounds[:, 1] - 1] == _PLUS


class Vocabulary(Generic[T]):
    """The distinct cells of a column, each read once. The first is the empty one."""

    def __init__(self, parse: Callable[[str], T]) -> None:
        self.values = [parse("")]
        self._parse, self._hashes = parse, np.array([_MIXER])  # The hash of nothing.
        self._grow(256)

    def codes(self, column: Column) -> Array:
        """Indexes of `values`. For a cell that is refused, a ValueError has the row as well."""
        hashes = column.hashes()
        codes, new = np.empty((2, len(hashes)), np.int32)
        while (count := _look_up(self._table, hashes, len(self.values), codes, new)) < 0:
            self._grow(4 * len(self._table))
        for row, cell in zip(new[:count].tolist(), column.texts(new[:count]), strict=True):
            try:
                self.values.append(self._parse(cell.strip()))
            except ValueError as error:
                raise ValueError(f"{text.quote(cell)} is not {error}.", row) from None
        self._hashes = np.concatenate([self._hashes, hashes[new[:count]]])
        return codes

    def _grow(self, size: int) -> None:
        self._table = np.zeros((size, 2), np.uint64)
        _look_up(self._table, self._hashes, 0, *np.empty((2, len(self._hashes)), np.int32))


class Split(NamedTuple):
    columns: list[Column]
    lines: Array
    """The line of each row, counted from zero."""
    odd: list[tuple[int, str]]
    """The lines that are left to the caller."""
    steps: int
    length: int
    """In lines."""


def split(lines: str, delimiter: str, spans: Array, wanted: Sequence[int], ids: int) -> Split:
    """Cells lie between delimiters, or with none in the spans. There is a span for each column.

    In the column `ids`, a cell with a point is a step's, and its line is dropped. A line is odd
    if that cell does not begin with a digit, or if the line does not have the columns.
    """
    data = _padded((lines if lines.endswith("\n") else f"{lines}\n").encode())
    mark, breaks = ord(delimiter) if delimiter else 0, data == _NEWLINE
    count = int(np.count_nonzero(breaks))
    if mark:
        breaks |= data == mark
    marks = np.empty(np.count_nonzero(breaks), np.int32)
    _find(np.packbits(breaks, bitorder="little").view("<u8"), marks)
    bounds, rows = np.empty((len(wanted), count, 2), np.int32), np.empty(count, np.int32)
    odd, cells = np.empty((count, 3), np.int32), np.empty((len(spans), 2), np.int32)
    quotes = mark not in (0, _BAR) and '"' in lines
    places = np.array(wanted, np.int32)
    kept, left = _split(data, marks, mark, quotes, spans, places, ids, cells, bounds, rows, odd)
    others = list(
        zip(odd[:left, 0].tolist(), Column(data, odd[:, 1:]).texts(slice(left)), strict=True)
    )
    columns = [Column(data, each[:kept]) for each in bounds]
    return Split(columns, rows[:kept], others, count - kept - left, count)


def _padded(data: bytes) -> Array:
    """So that a word can be read anywhere, and a bit for each byte fills whole words."""
    return np.frombuffer(data + bytes(128 - len(data) % 64), np.uint8)


@state.cached
def _find(bits: Array, places: Array) -> None:
    """Those of the bits that are set. It is faster than np.flatnonzero."""
    count, one = np.uint64(0), np.uint64(1)
    for index in range(len(bits)):
        word = bits[index]
        while word:
            rest = word & word - one
            places[count] = 64 * index + _LOWEST[(word ^ rest) * _DE_BRUIJN >> np.uint64(58)]
            word, count = rest, count + one


@inlined
def _aligned(data: Array, start: int, end: int, spans: Array, cells: Array) -> bool:
    """A number or a time that is too long for its span pushes the rest of the line along."""
    shift = start
    for column in range(len(spans)):
        first, last = min(spans[column, 0] + shift, end), min(spans[column, 1] + shift, end)
        while last < end and data[last] != _SPACE:
            last, shift = last + 1, shift + 1
        while first < last and data[first] == _SPACE:
            first += 1
        while first < last and data[last - 1] == _SPACE:
            last -= 1
        cells[column, 0], cells[column, 1] = first, last
    rest = spans[len(spans) - 1, 1] + shift
    while rest < end and data[rest] == _SPACE:
        rest += 1
    return bool(rest >= end)


@inlined
def _holds(data: Array, start: int, end: int, byte: int) -> bool:
    while start < end and data[start] != byte:
        start += 1
    return start < end


@state.cached
def _split(
    data: Array,
    marks: Array,
    delimiter: int,
    quotes: bool,
    spans: Array,
    wanted: Array,
    ids: int,
    cells: Array,
    bounds: Array,
    rows: Array,
    odd: Array,
) -> tuple[int, int]:
    kept = left = start = at = 0
    for line in range(len(rows)):
        count, first = 0, start
        while True:
            end = int(marks[at])
            if count < len(cells):
                cells[count, 0], cells[count, 1] = first, end
            count, first, at = count + 1, end + 1, at + 1
            if data[end] == _NEWLINE:
                break
        sound = count == len(cells) if delimiter else _aligned(data, start, end, spans, cells)
        sound = sound and _ZERO <= data[cells[ids, 0]] <= _ZERO + 9
        if not sound or (quotes and _holds(data, start, end, _QUOTE)):
            odd[left, 0], odd[left, 1], odd[left, 2] = line, start, end
            left += 1
        elif not _holds(data, cells[ids, 0], cells[ids, 1], _POINT):
            for slot in range(len(wanted)):
                bounds[slot, kept, 0] = cells[wanted[slot], 0]
                bounds[slot, kept, 1] = cells[wanted[slot], 1]
            rows[kept] = line
            kept += 1
        start = end + 1
    return kept, left


@state.cached
def _hash(words: Array, bounds: Array, hashes: Array) -> None:
    for row in range(len(bounds)):
        start, end = bounds[row, 0], bounds[row, 1]
        value = np.uint64(end - start + 1) * _MIXER
        for at in range(start, end, _WORD):
            word = words[np.uint32(at)] << np.uint64(8 * max(at + _WORD - end, 0))
            value = (value ^ word) * _MIXER
            value = (value ^ value >> np.uint64(32)) * _MIXER
            value ^= value >> np.uint64(32)
        hashes[row] = value | np.uint64(1)  # Zero marks a free place in a table.


@state.cached
def _look_up(table: Array, hashes: Array, known: int, codes: Array, new: Array) -> int:
    """Returns how many are new, or -1 once the table is half full."""
    added, mask = 0, np.uint64(len(table) - 1)
    for row in range(len(hashes)):
        at = hashes[row] >> np.uint64(32) & mask
        while table[at, 0] != hashes[row] and table[at, 0]:
            at = at + np.uint64(1) & mask
        if not table[at, 0]:
            table[at, 0], table[at, 1], new[added] = hashes[row], known + added, row
            added += 1
            if 2 * (known + added) > len(table):
                return -1
        codes[row] = table[at, 1]
    return added


@state.cached
def _copy(data: Array, bounds: Array, letters: Array) -> None:
    for row in range(len(bounds)):
        for at in range(min(bounds[row, 1] - bounds[row, 0], letters.shape[1])):
            letters[row, at] = data[bounds[row, 0] + at]


@inlined
def _digits(data: Array, start: int, end: int) -> int:
    """Far below zero, unless there are 1 to 11 digits and nothing else."""
    value, sound = 0, 0 < end - start <= 11
    for at in range(start, end if sound else start):
        digit = int(data[np.uint32(at)]) - _ZERO
        value, sound = value * 10 + digit, sound & (0 <= digit <= 9)
    return value if sound else -(10**12)


@inlined
def _pair(data: Array, at: int) -> int:
    """The same for two digits."""
    return int(_TENS[data[np.uint32(at)]] + _ONES[data[np.uint32(at + 1)]])


@inlined
def _clock(data: Array, at: int) -> int:
    """Of HH:MM:SS, and likewise far below zero."""
    if data[at + 2] != _COLON or data[at + 5] != _COLON:
        return -(10**12)
    return _pair(data, at) * 3600 + _pair(data, at + 3) * 60 + _pair(data, at + 6)


@inlined
def _date(data: Array, at: int) -> int:
    """Of YYYY-MM-DDTHH:MM:SS, from 1970 to 2099."""
    year, month = _pair(data, at) * 100 + _pair(data, at + 2), _pair(data, at + 5)
    day, clock = _pair(data, at + 8), _clock(data, at + 11)
    marked = data[at + 4] == data[at + 7] == _MINUS and data[at + 10] in (_T, _SPACE)
    if not (marked and 1970 <= year < 2100 and 1 <= month <= 12 and 0 <= clock < 86400):
        return -1
    leap = year % 4 == 0
    if not 1 <= day <= _DAYS_BEFORE[month + 1] - _DAYS_BEFORE[month] + (leap & (month == 2)):
        return -1
    days = (year - 1970) * 365 + (year - 1969) // 4 + _DAYS_BEFORE[month] + (leap & (month > 2))
    return int((days + day - 1) * 86400 + clock)


@state.cached
def _times(data: Array, bounds: Array, dates: bool, times: Array) -> None:
    for row in range(len(bounds)):
        start, end = int(bounds[row, 0]), int(bounds[row, 1])
        if dates and end - start == 19:
            value = _date(data, start)
        elif dates or end - start < 8 or data[end - 3] != _COLON:
            value = _digits(data, start, end)
        elif end - start == 8:
            value = _clock(data, start)
        elif data[end - 9] == _MINUS and end - start < 15:
            value = _digits(data, start, end - 9) * 86400 + _clock(data, end - 8)
        else:
            value = -1
        times[row] = value if value >= 0 else DECLINED
