"""The accounts that Slurm and munge run as. Those of a directory service count like local ones."""

from __future__ import annotations

import os
import pathlib
import pwd

from sluice.agent import system
from sluice.agent.slurm_setup.orders import Refusal, run

# Debian's, so that machines of both families agree.
_UID = 64030
_SSSD = pathlib.Path("/etc/sssd/sssd.conf")


def check() -> None:
    missing = [name for name in ("slurm", "munge") if not system.account(name)]
    if missing and _SSSD.exists() and system.run("systemctl", "is-active", "sssd").returncode:
        raise Refusal(
            f"SSSD does not run, and a local account {missing[0]} could hide the directory's. "
            "Start sssd, or create that account."
        )
    if "slurm" in missing and (holder := system.account(_UID)):
        raise Refusal(
            f"There is no account slurm, and its usual uid {_UID} belongs to {holder.pw_name}. "
            "Create the account slurm, with one uid on all machines."
        )


def create() -> None:
    if system.account("slurm"):
        return
    existing = system.group("slurm")
    group = f"--gid={existing.gr_gid}" if existing else "--user-group"
    run("useradd", "--system", f"--uid={_UID}", group, "--shell=/sbin/nologin", "slurm")


def slurm_uid() -> int:
    """Also before the account is created."""
    account = system.account("slurm")
    return account.pw_uid if account else _UID


def give(path: os.PathLike[str], name: str) -> None:
    """A directory's account need not have a group of its own name."""
    account = pwd.getpwnam(name)
    os.chown(path, account.pw_uid, account.pw_gid, follow_symlinks=False)
