"""Prints what `sluice plan` finds."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from pydantic.alias_generators import to_camel

from balancer.simulating import planning
from balancer.simulating.placing import Placement
from balancer.simulating.planning import Plan
from simulator.outputs.wording import duration
from sluice.cli import tables

_MOST_LISTED = 12


def print_plan(plan: Plan, output: tables.Format) -> None:
    if output is tables.Format.JSON:
        tables.print_json(version=planning.VERSION, **_plain(plan))
        return
    actions = [action.message for action in plan.decision.actions]
    _section("Proposed now:" if actions else "No move is proposed now.", _abridged(actions))
    if plan.decision.waits:
        _section("Waiting:", [wait.message for wait in plan.decision.waits])
    heading = [f"Over {duration(plan.horizon_seconds)}", *(o.name for o in plan.outcomes)]
    tables.print_rows([[cell.upper() for cell in heading], *planning.rows(plan.outcomes)])
    print()
    _section("Courses:", [f"{outcome.name}: {outcome.description}" for outcome in plan.outcomes])
    _section("Assumed:", plan.assumptions, end="")


def print_placements(
    fixed: Sequence[Placement],
    balanced: Sequence[Placement],
    acting: bool,
    assumptions: list[str],
    output: tables.Format,
) -> None:
    """First what would happen, and then the other course, where that differs."""
    if output is tables.Format.JSON:
        courses = {"nothing": _plain(fixed), "balancer": _plain(balanced)}
        expected = "balancer" if acting else "nothing"
        tables.print_json(
            version=planning.VERSION, expected=expected, placements=courses, assumptions=assumptions
        )
        return
    pairs = zip(balanced, fixed, strict=True) if acting else zip(fixed, balanced, strict=True)
    for expected_one, other in pairs:
        lines = _sentences(expected_one)
        if _sentences(other) != lines:
            lead = "If no Host moved" if acting else "With a Balancer that acts"
            lines.append(f"{lead}: {' '.join(_sentences(other))}")
        _section(f"{other.title}, on {other.side}:", lines)
    _section("Assumed:", assumptions, end="")


def _sentences(placement: Placement) -> list[str]:
    starts, count, found = placement.starts, placement.count, []
    noun = "jobs" if placement.side == "Slurm" else "pods"
    if starts:
        first, last = (_when(start.seconds) for start in (starts[0], starts[-1]))
        when = first if first == last else f"from {first.removeprefix('in ')}, the last {last}"
        hosts = _abridged(list(dict.fromkeys(host for start in starts for host in start.hosts)))
        groups = ", ".join(dict.fromkeys(start.group for start in starts))
        subject = "It starts" if count == 1 else f"{len(starts)} of {count} {noun} start"
        found.append(f"{subject} {when}, on {', '.join(hosts)} in {groups}.")
    if placement.why_not:
        subject = "The rest never start" if starts else "It never starts"
        found.append(f"{subject}. {placement.why_not}")
    return found or ["It has no pods."]


def _when(seconds: float) -> str:
    return f"in {duration(seconds)}" if seconds >= 0.05 else "now"


def _abridged(items: list[str]) -> list[str]:
    more = len(items) - _MOST_LISTED
    return [*items[:_MOST_LISTED], f"and {more} more"] if more > 1 else items


def _section(title: str, lines: Sequence[str], *, end: str = "\n") -> None:
    for line in (title, *(f"  {line}" for line in lines)):
        print(tables.printable(line))
    print(end=end)


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, frozenset):
        return sorted(value)
    if not dataclasses.is_dataclass(value):
        return value
    return {to_camel(f.name): _plain(getattr(value, f.name)) for f in dataclasses.fields(value)}
