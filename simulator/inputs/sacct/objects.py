"""Reads the jobs of `sacct --json` and `--yaml`, from Slurm 21.08 on, and of slurmrestd."""

import pathlib
from typing import Any

from simulator.inputs import streams
from simulator.inputs.sacct.records import Records
from simulator.inputs.text import InputError

_TEXTS = ("user", "account", "partition", "qos", "cluster")
_HEADINGS = {
    "id": "job_id",
    "submit": "time.submission",
    **{name: f"time.{name}" for name in ("eligible", "start", "end", "elapsed")},
    "minutes": "time.limit",
    "nodes": "allocation_nodes",
    "reqcpus": "required.CPUs",
    "alloctres": "tres.allocated",
    "reqtres": "tres.requested",
    "state": "state.current",
    **{name: name for name in _TEXTS},
}
# Slurm's own marks for "not set" and "infinite".
_NO_VALUE = 2**32 - 2
_BATCH = 10_000


def recognises(item: object) -> bool:
    return isinstance(item, dict) and "job_id" in item


def read(path: pathlib.Path, records: Records) -> None:
    records.begin(path)
    rows, dump = list[tuple[int, list[str]]](), 0
    for item in streams.items(path):
        if item.dump != dump or len(rows) == _BATCH:
            records.add_rows(rows, _HEADINGS)
            records.dump += item.dump != dump
            rows, dump = [], item.dump
        try:
            rows.append((item.line, _cells(item.fields)))
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
            problem = f"this is no job as `sacct --json` prints it ({error!r})."
            raise InputError(path, item.line, None, problem) from None
    records.add_rows(rows, _HEADINGS)


def _cells(job: Any) -> list[str]:
    times, tres = job["time"], job.get("tres") or {}
    submit, eligible, start, end, elapsed, suspended, limit = (
        _number(times.get(name)) or 0
        for name in ("submission", "eligible", "start", "end", "elapsed", "suspended", "limit")
    )
    # Slurm 21.08 gives the time at which a job became eligible as its start.
    if start == eligible and end and elapsed:
        start = max(start, end - elapsed - suspended)
    state = (job.get("state") or {}).get("current") or ""
    numbers = (submit, eligible, start, end, elapsed, limit, _number(job.get("allocation_nodes")))
    return [
        _id(job),
        *(str(number or "") for number in numbers),
        str(_number((job.get("required") or {}).get("CPUs")) or ""),
        *(",".join(map(_tres, tres.get(name) or ())) for name in ("allocated", "requested")),
        state if isinstance(state, str) else state[-1],
        *(str(job.get(name) or (job.get("association") or {}).get(name) or "") for name in _TEXTS),
    ]


def _id(job: Any) -> str:
    """As sacct's text has it, so that a job in both is one."""
    for key, part, sign in (("array", "task_id", "_"), ("het", "job_offset", "+")):
        family = job.get(key) or {}
        if (head := _number(family.get("job_id"))) and (
            own := _number(family.get(part))
        ) is not None:
            return f"{head}{sign}{own}"
    return str(_number(job["job_id"]))


def _number(value: Any) -> int | None:
    """From 23.02 on, many come as {set, infinite, number}."""
    if isinstance(value, dict):
        flags = (str(value.get(flag)).lower() for flag in ("set", "infinite"))
        unset, infinite = next(flags) == "false", next(flags) == "true"
        value = None if unset or infinite else value.get("number")
    return None if value is None or not 0 <= int(value) < _NO_VALUE else int(value)


def _tres(item: Any) -> str:
    name = f"{item['type']}/{item['name']}" if item.get("name") else item["type"]
    return f"{name}={max(int(item['count'] or 0), 0)}"
