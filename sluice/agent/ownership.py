"""Which of a host's units, processes, accounts and mounts can be tied to its claim."""

from __future__ import annotations

import os
import pathlib
import re

from sluice.agent import (
    claims,
    facts,
    kubernetes,
    pod_network,
    scratch,
    slurm,
    system,
    undo_scripts,
)
from sluice.agent.baseline import Baseline
from sluice.agent.changes import Journal

# Each holds whatever people start through it, so being in one says nothing about a process.
_LOGINS = re.compile(r"user\.slice|(sshd?(@.*)?|crond?|atd)\.service")
SENTINELS = "/run/cluster-api"

_KNOWN_UNITS = (*kubernetes.UNITS, *slurm.UNITS)
_FOLDERS = (
    *kubernetes.FOLDERS,
    *pod_network.FOLDERS,
    *slurm.FOLDERS,
    SENTINELS,
    str(undo_scripts.FOLDER),
)
_UNIT_FILE = re.compile(r"/etc/systemd/system/([^/]+\.(?:service|socket|timer|path|mount))")
_RECORD = claims.FOLDER / "ownership.json"


def begin(claim: str) -> None:
    """Survey the host, and record the claim."""
    claims.prepare()
    processes = system.processes()
    folders = (path for path in map(pathlib.Path, _FOLDERS) if not system.obstacle(path))
    found = [*scratch.entries(), *(entry for path in folders for entry in system.entries(path))]
    survey = {
        "units": system.unit_states(_KNOWN_UNITS),
        "mounts": [mount.path for mount in system.mounts()],
        "processes": [process.identity for process in processes],
        "services": sorted({process.unit for process in processes}),
        "entries": [str(path) for path, _ in found],
        "interfaces": pod_network.interfaces(),
    }
    system.save(claims.BASELINE, survey)
    claims.begin(claim)


class Ownership:
    def __init__(self) -> None:
        self.journal, saved = Journal(claims.FOLDER), system.load(_RECORD, {})
        self.before = Baseline.load(saved.get("restored") or self.journal.replaced())
        written, created = self.journal.paths("file"), self.journal.created()
        self.is_slurm: bool = saved.get("slurm") or slurm.is_set_up_by(written)
        self.is_kubernetes: bool = saved.get("kubernetes") or kubernetes.is_set_up_by(written)
        self.units: set[str] = {
            claims.BOOTSTRAP_UNIT,
            *saved.get("units", ()),
            *(found[1] for found in map(_UNIT_FILE.fullmatch, created) if found),
            *(slurm.units_set_up_by(written) if self.is_slurm else ()),
            *(kubernetes.UNITS if self.is_kubernetes else ()),
        }
        # The cluster that the kubelet joined, and the schedulers that a cleaning could not end.
        self._authority: str | None = saved.get("authority")
        self._survivors: list[str] | None = saved.get("survivors")
        self.accounts: set[int] = {*saved.get("accounts", ()), *self._find_accounts()}
        # What root and the SSH account have made is as likely to be the admin's.
        self.accounts -= {0, int(os.environ.get("SUDO_UID", 0))}

    def save(self) -> None:
        """Before the evidence is cleaned away, for a cleaning that has to be repeated."""
        record = {
            "slurm": self.is_slurm,
            "kubernetes": self.is_kubernetes,
            "units": list(self.units),
            "accounts": list(self.accounts),
            "authority": self._authority,
            "survivors": self._survivors,
            "restored": list(self.before.restored),
        }
        system.save(_RECORD, record)

    def seal(self) -> None:
        """End a bootstrap. No scheduler ran at its start, so those that run now are its work."""
        self.journal.seal()
        now = system.unit_states(_KNOWN_UNITS)
        self.units.update(unit for unit in now if self.before.differs(unit, now[unit]))
        self._authority = kubernetes.authority()
        # Another provider's bootstrap, for k3s or RKE2 say, has units of other names.
        if not (self.is_slurm or self.is_kubernetes):
            kubelets = {pid: name for pid, name in facts.scan().items() if name in facts.KUBELETS}
            running = facts.lasting(kubelets)
            for process in (p for p in system.processes() if p.pid in running and is_service(p)):
                self.is_kubernetes = True
                self.units.update(unit for unit in process.units if unit.endswith(".service"))
        self.save()

    def note_survivors(self) -> None:
        """After a cleaning. Any scheduler that starts later is another's, whatever its unit."""
        running = facts.scan()
        self._survivors = [p.identity for p in system.processes() if p.pid in running]
        self.save()

    def has_rejoined(self) -> bool:
        """Whether somebody has made the host a node of another Kubernetes cluster."""
        return bool(self._authority) and kubernetes.authority() not in (None, self._authority)

    def holds_scheduler(self, process: system.Process) -> bool:
        if self._survivors is not None and process.identity not in self._survivors:
            return False
        # Without Sluice's settings, the same unit serves whichever cluster the admin has chosen.
        return self.holds(process) and not slurm.is_admins(process)

    def holds(self, process: system.Process) -> bool:
        templates = (re.sub(r"@.*\.", "@.", unit) for unit in process.units)
        # Docker's containers may be in containerd's cgroup too.
        in_unit = self.units.intersection([*process.units, *templates]) - {kubernetes.CONTAINERD}
        return bool(
            in_unit
            or (slurm.SLURMD in self.units and slurm.holds_job(process))
            or (self.is_kubernetes and kubernetes.holds_pod(process))
            or (process.uid in self.accounts and not is_service(process))
        )

    def is_mounted(self, mount: system.Mount) -> bool:
        if mount.path in self.journal.paths("mount"):
            return True
        owner = re.search(r"\buser_id=(\d+)", mount.options)
        # Those in /run/user go with their user's last session.
        by_account = owner and int(owner[1]) in self.accounts and "/run/user/" not in mount.path
        by_pod = self.is_kubernetes and kubernetes.is_volume(mount)
        return bool(by_account or by_pod) and mount.path not in self.before.mounts

    def _find_accounts(self) -> set[int]:
        made = map(system.account, self.journal.users())
        found = {account.pw_uid for account in made if account}
        if slurm.SLURMD in self.units:
            new = (p for p in system.processes() if p.identity not in self.before.processes)
            found |= slurm.accounts(self.before)
            found |= {process.uid for process in new if slurm.holds_job(process)}
        return found


def strangers() -> list[str]:
    """The schedulers that run on the host and are not its claim's."""
    if facts.claim_id() is None:
        return facts.schedulers()
    owned, running = Ownership(), facts.scan()
    if owned.has_rejoined():
        return ["kubelet"]
    others = [
        p.pid for p in system.processes() if p.pid in running and not owned.holds_scheduler(p)
    ]
    lasting = facts.lasting({pid: running[pid] for pid in others})
    return sorted(set(lasting.values()))


def is_service(process: system.Process) -> bool:
    """Whether the system runs it, as a service, a container or a guest, and not a person."""
    return bool(process.units) and not any(map(_LOGINS.fullmatch, process.units))
