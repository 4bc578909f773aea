"""Measures a container's processes. It reads /proc, as not every site gives jobs a cgroup."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable

_TICK = os.sysconf("SC_CLK_TCK")


def family(parents: Iterable[int], without: int = 0) -> list[int]:
    found = list(parents)
    for pid in found:
        with contextlib.suppress(OSError):
            for thread in os.listdir(f"/proc/{pid}/task"):
                children = map(int, _read(f"/proc/{pid}/task/{thread}/children").split())
                found += (child for child in children if child != without)
    return found


def cpu_seconds(pids: Iterable[int]) -> float:
    """With that of the children that they have waited for."""
    fields = (_read(f"/proc/{pid}/stat").rpartition(b")")[2].split()[11:15] for pid in pids)
    return sum(sum(map(int, times)) for times in fields) / _TICK


def resident_bytes(pids: Iterable[int]) -> int:
    """Quick, but it counts a page once for each process that shares it."""
    return _total(pids, "status", rb"Rss(?:Anon|Shmem)")


def proportional_bytes(pids: Iterable[int]) -> int:
    """Exact, but the kernel must walk every page. It is zero before Linux 5.3."""
    return _total(pids, "smaps_rollup", rb"Pss_(?:Anon|Shmem)")


def kills_for_memory() -> int:
    """How many processes the kernel has killed in this job's cgroup."""
    for line in os.fsdecode(_read("/proc/self/cgroup")).splitlines():
        _, controllers, path = line.split(":", 2)
        unified = f"/sys/fs/cgroup{path}/memory.events"
        file = f"/sys/fs/cgroup/memory{path}/memory.oom_control" if controllers else unified
        relevant = "/job_" in path and (not controllers or "memory" in controllers.split(","))
        if relevant and (found := re.search(rb"^oom_kill (\d+)", _read(file), re.MULTILINE)):
            return int(found[1])
    return 0


def _total(pids: Iterable[int], file: str, field: bytes) -> int:
    text = b"".join(_read(f"/proc/{pid}/{file}") for pid in pids)
    return 1024 * sum(map(int, re.findall(rb"^%s:\s+(\d+)" % field, text, re.MULTILINE)))


def _read(path: str) -> bytes:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return file.read()
    return b""
