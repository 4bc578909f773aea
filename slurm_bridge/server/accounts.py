"""The Unix accounts that pods may run as."""

from __future__ import annotations

import dataclasses
import os
import pwd
from collections.abc import Iterable

from slurm_bridge.server.errors import Refusal

# Slurm trusts these as it trusts root.
_PRIVILEGED = ("slurm", "munge")


@dataclasses.dataclass(frozen=True)
class Account:
    name: str
    uid: int
    gid: int
    groups: tuple[int, ...]
    home: str


def look_up(name: str) -> Account:
    remedy = "Map the namespace to another account in spec.pods.accounts."
    try:
        entry = pwd.getpwnam(name)
    except (KeyError, ValueError):
        raise Refusal(f"The Slurm controller has no account {name!r}. {remedy}") from None
    if entry.pw_uid == 0 or name in _PRIVILEGED:
        raise Refusal(f"Pods never run as the privileged account {name!r}. {remedy}")
    if os.geteuid() not in (0, entry.pw_uid):
        raise Refusal(f"This bridge is not root, so it cannot act as {name!r}. {remedy}")
    groups = tuple(os.getgrouplist(name, entry.pw_gid))
    return Account(name, entry.pw_uid, entry.pw_gid, groups, entry.pw_dir)


def require_ids(account: Account, user_ids: Iterable[int], group_ids: Iterable[int]) -> None:
    if set(user_ids) - {account.uid} or set(group_ids) - {account.gid, *account.groups}:
        raise Refusal(
            f"The pod runs as {account.name} (uid {account.uid}, gid {account.gid}), but its "
            "securityContext asks for other ids. Remove runAsUser, runAsGroup and "
            "supplementalGroups, or give the account's own."
        )
