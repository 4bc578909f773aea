"""Counters of trouble, which later rounds turn into incidents."""

from __future__ import annotations

import re
import subprocess

from profiler import values
from profiler.machines import Machine
from profiler.probes import work
from profiler.values import Json

_SERVICES = ("slurmd", "slurmctld", "slurmdbd", "munge", "kubelet", "containerd")


def boot(machine: Machine) -> Json:
    return values.measured(machine.text("proc/sys/kernel/random/boot_id"))


def oom_kills(machine: Machine) -> Json:
    found = re.search(r"^oom_kill (\d+)$", machine.text("proc/vmstat"), re.MULTILINE)
    if found is None:
        raise ValueError("/proc/vmstat does not count OOM kills")
    return values.measured(int(found[1]))


def restarts(machine: Machine) -> Json:
    """Those that systemd made after a crash, and not those that someone asked for."""
    if not machine.live or machine != Machine():
        raise ValueError("systemd can be asked only on the machine itself")
    command = ["systemctl", "show", "--property=NRestarts", *_SERVICES]
    try:
        output = subprocess.run(command, capture_output=True, text=True, timeout=5).stdout
    except (OSError, subprocess.TimeoutExpired):
        output = ""
    if counts := re.findall(r"^NRestarts=(\d+)$", output, re.MULTILINE):
        return values.measured(sum(map(int, counts)))
    raise ValueError("systemd does not answer")


def contention(machine: Machine) -> Json:
    found = re.search(r"^some .*avg300=(\d+\.\d+)", machine.text("proc/pressure/cpu"), re.MULTILINE)
    if found is None:
        raise ValueError("/proc/pressure/cpu has no average")
    if not work.has_jobs(machine):
        raise ValueError("no job or pod is running")
    return values.measured(round(float(found[1])), "of five minutes in which a task awaited a CPU")
