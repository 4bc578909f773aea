"""`sluice profile`."""

import asyncio
import enum
import math
import pathlib
import textwrap
import time
from typing import TYPE_CHECKING, Annotated

import typer

from sluice.cli import options, tables
from sluice.core import names
from sluice.core.errors import SluiceError
from sluice.core.resources.kinds import Json, Key

if TYPE_CHECKING:
    from sluice.core.kube.client import Client

_PATIENCE_SECONDS = 180
_VALUE_WIDTH = 44


class When(enum.StrEnum):
    IDLE = "idle"
    ALWAYS = "always"
    NEVER = "never"


class Request(enum.StrEnum):
    NOW = names.PROFILE_NOW
    AFRESH = names.PROFILE_AFRESH
    NETWORK = names.PROFILE_NETWORK


def profile(
    host: Annotated[
        str | None, typer.Argument(help="A Host of the pool. By default, this machine.")
    ] = None,
    output: tables.Output = tables.Format.TABLE,
    refresh: Annotated[
        Request | None,
        typer.Option(help="Measure the Host first. `afresh` also forgets its history."),
    ] = None,
    root: Annotated[
        pathlib.Path | None,
        typer.Option(exists=True, file_okay=False, help="Read a captured /proc and /sys."),
    ] = None,
    benchmark: Annotated[When, typer.Option(help="When to run the benchmarks.")] = When.IDLE,
    price: Annotated[float | None, typer.Option(help="The true price, in USD an hour.")] = None,
    cve_feed: options.CveFeed = None,
    state: Annotated[
        pathlib.Path | None, typer.Option(help="A file that carries the history from run to run.")
    ] = None,
    nfd_dir: Annotated[
        pathlib.Path | None,
        typer.Option(exists=True, file_okay=False, help="Node Feature Discovery's features.d."),
    ] = None,
    pack: Annotated[
        pathlib.Path | None,
        typer.Option(help="Only write the profiler as one file, which Python 3.9 can run."),
    ] = None,
    namespace: options.Namespace = "default",
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Show a machine's hardware, speed, power, cost and trust."""
    from profiler import local
    from profiler.machines import Machine

    local_only = (root, price, cve_feed, state, nfd_dir, pack)
    if host and (benchmark is not When.IDLE or any(item is not None for item in local_only)):
        raise SluiceError("With a Host, give only --refresh, --output, and where the pool is.")
    if refresh and not host:
        raise SluiceError("--refresh needs the name of a Host.")
    if price is not None and not 0 <= price < math.inf:
        raise SluiceError("--price must be a number that is not negative.")
    if root and not ((root / "proc").is_dir() or (root / "sys").is_dir()):
        raise SluiceError(f"{root} has no proc or sys folder. Name the folder that holds them.")
    if host:
        key = Key(namespace, host)
        _show(options.with_api(kubeconfig, lambda api: _of_host(api, key, refresh)), output)
        return
    try:
        if pack:
            from slurm_bridge import archives

            pack.write_bytes(archives.pack(["profiler"], "profiler.main"))
            return
        machine = Machine(root, live=False) if root else Machine()
        settings = local.Settings(machine, benchmark.value, price=price, cve_feed=cve_feed)
        found = local.profile(settings, local.load(state) if state else None)
        if state:
            local.save(state, found)
        if nfd_dir:
            local.write_features(nfd_dir, found)
    except OSError as error:
        raise SluiceError(f"Cannot use {error.filename}: {error.strerror}. Name another.") from None
    except ValueError as error:
        raise SluiceError(f"{error}.") from None
    _show(found, output)


async def _of_host(api: "Client", key: Key, request: Request | None) -> Json:
    from sluice.core.resources.hosts import Host

    body = await api.find(Host.KIND, key)
    if body is None:
        raise SluiceError(f"There is no Host {key.name!r}; `sluice host list` shows them.")
    host = Host.model_validate(body)
    if host.spec.instance and not host.is_profiled and host.status.profile:
        if request:
            remedy = "To have it measured while it is not lent, set spec.profiling to {}."
            raise SluiceError(f"{key.name} has its flavor's profile. {remedy}")
        return host.status.profile.to_json()
    if not host.is_profiled:
        raise SluiceError(f"{key.name} has spec.profiling.enabled set to false.")
    if request:
        patch = {"metadata": {"annotations": {names.PROFILE_REQUEST_ANNOTATION: request.value}}}
        body = await api.patch(Host.KIND, key, patch)
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while names.PROFILE_REQUEST_ANNOTATION in body["metadata"].get("annotations", {}):
            if time.monotonic() > deadline or not Host.model_validate(body).status.is_true("Ready"):
                remedy = "It will be once it is Ready and the manager runs."
                raise SluiceError(f"{key.name} has not been measured yet. {remedy}")
            await asyncio.sleep(0.2)
            body = await api.get(Host.KIND, key)
    found: Json | None = body.get("status", {}).get("profile")
    if found is None:
        raise SluiceError(f"{key.name} has no profile yet. See `kubectl describe host {key.name}`.")
    return found


def _show(found: Json, output: tables.Format) -> None:
    if output is tables.Format.JSON:
        tables.print_json(**found)
        return
    from profiler import labels, values

    known = found.get("values", {})
    rows = [["NAME", "VALUE", "ORIGIN", "NOTE"]]
    for section, members in values.SECTIONS.items():
        rows.append([section, "", "", ""])
        rows += [row for name in members if name in known for row in _rows(name, known[name])]
    tables.print_rows(rows)
    print(f"\nLabels, after {labels.PREFIX}: {labels.display(found.get('labels', []))}")
    for verdict in found.get("anomalies", {}).values():
        print(f"Anomaly: {tables.printable(verdict)}")
    if failure := found.get("failure"):
        print(f"The last round failed. {tables.printable(failure)}")


def _rows(name: str, item: Json) -> list[list[str]]:
    from profiler import labels

    lines = labels.with_unit(item).split("\n") if "value" in item else ["-"]
    first, *rest = [part for line in lines for part in textwrap.wrap(line, _VALUE_WIDTH)] or [""]
    notes = [f"{item['low']:g} to {item['high']:g}"] if "low" in item else []
    notes += [item["note"]] if "note" in item else []
    notes += [f"STALE, from {item['time']}: {item['stale']}"] if "stale" in item else []
    origin = item["origin"].lower().replace("lookedup", "looked up")
    return [[f"  {name}", first, origin, "; ".join(notes)], *(["", more, "", ""] for more in rest)]
