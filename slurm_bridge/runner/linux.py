"""The system calls that Python 3.9 lacks."""

from __future__ import annotations

import ctypes
import os
import signal

NEW_MOUNTS = 0x00020000
NEW_UTS = 0x04000000
NEW_USER = 0x10000000
NEW_PID = 0x20000000

_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _PRIVATE = 1, 32, 4096, 1 << 14, 1 << 18
_NO_SUID_DEV_EXEC = 2 | 4 | 8
_DETACH = 2
_SET_PARENT_DEATH_SIGNAL, _SET_NO_NEW_PRIVILEGES = 1, 38
_libc = ctypes.CDLL(None, use_errno=True)


def join(namespace: int) -> None:
    _call("setns", namespace, 0)


def unshare(flags: int) -> None:
    _call("unshare", flags)


def bind(source: str, target: str) -> None:
    _mount(source, target, "", _BIND | _RECURSIVE)


def mount_new(kind: str, target: str) -> None:
    _mount(kind, target, kind, _NO_SUID_DEV_EXEC)


def mount_overlay(target: str, options: str) -> None:
    _mount("overlay", target, "overlay", 0, options.encode())


def make_private(target: str) -> None:
    _mount("", target, "", _PRIVATE)


def change_root(folder: str) -> None:
    """And let go of the old one."""
    os.chdir(folder)
    _call("pivot_root", b".", b".")
    detach(".")
    os.chdir("/")


def make_read_only(target: str) -> None:
    # In a user namespace, a remount must repeat the restrictions that the mount already has.
    kept = os.statvfs(target).f_flag & _NO_SUID_DEV_EXEC
    _mount("", target, "", _REMOUNT | _BIND | _READ_ONLY | kept)


def detach(target: str) -> None:
    _call("umount2", os.fsencode(target), _DETACH)


def die_with_parent() -> None:
    """The parent, here, is the thread that forked."""
    _prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)


def forbid_new_privileges() -> None:
    _prctl(_SET_NO_NEW_PRIVILEGES, 1)


def _prctl(option: int, value: int) -> None:
    _call("prctl", option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def _mount(source: str, target: str, kind: str, flags: int, options: bytes | None = None) -> None:
    _call("mount", *map(os.fsencode, (source, target, kind)), ctypes.c_ulong(flags), options)


def _call(name: str, *arguments: object) -> None:
    if getattr(_libc, name)(*arguments) == -1:
        number = ctypes.get_errno()
        raise OSError(number, f"{name}: {os.strerror(number)}")
