"""The pod's folders on its node, which go when the pod does."""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import time

MEMORY = "/dev/shm"
# With the node's name, as on a shared file system a lock on a folder is not seen by other nodes.
_PREFIX = f"sluice-pod-{os.uname().nodename}_"
# A younger folder may belong to a runner that has not locked it yet.
_ABANDONED_SECONDS = 60


def create(parent: str) -> str:
    """The folder stays locked until this process ends, which also keeps systemd-tmpfiles off."""
    folder = f"{os.path.realpath(parent)}/{_PREFIX}{os.urandom(6).hex()}"
    os.mkdir(folder, 0o700)
    try:
        fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_EX)
    except OSError:  # This file system has no locks, so the name says whose the folder is.
        os.rename(folder, folder := f"{folder}_{_pid_namespace()}_{os.getpid()}")
    return folder


def share(parent: str, name: str) -> tuple[str, int]:
    """A folder for several runners, and the lock to give to `leave`."""
    folder = f"{os.path.realpath(parent)}/{_PREFIX}{name}"
    with contextlib.suppress(FileExistsError):
        os.mkdir(folder, 0o700)
    lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    if os.fstat(lock).st_uid != os.getuid():
        raise PermissionError(f"{folder} belongs to another account")
    fcntl.flock(lock, fcntl.LOCK_SH)
    return folder, lock


def leave(folder: str, lock: int) -> None:
    """The last to leave removes it."""
    fcntl.flock(lock, fcntl.LOCK_UN)
    with contextlib.suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        remove(folder)


def sweep(parent: str) -> None:
    """Remove the folders of this account's runners that were killed."""
    with contextlib.suppress(OSError):
        for name in os.listdir(parent):
            if name.startswith(_PREFIX):
                _remove_if_abandoned(f"{parent}/{name}")


def remove(path: str, parent: int | None = None) -> None:
    """As far as it can, and also where a container has taken away its own rights."""
    with contextlib.suppress(OSError):
        _remove(path, parent)


def size(folder: str) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError):
                total += os.lstat(f"{parent}/{name}").st_blocks * 512
    return total


def _remove_if_abandoned(folder: str) -> None:
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        stack.callback(os.close, descriptor)
        found = os.fstat(descriptor)
        if found.st_uid == os.getuid() and time.time() - found.st_mtime > _ABANDONED_SECONDS:
            if owner := re.search(r"_[0-9a-f]{12}_(\d+)_(\d+)$", folder):
                if owner[1] != _pid_namespace() or os.path.exists(f"/proc/{owner[2]}"):
                    return
            else:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            remove(folder)


def _pid_namespace() -> str:
    return str(os.stat("/proc/self/ns/pid").st_ino)


def _remove(name: str, parent: int | None) -> None:
    try:
        os.unlink(name, dir_fd=parent)
    except IsADirectoryError:
        os.chmod(name, 0o700, dir_fd=parent)
        folder = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
        try:
            for entry in os.listdir(folder):
                with contextlib.suppress(OSError, RecursionError):
                    _remove(entry, folder)
        finally:
            os.close(folder)
        os.rmdir(name, dir_fd=parent)
