"""The Standard Workload Format of the Parallel Workloads Archive."""

import dataclasses
import pathlib
import re

import numpy as np

from simulator import model
from simulator.inputs import collecting, scanning, text
from simulator.inputs.text import InputError
from simulator.model import Array, Node, Side, Workload

_FIELDS = {
    0: "job number",
    1: "submit time",
    2: "wait time",
    3: "run time",
    4: "allocated processors",
    7: "requested processors",
    8: "requested time",
    11: "user",
    12: "group",
}
# Some logs leave out the fields from here on.
_OPTIONAL = 9
_HEADER = re.compile(r";[ \t]*(MaxProcs|MaxNodes)[ \t]*:[ \t]*(\d{1,9})\b", re.IGNORECASE)
_COMMENT = re.compile(r"[;#].*")


def read(path: pathlib.Path, processors: int | None = None) -> tuple[Workload, list[Node]]:
    """The jobs, and the log's machine as one node. `processors` overrides the header."""
    header: dict[str, int] = {}
    number, submit, wait, run, allocated, requested, estimate, user, group = _records(
        path, header
    ).T
    own = header.get("maxprocs") or header.get("maxnodes")
    processors = processors or own
    if not processors:
        problem = "the header has none. Add a line such as `; MaxProcs: 128`, or pass --nodes."
        raise InputError(path, None, "MaxProcs", problem)
    size = np.ceil(np.where(requested > 0, requested, allocated))
    reasons = {
        "no run time": run <= 0,
        "no size": size <= 0,
        "too big for the machine": size > processors,
    }
    kept, skipped = collecting.sifted(np.ones(len(run), bool), reasons)
    if not kept.any():
        raise collecting.no_jobs(path, skipped)
    workload = Workload.of(
        submit[kept] - min(submit[kept].min(), 0),
        run[kept],
        names=number[kept].astype(np.int64),
        estimate=np.maximum(estimate[kept], 0),
        tasks=size[kept],
        cpu=1000,
        side=Side.SLURM,
        skipped=skipped,
        recorded_wait=np.where(wait < 0, np.nan, wait)[kept],
        user=_coded(user[kept]),
        account=_coded(group[kept]),
    )
    if own and own != processors:
        note = f"{path.name} was recorded on {own:,} processors, and the pool has {processors:,}."
        workload = dataclasses.replace(workload, notes=(note,))
    return workload, [Node("machine", cpu=1000 * processors)]


def _coded(numbers: Array) -> model.Coded:
    whole = numbers.astype(np.int64).clip(-1)
    distinct = np.unique(whole)
    texts = [str(number) if number >= 0 else "" for number in distinct.tolist()]
    return model.Coded(distinct.searchsorted(whole), texts)


def _records(path: pathlib.Path, header: dict[str, int]) -> Array:
    parts = [np.zeros((0, len(_FIELDS)))]
    for block in text.blocks(path):
        if ";" in block or "#" in block:
            last = block.find("\n", max(block.rfind(";"), block.rfind("#"))) + 1 or len(block)
            for name, count in _HEADER.findall(block, 0, last):
                header.setdefault(name.lower(), int(count))
            block = _COMMENT.sub("", block[:last]) + block[last:]
        if (part := scanning.columns(block, list(_FIELDS), _OPTIONAL)) is None:
            try:  # It may only have such as 1e3.
                lines = (line for line in block.split("\n") if line.strip())
                padded = [line + " -1" * 4 * (len(line.split()) >= _OPTIONAL) for line in lines]
                part = np.loadtxt(padded, usecols=list(_FIELDS), ndmin=2)
            except ValueError:
                raise _first_fault(path) from None
        parts.append(part)
        if sum(map(len, parts)) > model.MAX_JOBS:
            break
    records = np.concatenate(parts)
    if not 0 < len(records) <= model.MAX_JOBS:
        raise InputError(path, None, None, f"a log must have 1 to {model.MAX_JOBS:,} jobs.")
    if not (np.abs(records) <= model.MAX_SECONDS).all():
        raise _first_fault(path)
    return records


def _first_fault(path: pathlib.Path) -> InputError:
    """Read again, slowly, to say what is wrong."""
    for number, line in enumerate(text.lines(path), 1):
        words = _COMMENT.sub("", line).split()
        for index, name in _FIELDS.items() if words else ():
            field = f"field {index + 1} ({name})"
            if index >= len(words) >= _OPTIONAL:
                break
            if index >= len(words):
                problem = f"it is missing: SWF has 18 fields, and this line has {len(words)}."
                return InputError(path, number, field, problem)
            try:
                sound = abs(float(words[index])) <= model.MAX_SECONDS and "_" not in words[index]
            except ValueError:
                sound = False
            if not sound:
                problem = f"{text.quote(words[index])} is not a number up to {model.MAX_SECONDS:g}."
                return InputError(path, number, field, f"{problem} Use -1 for an unknown value.")
    return InputError(path, None, None, "it is not in the Standard Workload Format.")
