"""Takes a claim's traces off the host, then looks again to verify that they are gone."""

from __future__ import annotations

import contextlib
import os
import pathlib
import re
import signal
import sys
import time
from typing import Any

from capi_provider.agent import claims, facts, footprint, system
from capi_provider.agent.changes import Journal

_FIRST_USER = 1000
_KILL_SECONDS = 10
_CONTAINER_GROUP = re.compile(r"/(kubepods|k8s\.io)")
_SERVICE_GROUP = re.compile(r"/system\.slice/(?!slurm|ssh|cron|atd)[^/\n]+\.service")
# The system mounts and unmounts below these by itself.
_SYSTEM_MOUNTS = ("/proc", "/sys", "/run/user", "/run/credentials", "/snap", "/var/lib/docker")
_CTR = ("ctr", "--namespace=k8s.io")
_MESH = pathlib.Path("/var/lib/sluice/mesh/program.pyz")


def request(claim: str, *, force: bool) -> dict[str, Any]:
    with claims.lock("claim"):
        if facts.claim_id() == claim:
            # The last guard of running jobs, for when Slurm's own drain was bypassed.
            if not force and facts.has_jobs():
                return {"state": "busy", "cause": "Slurm jobs still run on the host"}
            residue = Cleaner(system.load(claims.BASELINE), Journal(claims.FOLDER)).clean()
            if residue and not force:
                return {"state": "dirty", "residue": residue}
        # The tunnels are set up before the bootstrap, so there may be no claim on record.
        if facts.claim_id() in (None, claim) and (residue := _leave_mesh()) and not force:
            return {"state": "dirty", "residue": residue}
        claims.end(claim)
        return {"state": "foreign" if facts.claim_id() or facts.schedulers() else "clean"}


def _leave_mesh() -> list[str]:
    """Last, as unmounting may need the tunnels. The program verifies its own removal."""
    if not _MESH.exists():
        return []
    done = system.run(sys.executable, "-I", str(_MESH), "leave")
    return [f"WireGuard ({done.stderr.strip()[-200:]})"] if done.returncode else []


class Cleaner:
    def __init__(self, baseline: dict[str, Any], journal: Journal) -> None:
        self._baseline = baseline
        self._journal = journal
        self._units = [claims.BOOTSTRAP_UNIT, *journal.units(), *baseline["units"]]
        self._own_mounts = journal.mount_points()

    def clean(self) -> list[str]:
        """Return what remains."""
        system.run("systemctl", "stop", claims.BOOTSTRAP_UNIT)
        containers = self._remove_containers()
        self._stop_units()
        self._kill_processes()
        for mount in reversed(self._mounts()):
            system.run("umount", "--", mount, timeout=30)
        for path in self._files():
            with contextlib.suppress(OSError):
                system.remove(path)
        changes = self._journal.undo()
        system.run("systemctl", "daemon-reload")
        self._restart_units()
        return [
            *(f"container {name[:12]}" for name in containers),
            *(f"service {name}" for name in self._new_units("active")),
            *(f"process {process.pid} ({process.name})" for process in self._processes()),
            *(f"mount {path}" for path in self._mounts()),
            *(f"file {path}" for path in self._files()),
            *(f"change to {change}" for change in changes),
        ]

    def _new_units(self, state: str) -> list[str]:
        before = self._baseline["units"]
        now = system.unit_states(self._units)
        return [n for n in self._units if now[n][state] and not before.get(n, {}).get(state)]

    def _stop_units(self) -> None:
        if enabled := self._new_units("enabled"):
            # By their links alone: the SysV helper that `systemctl disable` runs takes seconds.
            system.run(
                "env", "SYSTEMCTL_SKIP_SYSV=1", "systemctl", "disable", "--no-reload", *enabled
            )
        # Those that ran before hold the claim's keys in memory, so they stop too.
        states = system.unit_states(self._units)
        keep = {"containerd.service"} - set(self._new_units("active"))
        if active := [name for name in self._units if states[name]["active"] and name not in keep]:
            system.run("systemctl", "stop", "--", *active)
        system.run("systemctl", "reset-failed", "--", *self._units)

    def _restart_units(self) -> None:
        if before := [name for name, was in self._baseline["units"].items() if was["active"]]:
            system.run("systemctl", "start", "--no-block", "--", *before)

    def _remove_containers(self) -> list[str]:
        """Return those that remain. Images stay, so that the next start is quick."""
        if not pathlib.Path("/var/lib/kubelet/pods").exists():
            return []
        system.run("systemctl", "stop", "kubelet.service")
        if system.run("systemctl", "start", "containerd.service").returncode:
            return []
        if tasks := system.run(*_CTR, "tasks", "list", "--quiet").stdout.split():
            system.run(*_CTR, "tasks", "delete", "--force", *tasks)
        if names := system.run(*_CTR, "containers", "list", "--quiet").stdout.split():
            system.run(*_CTR, "containers", "delete", *names)
            # Its CRI plugin remembers the pods until it restarts.
            if self._baseline["units"]["containerd.service"]["active"]:
                system.run("systemctl", "restart", "containerd.service")
        return system.run(*_CTR, "containers", "list", "--quiet").stdout.split()

    def _processes(self) -> list[system.Process]:
        known = set(self._baseline["processes"])
        operator = int(os.environ.get("SUDO_UID", 0))
        found = []
        for process in system.processes():
            of_user = process.uid >= _FIRST_USER and not _SERVICE_GROUP.search(process.cgroups)
            of_login = process.uid == operator and "slurm" not in process.cgroups
            of_scheduler = _CONTAINER_GROUP.search(process.cgroups) or (
                process.name == "slurmstepd" and process.uid == 0
            )
            if process.identity not in known and (of_scheduler or (of_user and not of_login)):
                found.append(process)
        return found

    def _kill_processes(self) -> None:
        deadline = time.monotonic() + _KILL_SECONDS
        while (doomed := self._processes()) and time.monotonic() < deadline:
            for process in doomed:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(process.pid, signal.SIGKILL)
            time.sleep(0.02)

    def _mounts(self) -> list[str]:
        """Mounts that are new, but for those that the admin's fstab or an automounter made."""
        mounts = system.mounts()
        listed = system.run("findmnt", "--fstab", "--noheadings", "--output=TARGET").stdout
        kept = {*self._baseline["mounts"], *listed.splitlines()} - set(self._own_mounts)
        automatic = [*_SYSTEM_MOUNTS, *(m.path for m in mounts if m.type == "autofs")]
        return [
            mount.path
            for mount in mounts
            if mount.path not in kept and not any(system.is_below(mount.path, a) for a in automatic)
        ]

    def _files(self) -> list[pathlib.Path]:
        return list(footprint.entries(set(self._baseline["entries"])))
