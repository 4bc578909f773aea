"""Keeps a cache within its limit, and spares what is in use on any node.

Whoever uses files lists them in a note in the cache's `uses`, which needs no lock. At the end that
note is renamed, and so keeps the time of the last use.
"""

from __future__ import annotations

import contextlib
import errno
import os
import threading
import time
import zlib
from collections.abc import Iterable

from slurm_bridge.runner.images import seals

USES = "uses"
_QUOTA = "quota"
FULL = (errno.ENOSPC, errno.EDQUOT)
_HELD, _PAST, _LEAVING = "held-", "past-", ".leaving"
# A killed job leaves its note behind, but a suspended one cannot renew it either.
_ABANDONED_SECONDS, _RENEWAL_SECONDS = 7 * 86400, 3600
# For a pod to start after its pull, and for a draft's writer to show that it lives.
_RECENT_SECONDS, _DRAFT_SECONDS = 600, 3600
_MAX_NOTE_BYTES = 1 << 20


class Use:
    """Of one pod or one pull. A cache that cannot take the note is used all the same."""

    def __init__(self) -> None:
        self._name = _HELD + os.urandom(8).hex()
        self._held: dict[str, set[str]] = {}
        self._turn = threading.Lock()
        self._renewed = time.monotonic()

    def hold(self, paths: Iterable[str]) -> None:
        with self._turn:
            for folder, name in map(os.path.split, paths):
                self._held.setdefault(folder, set()).add(name)
            for folder in self._held:
                self._write(folder, self._name)

    def renew(self) -> None:
        if time.monotonic() - self._renewed > _RENEWAL_SECONDS:
            self._renewed = time.monotonic()
            self.hold([])

    def end(self) -> None:
        with self._turn:
            for folder in list(self._held):
                self._write(folder, self._name)
                # One note for each account and set of files, however many pods there are.
                past = f"{_PAST}{os.getuid()}-{zlib.crc32(self._text(folder)):x}"
                with contextlib.suppress(OSError):
                    os.replace(f"{folder}/{USES}/{self._name}", f"{folder}/{USES}/{past}")
            self._held.clear()

    def withdraw(self) -> None:
        """As if they had never been used."""
        with self._turn:
            for folder in self._held:
                with contextlib.suppress(OSError):
                    os.unlink(f"{folder}/{USES}/{self._name}")
            self._held.clear()

    def _text(self, folder: str) -> bytes:
        return "\n".join(sorted(self._held[folder])).encode()

    def _write(self, folder: str, name: str) -> None:
        """Over the old text, which is never longer, so that the note is at no time empty."""
        flags = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
        with (
            contextlib.suppress(OSError),
            open(os.open(f"{folder}/{USES}/{name}", flags), "wb") as file,
        ):
            os.fchmod(file.fileno(), 0o644)
            file.write(self._text(folder))


def size(folder: str) -> int:
    total = 0
    with contextlib.suppress(OSError):
        for entry in os.scandir(folder):
            with contextlib.suppress(OSError):
                total += entry.stat(follow_symlinks=False).st_size
    return total


def capacity(folder: str) -> int:
    """What the cache could hold, by the free room, and by a quota that it has lately run into."""
    system = os.statvfs(folder)
    # Some file systems give no figures.
    room = size(folder) + system.f_bavail * system.f_frsize if system.f_blocks else 1 << 60
    note = seals.read(f"{folder}/{_QUOTA}", os.getuid())
    lately = note and time.time() - note["at"] < _ABANDONED_SECONDS
    return min(room, note["bytes"]) if note and lately else room


def note_quota(folder: str, held: int) -> None:
    """Few file systems tell of a quota before they refuse a write."""
    note = {"bytes": held, "at": time.time()}
    with contextlib.suppress(OSError), seals.writing(f"{folder}/{_QUOTA}", note):
        pass


def make_room(folder: str) -> bool:
    """On a full disk, remove all that is unused. Return whether there was any."""
    with contextlib.suppress(OSError):
        return bool(prune(folder, 0))
    return False


def prune(folder: str, limit: int) -> int:
    """Remove the files that have been unused for longest. Return how many bytes that has freed."""
    now, sizes, changed = time.time(), {}, {}
    for entry in os.scandir(folder):
        with contextlib.suppress(OSError):
            found = entry.stat(follow_symlinks=False)
            if entry.name.endswith((seals.DRAFT, _LEAVING)):
                if now - found.st_ctime > _DRAFT_SECONDS:
                    os.unlink(entry.path)
            elif entry.name.startswith(("layer-", "tree-")):
                sizes[entry.name], changed[entry.name] = found.st_size, found.st_mtime
    if (excess := sum(sizes.values()) - limit) <= 0:
        return 0
    used, leaving = _last_uses(folder), []
    for name in sorted(sizes, key=lambda name: used.get(name, changed[name])):
        if excess > 0 and now - used.get(name, 0) > _RECENT_SECONDS:
            with contextlib.suppress(OSError):
                os.rename(f"{folder}/{name}", f"{folder}/{name}{_LEAVING}")
                leaving.append(name)
                excess -= sizes[name]
    # A pod that has come meanwhile has either missed these names, or has left its note by now.
    used, freed = _last_uses(folder), 0
    for name in leaving:
        with contextlib.suppress(OSError):
            if now - used.get(name, 0) > _RECENT_SECONDS:
                os.unlink(f"{folder}/{name}{_LEAVING}")
                freed += sizes[name]
            else:
                os.rename(f"{folder}/{name}{_LEAVING}", f"{folder}/{name}")
    _forget_missing(folder)
    return freed


def _last_uses(folder: str) -> dict[str, float]:
    now, used = time.time(), dict[str, float]()
    for entry in os.scandir(f"{folder}/{USES}"):
        with contextlib.suppress(OSError), seals.open_plain(entry.path) as file:
            when = min(now, os.fstat(file.fileno()).st_mtime)
            if entry.name.startswith(_HELD) and now - when < _ABANDONED_SECONDS:
                when = now
            names = (file.read(_MAX_NOTE_BYTES) or b"").decode("latin-1").split()
            used |= {name: max(when, used.get(name, 0)) for name in names}
            if now - when > _ABANDONED_SECONDS and not any(
                os.path.exists(f"{folder}/{name}") for name in names
            ):
                os.unlink(entry.path)
    return used


def _forget_missing(folder: str) -> None:
    """The names of trees that have gone, and the locks of such layers."""
    names = set(os.listdir(folder))
    for name in names:
        path = f"{folder}/{name}"
        record = seals.read(path, os.getuid()) if name.startswith("name-") else None
        needed = name.removeprefix("lock-") if record is None else record.get("tree", name)
        with contextlib.suppress(OSError):
            if needed not in names and time.time() - os.lstat(path).st_mtime > _DRAFT_SECONDS:
                os.unlink(path)
