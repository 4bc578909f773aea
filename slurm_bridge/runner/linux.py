"""The system calls that Python 3.9 lacks."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import os
import re
import resource
import signal
import socket
from collections.abc import Callable, Sequence

OWN_DESCRIPTORS = 0x00000400
NEW_MOUNTS = 0x00020000
NEW_UTS = 0x04000000
NEW_IPC = 0x08000000
NEW_USER = 0x10000000
NEW_PID = 0x20000000
NEW_NETWORK = 0x40000000

_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _PRIVATE = 1, 32, 4096, 1 << 14, 1 << 18
_NO_SUID_DEV, _NO_SUID_DEV_EXEC = 2 | 4, 2 | 4 | 8
_DETACH = 2
_SET_PARENT_DEATH_SIGNAL, _SET_NAME, _SET_NO_NEW_PRIVILEGES = 1, 15, 38
_SET_DUMPABLE, _DROP_CAPABILITY, _GET_PARENT, _MOST_FILES = 4, 24, 0xB702, 1 << 20
_libc = ctypes.CDLL(None, use_errno=True)


def join(namespace: int) -> None:
    call("setns", namespace, 0)


def join_all(namespaces: Sequence[str]) -> None:
    """All are opened first, as joining one changes what /proc shows."""
    for descriptor in [os.open(path, os.O_RDONLY) for path in namespaces]:
        join(descriptor)
        os.close(descriptor)


def unshare(flags: int) -> None:
    call("unshare", flags)


def enter_own_users(flags: int = 0, ids: tuple[int, int] | None = None) -> None:
    """A new user namespace, where the account has `ids` or its own. `flags` name more new ones."""
    outside = os.getuid(), os.getgid()
    unshare(NEW_USER | flags)
    uids, gids = (f"{new} {old} 1".encode() for new, old in zip(ids or outside, outside))
    for name, text in {"setgroups": b"deny", "uid_map": uids, "gid_map": gids}.items():
        with open(f"/proc/self/{name}", "wb", 0) as file:
            file.write(text)


def namespace_from_child(kind: str, enter: Callable[[], object]) -> int:
    """A descriptor of one that a child has entered, as a process with threads could not."""

    def make() -> None:
        own = os.open("/proc/self", os.O_PATH)
        enter()
        socket.send_fds(theirs, [b"."], [os.open(f"ns/{kind}", os.O_RDONLY, dir_fd=own)])

    ours, theirs = socket.socketpair()
    with ours, theirs:
        if not succeeds_in_child(make):
            raise OSError(f"no {kind} namespace can be made")
        return socket.recv_fds(ours, 1, 1)[1][0]


def outer_users(namespace: int) -> int:
    return fcntl.ioctl(namespace, _GET_PARENT)


def succeeds_in_child(work: Callable[[], object]) -> bool:
    if (child := os.fork()) == 0:
        try:
            work()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def splice(source: int, sink: int, count: int) -> int:
    return call("splice", source, None, sink, None, ctypes.c_size_t(count), 0)


def bind(source: str, target: str) -> None:
    _mount(source, target, "", _BIND | _RECURSIVE)


def mount_new(kind: str, target: str) -> None:
    _mount(kind, target, kind, _NO_SUID_DEV_EXEC)


def mount_overlay(target: str, options: str) -> None:
    _mount("overlay", target, "overlay", 0, options.encode())


def mount_fuse(target: str, options: str) -> None:
    _mount("sluice", target, "fuse", _READ_ONLY | _NO_SUID_DEV, options.encode())


def make_private(target: str) -> None:
    _mount("", target, "", _PRIVATE)


def change_root(folder: str) -> None:
    """And let go of the old one."""
    os.chdir(folder)
    call("pivot_root", b".", b".")
    detach(".")
    os.chdir("/")


def make_read_only(target: str) -> None:
    # In a user namespace, a remount must repeat the restrictions that the mount already has.
    kept = os.statvfs(target).f_flag & _NO_SUID_DEV_EXEC
    _mount("", target, "", _REMOUNT | _BIND | _READ_ONLY | kept)


def mount_points(top: str, process: str = "self") -> list[str]:
    with open(f"/proc/{process}/mountinfo", "rb") as table:
        escaped = [line.split(b" ")[4] for line in table]
    plain = (re.sub(rb"\\(\d{3})", lambda m: bytes([int(m[1], 8)]), path) for path in escaped)
    return [path for path in map(os.fsdecode, plain) if f"{path}/".startswith(f"{top}/")]


def detach(target: str) -> None:
    call("umount2", os.fsencode(target), _DETACH)


def die_with_parent(by: int = signal.SIGKILL) -> None:
    """The parent, here, is the thread that forked."""
    _prctl(_SET_PARENT_DEATH_SIGNAL, by)


def be_killed_first() -> None:
    """When the job runs out of memory, the runner must be left to say so."""
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "wb", 0) as file:
        file.write(b"900")


def forbid_new_privileges() -> None:
    _prctl(_SET_NO_NEW_PRIVILEGES, 1)


def give_up_capability(number: int) -> None:
    _prctl(_DROP_CAPABILITY, number)


def forbid_tracing() -> None:
    """Until the next program starts."""
    _prctl(_SET_DUMPABLE, 0)


def allow_all_files() -> None:
    """Up to containerd's usual limit, as some programs close every possible descriptor."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, _MOST_FILES), most))


def name_process(name: str) -> None:
    call("prctl", _SET_NAME, name.encode())


def _prctl(option: int, value: int) -> None:
    call("prctl", option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def _mount(source: str, target: str, kind: str, flags: int, options: bytes | None = None) -> None:
    call("mount", *map(os.fsencode, (source, target, kind)), ctypes.c_ulong(flags), options)


def call(name: str, *arguments: object) -> int:
    result: int = getattr(_libc, name)(*arguments)
    if result == -1:
        number = ctypes.get_errno()
        raise OSError(number, f"{name}: {os.strerror(number)}")
    return result
