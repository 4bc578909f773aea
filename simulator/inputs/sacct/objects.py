"""Reads the jobs of `sacct --json` and `--yaml`, from Slurm 21.08 on, and of slurmrestd."""

import pathlib
from typing import Any

from simulator.inputs import streams
from simulator.inputs.sacct.records import Records

_TEXTS = ("user", "account", "partition", "qos", "cluster")
_HEADINGS = {
    "id": "job_id",
    "submit": "time.submission",
    **{name: f"time.{name}" for name in ("eligible", "start", "end", "elapsed")},
    "nodes": "allocation_nodes",
    "reqcpus": "required.CPUs",
    "minutes": "time.limit",
    "alloctres": "tres.allocated",
    "reqtres": "tres.requested",
    "state": "state.current",
    **{name: name for name in _TEXTS},
}
# Slurm's own marks for "not set" and "infinite".
_NO_VALUE, _INFINITE = 2**32 - 2, 2**32 - 1
_TRUE = (True, "true", "True", "TRUE")  # From YAML, it is text.
_TIMES = ("submission", "eligible", "start", "end", "elapsed", "suspended")
_BATCH = 10_000


def recognises(item: object) -> bool:
    return isinstance(item, dict) and "job_id" in item


def read(path: pathlib.Path, records: Records) -> None:
    records.begin(path)
    rows: list[tuple[int, list[str]]] = []
    for item in streams.items(path):
        if len(rows) == _BATCH:
            records.add_rows(rows, _HEADINGS)
            rows = []
        with streams.expecting("job as `sacct --json`", path, item):
            rows.append((item.line, _cells(item.fields)))
    records.add_rows(rows, _HEADINGS)


def _cells(job: Any) -> list[str]:
    times, tres, owner = job["time"], job.get("tres") or {}, job.get("association") or {}
    submit, eligible, start, end, elapsed, suspended = [_known(times.get(name)) for name in _TIMES]
    # Slurm 21.08 gives the time at which a job became eligible as its start.
    if start == eligible and end and elapsed:
        start = max(start, end - elapsed - suspended)
    nodes, cpus = job.get("allocation_nodes"), (job.get("required") or {}).get("CPUs")
    numbers = (submit, eligible, start, end, elapsed, _known(nodes), _known(cpus))
    state, limit = (job.get("state") or {}).get("current") or "", times.get("limit")
    return [
        _id(job),
        *[str(number) if number else "" for number in numbers],
        "UNLIMITED" if _number(limit) == _INFINITE else str(_known(limit)),
        _tres(tres.get("allocated") or ()),
        _tres(tres.get("requested") or ()),
        state if isinstance(state, str) else state[-1],
        *[str(job.get(name) or owner.get(name) or "") for name in _TEXTS],
    ]


def _id(job: Any) -> str:
    """As sacct's text has it, so that a job in both is one."""
    for key, part, sign in (("array", "task_id", "_"), ("het", "job_offset", "+")):
        family = job.get(key) or {}
        head = _known(family.get("job_id"))
        if head and (own := _number(family.get(part))) < _NO_VALUE:
            return f"{head}{sign}{own}"
    return str(_known(job["job_id"]))


def _number(value: Any) -> int:
    """From 23.02 on, many come as {set, infinite, number}."""
    if isinstance(value, dict):
        if value.get("infinite") in _TRUE:
            return _INFINITE
        value = value.get("number") if value.get("set", True) in _TRUE else None
    return _NO_VALUE if value is None else int(value)


def _known(value: Any) -> int:
    """Zero where it is not."""
    number = value if isinstance(value, int) else _number(value)
    return number if 0 <= number < _NO_VALUE else 0


def _tres(items: Any) -> str:
    """Without energy, which differs from job to job, so that few lists are distinct."""
    return ",".join(
        [
            f"gres/{each['name']}={each['count']}"
            if each["type"] == "gres"
            else f"{each['type']}={each['count']}"
            for each in items
            if each["type"] in ("cpu", "mem", "node", "gres") and int(each["count"] or 0) > 0
        ]
    )
