"""The tables of one run, as CSV or Parquet."""

import csv
import pathlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from simulator import model, results
from simulator.engine import state
from simulator.model import CPU, GPUS, RESOURCES, SLOTS, WHOLE_GPU, Array, Side
from simulator.outputs import statistics
from simulator.results import Result
from sluice.core import extras

Table = dict[str, Array]
UNITS = ("cpu_millicores", "memory_mib", "storage_gib", "bandwidth_mbps", "gpus")
_ROWS_AT_ONCE = 50_000
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def jobs(result: Result) -> Table:
    work, ended = result.workload, result.runs["ending"] == state.COMPLETED
    amounts = [*work.needs[:, :GPUS].T, work.gpu_demand() / WHOLE_GPU]
    first_nodes = result.shares["node"][result.runs["first"]]
    return {
        "name": work.names.astype(object),
        "task": work.jobs["group"],
        "side": words(map(str, Side), work.jobs["side"]),
        "outcome": words(results.OUTCOMES, result.outcomes),
        "submit_s": work.jobs["submit"],
        "ready_s": np.where(result.ready < np.inf, result.ready, np.nan),
        "start_s": result.of_last_run(result.runs["start"], np.nan),
        "end_s": result.of_last_run(np.where(ended, result.runs["end"], np.nan), np.nan),
        "wait_s": result.waits,
        "bounded_slowdown": result.slowdowns,
        "starts": np.bincount(result.runs["job"], minlength=len(work)),
        "nodes": result.of_last_run(result.runs["count"], 0),
        "first_node": _node_names(result, result.of_last_run(first_nodes, -1)),
        "tasks": work.jobs["tasks"],
        **dict(zip(UNITS, amounts, strict=True)),
    }


def nodes(result: Result) -> Table:
    capacity, span = model.capacities(result.nodes), result.end - result.start
    used = [result.node_seconds(resource) for resource in range(SLOTS)]
    energy, cost = statistics.energy_and_cost(result, used[CPU], used[GPUS])
    stated = np.where(capacity < model.MAX_AMOUNT, capacity, np.nan)[:SLOTS]
    shares = np.array(used) / np.maximum(stated * span, 1e-9)
    return {
        "name": _node_names(result, np.arange(len(result.nodes))),
        "kind": np.array([node.kind for node in result.nodes], dtype=object),
        **dict(zip(UNITS, stated, strict=True)),
        "runs": np.bincount(result.shares["node"], minlength=len(result.nodes)),
        **{f"{name}_utilisation": share for name, share in zip(RESOURCES, shares, strict=False)},
        "powered_s": result.powered_seconds(),
        "energy_kwh": energy,
        "cost": cost,
    }


def events(result: Result) -> Table:
    """In order of time. A job's start and end have a row for each of its nodes."""
    runs, run, node = result.runs, result.shares["run"], result.shares["node"]
    every, over = np.arange(len(result.workload)), runs["ending"][run] != state.RUNNING
    endings = words(("", "completed", "evicted", "crashed", "cancelled"), runs["ending"][run][over])
    changes = result.changes
    phases = np.array([f"{change.phase} in {change.side}" for change in changes], dtype=object)
    parts: list[tuple[Any, Any, Any, Any]] = [
        (runs["end"][run][over], endings, runs["job"][run][over], node[over]),
        (result.workload.jobs["submit"], "submitted", every, -1),
        ([change.time for change in changes], phases, -1, [change.host for change in changes]),
        (runs["start"][run], "started", runs["job"][run], node),
    ]
    time, event, job, host = (
        np.concatenate([np.broadcast_to(np.asarray(p[at], type_), len(p[0])) for p in parts])
        for at, type_ in enumerate((float, object, int, int))
    )
    # Work of no length ends after it starts; otherwise ends come first.
    late = np.zeros(len(time), bool)
    late[: len(endings)] = (runs["end"] == runs["start"])[run][over]
    order = np.lexsort((late, time))
    names = np.append(result.workload.names.astype(object), "")
    return {
        "time_s": time[order],
        "event": event[order],
        "job": names[job[order]],
        "node": _node_names(result, host[order]),
    }


def words(vocabulary: Iterable[str], indexes: Array) -> Array:
    picked: Array = np.array(list(vocabulary), dtype=object)[indexes]
    return picked


def of_rows(rows: Sequence[dict[str, Any]]) -> Table:
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {name: [row.get(name, np.nan) for row in rows] for name in names}
    return {
        name: np.array(cells if all(isinstance(c, int | float) for c in cells) else _texts(cells))
        for name, cells in columns.items()
    }


def write(table: Table, path: pathlib.Path) -> None:
    if path.suffix == ".parquet":
        extras.require("parquet", "pyarrow")
        import pyarrow.parquet

        typed = {name: _texts(c) if c.dtype == object else c for name, c in table.items()}
        columns = {name: pyarrow.array(c, from_pandas=True) for name, c in typed.items()}
        pyarrow.parquet.write_table(pyarrow.table(columns), path)
        return
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(table)
        for at in range(0, len(next(iter(table.values()))), _ROWS_AT_ONCE):
            cells = (map(_cell, c[at : at + _ROWS_AT_ONCE].tolist()) for c in table.values())
            writer.writerows(zip(*cells, strict=True))


def _texts(cells: Iterable[object]) -> Array:
    return np.array(["" if cell != cell else str(cell) for cell in cells], dtype=object)


def _cell(value: object) -> object:
    if isinstance(value, float):
        return "" if value != value else int(value) if value.is_integer() else value
    # A spreadsheet would run such a name as a formula.
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value


def _node_names(result: Result, indexes: Array) -> Array:
    return words([*(node.name for node in result.nodes), ""], indexes)
