"""Finds the files of a container's log, each of which is named for the offset of its start."""

from __future__ import annotations

import contextlib
import os

from slurm_bridge.runner import formats, freshness


def segments(log: str) -> list[int]:
    folder, name = os.path.split(log)
    suffixes = []
    with contextlib.suppress(OSError):
        parts = (entry.rpartition(".") for entry in freshness.names_in(folder))
        suffixes = [suffix for stem, _, suffix in parts if stem == name]
    return sorted({0, *(int(s) for s in suffixes if s.isdecimal() and len(s) < 19)})


def length(log: str) -> int:
    """Of all that has been written, also to files that have since been dropped."""
    start = segments(log)[-1]
    path = formats.segment_path(log, start)
    with contextlib.suppress(OSError):
        freshness.notice(path)
        freshness.renew(path)
        return start + os.stat(path).st_size
    return start
