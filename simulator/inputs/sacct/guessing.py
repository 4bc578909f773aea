"""Names the columns of a dump that was made with --noheader, where their values leave no doubt."""

import collections
import dataclasses
import itertools
import random
import re
from collections.abc import Callable, Sequence

import numpy as np

from simulator.inputs import cells
from simulator.inputs.sacct import fields
from simulator.inputs.sacct.layouts import Layout
from simulator.model import Array

_ISO = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d"
_RECORD = re.compile(
    rf"(?=.*{_ISO})(?=.*(?<![T\d:])(?<!-\d\d )\d\d:\d\d:\d\d|.*{_ISO}.*{_ISO})|(?=.*\|1\d{{9}}\b)"
)
_DATE = re.compile(rf"{_ISO}|1\d{{9}}|Unknown|None")
_SAMPLE = 250
# The orders of Sluice's manual and of Open XDMoD, which keeps its dumps without a header.
_USUAL = (
    fields.COMMAND.split()[-1],
    "JobID,JobIDRaw,Cluster,Partition,QOS,Account,Group,GID,User,UID,Submit,Eligible,Start,End,"
    "Elapsed,ExitCode,State,NNodes,NCPUS,ReqCPUS,ReqMem,ReqTRES,AllocTRES,Timelimit,NodeList,JobName",
)


def is_record(line: str) -> bool:
    return bool(_RECORD.match(line[:10_000]))


def unnamed(lines: Sequence[str]) -> tuple[Layout, list[list[str]]]:
    """How the lines divide, and the cells of some. The first is a record."""
    # At random, as a stride might meet only steps.
    picks = random.Random(0).sample(range(len(lines)), min(len(lines), _SAMPLE))
    sample = [line for line in (lines[at] for at in sorted({0, *picks})) if is_record(line)]
    unquoted = "\n".join(sample).replace('"', "")
    beside = re.findall(rf"(?:{_ISO}|\b1\d{{9}})([^\w\s]+?(?=[\w\s]|$)|\t)", unquoted)
    if beside:
        layout = Layout((), min(beside, key=len))
    else:
        usual = collections.Counter(map(len, sample)).most_common(1)[0][0]
        grid = np.array([line for line in lines if len(line) == usual]).view(np.uint32)
        filled = (grid.reshape(-1, usual) != ord(" ")).any(axis=0)
        ends = [found.end() for found in re.finditer(b"\x01+", filled.tobytes())]
        # A JobID stands at the left of its twelve places, and all else at the right.
        if filled[0] and not filled[ends[0] : 13].any():
            ends[0] = max(ends[0], 12)
        layout = Layout((), "", tuple(zip([0, *(end + 1 for end in ends[:-1])], ends, strict=True)))
        sample = [line for line in sample if len(line) == usual]
    rows = [layout.cells(line) for line in sample]
    width = collections.Counter(map(len, rows)).most_common(1)[0][0]
    return layout, [row for row in rows if len(row) == width]


def named(layout: Layout, rows: list[list[str]]) -> Layout:
    """Columns that cannot be told are left without a heading."""
    headings = [""] * len(rows[0])

    def having(shape: re.Pattern[str], once: str) -> list[int]:
        """The columns with no heading yet whose cells all have a shape, and one of them a sign."""
        return [
            place
            for place, column in enumerate(map(set, zip(*rows, strict=True)))
            if not headings[place]
            and all(map(shape.fullmatch, column))
            and re.search(once, " ".join(column))
        ]

    def name(places: Sequence[int], *names: str) -> None:
        for place, heading in zip(places, names, strict=False):
            headings[place] = heading

    def times(place: int, dates: bool) -> Array:
        found = cells.Column.of([row[place] for row in rows]).times(dates)
        return np.where(found == cells.DECLINED, np.nan, found)

    def total(place: int, parse: Callable[[str], float]) -> float:
        counts = collections.Counter(row[place] for row in rows)
        try:
            return sum(parse(cell) * count for cell, count in counts.items())
        except ValueError:
            return 0

    dates = having(_DATE, r"\d")
    ids = [place for place in having(fields.ID, r"\d") if place not in dates]
    name([p for p in ids if p == 0 or any(not row[p].isdigit() for row in rows)], "JobID")
    if "JobID" in headings:
        rows = [row for row in rows if "." not in row[headings.index("JobID")]] or rows
    name(having(fields.STATE, "COMPLETED|RUNNING|CANCELLED|FAILED|TIMEOUT"), "State")
    # What is allocated is blank for a job that never ran, and never less than was asked for.
    lists, parse = having(fields.TRES, "cpu="), fields.READERS["reqtres"]
    sizes = {
        p: (total(p, lambda cell: not cell), total(p, lambda cell: sum(parse(cell)[:3])), p)
        for p in lists
    }
    name(sorted(lists, key=sizes.__getitem__, reverse=True), "AllocTRES", "ReqTRES")
    name(having(fields.MEMORY, r"\d[MG][cn]\b"), "ReqMem")
    counts = [place for place in having(fields.COUNT, r"\d") if place not in dates]
    if not lists and len(counts) <= 2:
        name(sorted(counts, key=lambda p: -total(p, fields.READERS["cpus"])), "NCPUS", "NNodes")
    instants = {place: times(place, dates=True) for place in dates}
    clocks = {place: times(place, dates=False) for place in having(fields.CLOCK, r"\d:\d\d")}
    for heading, place in _times(instants, clocks).items():
        headings[place] = heading
    for order in _USUAL:
        usual = order.split(",") + [""] * (not any(row[-1] for row in rows))  # -p ends with |.
        agreed = [a == b for a, b in zip(headings, usual, strict=False) if a]
        if len(usual) == len(headings) and len(agreed) > 6 and all(agreed):
            headings = usual
    return dataclasses.replace(layout, headings=tuple(headings))


def _times(dates: dict[int, Array], clocks: dict[int, Array]) -> dict[str, int]:
    def mostly(holds: Array, *operands: Array) -> bool:
        known = ~np.isnan(sum(operands))
        return bool(known.any() and holds[known].mean() >= 0.9)

    whole = np.all([~np.isnan(column) for column in dates.values()], axis=0)
    order = sorted(dates, key=lambda place: dates[place][whole].sum())
    found: dict[str, int] = {}
    if len(order) > 1:
        span = dates[order[-1]] - dates[order[-2]]
        spanning = [place for place, times in clocks.items() if mostly(times == span, times, span)]
        if spanning or not clocks or len(order) > 3:
            found = {"End": order.pop(), "Start": order.pop()}
        if spanning:
            found["Elapsed"] = spanning[0]
    others = [place for place in clocks if place != found.get("Elapsed")]
    limits = [place for place in others if not np.nansum(clocks[place] % 60)]
    if not found and len(others) == 1:
        found["Elapsed"] = others[0]
    elif not found and len(others) == 2:
        for run, limit in itertools.permutations(others):
            # A job may pass its limit by the time that it takes to kill it.
            within = mostly(clocks[run] <= clocks[limit] + 120, clocks[run], clocks[limit])
            if limit in limits and within and "Elapsed" not in found:
                found = {"Elapsed": run, "Timelimit": limit}
    elif len(limits) == 1:
        found["Timelimit"] = limits[0]
    if "End" not in found and "Elapsed" in found and len(order) > 1:
        last = order.pop()
        # Where no job is too long for it, the last date could as well be End.
        if (dates[last] - dates[order[-1]] < clocks[found["Elapsed"]]).any():
            found["Start"] = last
    return found | dict(zip(("Submit", "Eligible"), order, strict=False))
