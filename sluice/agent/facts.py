"""Describes the host. The SSH check sends this file alone, so it imports no other."""

from __future__ import annotations

import contextlib
import json
import os
import pathlib
import platform
import re
import socket
import time
import uuid
from typing import Any

CLAIM_FILE = pathlib.Path("/var/lib/sluice/claim/claim.json")
_KUBELET_LOGIN = pathlib.Path("/etc/kubernetes/kubelet.conf")
KUBELETS = ("kubelet", "kubelite", "k3s", "rke2", "k0s")
_SLURM = ("slurmd", "slurmstepd", "slurmctld", "slurmdbd", "sackd")
_OTHERS = ("pbs_mom", "sge_execd", "sbatchd", "condor_startd")
_DAEMONS = re.compile(f"({'|'.join(KUBELETS + _SLURM + _OTHERS)})(-wlm|-server|-agent)?")
_PODS = re.compile(r"/(kubepods|k8s\.io)")
_FAILING_SECONDS = 2
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def gather() -> dict[str, Any]:
    return {
        "hostname": socket.gethostname().split(".")[0],
        "fullHostname": socket.gethostname(),
        "os": _release(),
        "architecture": architecture(),
        "cpus": os.cpu_count(),
        "memoryMiB": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20,
        "python": platform.python_version(),
        "claimID": claim_id(),
        "bootID": boot_id(),
        "systemUUID": _system_uuid(),
        "systemd": pathlib.Path("/run/systemd/system").is_dir(),
        "schedulers": schedulers(),
        "jobs": has_jobs(),
    }


def architecture() -> str:
    return _ARCHITECTURES.get(platform.machine(), platform.machine())


def boot_id() -> str:
    return pathlib.Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def claim_id() -> str | None:
    try:
        return str(json.loads(CLAIM_FILE.read_text())["id"])
    except FileNotFoundError:
        return None


def schedulers() -> list[str]:
    """What shows the host to be serving some cluster, wherever that keeps its files."""
    found = set(lasting(scan()).values())
    # A kubelet that is stopped for the moment still belongs to its cluster.
    if _KUBELET_LOGIN.exists():
        found.add("kubelet")
    return sorted(found)


def lasting(found: dict[int, str]) -> dict[int, str]:
    """Packages leave a daemon with no configuration starting, and failing, every few seconds."""
    if found and (age := max(map(_age, found))) < _FAILING_SECONDS:
        time.sleep(_FAILING_SECONDS - age)
        return {pid: name for pid, name in scan().items() if pid in found}
    return found


def has_jobs() -> bool:
    for pid, name in scan().items():
        with contextlib.suppress(OSError):
            # With cgroup v2, one sleeps for ever to hold the scope open.
            is_step = name == "slurmstepd" and "infinity\0" not in _read(pid, "cmdline")
            if is_step and "\nUid:\t0\t" in _read(pid, "status"):
                return True
    return False


def is_pod(cgroups: str) -> bool:
    # The host may itself be in a pod.
    return bool(_PODS.search(cgroups) and not _PODS.search(_read(1, "cgroup")))


def scan() -> dict[int, str]:
    """The schedulers' processes, by id. A pod counts, as it outlives a kubelet that is stopped."""
    found = {}
    for pid in (int(folder.name) for folder in pathlib.Path("/proc").glob("[0-9]*")):
        with contextlib.suppress(OSError):
            daemon = _DAEMONS.fullmatch(_read(pid, "comm").strip())
            if (daemon or is_pod(_read(pid, "cgroup"))) and _stat(pid)[0] != "Z":
                found[pid] = daemon[1] if daemon else "pods"
    return found


def _age(pid: int) -> float:
    try:
        started = int(_stat(pid)[19]) / os.sysconf("SC_CLK_TCK")
    except OSError:
        return 0
    return max(0, time.clock_gettime(time.CLOCK_BOOTTIME) - started)


def _stat(pid: int) -> list[str]:
    return _read(pid, "stat").rpartition(") ")[2].split()


def _read(pid: int, name: str) -> str:
    return pathlib.Path(f"/proc/{pid}/{name}").read_text(errors="replace")


def _system_uuid() -> str | None:
    """Where the firmware gives none, the machine id, which systemd takes from a hypervisor's."""
    for path in ("/sys/class/dmi/id/product_uuid", "/etc/machine-id"):
        with contextlib.suppress(OSError, ValueError):
            return str(uuid.UUID(pathlib.Path(path).read_text().strip()))
    return None


def _release() -> str:
    with contextlib.suppress(OSError):
        for line in pathlib.Path("/etc/os-release").read_text().splitlines():
            if line.startswith("PRETTY_NAME="):
                return line.partition("=")[2].strip('"')
    return platform.system()


if __name__ == "__main__":
    print(json.dumps(gather()))
