"""Reads delimited text, and aligned columns, as rows that know where they came from."""

import csv
import dataclasses
import itertools
import pathlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from simulator.inputs import text, values
from simulator.inputs.text import InputError

T = TypeVar("T")
_DELIMITERS = ",;\t|"
RULER = re.compile(r"\s*(-+ +)+-*\s*")
TITLE_LINES = 20
TOTALS = ("total", "totals", "sum")
# Numbers that leave no doubt as to the decimal mark, as 1,234 would.
_DECIMALS = {
    mark: re.compile(rf'(?<![^;\t"\n])\d+[{mark}](\d\d?|\d{{4,}})(?![^;\t"\n])') for mark in ",."
}
_CONTINENTAL = re.compile(r"(\d+|\d{1,3}([.\s]\d{3})+)(,\d+)?")


@dataclasses.dataclass(frozen=True)
class Row:
    source: object
    line: int | None
    cells: Sequence[str]
    columns: Mapping[str, tuple[int, str]]
    """For each field, its place and its heading."""
    decimal_comma: bool = False

    @classmethod
    def of(cls, source: object, line: int | None, cells: Mapping[str, object]) -> "Row":
        columns = {text.plain(name): (place, name) for place, name in enumerate(cells)}
        return cls(source, line, ["" if v is None else str(v) for v in cells.values()], columns)

    def text(self, field: str) -> str:
        place = self.columns.get(field, (len(self.cells), ""))[0]
        cell = self.cells[place].strip() if place < len(self.cells) else ""
        return cell.removeprefix("'")  # What keeps a spreadsheet from running it.

    def get(self, field: str, parse: Callable[[str], T]) -> T | None:
        cell = self.text(field) if field in self.columns else ""
        if self.decimal_comma and _CONTINENTAL.fullmatch(cell):
            cell = re.sub(r"[.\s]", "", cell).replace(",", ".")
        try:
            return None if cell.lower() in values.ABSENT else parse(cell)
        except ValueError as error:
            raise self.fault(field, f"{text.quote(cell)} is not {error}.") from None

    def need(self, field: str, parse: Callable[[str], T]) -> T:
        if (value := self.get(field, parse)) is None:
            raise self.fault(field, "it needs a value.")
        return value

    def fault(self, field: str, problem: str) -> InputError:
        return InputError(self.source, self.line, self.columns.get(field, (0, field))[1], problem)


class Table:
    """Fields are headings without case and punctuation. The header may stand under a title."""

    def __init__(self, path: pathlib.Path, landmarks: Sequence[str]) -> None:
        self.path, lines = path, text.lines(path)
        top = list(itertools.islice(lines, TITLE_LINES))
        filled = [place for place, line in enumerate(top) if line.strip()]
        if not filled:
            raise InputError(path, None, None, "it is empty.")
        wanted = set(map(text.plain, landmarks))
        first = max(filled, key=lambda place: len(wanted & _fields(top[place])))
        self.line, rest = first + 1, itertools.chain(top[first:], lines)
        delimiter, beginning = max(_DELIMITERS, key=top[first].count), text.beginning(path)
        marks = [mark for mark, decimals in _DECIMALS.items() if decimals.search(beginning)]
        self._decimal_comma = delimiter in ";\t" and marks == [","]
        if first + 1 < len(top) and RULER.fullmatch(top[first + 1]):
            self._records = _aligned(rest, top[first + 1], first)
        else:
            self._records = self._delimited(rest, delimiter, first)
        self.headings = [heading.strip() for heading in next(self._records)[1]]
        self.commented_out = 0
        """Whole rows so far that began with #, which may have been a name."""
        self.columns: dict[str, tuple[int, str]] = {}
        for place, heading in enumerate(self.headings):
            known = self.columns.setdefault(text.plain(heading), (place, heading))
            if known[0] != place and text.plain(heading) in wanted:
                raise InputError(path, self.line, heading, "two columns have this heading.")

    def rename(self, field: str, heading: str) -> None:
        if text.plain(heading) not in self.columns:
            hint = text.suggest(heading, self.headings)
            raise InputError(self.path, self.line, heading, f"there is no such column. {hint}")
        self.columns[text.plain(field)] = self.columns[text.plain(heading)]

    def __iter__(self) -> Iterator[Row]:
        for line, cells in self._records:
            if cells and cells[0].startswith("#"):
                self.commented_out += len(cells) == len(self.headings) and cells != self.headings
                continue
            if any(cell.strip() for cell in cells[len(self.headings) :]):
                problem = f"it has {len(cells)} cells, and the header has {len(self.headings)}."
                raise InputError(self.path, line, None, f"{problem} Quote cells with a delimiter.")
            if "".join(cells).strip() and cells != self.headings:
                yield Row(self.path, line, cells, self.columns, self._decimal_comma)

    def _delimited(
        self, lines: Iterator[str], delimiter: str, skipped: int
    ) -> Iterator[tuple[int, list[str]]]:
        # sacct quotes nothing, so a quote in a job's name is only that.
        quoting: Any = csv.QUOTE_NONE if delimiter == "|" else csv.QUOTE_MINIMAL
        reader = csv.reader(
            lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True
        )
        try:
            for cells in reader:
                yield skipped + reader.line_num, cells
        except csv.Error as error:
            line = skipped + reader.line_num
            raise InputError(self.path, line, None, f"{error}. Check the quotes.") from None


def spans(ruler: str) -> tuple[tuple[int, int], ...]:
    return tuple(found.span() for found in re.finditer("-+", ruler))


def _fields(line: str) -> set[str]:
    return {text.plain(word) for word in re.split(f"[{_DELIMITERS}]", line) + line.split()}


def _aligned(lines: Iterator[str], ruler: str, skipped: int) -> Iterator[tuple[int, list[str]]]:
    columns = spans(ruler)
    for number, line in enumerate(lines, skipped + 1):
        if line != ruler:
            yield number, [line[start:end].strip() for start, end in columns]
