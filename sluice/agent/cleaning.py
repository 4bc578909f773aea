"""Takes a claim's traces off the host, then looks again to verify that they are gone.

Only what `ownership` ties to the claim is removed. Whatever else is new is left, and is listed.
"""

from __future__ import annotations

import contextlib
import functools
import os
import pathlib
import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from sluice.agent import (
    claims,
    facts,
    kubernetes,
    leftovers,
    ownership,
    pod_network,
    scratch,
    slurm,
    system,
    traces,
    undo_scripts,
)
from sluice.agent.traces import Trace

# How many items of each list the manager is told. The record on the host has all.
LISTED = 100
RECORD = claims.FOLDER.parent / "last-cleaning.json"

_KILL_SECONDS = 10
_MESH = pathlib.Path("/var/lib/sluice/mesh/program.pyz")
_RECORD_VERSION = 1
_INSTALLERS = ("dpkg", "apt-get", "apt", "dnf", "yum", "rpm")


def request(claim: str, *, force: bool, roles: str = "") -> dict[str, Any]:
    """While the admin's `roles` are "due", the claim stays. The manager runs them and asks anew."""
    with claims.lock("claim"):
        record = system.load(RECORD, {})
        if record.get("claim") != claim:
            record = {"version": _RECORD_VERSION, "claim": claim, "removed": [], "left": []}
        residue: list[str] = []
        if facts.claim_id() == claim:
            # Not even by force: the two clusters may share munge, containerd and their folders.
            if others := ownership.strangers():
                return {"state": "inUse", "schedulers": others}
            # The last guard of running jobs, for when Slurm's own drain was bypassed.
            if not force and facts.has_jobs():
                return {"state": "busy", "cause": "Slurm jobs still run on the host"}
            cleaner = Cleaner(claim)
            if not force and cleaner.installs_packages():
                return {"state": "busy", "cause": "Packages are still being installed on the host"}
            residue = cleaner.clean(force=force)
            removed = dict.fromkeys([*record["removed"], *cleaner.removed])
            record.update(removed=list(removed), left=cleaner.left())
            system.save(RECORD, record)
            if roles == "due" and not residue:
                if others := facts.schedulers():
                    return {**_summary(record), "state": "inUse", "schedulers": others}
                return {**_summary(record), "state": "rolesDue", "python": sys.executable}
        # The tunnels are set up before the bootstrap, so there may be no claim on record.
        if facts.claim_id() in (None, claim) and (force or not residue):
            residue += _leave_mesh()
        if residue and not force:
            return {**_summary(record), "state": "dirty", "residue": residue}
        claims.end(claim)
        is_free = not (facts.claim_id() or facts.schedulers())
        return {**_summary(record), "state": "clean" if is_free else "foreign"}


def _summary(record: dict[str, Any]) -> dict[str, Any]:
    lists = {name: record[name] for name in ("removed", "left")}
    counts = {f"{name}Count": len(items) for name, items in lists.items()}
    return {**{name: items[:LISTED] for name, items in lists.items()}, **counts}


def preview() -> dict[str, Any]:
    """What a cleaning would do now. It changes nothing."""
    with claims.lock("claim"):
        claim = facts.claim_id()
        if claim is None:
            return {"claim": None}
        cleaner = Cleaner(claim)
        mesh = ["WireGuard's tunnels"] if _MESH.exists() else []
        found = list(cleaner.remaining())
        paths = {trace.path for trace in found if trace.name.startswith("file ")}
        # A folder stands for all that it holds.
        names = (t.name for t in found if paths.isdisjoint(map(str, pathlib.Path(t.path).parents)))
        return {
            "claim": claim,
            "removed": [*dict.fromkeys(names), *mesh],
            "left": cleaner.left(),
            "waitsFor": ownership.strangers() or (["Slurm jobs"] if facts.has_jobs() else []),
        }


def _leave_mesh() -> list[str]:
    """Last, as unmounting may need the tunnels. The program verifies its own removal."""
    if not _MESH.exists():
        return []
    done = system.run(sys.executable, "-I", str(_MESH), "leave")
    return [f"WireGuard ({done.stderr.strip()[-200:]})"] if done.returncode else []


class Cleaner:
    def __init__(self, claim: str) -> None:
        self.removed: list[str] = []
        self._claim, self._owned = claim, ownership.Ownership()
        self._before, self._journal = self._owned.before, self._owned.journal
        self._causes: dict[str, str] = {}
        slurm.settle(self._journal, is_slurm=self._owned.is_slurm)

    def installs_packages(self) -> bool:
        """To end that would leave the package database broken."""
        own = (p for p in system.processes() if claims.BOOTSTRAP_UNIT in p.units)
        return any(process.name in _INSTALLERS for process in own)

    def clean(self, *, force: bool) -> list[str]:
        """Return what remains."""
        self._owned.save()
        containers = self._remove_containers()
        self._stop_units()
        self._kill_processes()
        self._remove(self._scripts())
        # A script that failed will need the claim's files for its next try.
        if force or not any(self._scripts()):
            for step in self._steps():
                self._remove(step())
            self._keep_backups()
        system.run("systemctl", "daemon-reload")
        remaining = [*containers, *self._others()]
        if before := [unit for unit in self._units() if self._before.was(unit, "active")]:
            system.run("systemctl", "start", "--no-block", "--", *before)
        self._owned.note_survivors()
        names = dict.fromkeys(trace.name for trace in remaining)
        self.removed = [name for name in self.removed if name not in names]
        return [f"{n} ({self._causes[n]})" if n in self._causes else n for n in names]

    def remaining(self) -> Iterator[Trace]:
        if self._owned.is_kubernetes:
            yield from kubernetes.containers()
        yield from self._others()

    def _others(self) -> Iterator[Trace]:
        """All but the containers, which show only while containerd runs."""
        for unit, states in system.unit_states(self._units()).items():
            if self._before.differs(unit, states):
                yield Trace(f"service {unit}", tuple)
        for step in (self._processes, self._scripts, *self._steps()):
            yield from step()

    def left(self) -> list[str]:
        doomed = {trace.path for step in self._steps() for trace in step() if trace.path}
        return leftovers.of(self._owned, self._claim, doomed)

    def _steps(self) -> list[Callable[[], Iterable[Trace]]]:
        return [self._mounts, self._scratch, self._state, self._journal.traces]

    def _remove(self, found: Iterable[Trace]) -> None:
        for trace in found:
            try:
                trace.remove()
                self.removed.append(trace.name)
            # A user can nest folders more deeply than Python recurses.
            except (OSError, RecursionError) as error:
                self._causes[trace.name] = getattr(error, "strerror", None) or str(error)

    def _units(self) -> list[str]:
        shared = {kubernetes.CONTAINERD} if kubernetes.is_containerd_shared() else set()
        units = self._owned.units - shared
        return sorted(unit for unit in units if "@." not in unit)

    def _remove_containers(self) -> list[Trace]:
        """Return those that remain."""
        system.run("systemctl", "stop", claims.BOOTSTRAP_UNIT)
        if not self._owned.is_kubernetes:
            return []
        self._stop([kubernetes.KUBELET])
        if system.run("systemctl", "start", kubernetes.CONTAINERD).returncode:
            return []
        self._remove(kubernetes.containers())
        return list(kubernetes.containers())

    def _stop_units(self) -> None:
        """Those that ran before stop too: they hold the claim's keys and pods in memory."""
        states = system.unit_states(self._units())
        enabled = [u for u in states if states[u]["enabled"] and not self._before.was(u, "enabled")]
        if enabled:
            # By their links alone: the SysV helper that `systemctl disable` runs takes seconds.
            system.run(
                "env", "SYSTEMCTL_SKIP_SYSV=1", "systemctl", "disable", "--no-reload", *enabled
            )
        self._stop(list(states))
        system.run("systemctl", "reset-failed", "--", *states)

    def _stop(self, units: list[str]) -> None:
        if active := [unit for unit, is_ in system.unit_states(units).items() if is_["active"]]:
            system.run("systemctl", "stop", "--", *active)
            self.removed += [f"service {u}" for u in active if not self._before.was(u, "active")]

    def _processes(self) -> Iterator[Trace]:
        for process in system.processes():
            if process.identity not in self._before.processes and self._owned.holds(process):
                yield Trace(leftovers.name_of(process), functools.partial(_kill, process.pid))

    def _kill_processes(self) -> None:
        deadline = time.monotonic() + _KILL_SECONDS
        while (doomed := list(self._processes())) and time.monotonic() < deadline:
            self._remove(doomed)
            time.sleep(0.02)

    def _scripts(self) -> Iterator[Trace]:
        for script in self._before.written_since(str(undo_scripts.FOLDER)):
            yield Trace(f"what {script} undoes", functools.partial(self._run_script, script))

    def _run_script(self, script: pathlib.Path) -> None:
        self.removed += system.require("sh", str(script)).splitlines()
        script.unlink()

    def _mounts(self) -> Iterator[Trace]:
        for mount in reversed(system.mounts()):
            if self._owned.is_mounted(mount):
                unmount = ("timeout", "30", "umount", "--no-canonicalize", "--", mount.path)
                yield traces.command(f"mount {mount.path}", *unmount, path=mount.path)

    def _scratch(self) -> Iterator[Trace]:
        # An account that a service runs as, such as postgres, keeps that service's files there.
        others = (p for p in system.processes() if not self._owned.holds(p))
        serving = {p.uid for p in others if ownership.is_service(p) and p.unit.endswith(".service")}
        yield from scratch.files(self._owned.accounts, self._before, serving)
        yield from scratch.shared_memory(self._owned.accounts - serving, self._before)

    def _state(self) -> Iterator[Trace]:
        yield from map(traces.file, self._before.written_since(ownership.SENTINELS))
        if self._owned.is_slurm:
            yield from slurm.files(self._claim, self._before)
        if self._owned.is_kubernetes:
            yield from pod_network.state(self._before)
            yield from kubernetes.files(self._before)

    def _keep_backups(self) -> None:
        """The only copy of what a file held before the claim must not go with the journal."""
        for path, _, backup in self._journal.left():
            if backup:
                claims.keep(backup, leftovers.kept_copy(self._claim, path), move=False)


def _kill(pid: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)
