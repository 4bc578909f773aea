"""Prints and saves what `sluice sim` finds."""

import contextlib
import json
import os
import pathlib
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from simulator.outputs import tables, wording
from simulator.results import Result
from sluice.cli.simulating.sim_options import TableFormat
from sluice.cli.tables import Format, lined_up, printable
from sluice.core import extras
from sluice.core.errors import SluiceError

_MOST_COLUMNS = 6
_BRIEF = (
    "unplaced",
    "mean_wait_s",
    "mean_bounded_slowdown",
    "utilisation.cpu",
    "energy_kwh",
    "cost",
)


class Destinations(NamedTuple):
    output: Format
    out: pathlib.Path | None = None
    table_format: TableFormat = TableFormat.CSV
    report: pathlib.Path | None = None

    def prepare(self, inputs: Iterable[str], table_names: Iterable[str]) -> None:
        """Fail before a long run, not after it."""
        read = set(map(os.path.realpath, inputs))
        saved = (self.out / f"{name}.{self.table_format}" for name in table_names if self.out)
        for path in filter(None, [self.report, *saved]):
            if os.path.realpath(path) in read:
                raise SluiceError(f"{path} is an input, and would be replaced. Write elsewhere.")
        if self.table_format == TableFormat.PARQUET:
            extras.require("parquet", "pyarrow")
        for path in filter(None, [self.report, self.out and self.out / "summary.json"]):
            with writing(path, keep=False) as draft:
                draft.touch()

    def deliver(
        self,
        document: Mapping[str, Any],
        variants: Sequence[Mapping[str, Any]],
        written: Mapping[str, tables.Table],
        details: Callable[[], Mapping[str, Result]],
        notes: Sequence[str],
    ) -> None:
        preface = "\n".join(map(printable, [*wording.preface(variants), *notes]))
        encoded = json.dumps(document, indent=2, default=str)
        if self.output == Format.JSON:
            print(preface, end="\n" * bool(preface), file=sys.stderr)
            print(encoded, flush=True)
        else:
            parts = [preface, *_tables(variants), *wording.caution(variants)]
            print("\n\n".join(filter(None, parts)), flush=True)
        if self.out:
            with writing(self.out / "summary.json") as draft:
                draft.write_text(encoded + "\n")
            for name, table in written.items():
                with writing(self.out / f"{name}.{self.table_format}") as draft:
                    tables.write(table, draft)
            print(f"The tables are in {self.out}.", file=sys.stderr)
        if page := self.report or (self.out and self.out / "report.html"):
            from simulator.outputs import report

            with writing(page) as draft:
                draft.write_text(report.render(variants, details(), notes), encoding="utf-8")


@contextlib.contextmanager
def writing(path: pathlib.Path, *, keep: bool = True) -> Iterator[pathlib.Path]:
    """A draft that replaces the file only once it is whole."""
    if path.exists() and not path.is_file():
        raise SluiceError(f"Cannot write {path}, as it is not an ordinary file.")
    draft = path.with_name(f".{os.getpid()}-{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        if keep:
            draft.replace(path)
    except OSError as error:
        raise SluiceError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


@contextlib.contextmanager
def progress(title: str) -> Iterator[Callable[[float], None]]:
    """A bar, in a terminal. It takes the part that is done."""
    if not sys.stderr.isatty():
        yield lambda done: None
        return
    import rich.console
    import rich.progress

    with rich.progress.Progress(console=rich.console.Console(stderr=True), transient=True) as bar:
        task = bar.add_task(title, total=1)
        yield lambda done: bar.update(task, completed=done)


def _tables(variants: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    figures, titles = wording.rows(variants), [wording.title(v["settings"]) for v in variants]
    narrow = len(variants) <= _MOST_COLUMNS and max(map(len, titles)) <= 30
    shown = (row for name, row in figures.items() if narrow or name.endswith(_BRIEF))
    main = [["", *titles], *([label, *cells] for label, cells in shown)]
    for rows in filter(None, (main, wording.beside_the_record(variants))):
        yield aligned(rows if narrow else zip(*rows, strict=True))


def aligned(rows: Iterable[Sequence[str]]) -> str:
    return lined_up([list(map(printable, row)) for row in rows], gap="  ", align=str.rjust)
