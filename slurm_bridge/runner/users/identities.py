"""Who a container is to be, by its securityContext and its image, and how it becomes that."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import NamedTuple

from slurm_bridge.runner import linux, shapes
from slurm_bridge.runner.errors import Blocked, StartError

# By number.
CAPABILITIES = (
    *("CHOWN", "DAC_OVERRIDE", "DAC_READ_SEARCH", "FOWNER", "FSETID", "KILL", "SETGID", "SETUID"),
    *("SETPCAP", "LINUX_IMMUTABLE", "NET_BIND_SERVICE", "NET_BROADCAST", "NET_ADMIN", "NET_RAW"),
    *("IPC_LOCK", "IPC_OWNER", "SYS_MODULE", "SYS_RAWIO", "SYS_CHROOT", "SYS_PTRACE", "SYS_PACCT"),
    *("SYS_ADMIN", "SYS_BOOT", "SYS_NICE", "SYS_RESOURCE", "SYS_TIME", "SYS_TTY_CONFIG", "MKNOD"),
    *("LEASE", "AUDIT_WRITE", "AUDIT_CONTROL", "SETFCAP", "MAC_OVERRIDE", "MAC_ADMIN", "SYSLOG"),
    *("WAKE_ALARM", "BLOCK_SUSPEND", "AUDIT_READ", "PERFMON", "BPF", "CHECKPOINT_RESTORE"),
)
_MAX_TABLE_BYTES = 1 << 20
USUAL_CAPABILITIES = {
    *("CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "SETGID", "SETUID", "SETPCAP", "MKNOD"),
    *("NET_BIND_SERVICE", "NET_RAW", "SYS_CHROOT", "AUDIT_WRITE", "SETFCAP"),
}


class Identity(NamedTuple):
    uid: int
    gid: int
    groups: tuple[int, ...]
    capabilities: list[str]


def user_of(security: shapes.Security | None, image_user: str) -> str:
    """A name or a number, a colon, and perhaps a gid. A kubelet ignores an image's own group."""
    user, group = (security["user"], security["group"]) if security else (None, None)
    name = image_user.partition(":")[0] if user is None else user
    return f"{name or 0}:{'' if group is None else group}"


def is_root(user: str) -> bool:
    return user.partition(":")[0] in ("0", "root")


def require_non_root(user: str) -> None:
    name = user.partition(":")[0]
    if not (name.isascii() and name.isdecimal() and int(name)):
        cause = "would run as root" if is_root(user) else f'has only a name for its user, "{name}"'
        message = f"The container has runAsNonRoot, and {cause}. Set runAsUser to another number."
        raise Blocked("CreateContainerConfigError", message)


def resolve(user: str, security: shapes.Security) -> Identity:
    """Within the container, from its own tables."""
    name, _, group = user.partition(":")
    entry = _find("/etc/passwd", name) or ["", "", name, "0"]
    try:
        uid, gid = int(entry[2]), int(group or entry[3])
    except ValueError:
        raise StartError(f'the image has no user "{name}"') from None
    groups = {gid, *security["groups"]}
    if entry[0] and security["imageGroups"]:
        mine = (row[2] for row in _rows("/etc/group") if entry[0] in row[3].split(","))
        groups |= {int(number) for number in mine if number.isdecimal()}
    return Identity(uid, gid, tuple(sorted(groups)), security["capabilities"])


def home_of(user: str) -> str:
    entry = _find("/etc/passwd", user.partition(":")[0])
    return entry[5] if entry and len(entry) > 5 else "/"


def assume(identity: Identity) -> None:
    """The container's mounts belong to the namespace that it leaves, so it can undo none."""
    own = linux.NEW_MOUNTS | linux.NEW_UTS if "SYS_ADMIN" in identity.capabilities else 0
    linux.enter_own_users(own, (identity.uid, identity.gid))


def limit(identity: Identity) -> None:
    """To the capabilities that root is to have, once it runs the container's command."""
    kept = {CAPABILITIES.index(name) for name in identity.capabilities}
    # At the first that this kernel does not have.
    with contextlib.suppress(OSError):
        for number in sorted(set(range(64)) - kept):
            linux.give_up_capability(number)


def are_possible() -> bool:
    """AppArmor, for one, may allow a user namespace to Apptainer alone."""
    return linux.succeeds_in_child(linux.enter_own_users)


def _find(table: str, wanted: str) -> list[str] | None:
    column = 2 if wanted.isdecimal() else 0
    return next((row for row in _rows(table) if row[column] == wanted), None)


def _rows(table: str) -> Iterator[list[str]]:
    with contextlib.suppress(OSError), open(table, "rb") as file:
        rows = (line.split(":") for line in os.fsdecode(file.read(_MAX_TABLE_BYTES)).splitlines())
        yield from (row for row in rows if len(row) > 3)
