"""Tables with a row for each job: CSV with Sluice's own fields, and those of public traces."""

import pathlib
import re
from collections.abc import Callable, Mapping

from simulator.inputs import dates, text, values
from simulator.inputs.collecting import Collector
from simulator.inputs.tables import Row, Table
from simulator.inputs.text import InputError
from simulator.model import Side, Workload
from sluice.core.errors import SluiceError

_TEXTS = ("user", "account", "partition", "qos")
_AMOUNTS = ("cpu", "memory", "storage", "bandwidth", "gpus", "total_gpus", "nodes", "processors")
_FIGURES = ("name", "side", "submit", "duration", "start", "end", "estimate", *_AMOUNTS)
_SPELT_OUT = (*_FIGURES, "gpu_model", "after", "on")
FIELDS = (*_SPELT_OUT, *_TEXTS, "priority")
# As the Helios traces and NREL's Eagle data have them.
_SYNONYMS = {
    "name": ("job_id", "job"),
    "submit": ("submit_time",),
    "start": ("start_time",),
    "end": ("end_time",),
    "duration": ("run_time",),
    "estimate": ("wallclock_req",),
    "nodes": ("node_num", "nodes_req"),
    "processors": ("cpu_num", "processors_req"),
    "total_gpus": ("gpu_num", "gpus_req"),
}
_VALUE = re.compile(r"[\d.]+|.*\d:\d\d.*")
_LANDMARKS = (*_SPELT_OUT, "submit_time", "cpu_milli", "Pod_name")


def read(path: pathlib.Path, columns: Mapping[str, str]) -> Workload:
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
    else:
        add, mapped = _add_plain, set(map(text.plain, columns.values()))
        _require_fields(table, mapped | _take_synonyms(table, mapped))
    jobs, instant = Collector(path), dates.Dates(path)
    for row in table:
        add(row, jobs, instant)
    if table.commented_out:
        jobs.skipped["begins with #"] = table.commented_out
    return jobs.workload()


def _take_synonyms(table: Table, mapped: set[str]) -> set[str]:
    taken = set()
    for field, headings in _SYNONYMS.items():
        for heading in map(text.plain, headings):
            free = heading in table.columns and heading not in mapped
            if free and text.plain(field) not in table.columns:
                table.rename(field, heading)
                taken.add(heading)
    return taken


def _require_fields(table: Table, mapped: set[str]) -> None:
    fields = set(table.columns)
    present = {
        "submit": "submit" in fields,
        "duration": "duration" in fields or fields >= {"start", "end"},
        "cpu": bool(fields & {"cpu", "processors", "nodes"}),
    }
    if not any(present.values()) and any(map(_VALUE.fullmatch, table.headings)):
        problem = "it has no header. Put the columns' names, as sacct does, in a first line."
        raise InputError(table.path, table.line, None, problem)
    for field in (field for field, found in present.items() if not found):
        hint = text.suggest(field, table.headings)
        problem = f"there is no such column. Name it with --column {field}=HEADING. {hint}"
        raise InputError(table.path, table.line, field, problem)
    # Other columns are ignored, but a slip such as `memroy` must not pass as one of them.
    unused = [field for field in _SPELT_OUT if text.plain(field) not in fields]
    for heading in table.headings:
        if text.plain(heading) not in mapped and (meant := text.misspelt(heading, unused)):
            problem = f"is it {meant}? Then pass --column {meant}={heading}; if not, rename it."
            raise InputError(table.path, table.line, heading, problem)


def _add_plain(row: Row, jobs: Collector, instant: Callable[[str], float]) -> None:
    run = row.get("duration", values.seconds)
    start, end = row.get("start", instant), row.get("end", instant)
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
    submit, all_gpus = row.need("submit", instant), row.get("totalgpus", values.count)
    all_cpu = 1000 * processors if processors and cpu is None else None
    if all_gpus and not nodes and tasks > 1:  # Each GPU takes its share of the cores along.
        tasks = all_gpus
    gpus = row.get("gpus", values.number)
    if not nodes or side == Side.KUBERNETES:
        cpu, all_cpu = all_cpu // tasks if all_cpu else cpu, None
        gpus, all_gpus = all_gpus / tasks if all_gpus else gpus, None
    jobs.add(
        row,
        row.text("name"),
        texts={field: row.text(field) for field in _TEXTS if field in row.columns},
        gpu_models=row.text("gpumodel"),
        home=row.text("on") if tasks == 1 else "",
        after=row.text("after").replace(",", " ").replace(";", " ").split(),
        submit=submit,
        recorded_wait=start - submit if start is not None and start >= submit else None,
        run=run,
        estimate=row.get("estimate", values.seconds),
        side=side,
        tasks=tasks,
        per_node=1 if nodes else None,
        whole_nodes=bool(nodes) and cpu is None and not processors,
        priority=row.get("priority", values.priority) if side == Side.KUBERNETES else None,
        cpu=cpu,
        total_cpu=all_cpu,
        total_gpus=all_gpus,
        memory=row.get("memory", values.mebibytes),
        storage=row.get("storage", values.gibibytes),
        bandwidth=row.get("bandwidth", values.number),
        gpus=gpus,
    )


def _add_alibaba(row: Row, jobs: Collector, instant: Callable[[str], float]) -> None:
    created, whole = row.need("creationtime", instant), row.get("numgpu", values.count)
    scheduled = row.get("scheduledtime", instant)
    started = scheduled or created
    jobs.add(
        row,
        row.text("name"),
        gpu_models=row.text("gpuspec"),
        submit=created,
        recorded_wait=None if scheduled is None else max(scheduled - created, 0),
        run=max((row.get("deletiontime", instant) or started) - started, 0),
        cpu=row.need("cpumilli", values.number),
        memory=row.get("memorymib", values.number),
        gpus=(row.get("gpumilli", values.number) or 1000) / 1000 if whole == 1 else whole,
    )


def _add_hyper_ai(row: Row, jobs: Collector, instant: Callable[[str], float]) -> None:
    """Its trace has a row for each event, and a pod's last one has all its figures."""
    if row.text("event") == "PodTermination":
        jobs.add(
            row,
            row.text("podname"),
            submit=row.need("podstart", instant),
            run=row.need("podduration", values.seconds),
            cpu=row.get("podcpu", values.number),
            memory=row.get("podmem", values.number),
            storage=row.get("podstg", values.number),
            bandwidth=row.get("podbdw", values.number),
        )
