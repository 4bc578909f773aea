"""The Unix accounts that pods may run as."""

from __future__ import annotations

import dataclasses
import os
import pathlib
import pwd
import re
import time

from slurm_bridge.slurm.errors import Busy, Refusal

# Slurm trusts these as it trusts root.
_PRIVILEGED = ("root", "slurm", "munge")
_REMEDY = "Map the namespace to another account in spec.pods.accounts."
_NSSWITCH = pathlib.Path("/etc/nsswitch.conf")
_SSSD = pathlib.Path("/etc/sssd")
_LOCAL_SOURCES = {"files", "compat", "systemd", "db", "altfiles", "extrausers", "slurm"}
_DIRECTORY_SECONDS = 600
_missing_since: dict[str, float] = {}


@dataclasses.dataclass(frozen=True)
class Account:
    name: str
    uid: int
    gid: int
    groups: tuple[int, ...]
    home: str


def look_up(name: str) -> Account:
    try:
        entry = pwd.getpwnam(name)
    except (KeyError, ValueError):
        problem = f"The Slurm controller has no account {name!r}"
        if _may_be_an_outage(name):
            wait = "The pod waits up to ten minutes for it"
            raise Busy(f"{problem}, or its directory server is down. {wait}") from None
        raise Refusal(f"{problem}. {_REMEDY}") from None
    _missing_since.pop(name, None)
    # A directory answers to several spellings, and Slurm lists jobs under this one.
    name = entry.pw_name
    require_unprivileged(name, entry.pw_uid)
    if os.geteuid() not in (0, entry.pw_uid):
        raise Refusal(f"This bridge is not root, so it cannot act as {name!r}. {_REMEDY}")
    groups = tuple(os.getgrouplist(name, entry.pw_gid))
    return Account(name, entry.pw_uid, entry.pw_gid, groups, entry.pw_dir)


def require_unprivileged(name: str, uid: int | None = None) -> None:
    if uid == 0 or name in _PRIVILEGED:
        raise Refusal(f"Pods never run as the privileged account {name!r}. {_REMEDY}")


def _may_be_an_outage(name: str) -> bool:
    """The C library gives the same answer for an unknown name as for a directory that is down."""
    now = time.monotonic()
    return _has_directory() and now - _missing_since.setdefault(name, now) < _DIRECTORY_SECONDS


def _has_directory() -> bool:
    text = _NSSWITCH.read_text(errors="replace") if _NSSWITCH.exists() else ""
    line = " ".join(re.findall(r"^passwd:([^#\n]*)", text, re.MULTILINE))
    sources = set(re.sub(r"\[.*?\]", " ", line).split()) - _LOCAL_SOURCES
    # Distributions name SSSD also where it is not set up. Only root can see whether it is.
    if sources == {"sss"} and not os.geteuid():
        return any(_SSSD.rglob("*.conf"))
    return bool(sources)
