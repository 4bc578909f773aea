"""What the accounts that ran work have left in the places that are open to all."""

from __future__ import annotations

import contextlib
import os
import pathlib
import stat
from collections.abc import Iterator, Set

from sluice.agent import system, traces
from sluice.agent.baseline import Baseline
from sluice.agent.traces import Trace

_LINGER = "/var/lib/systemd/linger"
_TEMPORARY = ("/tmp", "/var/tmp", "/dev/shm")
_TIMED = ("cron", "cron/crontabs", "cron/atjobs", "at")
FOLDERS = (*_TEMPORARY, *(f"/var/spool/{name}" for name in _TIMED), _LINGER)
# The private /tmp of a running service.
_IN_USE = "systemd-private-"
_IPC = {"shm": "-m", "sem": "-s", "msg": "-q"}

Found = tuple[pathlib.Path, os.stat_result]


def entries(known: frozenset[str] = frozenset()) -> Iterator[Found]:
    """What the folders hold that is not `known`."""
    for folder in FOLDERS:
        if not obstacle(folder):
            yield from _entries(pathlib.Path(folder), known)


def obstacle(folder: str) -> str:
    """Why a folder is not searched, if it is not."""
    if cause := system.obstacle(pathlib.Path(folder)):
        return cause
    mounts = system.mounts()
    for own in [mount for mount in mounts if mount.path == folder][-1:]:
        # To bind /scratch here is to link it, by other means.
        same = {m.path for m in mounts if (m.device, m.root) == (own.device, own.root)}
        is_whole = own.root == "/" and same <= set(FOLDERS)
        if not is_whole and not own.root.endswith(("tmp", "shm")):
            return "it is another folder, mounted a second time"
    return ""


def files(accounts: set[int], before: Baseline, serving: Set[int] = frozenset()) -> Iterator[Trace]:
    """The temporary files of the accounts in `serving` may be those of their services."""
    owners = [range(uid, uid + 1) for uid in accounts] + _subordinates(accounts)
    names = set(map(name_of, accounts))
    for path, found in entries(before.entries):
        is_temporary = system.is_below(str(path), *_TEMPORARY)
        if found.st_ctime < before.time or (is_temporary and found.st_uid in serving):
            continue
        if found.st_uid in accounts:
            yield from map(traces.file, _owned(path, found, owners))
        elif str(path.parent) == _LINGER and path.name in names:
            yield traces.file(path)


def shared_memory(accounts: set[int], before: Baseline) -> Iterator[Trace]:
    """System V's segments, semaphores and queues, which outlive their processes."""
    for kind, flag in _IPC.items():
        with contextlib.suppress(FileNotFoundError):
            table = pathlib.Path("/proc/sysvipc", kind).read_text()
            heads, *rows = map(str.split, table.splitlines())
            for row in rows:
                item = dict(zip(heads, row))
                if int(item["cuid"]) in accounts and int(item["ctime"]) >= int(before.time):
                    yield traces.command(f"System V {kind} {row[1]}", "ipcrm", flag, row[1])


def name_of(uid: int) -> str:
    account = system.account(uid)
    return account.pw_name if account else str(uid)


def _entries(folder: pathlib.Path, known: frozenset[str]) -> Iterator[Found]:
    for path, found in system.entries(folder):
        if str(path) in FOLDERS or (path.name.startswith(_IN_USE) and found.st_uid == 0):
            continue
        if str(path) not in known:
            yield path, found
        # Users can also leave files inside a folder of root's that is open to all.
        if stat.S_ISDIR(found.st_mode) and found.st_mode & stat.S_IWOTH and found.st_uid == 0:
            yield from _entries(path, known)


def _owned(top: pathlib.Path, found: os.stat_result, owners: list[range]) -> list[pathlib.Path]:
    """The largest trees that hold nothing of anybody else's."""
    mounted = {mount.path for mount in system.mounts()}
    # The folders on the way to something that must stay.
    held: set[pathlib.Path] = set()
    candidates, pending = [], [(top, found)]
    while pending:
        path, status = pending.pop()
        if not any(status.st_uid in span for span in owners):
            held.update(path.parents)
            continue
        candidates.append(path)
        with contextlib.suppress(OSError):
            for child in path.iterdir() if stat.S_ISDIR(status.st_mode) else ():
                if str(child) in mounted:
                    held.update(child.parents)
                else:
                    pending.append((child, child.lstat()))
    return [
        path for path in candidates if path not in held and (path == top or path.parent in held)
    ]


def _subordinates(accounts: set[int]) -> list[range]:
    """The ids with which these accounts' rootless containers write."""
    names = {*map(name_of, accounts), *map(str, accounts)}
    spans = []
    with contextlib.suppress(FileNotFoundError):
        for line in pathlib.Path("/etc/subuid").read_text(errors="replace").splitlines():
            with contextlib.suppress(ValueError):
                name, first, count = line.split(":")
                spans += [range(int(first), int(first) + int(count))] if name in names else []
    return spans
