"""Tells whether the machine has work, which no benchmark may disturb."""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import time
from collections.abc import Iterator
from typing import NamedTuple

from profiler.machines import Machine

_CONTROL_PLANES = ("slurmctld", "kube-apiserver", "etcd", "k3s-server")
# Every Node has pods of these namespaces, so they count only by the CPU time that they use.
# Of a folder NAMESPACE_POD_UID. Helm can put the gateways in any namespace.
_SYSTEM_POD = re.compile(r"kube-system_|sluice-system_|[^_]+_sluice-gateway-")
_POD = re.compile(r"[-/]pod([0-9a-f][-_0-9a-f]{31,35})")
_AGENT_LOCKS = ("run/sluice/claim.lock", "run/sluice/bootstrap.lock")
_SAMPLE_SECONDS = 0.2


class _Process(NamedTuple):
    pid: str
    name: str
    ticks: int


def owner(machine: Machine) -> str:
    """Whom the machine is working for just now, if anyone."""
    if any(_is_locked(machine, lock) for lock in _AGENT_LOCKS):
        return "is being bootstrapped or cleaned"
    processes = list(_processes(machine))
    if workload := _workload(machine, processes):
        return workload
    return "runs a control plane" if any(p.name in _CONTROL_PLANES for p in processes) else ""


def has_jobs(machine: Machine) -> bool:
    return bool(_workload(machine, list(_processes(machine))))


def obstacle(machine: Machine) -> str:
    """As `owner`, but it also takes a moment to see whether anything else is computing."""
    if found := owner(machine):
        return found
    # With hidepid, as on many clusters, a machine that is full of jobs looks idle.
    if not machine.optional("proc/1/stat"):
        return "hides other users' processes"
    before, began = {p.pid: p.ticks for p in _processes(machine)}, time.monotonic()
    time.sleep(_SAMPLE_SECONDS)
    # In a pod, that is not the id which this process knows itself by.
    own = machine.path("proc/self").resolve().name
    others = (p for p in _processes(machine) if p.pid != own)
    ticks = sum(p.ticks - before.get(p.pid, 0) for p in others)
    cpus = ticks / os.sysconf("SC_CLK_TCK") / (time.monotonic() - began)
    return "is busy with other processes" if cpus > max(0.3, 0.01 * (os.cpu_count() or 1)) else ""


def _workload(machine: Machine, processes: list[_Process]) -> str:
    folders = [name.rpartition("/")[2] for name in machine.glob("var/log/pods/*")]
    system = {folder.rpartition("_")[2] for folder in folders if _SYSTEM_POD.match(folder)}
    for pid, name, _ in processes:
        # With cgroup v2, one slurmstepd sleeps for ever to hold the scope open.
        if name == "slurmstepd" and "infinity" not in machine.optional(f"proc/{pid}/cmdline"):
            return "runs a Slurm job"
        pod = _POD.search(machine.optional(f"proc/{pid}/cgroup"))
        if pod and pod[1].replace("_", "-") not in system:
            return "runs a pod"
    return ""


def _processes(machine: Machine) -> Iterator[_Process]:
    for pid in filter(str.isdecimal, machine.entries("proc")):
        head, _, tail = machine.optional(f"proc/{pid}/stat").rpartition(") ")
        fields = tail.split()
        if len(fields) > 12 and fields[0] != "Z":
            yield _Process(pid, head.partition("(")[2], int(fields[11]) + int(fields[12]))


def _is_locked(machine: Machine, name: str) -> bool:
    with contextlib.suppress(FileNotFoundError, PermissionError), machine.path(name).open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
