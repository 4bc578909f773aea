"""Gathers the records of any number of dumps, a column for each field."""

import collections
import pathlib
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from simulator import model
from simulator.inputs import cells, dates, values
from simulator.inputs.cells import Column, Vocabulary
from simulator.inputs.sacct import fields
from simulator.inputs.text import InputError
from simulator.model import Array

# Dumps overlap, and hold jobs that never ran.
_MAX_RECORDS = 2 * model.MAX_JOBS


class Records:
    """Times are seconds or NaN. The fields of `fields.READERS` are indexes of their `words`."""

    def __init__(self) -> None:
        self.words = {field: Vocabulary(parse) for field, parse in fields.READERS.items()}
        self.notes: list[str] = []
        self.count = self.steps = 0
        self.dumps: list[int] = []
        """The place at which each begins."""
        self._parts: list[dict[str, Array]] = []
        self._files = 0

    def begin(self, path: pathlib.Path) -> None:
        self.path, self._files = path, self._files + 1
        self.new_dump(0)
        clocks, days = (
            Vocabulary(fields.or_unknown(f)) for f in (values.seconds, _timed(dates.Dates(path)))
        )
        self._times = dict.fromkeys(fields.CLOCKS, clocks) | dict.fromkeys(fields.DATES, days)

    def new_dump(self, line: int) -> None:
        self.dumps.append(line + (self._files << 32))

    def add_rows(
        self, rows: Sequence[tuple[int, Sequence[str]]], headings: Mapping[str, str]
    ) -> None:
        """Each is a line's number, and a cell for each field."""
        if rows:
            columns = map(Column.of, zip(*(row for _, row in rows), strict=True))
            self.add(list(columns), np.array([line for line, _ in rows]), headings)

    def add(self, columns: Sequence[Column], lines: Array, headings: Mapping[str, str]) -> None:
        """`headings` has the field of each column, and what the dump calls it."""
        if not len(lines):
            return
        given = dict(zip(headings, columns, strict=True))
        part = {"place": lines + np.int64(self._files << 32)} | self._identities(given, lines)
        for field, column in given.items():
            if field in self.words:
                part[field] = self._codes(self.words[field], column, lines, headings[field])
            elif field in self._times:
                part[field] = self._seconds(field, column, lines, headings[field])
        undated = np.isnan(part.get("submit", np.nan)) & np.isnan(part.get("eligible", np.nan))
        if undated.any() and "submit" in part:
            raise InputError(self.path, lines[undated][0], headings["submit"], "it needs a value.")
        if part["cut"].any():
            jobs = ~self._are_steps(given, part, lines)
            self.steps += int((~jobs).sum())
            part = {field: column[jobs] for field, column in part.items()}
        self._parts.append(part)
        self.count += len(part["place"])
        if self.count > _MAX_RECORDS:
            raise InputError(self.path, lines[-1], None, f"the limit is {_MAX_RECORDS:,} records.")

    def columns(self) -> dict[str, Array]:
        """A field that no dump has is a single blank, which stands for a whole column."""
        found: dict[str, Array] = collections.defaultdict(lambda: np.array(0))
        found |= dict.fromkeys(self._times, np.array(np.nan))
        for field in {field for part in self._parts for field in part}:
            found[field] = np.concatenate(
                [
                    part[field] if field in part else np.full(len(part["place"]), found[field])
                    for part in self._parts
                ]
            )
        return found

    def _identities(self, given: Mapping[str, Column], lines: Array) -> dict[str, Array]:
        if "id" not in given:
            unknown = np.ones(len(lines), bool)
            return {"id": lines.astype(str), "cut": unknown, "key": unknown.astype(np.uint64)}
        names, cut = given["id"].names()
        return {"id": names, "cut": cut, "key": given["id"].hashes()}

    def _are_steps(
        self, given: Mapping[str, Column], part: dict[str, Array], lines: Array
    ) -> Array:
        """Of the records whose JobID is too short to say."""
        cut = part["cut"]
        if "rawid" in given:
            names, unsure = given["rawid"].names()
            steps: Array = np.strings.find(names, ".") >= 0
            if not (cut & unsure & ~steps).any():
                return steps
        blanks = [np.diff(given[f].bounds)[:, 0] == 0 for f in fields.JOBS_ONLY if f in given]
        if not blanks and _without_steps(part):
            return np.zeros(len(cut), bool)
        if not blanks:
            problem = "it is cut short or missing, so jobs cannot be told from their steps."
            raise InputError(
                self.path, lines[cut][0], "JobID", f"{problem} Use `{fields.COMMAND}`."
            )
        # Since Slurm 25.05, a step may have a time limit.
        return np.array(cut & blanks[0] & np.any(blanks[1:] or blanks, axis=0))

    def _seconds(self, field: str, column: Column, lines: Array, heading: str) -> Array:
        times = column.times(dates=field in fields.DATES)
        if len(others := np.flatnonzero(times == cells.DECLINED)):
            words, rest = self._times[field], Column(column.data, column.bounds[others])
            codes = self._codes(words, rest, lines[others], heading)
            times[others] = [words.values[code] for code in codes.tolist()]
        return times

    def _codes(self, words: Vocabulary[Any], column: Column, lines: Array, heading: str) -> Array:
        try:
            return words.codes(column)
        except ValueError as error:
            problem, row = error.args
            raise InputError(self.path, lines[row], heading, problem) from None


def _timed(instant: Callable[[str], float]) -> Callable[[str], float]:
    """A narrow column cuts a date short, and with no plus to show it."""

    def read(cell: str) -> float:
        if re.fullmatch(r"\d{4}-\d\d-\d\d(T\d*)?", cell):
            raise ValueError("a date with its time of day. sacct -P cuts nothing")
        return instant(cell)

    return read


def _without_steps(part: Mapping[str, Array]) -> bool:
    """A job's first step would follow it, and have the job's Start, or Submit, as its Submit."""
    if not {"submit", "start"} <= part.keys():
        return False
    submit, start = part["submit"], part["start"]
    waited = (start > submit)[:-1]
    alike = (np.diff(submit) == 0) & (np.diff(start) == 0)
    followed = waited & (alike | (abs(submit[1:] - start[:-1]) <= 1))
    return bool(followed.sum() < waited.sum() / 10)
