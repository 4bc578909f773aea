"""`sluice usage`."""

import contextlib
import csv
import datetime
import enum
import sys
import time
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from sluice.cli import options, tables
from sluice.core import clock
from sluice.core.errors import SluiceError

if TYPE_CHECKING:
    from slurm_bridge.protocol import bridge_pb2 as pb

_LONGEST_DAYS = 400
_TIMES = "a date such as 2030-01-31, a time such as 2030-01-31T08:00, or an age such as 7d"
_COLUMNS = ("namespace", "person", "pods", "cpuHours", "gpuHours")


class Format(enum.StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


class By(enum.StrEnum):
    NAMESPACE = "namespace"
    PERSON = "person"


class Row(NamedTuple):
    """What is not known, or has been added up, is None."""

    namespace: str | None
    person: str | None
    pods: bool | None
    cpu_hours: float
    gpu_hours: float | None


def usage(
    cluster: Annotated[
        str | None, typer.Argument(help="A SlurmBridge's [NAMESPACE/]NAME, if there are several.")
    ] = None,
    since: Annotated[
        str | None, typer.Option(help=f"In UTC: {_TIMES}. By default, the start of the month.")
    ] = None,
    until: Annotated[str | None, typer.Option(help="Likewise. By default, now.")] = None,
    by: Annotated[
        By | None, typer.Option(case_sensitive=False, help="Add up by this alone.")
    ] = None,
    output: Annotated[Format, typer.Option("--output", "-o", case_sensitive=False)] = Format.TABLE,
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Show CPU and GPU hours by namespace and person, from Slurm's accounting."""
    from vkubelet.bridges import usage

    start, end = period(since, until, int(time.time()))
    bridge, charges = options.with_api(kubeconfig, lambda api: usage.read(api, cluster, start, end))
    rows, total = add_up(charges, by)
    span = {"since": clock.format_time(start), "until": clock.format_time(end)}
    if output is Format.JSON:
        each = [dict(zip(_COLUMNS, row, strict=True)) for row in rows]
        sums = {"cpuHours": total.cpu_hours, "gpuHours": total.gpu_hours}
        tables.print_json(version=1, cluster=str(bridge), **span, usage=each, total=sums)
    elif output is Format.CSV:
        _print_csv(rows, by)
    else:
        print(f"SlurmBridge {bridge}, from {span['since']} to {span['until']}\n")
        _print_table(rows, total, by)
    if not charges.counts_gpus:
        cause = "this Slurm's AccountingStorageTRES lacks gres/gpu"
        print(f"sluice: warning: GPU hours are not recorded, as {cause}.", file=sys.stderr)


def period(since: str | None, until: str | None, now: int) -> tuple[int, int]:
    end = min(_moment("--until", until, now), now) if until is not None else now
    month = f"{clock.format_time(end - 1)[:7]}-01"
    start = _moment("--since", month if since is None else since, now)
    if start >= end:
        raise SluiceError("--since must be in the past, and before --until.")
    if end - start > _LONGEST_DAYS * 86400:
        raise SluiceError(f"The period may have {_LONGEST_DAYS} days. Ask for it in parts.")
    return start, end


def _moment(option: str, text: str, now: int) -> int:
    seconds = 0.0
    if (age := clock.parse_duration(text)) is not None:
        seconds = now - age
    else:
        with contextlib.suppress(ValueError):
            moment = datetime.datetime.fromisoformat(text.strip().upper())
            seconds = moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()
    if seconds < 86400:
        raise SluiceError(f"{option} cannot be {text[:64]!r}. Give {_TIMES}.")
    return int(seconds)


def add_up(charges: "pb.Charges", by: By | None) -> tuple[list[Row], Row]:
    """The rows and their total."""
    groups: dict[tuple[str | None, str | None, bool | None], list[pb.Charge]] = {}
    for item in sorted(charges.charges, key=lambda x: _rank(x, by)):
        namespace, pods = (None, None) if by is By.PERSON else (item.namespace or None, item.pods)
        person = None if by is By.NAMESPACE else item.user
        groups.setdefault((namespace, person, pods), []).append(item)

    def hours(items: "list[pb.Charge]") -> tuple[float, float | None]:
        cpus, gpus = sum(x.cpu_seconds for x in items), sum(x.gpu_seconds for x in items)
        return round(cpus / 3600, 6), round(gpus / 3600, 6) if gpus or charges.counts_gpus else None

    rows = [Row(*key, *hours(items)) for key, items in groups.items()]
    return rows, Row(None, None, None, *hours(list(charges.charges)))


def _rank(item: "pb.Charge", by: By | None) -> tuple[object, ...]:
    place = () if by is By.PERSON else (not item.pods, not item.namespace, item.namespace)
    return *place, item.user


def _names(row: Row | None, by: By | None) -> list[str]:
    """With no row, their headings."""
    cells = dict(zip(By, map(str, By), strict=True))
    if row:
        nameless = "(unknown)" if row.pods else "(not pods)"
        cells = {By.NAMESPACE: row.namespace or nameless, By.PERSON: row.person or ""}
    return [cells[by]] if by else list(cells.values())


def _print_table(rows: list[Row], total: Row, by: By | None) -> None:
    def figures(row: Row) -> list[str]:
        return ["-" if x is None else f"{x:.2f}" for x in (row.cpu_hours, row.gpu_hours)]

    headings = [name.upper() for name in _names(None, by)]
    body = [[*_names(row, by), *figures(row)] for row in rows]
    last = [*["TOTAL", ""][: len(headings)], *figures(total)]
    tables.print_rows([[*headings, "CPU HOURS", "GPU HOURS"], *body, last])


def _print_csv(rows: list[Row], by: By | None) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow([*_names(None, by), "cpu_hours", "gpu_hours"])
    for row in rows:
        texts = map(tables.printable, _names(row, by))
        # A spreadsheet would run such a name as a formula.
        safe = [f"'{text}" if text.startswith(tuple("=+-@")) else text for text in texts]
        figures = ("" if x is None else f"{x:.6f}" for x in (row.cpu_hours, row.gpu_hours))
        writer.writerow([*safe, *figures])
