"""What a container finds in /sys/fs/cgroup: its own limits, by which programs size themselves.

They are plain files, as a container has no cgroup of its own, and some sites give jobs none.
"""

from __future__ import annotations

import contextlib
import os

TARGET = "/sys/fs/cgroup"
_PERIOD = 100_000


class Limits:
    def __init__(self, folder: str, memory_bytes: int, cpus: float) -> None:
        self._memory = memory_bytes
        with open("/proc/self/cgroup") as file:
            rows = [line.rstrip("\n").split(":", 2)[1:] for line in file]
        names = {name for row in rows if "=" not in row[0] for name in (row[0], *row[0].split(","))}
        # In the node's version of cgroups, as programs tell that from /proc.
        self._legacy = "memory" in names
        self._folder = f"{folder}/memory" if self._legacy else folder
        os.makedirs(self._folder)
        self._write(self._settings(max(1000, round(cpus * _PERIOD))) | self._usage(0, 0))
        links = {f"{folder}/{name}": "memory" for name in names if self._legacy}
        # Some look at the top, and others below it, at their cgroup's path.
        links |= {f"{self._folder}/{part}": "." for _, path in rows for part in path.split("/")}
        for link, target in links.items():
            with contextlib.suppress(FileExistsError):
                os.symlink(target, link)

    def show_usage(self, memory_bytes: int, cpu_seconds: float) -> None:
        with contextlib.suppress(OSError):
            self._write(self._usage(memory_bytes, cpu_seconds))

    def _settings(self, quota: int) -> dict[str, object]:
        cores = ",".join(map(str, sorted(os.sched_getaffinity(0))))
        if self._legacy:
            return {
                "memory.limit_in_bytes": self._memory,
                "memory.memsw.limit_in_bytes": self._memory,
                "cpu.cfs_quota_us": quota,
                "cpu.cfs_period_us": _PERIOD,
                "cpu.shares": 1024,
                "cpuset.cpus": cores,
            }
        return {
            "cgroup.controllers": "cpuset cpu memory",
            "memory.max": self._memory,
            "memory.high": "max",
            "memory.swap.max": 0,
            "cpu.max": f"{quota} {_PERIOD}",
            "cpu.weight": 100,
            "cpuset.cpus.effective": cores,
        }

    def _usage(self, used: int, seconds: float) -> dict[str, object]:
        if self._legacy:
            figures = f"total_rss {used}\ntotal_inactive_file 0\ntotal_active_file 0"
            return {
                "memory.usage_in_bytes": used,
                "memory.stat": f"hierarchical_memory_limit {self._memory}\n{figures}",
                "cpuacct.usage": round(seconds * 1e9),
            }
        return {
            "memory.current": used,
            "memory.stat": f"anon {used}\nfile 0\ninactive_file 0\nactive_file 0",
            "cpu.stat": f"usage_usec {round(seconds * 1e6)}",
        }

    def _write(self, files: dict[str, object]) -> None:
        for name, value in files.items():
            with open(f"{self._folder}/.new", "w") as file:
                file.write(f"{value}\n")
            os.replace(file.name, f"{self._folder}/{name}")
