"""Gathers a trace's jobs one by one, compactly."""

import array
import collections
from collections.abc import Sequence

import numpy as np

from simulator import model
from simulator.inputs import text
from simulator.inputs.tables import Row
from simulator.inputs.text import InputError
from simulator.model import Side, Workload
from sluice.core.errors import SluiceError

_DEFAULTS = dict.fromkeys(("estimate", "cpu", "memory", "storage", "bandwidth"), 0.0) | {
    "tasks": 1,
    "per_node": model.MAX_TASKS,
    "side": Side.KUBERNETES,
}
# Times this late are dates, and then the clock starts with the first job.
_CALENDAR = 1e8


class Collector:
    def __init__(self, source: object) -> None:
        self.skipped: collections.Counter[str] = collections.Counter()
        self._source = source
        self._columns = {name: array.array("d") for name in (*_DEFAULTS, "submit", "run", "gpus")}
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
        **figures: float | None,
    ) -> None:
        """The figures are submit, run, gpus, and any of the other columns."""
        index, gpus = len(self._names), figures.get("gpus") or 0
        if index == model.MAX_JOBS:
            raise InputError(row.source, row.line, None, f"the limit is {index:,} jobs.")
        if gpus > 1 and gpus % 1:
            raise row.fault("gpus", f"{gpus:g} is neither whole nor a share of one GPU.")
        self._names.append(name or str(index + 1))
        for field, column in self._columns.items():
            column.append(figures.get(field) or _DEFAULTS.get(field, 0))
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
            left_out = f" that can run. Left out: {dict(self.skipped)}" if self.skipped else ""
            raise InputError(self._source, None, None, f"it has no jobs{left_out}.")
        columns = {name: np.array(values) for name, values in self._columns.items()}
        submit, gpus, edges = columns.pop("submit"), columns.pop("gpus"), self._dependencies()
        origin = None if 0 <= submit.min() < _CALENDAR else float(submit.min())
        try:
            return Workload.of(
                submit - (origin or 0),
                columns.pop("run"),
                names=np.array(self._names, dtype=object),
                dependencies=edges,
                model_names=list(self._model_bits),
                homes=list(self._home_numbers),
                skipped=dict(self.skipped),
                origin=origin,
                gpus=np.floor(gpus),
                gpu_share=np.minimum(np.ceil(np.round(gpus % 1 * 1000, 6)), 999),
                gpu_models=self._masks,
                home=self._homes,
                **columns,
            )
        except SluiceError as error:
            raise InputError(self._source, None, None, str(error)) from None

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
