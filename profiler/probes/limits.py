"""What this process's cgroups allow it, in both versions."""

from __future__ import annotations

import math
import posixpath
from collections.abc import Iterator

from profiler.machines import Machine
from profiler.probes import processor


def cpus(machine: Machine) -> float:
    """The tightest quota, which is infinite if there is none."""
    quotas = [math.inf]
    for folder in _groups(machine, "cpu"):
        old = (machine.optional(f"{folder}/cpu.cfs_{name}_us") for name in ("quota", "period"))
        words = machine.optional(f"{folder}/cpu.max").split() or list(old)
        if len(words) == 2 and all(word.isdecimal() and int(word) for word in words):
            quotas.append(int(words[0]) / int(words[1]))
    return min(quotas)


def spare_bytes(machine: Machine) -> int:
    spare = [processor.meminfo_bytes(machine, "MemAvailable")]
    for folder in _groups(machine, "memory"):
        for limit, used in (("max", "current"), ("limit_in_bytes", "usage_in_bytes")):
            texts = [machine.optional(f"{folder}/memory.{name}") for name in (limit, used)]
            if all(map(str.isdecimal, texts)):
                # Usage includes file pages, which the kernel would give up.
                stat = machine.fields(f"{folder}/memory.stat", None)
                cached = stat.get("total_inactive_file") or stat.get("inactive_file") or 0
                spare.append(int(texts[0]) - int(texts[1]) + int(cached))
    return min(spare)


def _groups(machine: Machine, controller: str) -> Iterator[str]:
    """Each of this process's groups, and those above it."""
    for line in machine.optional("proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            parts = path.strip("/").split("/")
            mount = f"sys/fs/cgroup/{controller if controllers else ''}"
            yield from (posixpath.join(mount, *parts[:depth]) for depth in range(len(parts) + 1))
