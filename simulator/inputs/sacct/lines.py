"""Reads sacct's text: parsable or of fixed width, and any number of dumps in one file."""

import dataclasses
import functools
import itertools
import pathlib
import re
from collections.abc import Mapping

from simulator.inputs import cells, tables, text
from simulator.inputs.sacct import fields, guessing, layouts
from simulator.inputs.sacct.layouts import Layout
from simulator.inputs.sacct.records import Records
from simulator.inputs.text import InputError

_MOST_LINES_OF_A_RECORD = 1000


def recognises(beginning: str, columns: Mapping[str, str]) -> bool:
    top = [line for line in beginning.split("\n") if line.strip()][: tables.TITLE_LINES]
    pairs = itertools.pairwise([*top, ""])
    return any(layouts.of_header(*p, columns) for p in pairs) or _untitled(top) is not None


def _untitled(lines: list[str]) -> int | None:
    """Where the records begin, if nothing before them could be a header."""
    for place, line in enumerate(lines):
        if guessing.is_record(line):
            return place
        if len(re.findall(r"[^|,;\t]*\w[^|,;\t]*", line[:1000])) > 2 or tables.RULER.fullmatch(
            line
        ):
            break
    return None


class Reader:
    """A dump with no header has the columns of the dump before it, if they suit it."""

    def __init__(self, records: Records, columns: Mapping[str, str]) -> None:
        self._records, self._columns = records, columns
        self._header = functools.lru_cache(functools.partial(layouts.of_header, columns=columns))
        self._layout: Layout | None = None
        self._rows: list[tuple[int, tuple[str, ...]]] = []
        self._short: list[tuple[int, str]] = []
        """The lines so far of a record with too few cells. One of them may hold a line break."""
        self._doubtful: list[tuple[int, Layout, set[tuple[str, ...]]]] = []

    def read(self, path: pathlib.Path) -> None:
        self._path, self._strays, self._line = path, list[int](), 1
        self._records.begin(path)
        held = ""
        for number, block in enumerate(text.blocks(path)):
            block = block if number else self._begin(block)
            # A header is kept back, until it is known whether a ruler follows.
            last = block.rfind("\n", 0, -1) + 1
            keep = last if self._header(block[last:], "") else len(block)
            block, held = held + block[:keep], block[keep:]
            while block:
                block = self._take(block)
        self._end_dump()
        if self._strays:
            lines = f"{len(self._strays):,} lines of {path.name}, from line {self._strays[0]},"
            self._records.notes.append(f"{lines} are not records of sacct's, and are ignored.")

    def _begin(self, block: str) -> str:
        """What is left of the first block, from its first record on."""
        lines = block[: block.find("\n", text.BEGINNING) + 1 or len(block)].split("\n")
        bare = _untitled(lines)
        for place, (line, following) in enumerate(itertools.pairwise([*lines, ""])):
            if layout := self._header(line, following):
                self._line += 1
                self._use(layout, place + 1)
                break
            if place == bare:
                self._guess(block.split("\n")[place:])
                break
            self._line += 1
        return block[sum(len(line) + 1 for line in lines[: self._line - 1]) :]

    def _guess(self, lines: list[str]) -> None:
        before, (layout, rows) = self._layout, guessing.unnamed(lines)
        if before and before.delimiter == layout.delimiter:
            found = before.cells(lines[0])
            if len(found) == len(before.headings) and all(
                map(before.fits, range(len(found)), found)
            ):
                return
        layout = guessing.named(layout, rows)
        if missing := fields.lacking(layout.places) or ("id" not in layout.places and "JobID"):
            problem = f"it has no header, and its values do not show which column is {missing}."
            remedy = "Put the names that you gave to --format in a first line."
            raise InputError(self._path, None, None, f"{problem} {remedy}")
        self._use(dataclasses.replace(layout, named=tuple(self._columns.items())), 1)
        taken = ", ".join(heading or "?" for heading in layout.headings)
        lost = " Users, accounts, partitions and QOS are read only under a header."
        self._records.notes.append(
            f"{self._path.name} has no header, so its columns are taken to be {taken}."
            + lost * ("user" not in layout.places)
        )

    def _use(self, layout: Layout, line: int) -> None:
        for field, heading in self._columns.items():
            if field not in fields.NAMED:
                problem = f"sacct's jobs have no {field}. {text.suggest(field, fields.NAMED)}"
                raise InputError(self._path, line, f"--column {field}", problem)
            if text.plain(heading) not in layout.names:
                hint = text.suggest(heading, layout.headings)
                raise InputError(self._path, line, heading, f"there is no such column. {hint}")
        if missing := fields.lacking(layout.places):
            raise InputError(self._path, line, missing, f"it is missing. Use `{fields.COMMAND}`.")
        self._layout = layout

    def _take(self, block: str) -> str:
        """Read lines up to a header of other columns, and return those after it."""
        assert self._layout
        layout, first = self._layout, self._line
        found = layout.split(block)
        rows, header = len(found.lines), None
        for index, (place, line) in enumerate(found.odd):
            next_odd = found.odd[index + 1 : index + 2]
            following = next_odd[0][1] if next_odd and next_odd[0][0] == place + 1 else ""
            if self._short and self._short[-1][0] != first + place - 1:
                self._end_short()
            if not (named := self._header(line, following)):
                self._odd(layout, first + place, line)
                continue
            self._records.new_dump(first + place)
            if named != layout:
                header = named
                rows, self._line = int(found.lines.searchsorted(place)), first + place + 1
                break
        columns = [cells.Column(each.data, each.bounds[:rows]) for each in found.columns]
        self._records.add(columns, found.lines[:rows] + first, layout.read)
        self._records.steps += found.steps
        if not header:
            self._flush()
            self._line += found.length
            return ""
        self._end_dump()
        self._use(header, self._line - 1)
        return "".join(block.split("\n", self._line - first)[self._line - first :])

    def _odd(self, layout: Layout, number: int, line: str) -> None:
        if self._short:
            if guessing.is_record(line) and layout.fits(0, layout.cells(line)[0]):
                self._end_short()
            else:
                self._short.append((number, line))
                number, line = self._short[0][0], " ".join(part for _, part in self._short)
                if len(layout.cells(line)) < len(layout.headings):
                    if len(self._short) > _MOST_LINES_OF_A_RECORD:
                        self._end_short()
                    return
                self._short = []
        found, width = layout.cells(line), len(layout.headings)
        if not any(found[width:]) and len(found) > width and not layout.readings(found):
            del found[width:]
        if not any(found) or tables.RULER.fullmatch(line):
            return
        if not self._begins_record(layout, found):
            if guessing.is_record(line) and line.lstrip()[0].isdigit():
                raise self._misfit(layout, number, found)
            if not layout.ends_with_text:
                self._strays.append(number)
        elif len(found) < width:
            self._short = [(number, line)]
        elif len(found) == width:
            self._row(layout, number, tuple(found[place] for place in layout.places.values()))
        elif len(readings := layout.readings(found)) == 1:
            self._row(layout, number, *readings)
        elif readings:
            self._doubtful.append((number, layout, readings))
        else:
            raise self._misfit(layout, number, found)

    def _begins_record(self, layout: Layout, found: list[str]) -> bool:
        if len(found) >= len(layout.headings):
            dates = (found[layout.places[f]] for f in ("submit", "eligible") if f in layout.places)
            first = found[layout.places.get("id", 0)]
            dated = any(re.search(r"\d", cell) for cell in dates)
            return len(found) > len(layout.headings) or (dated and not first.startswith("#"))
        return len(found) > 1 and all(map(layout.fits, range(len(found)), found))

    def _row(self, layout: Layout, number: int, row: tuple[str, ...]) -> None:
        if "id" in layout.places and "." in row[0]:
            self._records.steps += 1
        else:
            self._rows.append((number, row))

    def _end_short(self) -> None:
        """Editors drop the empty cells at the end of a line."""
        assert self._layout
        layout, (number, line) = self._layout, self._short[0]
        found, self._short = layout.cells(line), []
        lost = {field for field, place in layout.places.items() if place >= len(found)}
        step = "id" in layout.places.keys() - lost and "." in found[layout.places["id"]]
        if layout.ends_with_text and not guessing.is_record(line):
            return
        if not step and lost & {"id", *fields.DATES, "elapsed", *fields.COUNTS}:
            raise self._misfit(layout, number, found)
        found += [""] * len(layout.headings)
        self._row(layout, number, tuple(found[place] for place in layout.places.values()))

    def _end_dump(self) -> None:
        if self._short:
            self._end_short()
        self._flush()
        for number, layout, readings in self._doubtful:
            self._row(layout, number, self._likeliest(layout, number, readings))
        self._doubtful = []
        self._flush()

    def _likeliest(
        self, layout: Layout, number: int, readings: set[tuple[str, ...]]
    ) -> tuple[str, ...]:
        """The one whose user, partition and so on are most those of other jobs."""
        texts = [field for field in layout.places if fields.READERS.get(field) is str]
        known = {field: set(self._records.words[field].values) for field in texts}

        def familiar(row: tuple[str, ...]) -> int:
            return sum(c in known.get(f, ()) for f, c in zip(layout.places, row, strict=True))

        best, second, *_ = sorted(readings, key=familiar, reverse=True)
        if familiar(best) == familiar(second):
            problem = f"a cell holds {layout.delimiter!r}, and it is not clear which."
            raise InputError(self._path, number, None, f"{problem} Use `{fields.COMMAND}`.")
        return best

    def _flush(self) -> None:
        if self._layout:
            self._records.add_rows(self._rows, self._layout.read)
        self._rows = []

    def _misfit(self, layout: Layout, number: int, found: list[str]) -> InputError:
        problem = f"it has {len(found)} cells, which do not fit the {len(layout.headings)} columns."
        remedy = "Check that the file is complete, and that each dump in it has its header."
        return InputError(self._path, number, None, f"{problem} {remedy}")
