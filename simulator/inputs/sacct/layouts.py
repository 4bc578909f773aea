"""How the lines of one dump divide into columns."""

import collections
import contextlib
import csv
import dataclasses
import functools
import re
from collections.abc import Mapping, Sequence

import numpy as np

from simulator.inputs import cells, tables, text
from simulator.inputs.sacct import fields

# Stands in for a delimiter of several bytes.
_UNIT = "\x1f"
_DELIMITER = re.compile(r"[^\w\s\"'#]+|[\t\x1c-\x1f]|#+(?<!^#)")
_ENERGY = re.compile(r",energy=\d+(?=,)")
_MOST_EXTRA_CELLS = 100


@dataclasses.dataclass(frozen=True)
class Layout:
    headings: tuple[str, ...]
    delimiter: str
    """A space stands for any number of them. With none, cells lie in the spans."""
    spans: tuple[tuple[int, int], ...] = ()
    named: tuple[tuple[str, str], ...] = ()
    """Fields and headings, from --column."""

    @functools.cached_property
    def names(self) -> list[str]:
        return [text.plain(heading) for heading in self.headings]

    @functools.cached_property
    def places(self) -> dict[str, int]:
        """The column of each field that is read."""
        places = fields.places(self.names)
        for field, heading in self.named:
            name, own = text.plain(heading), fields.NAMED.get(field)
            # A heading of sacct's is read as what it is, as TimelimitRaw is in minutes.
            if field == "submit":
                places.pop("eligible", None)
                places.pop("planned", None)
            if not own or (own == "alloctres" and name.endswith("gres")):
                continue
            if name in self.names and (field, name) != ("name", "jobid"):
                places[own] = self.names.index(name)
        return places

    @functools.cached_property
    def read(self) -> dict[str, str]:
        """The heading of each of those."""
        return {field: self.headings[place] for field, place in self.places.items()}

    def split(self, lines: str) -> cells.Split:
        """Odd lines come back as they were."""
        delimiter = self.delimiter
        # With its energy, no job's AllocTRES is like another's, and each would be read anew.
        metered = delimiter not in ("", ",") and _ENERGY.search(lines, 0, text.BEGINNING)
        plain = _ENERGY.sub("", lines) if metered else lines
        if delimiter == " ":
            plain = re.sub(" +", _UNIT, re.sub("(?m)^ +| +$", "", plain))
        elif len(delimiter.encode()) > 1:
            plain = plain.replace(delimiter, _UNIT)
        spans = np.array(self.spans or [(0, 0)] * len(self.headings), np.int64)
        # Without IDs, a date tells a record from other lines as well.
        ids = self.places.get("id", self.places.get("submit", self.places.get("eligible", 0)))
        mark = _UNIT if delimiter == " " or len(delimiter.encode()) > 1 else delimiter
        found = cells.split(plain, mark, spans, list(self.places.values()), ids)
        if plain is lines or not found.odd:
            return found
        originals = lines.split("\n")
        return found._replace(odd=[(line, originals[line]) for line, _ in found.odd])

    def cells(self, line: str) -> list[str]:
        if self.spans:
            return [line[start : end + 1].strip() for start, end in self.spans]
        if '"' in line and len(self.delimiter) == 1:  # sacct quotes nothing, but spreadsheets do.
            with contextlib.suppress(csv.Error):
                quoted = csv.reader(
                    [line], delimiter=self.delimiter, skipinitialspace=True, strict=True
                )
                if len(found := next(quoted)) == len(self.headings) or line.startswith('"'):
                    return [cell.strip() for cell in found]
        return [
            cell.strip() for cell in line.split(None if self.delimiter == " " else self.delimiter)
        ]

    def fits(self, place: int, cell: str) -> bool:
        if shape := fields.SHAPES.get(self.names[place]):
            return bool(shape.fullmatch(cell))
        return self.names[place] not in ("partition", "nodelist", "flags") or "=" not in cell

    def readings(self, found: Sequence[str]) -> set[tuple[str, ...]]:
        """The fields of a line with too many cells, for each way in which it can have got them."""
        if len(found) - len(self.headings) > _MOST_EXTRA_CELLS or len(self.headings) > 300:
            return set()
        return next(filter(None, (self._readings(found, each) for each in self._may_hold)), set())

    @functools.cached_property
    def _may_hold(self) -> list[set[int]]:
        """The columns that may hold the delimiter: first Slurm's own lists, then users' text."""
        names = list(enumerate(self.names))
        lists = {p for p, n in names if self.delimiter == "," and fields.WITH_COMMAS.fullmatch(n)}
        return [lists] * bool(lists) + [lists | {p for p, n in names if n in fields.FREE_TEXT}]

    def _readings(self, found: Sequence[str], holders: set[int]) -> set[tuple[str, ...]]:
        wanted, width = sorted(set(self.places.values())), len(self.headings)

        @functools.cache
        def rest(place: int, extra: int) -> set[tuple[str, ...]]:
            """The wanted cells from a column on, if those columns hold this many delimiters."""
            if place == width:
                return set() if extra else {()}
            ways: set[tuple[str, ...]] = set()
            first = len(found) - width - extra + place
            for more in range(extra + 1 if place in holders else 1):
                cell = self.delimiter.join(found[first : first + more + 1])
                if len(ways) < _MOST_EXTRA_CELLS and self.fits(place, cell):
                    tails = rest(place + 1, extra - more)
                    ways.update((cell, *tail) if place in wanted else tail for tail in tails)
            return ways

        order = [wanted.index(place) for place in self.places.values()]
        return {tuple(way[index] for index in order) for way in rest(0, len(found) - width)}

    @property
    def ends_with_text(self) -> bool:
        """Then what follows a record may be more lines of its last cell."""
        return next(filter(None, reversed(self.names))) in fields.FREE_TEXT


def delimiter_of(header: str) -> str:
    found = collections.Counter(_DELIMITER.findall(header.strip(" ").replace('"', "")))
    # Empty columns at the end of a spreadsheet's row are no longer delimiter.
    return min(found, key=lambda each: (-found[each], len(each)), default=" ")


def of_header(line: str, following: str, columns: Mapping[str, str]) -> Layout | None:
    """None if the line is no header of sacct's."""
    if not re.search("(?i)job.?id|submit|eligible", line):
        return None
    spans = tables.spans(following) if tables.RULER.fullmatch(following) else ()
    blank = Layout((), "" if spans else delimiter_of(line), spans)
    # Pasting drops the spaces before the first heading.
    words = line.split() if spans and len(line.split()) == len(spans) else blank.cells(line)
    headings = tuple(heading.strip('"') for heading in words)
    own = dataclasses.replace(blank, headings=headings)
    # Other traces have such headings as job_id and submit too.
    telling = own.places.keys() & {*fields.SIZES, "elapsed", "limit"}
    sized = own.places.keys() & set(fields.SIZES)
    if not telling or (not sized and {"cpu", "processors", "nodes"} & {*own.names}):
        return None
    if fields.lacking(own.places) and ("id" not in own.places or (columns and not sized)):
        return None
    if columns and not own.places.keys() & {"id", *fields.JOBS_ONLY}:
        return None
    return dataclasses.replace(own, named=tuple(columns.items()))
