"""Judges the figures of a tenth of the size, and of the whole."""

from typing import NamedTuple

GROWTH = 10
_MEGABYTES, _RESTART_SECONDS, _TIMES_INSTANT = 500, 30, 1.5
# The Nodes' own leaseDurationSeconds.
_LEASE_SECONDS = 40


class Row(NamedTuple):
    measure: str
    tenth: float
    whole: float
    target: str = ""
    met: bool = True


def of_pods(tenth, whole):
    def row(measure, read):
        return Row(measure, read(tenth), read(whole))

    memory = row("Peak memory, MB", lambda f: max(f["load megabytes"], f["restart megabytes"]))
    restart = row("Back in step after a restart, s", lambda f: f["restart seconds"])
    gap = row("Longest wait for a Lease's renewal, s", lambda f: f["lease gap seconds"])
    return [
        _linear(row("Taking on all Nodes and pods, s", lambda f: f["load seconds"])),
        row("Its CPU time for that, s", lambda f: f["load cpu seconds"]["vkubelet"]),
        _linear(_also(memory, f"under {_MEGABYTES}", memory.whole < _MEGABYTES)),
        _also(gap, f"under {_LEASE_SECONDS}", gap.whole < _LEASE_SECONDS),
        _linear(_also(restart, f"at most {_RESTART_SECONDS}", restart.whole <= _RESTART_SECONDS)),
        _none("Needless writes after it", "restart needless", tenth, whole),
        _none("Writes at rest, other than Leases", "rest writes", tenth, whole),
    ]


def of_machines(tenth, whole, instant_tenth, instant_whole):
    ours = Row("Until all are Ready, s", tenth["seconds"], whole["seconds"])
    theirs = Row("With the instant provider, s", instant_tenth["seconds"], instant_whole["seconds"])
    ratio = Row("Ratio", ours.tenth / theirs.tenth, ours.whole / theirs.whole)
    cpu = (figures["cpu seconds"]["manager"] for figures in (tenth, whole))
    return [
        _linear(ours),
        theirs,
        _also(ratio, f"at most {_TIMES_INSTANT}", ratio.whole <= _TIMES_INSTANT),
        Row("The manager's CPU time, s", *cpu),
        _linear(Row("Its peak memory, MB", tenth["megabytes"], whole["megabytes"])),
        _none("Writes at rest, other than Leases", "rest writes", tenth, whole),
    ]


def _also(row, target, met):
    return row._replace(target=", ".join(filter(None, (row.target, target))), met=row.met and met)


def _linear(row):
    growth = row.whole / row.tenth
    return _also(row, f"grows at most {GROWTH}-fold ({growth:.1f})", growth <= GROWTH)


def _none(measure, field, tenth, whole):
    counts = [sum(figures[field].values()) for figures in (tenth, whole)]
    return Row(measure, *counts, "none", not any(counts))
