"""Reads traces, in whichever formats they are."""

import collections
import dataclasses
import enum
import functools
import pathlib
import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from simulator import model
from simulator.inputs import job_tables, kubectl, streams, swf, text
from simulator.inputs.sacct import history, lines, objects
from simulator.inputs.text import InputError
from simulator.model import Node, Workload
from sluice.core.errors import SluiceError

_SWF_RECORD = re.compile(r"\s*([-+.\d]+\s+){4}")
_Format = enum.Enum("_Format", "SWF SACCT SACCT_JSON PODS TABLE")


def read(
    file: pathlib.Path | str,
    columns: Mapping[str, str] | None = None,
    processors: int | None = None,
) -> tuple[Workload, list[Node]]:
    """The jobs, and the machine if the trace names one. `columns` maps fields to headings."""
    return read_all([file], columns, processors)


def read_all(
    files: Sequence[pathlib.Path | str],
    columns: Mapping[str, str] | None = None,
    processors: int | None = None,
) -> tuple[Workload, list[Node]]:
    """The same for several. All dumps of sacct make one history, as do all of kubectl's."""
    columns, paths = columns or {}, collections.defaultdict(list)
    formats = [(path, _format(path, columns)) for path in map(pathlib.Path, files)]
    if columns and not any(kind in (_Format.SACCT, _Format.TABLE) for _, kind in formats):
        raise InputError(files[0], None, "--column", "it names headings, and this trace has none.")
    parts, machine = [], list[Node]()
    for path, kind in formats:
        if kind == _Format.SWF:
            part, own = swf.read(path, processors)
            parts.append(part)
            machine = max(machine, own, key=lambda nodes: sum(node.cpu for node in nodes))
        elif kind == _Format.TABLE:
            parts.append(job_tables.read(path, columns))
        else:
            paths[_Format.PODS if kind == _Format.PODS else _Format.SACCT].append(path)
    if paths[_Format.SACCT]:
        parts.append(history.read(paths[_Format.SACCT], columns))
    if paths[_Format.PODS]:
        since = min((part.origin for part in parts if part.origin is not None), default=None)
        parts.append(kubectl.read(paths[_Format.PODS], since))
    return functools.reduce(Workload.beside, parts), machine


def completed(workload: Workload, known: Mapping[str, Collection[str]]) -> Workload:
    """A name that a fixed width has cut short, as general-c+, becomes the only one that it fits.

    `known` has the site's names for some of TEXTS. Those of the workload's other dumps count too.
    """
    for field, names in known.items():
        texts = workload.texts[field]
        whole = {name for name in (*names, *texts) if not name.endswith("+")}
        fitting = {
            cut: [name for name in whole if name.startswith(cut[:-1]) and len(name) > len(cut)]
            for cut in set(texts) - whole - set(names)
        }
        found = {cut: fits[0] for cut, fits in fitting.items() if len(fits) == 1}
        if found:
            workload = workload.renamed(field, found)
        if left := fitting.keys() - found.keys():
            note = f"Names of the jobs' {field} are cut short, which sacct -P avoids: "
            notes = (*workload.notes, f"{note}{text.listed(left)}.")
            workload = dataclasses.replace(workload, notes=notes)
    return workload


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


def _format(path: pathlib.Path, columns: Mapping[str, str]) -> _Format:
    beginning = text.beginning(path)
    if ".swf" in (suffix.lower() for suffix in path.suffixes):
        return _Format.SWF
    if streams.recognises(beginning):
        first = next(streams.items(path), None)
        if first is None or kubectl.recognises(first.fields):
            return _Format.PODS if first or "apiVersion" in beginning else _Format.SACCT_JSON
        if objects.recognises(first.fields):
            return _Format.SACCT_JSON
        commands = f"`sacct --json` or `{kubectl.COMMAND.format('pods -A')}`"
        raise InputError(path, first.line, None, f"it is not what {commands} prints.")
    if lines.recognises(beginning, columns):
        return _Format.SACCT
    kubectl.refuse_table(path, beginning)
    top = next((line for line in beginning.splitlines() if line.strip("; \t")), "")
    return _Format.SWF if top.lstrip().startswith("; ") or _SWF_RECORD.match(top) else _Format.TABLE
