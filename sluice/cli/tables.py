"""Prints Hosts, and other tables."""

import dataclasses
import enum
import json
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from sluice.core.kube.client import Client
    from sluice.moves.views import HostView

_LISTED_WORK = 3


class Format(enum.StrEnum):
    TABLE = "table"
    JSON = "json"


Output = Annotated[Format, typer.Option("--output", "-o", case_sensitive=False)]


async def read_hosts(api: "Client", namespace: str) -> list["HostView"]:
    from sluice.moves import snapshots, views

    return await views.describe(api, await snapshots.Snapshot.read(api, namespace))


def print_hosts(found: Sequence["HostView"], output: Format) -> None:
    from pydantic.alias_generators import to_camel

    if output is Format.JSON:
        hosts = [{to_camel(k): v for k, v in dataclasses.asdict(view).items()} for view in found]
        print_json(version=1, hosts=hosts)
        return
    rows = [["HOST", "PHASE", "SIDE", "GROUP", "WORK", "WAITING FOR"]]
    for view in found:
        phase = f"Moving to {view.moving_to}" if view.moving_to else view.phase
        group = view.group or (
            f"{view.cluster} control plane" if view.role == "Controller" else view.cluster
        )
        doing = work(view) if view.cluster and view.role in (None, "Compute") else None
        cells = [view.name, phase, view.side, group or view.lease, doing, view.waiting_for]
        rows.append([cell or "-" for cell in cells])
    print_rows(rows)


def print_json(**document: Any) -> None:
    print(json.dumps(document, indent=2))


def print_rows(rows: Sequence[Sequence[str]]) -> None:
    print(lined_up([list(map(printable, row)) for row in rows]), flush=True)


def lined_up(
    rows: Sequence[Sequence[str]], gap: str = "   ", align: Callable[[str, int], str] = str.ljust
) -> str:
    """The first column is always to the left."""
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = (gap.join([title.ljust(first), *map(align, cells, others)]) for title, *cells in rows)
    return "\n".join(line.rstrip() for line in lines)


def work(view: "HostView") -> str:
    if not view.work:
        return "work unknown" if view.work is None else "idle"
    noun = ("job" if view.side == "Slurm" else "pod") + "s" * (len(view.work) > 1)
    more = f" +{len(view.work) - _LISTED_WORK}" if len(view.work) > _LISTED_WORK else ""
    until = f" until {view.free_at}" if view.free_at else ""
    return f"{noun} {', '.join(view.work[:_LISTED_WORK])}{more}{until}"


def printable(text: str) -> str:
    """Names and reasons come from users. They must not steer the terminal, and may not suit it."""
    plain = "".join(character if character.isprintable() else "?" for character in text)
    return plain.encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding)
