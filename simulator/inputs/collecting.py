"""Gathers a trace's jobs one by one, compactly."""

import array
import collections
import dataclasses
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from simulator import model
from simulator.inputs import tables, text
from simulator.inputs.tables import Row
from simulator.inputs.text import InputError
from simulator.model import Array, Side, Workload
from sluice.core.errors import SluiceError

_ZEROS = ("submit", "run", "estimate", "cpu", "memory", "storage", "bandwidth", "gpus")
_DEFAULTS = dict.fromkeys((*_ZEROS, "total_cpu", "total_gpus", "priority", "whole_nodes"), 0.0) | {
    "recorded_wait": np.nan,
    "tasks": 1,
    "per_node": model.MAX_TASKS,
    "side": Side.KUBERNETES,
}
# Times this late are dates, and then the clock starts with the first job.
_CALENDAR = 1e8
# The years 2000 to 2050, as a spreadsheet counts days.
_SERIAL_DAYS = (36526, 54789)


def workload(
    source: object,
    submit: Array,
    run: Array,
    skipped: Mapping[str, int],
    notes: Sequence[str] = (),
    **columns: Any,
) -> Workload:
    if _SERIAL_DAYS[0] < submit.min() and submit.max() < _SERIAL_DAYS[1] and (submit % 1).any():
        problem = f"times such as {submit.max():g} look like a spreadsheet's count of days."
        remedy = "Format them as dates. If they are seconds, count them from the first job."
        raise InputError(source, None, "submit", f"{problem} {remedy}")
    origin = None if 0 <= submit.min() < _CALENDAR else float(submit.min())
    try:
        made = Workload.of(submit - (origin or 0), run, origin=origin, **columns)
    except SluiceError as error:
        raise InputError(source, None, None, str(error)) from None
    return dataclasses.replace(made, skipped=dict(skipped), notes=tuple(notes))


def sifted(kept: Array, reasons: Mapping[str, Array]) -> tuple[Array, dict[str, int]]:
    """The jobs to which no reason applies, and for how many others each is the first."""
    skipped = {}
    for reason, applies in reasons.items():
        if count := int(np.count_nonzero(kept & applies)):
            skipped[reason], kept = count, kept & ~applies
    return kept, skipped


def no_jobs(source: object, skipped: Mapping[str, int]) -> InputError:
    left_out = "; ".join(f"{count:,} ({why})" for why, count in skipped.items())
    return InputError(
        source, None, None, f"it has no jobs{left_out and ' that can run. Left out: '}{left_out}."
    )


class Collector:
    def __init__(self, source: object) -> None:
        self.skipped: collections.Counter[str] = collections.Counter()
        self._source = source
        self._columns = {name: array.array("d") for name in _DEFAULTS}
        self._texts: dict[str, list[str]] = collections.defaultdict(list)
        self._names: list[str] = []
        self._masks, self._homes = array.array("q"), array.array("q")
        self._model_bits: dict[str, int] = {}
        self._home_numbers: dict[str, int] = {}
        self._links: list[tuple[Row, int, Sequence[str]]] = []

    def add(
        self,
        row: Row,
        name: str,
        *,
        gpu_models: str = "",
        home: str = "",
        after: Sequence[str] = (),
        texts: Mapping[str, str] | None = None,
        **figures: float | None,
    ) -> None:
        """The figures are submit, run and other columns. All jobs have the same fields of text."""
        index, gpus = len(self._names), figures.get("gpus") or 0
        if index == model.MAX_JOBS:
            raise InputError(row.source, row.line, None, f"the limit is {index:,} jobs.")
        if gpus > 1 and gpus % 1:
            raise row.fault("gpus", f"{gpus:g} is neither whole nor a share of one GPU.")
        self._names.append(name or str(index + 1))
        for field, column in self._columns.items():
            figure = figures.get(field)
            column.append(_DEFAULTS[field] if figure is None else figure)
        for field, cell in (texts or {}).items():
            self._texts[field].append(sys.intern(cell))
        models = {word.strip() for word in gpu_models.split("|")} - {""}
        bits = [self._model_bits.setdefault(m, len(self._model_bits)) for m in sorted(models)]
        if len(self._model_bits) > model.MAX_GPU_MODELS:
            raise row.fault("gpumodel", f"the limit is {model.MAX_GPU_MODELS} GPU models.")
        self._masks.append(sum(1 << bit for bit in bits))
        homes = self._home_numbers
        self._homes.append(homes.setdefault(home, len(homes) + 1) if home else 0)
        if after:
            self._links.append((row, index, after))

    def workload(self) -> Workload:
        if not self._names:
            raise no_jobs(self._source, self.skipped)
        columns: dict[str, Any] = {name: np.array(values) for name, values in self._columns.items()}
        gpus, last, others = columns.pop("gpus"), self._names[-1], columns["run"][:-1]
        summed = len(others) > 1 and np.isclose(others.sum(), columns["run"][-1])
        if summed and text.plain(last) in tables.TOTALS:
            raise InputError(
                self._source, None, last, "this looks like a row of totals. Remove it."
            )
        return workload(
            self._source,
            columns.pop("submit"),
            columns.pop("run"),
            self.skipped,
            names=np.array(self._names, dtype=object),
            dependencies=self._dependencies(),
            model_names=list(self._model_bits),
            homes=list(self._home_numbers),
            gpus=np.floor(gpus),
            gpu_share=np.minimum(np.ceil(np.round(gpus % 1 * 1000, 6)), 999),
            gpu_models=self._masks,
            home=self._homes,
            **self._texts,
            **columns,
        )

    def _dependencies(self) -> list[tuple[int, int]]:
        places: dict[str, list[int]] = collections.defaultdict(list)
        for index, name in enumerate(self._names if self._links else ()):
            places[name].append(index)
        edges = []
        for row, child, parents in self._links:
            for parent in parents:
                if parent not in places:
                    hint = text.suggest(parent, self._names[:10_000])
                    raise row.fault("after", f"no job is named {text.quote(parent)}. {hint}")
                if len(places[parent]) > 1:
                    raise row.fault("after", f"several jobs are named {text.quote(parent)}.")
                edges.append((places[parent][0], child))
        return edges
