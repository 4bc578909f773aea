"""Installs packages from the machine's own repositories, but never in the place of others."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Sequence

from sluice.agent import system, undo_scripts
from sluice.agent.slurm_setup import installations, nodes, releases
from sluice.agent.slurm_setup.orders import Order, Refusal, run

# For each program, its packages on Debian and on RHEL.
_PACKAGES = {
    "apptainer": ("apptainer", "apptainer"),
    "mariadb": ("mariadb-client-core", "mariadb"),
    "mariadb-install-db": ("mariadb-server-core mariadb-client-core", "mariadb-server"),
    "mount.nfs": ("nfs-common", "nfs-utils"),
    "munged": ("munge", "munge"),
    "sbatch": ("slurm-client", "slurm"),
    "slurmctld": ("slurmctld", "slurm-slurmctld"),
    "slurmd": ("slurmd", "slurm-slurmd"),
    "slurmdbd": ("slurmdbd slurm-wlm-mysql-plugin", "slurm-slurmdbd"),
}
_APT = ("apt-get", "install", "-qy", "--no-install-recommends", "-o", "DPkg::Lock::Timeout=300")
# An upgrade replaces Slurm's programs too.
_APT_LOSSES = re.compile(r"^Remv (\S+)|^Inst (\S*slurm\S*) \[", re.MULTILINE)
_DNF_LOSSES = re.compile(
    r"^ +replacing +(\S+)|^(?:Removing|Downgrading)[^\n]*:\n +(\S+)"
    r"|^Upgrading:\n(?: .*\n)*? +(slurm\S*)",
    re.MULTILINE,
)
_SLURM = re.compile(r"^(?:Inst)? +slurm\S* .*", re.MULTILINE)
_SECONDS = 1800


def check(programs: Sequence[str], order: Order) -> releases.Release | None:
    """Refuse unless they can be installed. Return the release of the Slurm that would come."""
    if not programs:
        return None
    lacks = f"This machine lacks {', '.join(programs)}"
    spare = f" {nodes.WITHOUT_CONTAINERS}" if "apptainer" in programs else ""
    if not order.install:
        remedy = "Add that to its image, or set installPackages to IfMissing"
        raise Refusal(f"{lacks}. {remedy}.{spare}")
    names = _names(programs)
    if shutil.which("apt-get"):
        system.run("apt-get", "update", "-q", timeout=_SECONDS)
        done = system.run(*_APT, "--simulate", *names, timeout=_SECONDS)
        possible, losses = not done.returncode, _APT_LOSSES
    elif shutil.which("dnf"):
        done = system.run("dnf", "install", "--assumeno", *names, timeout=_SECONDS)
        possible, losses = "Transaction Summary" in done.stdout, _DNF_LOSSES
    else:
        raise Refusal(f"{lacks}, and has neither apt-get nor dnf. Add that to its image.")
    if not possible:
        cause = " ".join(done.stderr.split())[-300:]
        raise Refusal(f"{lacks}. Give it a repository that has {' '.join(names)}.{spare} {cause}")
    if lost := ["".join(groups) for groups in losses.findall(done.stdout)]:
        raise Refusal(
            f"{lacks}, and installing {' '.join(names)} would remove or replace {', '.join(lost)}. "
            "Install what is missing from where those came."
        )
    return next(filter(None, map(releases.parse, _SLURM.findall(done.stdout))), None)


def install(programs: Sequence[str]) -> None:
    """Only what has been checked."""
    if not programs:
        return
    print("Installing", *_names(programs))
    # Keeps the packages from starting their daemons before those have a key.
    daemons = [name for name in programs if name in installations.DAEMONS]
    get = (*_APT, "--no-remove") if shutil.which("apt-get") else ("dnf", "install", "-y")
    # After apt, Ubuntu's needrestart would restart others' services.
    os.environ.update(DEBIAN_FRONTEND="noninteractive", NEEDRESTART_SUSPEND="1")
    if daemons:
        # For a bootstrap that is killed before it unmasks them.
        undo_scripts.arrange("mask", 'systemctl unmask --quiet --runtime "$@"\n', *daemons)
        run("systemctl", "mask", "--runtime", *daemons)
    try:
        run(*get, *_names(programs), timeout=_SECONDS)
    finally:
        if daemons:
            run("systemctl", "unmask", "--runtime", *daemons)


def _names(programs: Sequence[str]) -> list[str]:
    family = 0 if shutil.which("apt-get") else 1
    return [name for program in programs for name in _PACKAGES[program][family].split()]
