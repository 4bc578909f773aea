"""`sluice status`, `sluice move` and `sluice host`."""

import asyncio
import dataclasses
import enum
import json
import math
import re
import sys
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from sluice import clock
from sluice.errors import SluiceError
from sluice.resources.kinds import Key
from sluice_cli import options

if TYPE_CHECKING:
    from capi_provider.pool.views import HostView
    from sluice.kube.client import Client

T = TypeVar("T")
host = typer.Typer(help="List Hosts, and deal with quarantined ones.", no_args_is_help=True)

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_LONGEST_DEADLINE_DAYS = 366
_LISTED_WORK = 3


class Format(enum.StrEnum):
    TABLE = "table"
    JSON = "json"


Output = Annotated[Format, typer.Option("--output", "-o", case_sensitive=False)]


def status(
    output: Output = Format.TABLE,
    namespace: options.Namespace = "default",
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Show every Host: its side, its work, and what it waits for."""
    _print(_with_api(kubeconfig, lambda api: _views(api, namespace)), output)


@host.command("list")
def list_hosts(
    quarantined: Annotated[bool, typer.Option("--quarantined", help="Only those.")] = False,
    output: Output = Format.TABLE,
    namespace: options.Namespace = "default",
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """List the Hosts, with the reason for each quarantine."""
    found = _with_api(kubeconfig, lambda api: _views(api, namespace))
    _print([view for view in found if not quarantined or view.phase == "Quarantined"], output)


@host.command()
def retry(
    name: str, namespace: options.Namespace = "default", kubeconfig: options.Kubeconfig = None
) -> None:
    """Clean a quarantined Host again, or one whose claim has no machine any more."""
    from capi_provider.pool import requests

    _with_api(kubeconfig, lambda api: requests.retry(api, Key(namespace, name)))
    print(f"{name} is being cleaned. `sluice host list` shows the result.")


@host.command()
def release(
    name: str,
    force: Annotated[bool, typer.Option("--force", help="Required.")] = False,
    namespace: options.Namespace = "default",
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Return a quarantined Host to the pool although it is not verified clean."""
    from capi_provider.pool import requests

    if not force:
        raise SluiceError(
            f"Releasing ends whatever still runs on {name}, and the next owner gets what cannot "
            "be removed. Pass --force to accept that, or use `sluice host retry`."
        )
    _with_api(kubeconfig, lambda api: requests.force_release(api, Key(namespace, name)))
    print(f"{name} is being released.")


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
    from capi_provider.pool import requests

    names = hosts or []
    if cancel:
        if not names or to or count or deadline or dry_run:
            raise SluiceError("--cancel takes only the Hosts' names: `sluice move HOST --cancel`.")
        for name in names:
            _with_api(kubeconfig, lambda api: requests.cancel(api, Key(namespace, name)))  # noqa: B023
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
            print(
                f"{view.name} {verb} from {view.group or 'the free pool'} to {to} ({_work(view)})",
                flush=True,
            )
        if dry_run:
            return True
        moves = {
            v.name: await requests.start(api, Key(namespace, v.name), to, until) for v in chosen
        }
        return await _follow(api, namespace, moves) if wait else True

    try:
        raise typer.Exit(0 if _with_api(kubeconfig, run) else 1)
    except KeyboardInterrupt:
        print("\nThe move goes on. To call it off: `sluice move HOST --cancel`.", file=sys.stderr)
        raise typer.Exit(130) from None


def parse_deadline(text: str, now: float) -> str:
    spelled = text.strip().lower()
    try:
        if re.fullmatch(r"(\d{1,9}[smhd])+|0", spelled):
            moment = now + sum(int(n) * _UNITS[u] for n, u in re.findall(r"(\d+)(\w)", spelled))
        else:
            moment = clock.parse_time(spelled)
    except ValueError:
        raise SluiceError(
            f"Cannot read the deadline {text!r}. Give a duration with its unit, such as 90s or "
            "2h30m, or a time with its zone, such as 2030-01-31T12:00Z."
        ) from None
    if not now <= moment <= now + _LONGEST_DEADLINE_DAYS * 86400:
        raise SluiceError(f"The deadline {text!r} must lie within the next year. For now, use 0s.")
    return clock.format_time(math.ceil(moment))


async def _follow(api: "Client", namespace: str, moves: dict[str, str]) -> bool:
    from capi_provider.pool import requests

    started, succeeded = time.monotonic(), True
    async for name, progress in requests.follow(api, namespace, moves):
        line = (
            f"{time.monotonic() - started:6.1f}s  {name}  {progress.phase:<10} {progress.message}"
        )
        print(_printable(line), flush=True)
        succeeded &= progress.phase == "Done" or not progress.phase.final
    return succeeded


def _with_api(kubeconfig: options.Kubeconfig, action: Callable[["Client"], Awaitable[T]]) -> T:
    from sluice.kube.client import Client

    async def run() -> T:
        async with Client(options.credentials(kubeconfig)) as api:
            return await action(api)

    return asyncio.run(run())


async def _views(api: "Client", namespace: str) -> list["HostView"]:
    from capi_provider.pool import snapshots, views

    return await views.describe(api, await snapshots.Snapshot.read(api, namespace))


def _print(found: Sequence["HostView"], output: Format) -> None:
    from pydantic.alias_generators import to_camel

    if output is Format.JSON:
        hosts = [{to_camel(k): v for k, v in dataclasses.asdict(view).items()} for view in found]
        print(json.dumps({"version": 1, "hosts": hosts}, indent=2))
        return
    rows = [["HOST", "PHASE", "SIDE", "GROUP", "WORK", "WAITING FOR"]]
    for view in found:
        phase = f"Moving to {view.moving_to}" if view.moving_to else view.phase
        group = view.group or (
            f"{view.cluster} control plane" if view.role == "Controller" else view.cluster
        )
        work = _work(view) if view.side and view.role in (None, "Compute") else None
        cells = [view.name, phase, view.side, group, work, view.waiting_for]
        rows.append([_printable(cell or "-") for cell in cells])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("   ".join(map(str.ljust, row, widths)).rstrip())


def _work(view: "HostView") -> str:
    if not view.work:
        return "work unknown" if view.work is None else "idle"
    noun = ("job" if view.side == "Slurm" else "pod") + "s" * (len(view.work) > 1)
    more = f" +{len(view.work) - _LISTED_WORK}" if len(view.work) > _LISTED_WORK else ""
    until = f" until {view.free_at}" if view.free_at else ""
    return f"{noun} {', '.join(view.work[:_LISTED_WORK])}{more}{until}"


def _printable(text: str) -> str:
    """File names and drain reasons come from users, and must not steer the terminal."""
    return "".join(character if character.isprintable() else "?" for character in text)
