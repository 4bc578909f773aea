"""Draws the lifecycles in docs/architecture.md from their tables."""

import itertools
import re

from capi_provider.hosts import phases
from sluice.core.resources.hosts import MovePhase
from slurm_bridge.server.state import lifecycle
from slurm_bridge.server.state.lifecycle import Stage


def host():
    yield f"[*] --> {phases.FIRST}"
    for old, causes in phases.TRANSITIONS.items():
        yield from (f"{old} --> {new}: {cause}" for new, cause in causes.items())


def move():
    steps = [phase for phase in MovePhase if not phase.final]
    for old, new in itertools.pairwise(["[*]", *steps, MovePhase.DONE]):
        yield f"{old} --> {new}"
    for phase in steps[: steps.index(MovePhase.RELEASING)]:
        yield f"{phase} --> {MovePhase.CANCELLED}"


def job():
    yield from (f"[*] --> {stage.value}" for stage in (Stage.STAGED, Stage.SUBMITTING))
    for old, by_event in lifecycle.TRANSITIONS.items():
        for new in Stage:
            events = [event.__name__ for event, stage in by_event.items() if stage is new]
            if events and new is not old:
                yield f"{old.value} --> {new.value}: {', '.join(events)}"


def fill(page):
    for draw in (host, move, job):
        head = f"```mermaid\nstateDiagram-v2\n  %% The {draw.__name__}, drawn by hack/generate.\n"
        lines = "".join(f"  {line}\n" for line in draw())
        page = re.sub(f"{re.escape(head)}[^`]*", head + lines, page)
    return page
