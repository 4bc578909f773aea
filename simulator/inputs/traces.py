"""Reads a trace, in whichever format it is."""

import dataclasses
import math
import pathlib
import re
from collections.abc import Mapping

import numpy as np

from simulator import model
from simulator.inputs import sacct, swf, text, values
from simulator.inputs.collecting import Collector
from simulator.inputs.tables import Row, Table
from simulator.inputs.text import InputError
from simulator.model import Node, Side, Workload
from sluice.core.errors import SluiceError

FIELDS = (
    *("name", "side", "submit", "duration", "start", "end", "estimate", "cpu", "memory"),
    *("storage", "bandwidth", "gpus", "gpu_model", "nodes", "processors", "after", "on"),
)
_LANDMARKS = (*FIELDS, "JobID", "JobIDRaw", "cpu_milli", "Pod_name")
_SWF_RECORD = re.compile(r"\s*([-+.\d]+\s+){4}")


def read(
    file: pathlib.Path | str,
    columns: Mapping[str, str] | None = None,
    processors: int | None = None,
) -> tuple[Workload, list[Node]]:
    """The jobs, and the machine if the trace names one. `columns` maps fields to headings."""
    if _is_swf(path := pathlib.Path(file)):
        return swf.read(path, processors)
    columns = columns or {}
    table = Table(path, (*_LANDMARKS, *columns.values()))
    for field, heading in columns.items():
        if field not in FIELDS:
            raise SluiceError(f"A trace has no field {field}. {text.suggest(field, FIELDS)}")
        table.rename(field, heading)
    fields = set(table.columns)
    if fields >= {"cpumilli", "creationtime", "deletiontime"} and not columns:
        add = _add_alibaba
    elif fields >= {"event", "podname", "podcpu", "podstart"} and not columns:
        add = _add_hyper_ai
    elif sacct.recognises(fields) and not columns:
        if missing := sacct.lacking(fields):
            raise InputError(path, table.line, missing, f"it is missing. Use `{sacct.COMMAND}`.")
        add = sacct.add
    else:
        _require_fields(table, set(map(text.plain, columns.values())))
        add = _add_plain
    jobs = Collector(path)
    for row in table:
        add(row, jobs)
    if table.commented_out:
        jobs.skipped["begins with #"] = table.commented_out
    return jobs.workload(), []


def inflated(workload: Workload, gpus: float, seed: int) -> Workload:
    """The FGD paper's protocol: the pods in random order, then random copies, up to a demand of
    this many GPUs. One arrives each second, and none ends."""
    random, demand = np.random.default_rng([seed, 2]), workload.gpu_demand() / model.WHOLE_GPU
    if not demand.any() or not gpus or gpus / demand.mean() > model.MAX_JOBS / 2:
        raise SluiceError(f"Inflating needs GPU pods and nodes, within {model.MAX_JOBS:,} pods.")
    picks = random.permutation(len(workload))
    while demand[picks].sum() <= gpus:
        picks = np.concatenate([picks, random.integers(len(workload), size=len(picks))])
    picks = picks[: max(int(np.searchsorted(demand[picks].cumsum(), gpus, side="right")), 1)]
    jobs = workload.jobs[picks]
    jobs["submit"], jobs["duration"], jobs["estimate"] = np.arange(len(jobs)), np.inf, np.inf
    needs, names, none = workload.needs[picks], workload.names[picks], workload.dependencies[:0]
    return dataclasses.replace(workload, jobs=jobs, needs=needs, names=names, dependencies=none)


def _is_swf(path: pathlib.Path) -> bool:
    top = (line for line in text.beginning(path).splitlines() if line.strip("; \t\n"))
    first = next(top, "")
    named = ".swf" in (suffix.lower() for suffix in path.suffixes)
    return named or first.lstrip().startswith("; ") or bool(_SWF_RECORD.match(first))


def _require_fields(table: Table, mapped: set[str]) -> None:
    fields = set(table.columns)
    present = {
        "submit": "submit" in fields,
        "duration": "duration" in fields or fields >= {"start", "end"},
        "cpu": bool(fields & {"cpu", "processors", "nodes"}),
    }
    for field in (field for field, found in present.items() if not found):
        hint = text.suggest(field, table.headings)
        problem = f"there is no such column. Name it with --column {field}=HEADING. {hint}"
        raise InputError(table.path, table.line, field, problem)
    # Other columns are ignored, but a slip such as `memroy` must not pass as one of them.
    unused = [field for field in FIELDS if text.plain(field) not in fields]
    for heading in table.headings:
        if text.plain(heading) not in mapped and (meant := text.misspelt(heading, unused)):
            problem = f"is it {meant}? Then pass --column {meant}={heading}; if not, rename it."
            raise InputError(table.path, table.line, heading, problem)


def _add_plain(row: Row, jobs: Collector) -> None:
    run = row.get("duration", values.seconds)
    start, end = row.get("start", values.instant), row.get("end", values.instant)
    if run is None and start is not None and end is not None and (run := end - start) < 0:
        raise row.fault("end", "it is before the start.")
    if run is None:
        jobs.skipped["no run time"] += 1
        return
    nodes, processors = row.get("nodes", values.count), row.get("processors", values.count)
    cpu, side = row.get("cpu", values.millicores), row.get("side", values.side)
    if side is None:
        batch = "side" not in row.columns and row.columns.keys() & {"nodes", "processors"}
        side = Side.SLURM if batch or nodes or processors else Side.KUBERNETES
    tasks = nodes or (processors if side == Side.SLURM and cpu is None else None) or 1
    if side == Side.FREE or (side == Side.KUBERNETES and tasks > 1):
        raise row.fault("side", "it must be slurm, or kubernetes for a pod on one node.")
    jobs.add(
        row,
        row.text("name"),
        gpu_models=row.text("gpumodel"),
        home=row.text("on") if tasks == 1 else "",
        after=row.text("after").replace(",", " ").replace(";", " ").split(),
        submit=row.need("submit", values.instant),
        run=run,
        estimate=row.get("estimate", values.seconds),
        side=side,
        tasks=tasks,
        per_node=1 if nodes else None,
        cpu=1000 * math.ceil(processors / tasks) if processors and cpu is None else cpu,
        memory=row.get("memory", values.mebibytes),
        storage=row.get("storage", values.gibibytes),
        bandwidth=row.get("bandwidth", values.number),
        gpus=row.get("gpus", values.number),
    )


def _add_alibaba(row: Row, jobs: Collector) -> None:
    created, whole = row.need("creationtime", values.instant), row.get("numgpu", values.count)
    started = row.get("scheduledtime", values.instant) or created
    jobs.add(
        row,
        row.text("name"),
        gpu_models=row.text("gpuspec"),
        submit=created,
        run=max((row.get("deletiontime", values.instant) or started) - started, 0),
        cpu=row.need("cpumilli", values.number),
        memory=row.get("memorymib", values.number),
        gpus=(row.get("gpumilli", values.number) or 1000) / 1000 if whole == 1 else whole,
    )


def _add_hyper_ai(row: Row, jobs: Collector) -> None:
    """Its trace has a row for each event, and a pod's last one has all its figures."""
    if row.text("event") == "PodTermination":
        jobs.add(
            row,
            row.text("podname"),
            submit=row.need("podstart", values.instant),
            run=row.need("podduration", values.seconds),
            cpu=row.get("podcpu", values.number),
            memory=row.get("podmem", values.number),
            storage=row.get("podstg", values.number),
            bandwidth=row.get("podbdw", values.number),
        )
