"""`sluice status` and `sluice move`."""

import math
import sys
import time
from typing import TYPE_CHECKING, Annotated

import typer

from sluice.cli import options, tables
from sluice.core import clock
from sluice.core.errors import SluiceError
from sluice.core.resources.kinds import Key

if TYPE_CHECKING:
    from sluice.core.kube.client import Client

_LONGEST_DEADLINE_DAYS = 366


def status(
    output: tables.Output = tables.Format.TABLE,
    namespace: options.Namespace = "default",
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Show every Host: its side, its work, and what it waits for."""
    found = options.with_api(kubeconfig, lambda api: tables.read_hosts(api, namespace))
    tables.print_hosts(found, output)


def move(
    hosts: Annotated[list[str] | None, typer.Argument(metavar="[HOST]...")] = None,
    to: Annotated[str | None, typer.Option(help="The MachineDeployment to move to.")] = None,
    count: Annotated[
        int | None, typer.Option(min=1, help="Move this many Hosts: those that come free soonest.")
    ] = None,
    source: Annotated[
        str | None, typer.Option("--from", help="With --count, take only from this group.")
    ] = None,
    deadline: Annotated[
        str | None,
        typer.Option(help="Requeue jobs that still run then: 90s, 2h30m, or 2030-01-31T12:00Z."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would move.")] = False,
    wait: Annotated[bool, typer.Option(help="Show progress until the end.")] = True,
    cancel: Annotated[bool, typer.Option("--cancel", help="Call off a move that drains.")] = False,
    namespace: options.Namespace = "default",
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Move Hosts to another MachineDeployment, once their work has ended.

    The request is stored in the cluster, so it goes on if this command is interrupted.
    """
    from sluice.moves import requests

    names = hosts or []
    if cancel:
        if not names or to or count or deadline or dry_run:
            raise SluiceError("--cancel takes only the Hosts' names: `sluice move HOST --cancel`.")
        for name in names:
            options.with_api(kubeconfig, lambda api: requests.cancel(api, Key(namespace, name)))  # noqa: B023
            print(f"{name} stays where it is.")
        return
    if to is None or bool(names) == bool(count) or (source and not count):
        raise SluiceError(
            "Use `sluice move HOST... --to GROUP` or `--count N [--from GROUP] --to GROUP`."
        )
    until = None if deadline is None else parse_deadline(deadline, time.time())

    async def run(api: "Client") -> bool:
        chosen = await requests.select(api, namespace, to, names, count, source)
        for view in chosen:
            verb = "would move" if dry_run else "moves"
            source_group = view.group or "the free pool"
            line = f"{view.name} {verb} from {source_group} to {to} ({tables.work(view)})"
            print(line, flush=True)
        if dry_run:
            return True
        moves = {
            v.name: await requests.start(api, Key(namespace, v.name), to, until) for v in chosen
        }
        return await _follow(api, namespace, moves) if wait else True

    try:
        raise typer.Exit(0 if options.with_api(kubeconfig, run) else 1)
    except KeyboardInterrupt:
        print("\nThe move goes on. To call it off: `sluice move HOST --cancel`.", file=sys.stderr)
        raise typer.Exit(130) from None


def parse_deadline(text: str, now: float) -> str:
    seconds = clock.parse_duration(text)
    try:
        moment = clock.parse_time(text) if seconds is None else now + seconds
    except ValueError:
        raise SluiceError(
            f"Cannot read the deadline {text!r}. Give a duration with its unit, such as 90s or "
            "2h30m, or a time with its zone, such as 2030-01-31T12:00Z."
        ) from None
    if not now <= moment <= now + _LONGEST_DEADLINE_DAYS * 86400:
        raise SluiceError(f"The deadline {text!r} must lie within the next year. For now, use 0s.")
    return clock.format_time(math.ceil(moment))


async def _follow(api: "Client", namespace: str, moves: dict[str, str]) -> bool:
    from sluice.moves import requests

    started, succeeded = time.monotonic(), True
    async for name, progress in requests.follow(api, namespace, moves):
        line = (
            f"{time.monotonic() - started:6.1f}s  {name}  {progress.phase:<10} {progress.message}"
        )
        print(tables.printable(line), flush=True)
        succeeded &= progress.phase == "Done" or not progress.phase.final
    return succeeded
