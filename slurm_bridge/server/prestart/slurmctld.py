"""Keeps slurmctld from giving out again the job ids that a crash has made it forget.

Slurm's own setting for the next id, FirstJobId, is also where ids start again after MaxJobId, so
raising it would leave fewer for ever. This raises the saved counter instead.
"""

from __future__ import annotations

import contextlib
import json
import os
import pathlib
import struct
import sys
import time
from typing import Any

from slurm_bridge import durable

# slurmctld saves every 5 s, and by default holds no more jobs than this at all.
SKIPPED_IDS = 10_000
# A launch that fails later than this after a crash has another cause.
AFTERMATH_SECONDS = 120
# The file to which systemd writes how slurmctld last stopped.
LAST_STOP = "last-stop"
# The head of job_state: a string with its length, the protocol, the time, and the next id.
_HEAD = struct.Struct(">21sHqI")
_MARK = b"\0\0\0\x11PROTOCOL_VERSION\0"
_KEPT_STARTS = 100


def prepare(state: pathlib.Path) -> None:
    """`state` is the bridge's folder, which is beside slurmctld's."""
    queue, times = state.with_name("slurmctld"), starts(state)
    # A slurmctld that keeps failing before it has served must not use the ids up.
    if not times or queue.stat().st_mtime_ns != _record(state).get("saved"):
        with contextlib.suppress(FileNotFoundError):
            _skip_ids(queue / "job_state")
    note_start(state, time.time(), saved=queue.stat().st_mtime_ns)


def note_start(state: pathlib.Path, moment: float, **more: int) -> None:
    stop, record = state / LAST_STOP, _record(state)
    clean = stop.exists() and stop.read_text().strip() == "success"
    # A power cut writes no such file, so an old one must not stay.
    stop.unlink(missing_ok=True)
    for name in ("starts", "clean") if clean else ("starts",):
        record[name] = [*record.get(name, []), moment][-_KEPT_STARTS:]
    durable.write(state / "starts.json", json.dumps({**record, "version": 1, **more}))


def starts(state: pathlib.Path) -> list[float]:
    """When slurmctld was last started, the oldest first."""
    return list(_record(state).get("starts", []))


def crashes(state: pathlib.Path) -> list[float]:
    """Those of the starts that followed no clean stop."""
    record = _record(state)
    return [moment for moment in record.get("starts", []) if moment not in record.get("clean", [])]


def _record(state: pathlib.Path) -> dict[str, Any]:
    file = state / "starts.json"
    return dict(json.loads(file.read_text())) if file.exists() else {}


def _skip_ids(path: pathlib.Path) -> None:
    descriptor = os.open(path, os.O_RDWR | os.O_NOFOLLOW | os.O_SYNC)
    with os.fdopen(descriptor, "r+b", buffering=0) as file:
        head = file.read(_HEAD.size)
        if len(head) < _HEAD.size or not head.startswith(_MARK):
            print(f"{path} has an unknown format, so job ids may be used twice.", file=sys.stderr)
            return
        *rest, next_id = _HEAD.unpack(head)
        # Slurm takes a counter above MaxJobId as the time to start again from FirstJobId.
        os.pwrite(file.fileno(), _HEAD.pack(*rest, next_id + SKIPPED_IDS), 0)


if __name__ == "__main__":
    prepare(pathlib.Path(sys.argv[1]))
