"""Describes the host. The SSH check sends this file alone, so it imports no other."""

from __future__ import annotations

import contextlib
import json
import os
import pathlib
import platform
import socket
import uuid
from typing import Any

CLAIM_FILE = pathlib.Path("/var/lib/sluice/claim/claim.json")
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def gather() -> dict[str, Any]:
    return {
        "hostname": socket.gethostname().split(".")[0],
        "os": _release(),
        "architecture": architecture(),
        "cpus": os.cpu_count(),
        "memoryMiB": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20,
        "python": platform.python_version(),
        "claimID": claim_id(),
        "bootID": pathlib.Path("/proc/sys/kernel/random/boot_id").read_text().strip(),
        "systemUUID": _system_uuid(),
        "systemd": pathlib.Path("/run/systemd/system").is_dir(),
        "schedulers": schedulers(),
        "jobs": has_jobs(),
    }


def architecture() -> str:
    return _ARCHITECTURES.get(platform.machine(), platform.machine())


def claim_id() -> str | None:
    try:
        return str(json.loads(CLAIM_FILE.read_text())["id"])
    except FileNotFoundError:
        return None


def schedulers() -> list[str]:
    """The daemons that show the host to be serving some cluster already."""
    running = set()
    for name in pathlib.Path("/proc").glob("[0-9]*/comm"):
        with contextlib.suppress(OSError):
            if name.stat().st_uid == 0 or name.read_text() == "slurmctld\n":
                running.add(name.read_text().strip())
    # Packages start these daemons before they have any configuration.
    slurm = any(map(os.path.exists, ("/etc/slurm/slurm.conf", "/run/slurm/conf/slurm.conf")))
    found = running & {"slurmd", "slurmctld", "slurmstepd"} if slurm else set()
    if pathlib.Path("/etc/kubernetes/kubelet.conf").exists():
        found.add("kubelet")
    return sorted(found)


def has_jobs() -> bool:
    for process in pathlib.Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "comm").read_bytes() != b"slurmstepd\n":
                continue
            status, command = ((process / name).read_bytes() for name in ("status", "cmdline"))
            # A zombie has no command. With cgroup v2, one sleeps for ever to hold the scope open.
            if b"\nUid:\t0\t" in status and command and b"infinity" not in command:
                return True
    return False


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
