"""A filter that stops some of a container's calls, and the means to answer them."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import fcntl
import functools
import io
import os
import select
import struct
from collections.abc import Callable, Iterator

from slurm_bridge.runner import linux
from slurm_bridge.runner.bpf import IF_EQUAL, LOAD_WORD, RETURN, Instruction, Program

# What to do with each call, by its name.
Rules = dict[str, list[Instruction]]
ALLOW, STOP = (RETURN, 0, 0, 0x7FFF0000), (RETURN, 0, 0, 0x7FC00000)

# Each machine's audit architecture, and its column of the calls' numbers. Zero means none.
_MACHINES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1)}
_CALLS = {
    "socket": (41, 198),
    "connect": (42, 203),
    "bind": (49, 200),
    "listen": (50, 201),
    "getsockname": (51, 204),
    "getpeername": (52, 205),
    "sendto": (44, 206),
    "sendmsg": (46, 211),
    "epoll_create": (213, 0),
    "epoll_create1": (291, 20),
    "rename": (82, 0),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "openat2": (437, 437),
    "chown": (92, 0),
    "fchown": (93, 55),
    "lchown": (94, 0),
    "fchownat": (260, 54),
    "setuid": (105, 146),
    "setreuid": (113, 145),
    "setresuid": (117, 147),
    "setgid": (106, 144),
    "setregid": (114, 143),
    "setresgid": (119, 149),
    "getgroups": (115, 158),
    "setgroups": (116, 159),
    "clone": (56, 220),
    "prctl": (157, 167),
    "arch_prctl": (158, 0),
    "seccomp": (317, 277),
    "kcmp": (312, 272),
    "io_uring_setup": (425, 425),
    "pidfd_open": (434, 434),
    "pidfd_getfd": (438, 438),
}
_ARCHITECTURE, _COLUMN = _MACHINES.get(os.uname().machine, (0, 0))
NUMBERS = {name: row[_COLUMN] for name, row in _CALLS.items() if row[_COLUMN]}
_BY_NUMBER = {number: name for name, number in NUMBERS.items()}
_EPOLL_TARGET, _FAIL = 7, 0x00050000
# Without the first, kernels before 5.16 slow the whole process down against Spectre.
_SET_FILTER, _KEEP_SPECULATION, _NEW_LISTENER = 1, 4, 8
# From Linux 5.19. A signal must not fail a call that a kernel would have answered at once.
_WAIT_THROUGH_SIGNALS = 32
_RECEIVE, _SEND, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40182103
_SET_FLAGS = 0x40082104
_CONTINUE = _AT_NUMBER = _WAKE_AT_ONCE = 1
_NOTICE, _RESPONSE = struct.Struct("QI4xi12x6Q"), struct.Struct("QqiI")
_ADDITION, _PIECE = struct.Struct("Q4I"), struct.Struct("PN")


def argument(index: int, half: int = 0) -> Instruction:
    return LOAD_WORD, 0, 0, 16 + 8 * index + 4 * half


def fail(number: int) -> Instruction:
    return RETURN, 0, 0, _FAIL | number


def install(rules: Rules) -> int:
    """On the calling thread and its children. Return the descriptor that hears of their calls."""
    code = [(LOAD_WORD, 0, 0, 4), (IF_EQUAL, 1, 0, _ARCHITECTURE), ALLOW, (LOAD_WORD, 0, 0, 0)]
    for name in rules.keys() & NUMBERS.keys():
        code += [(IF_EQUAL, 0, len(rules[name]), NUMBERS[name]), *rules[name]]
    program = Program([*code, ALLOW])
    linux.forbid_new_privileges()
    flags = _KEEP_SPECULATION | _NEW_LISTENER
    request = functools.partial(linux.call, "syscall", NUMBERS["seccomp"], _SET_FILTER)
    with contextlib.suppress(OSError):
        return request(flags | _WAIT_THROUGH_SIGNALS, program.reference)
    return request(flags, program.reference)


def require_support() -> None:
    """Raises OSError with the cause. It leaves a filter on the calling thread."""
    if not _ARCHITECTURE:
        raise OSError(f"Sluice has no filter for {os.uname().machine}")
    with contextlib.suppress(FileNotFoundError), open("/proc/sys/kernel/yama/ptrace_scope") as file:
        if file.read().strip() == "3":
            raise OSError("kernel.yama.ptrace_scope is 3")
    try:
        with open(install({}), "rb", 0) as listener:
            os.close(borrow(os.getpid(), listener.fileno()))
            fcntl.ioctl(listener, _ADD_DESCRIPTOR, _ADDITION.pack(0, 0, listener.fileno(), 0, 0))
    except FileNotFoundError:  # It knows the request, and only lacks a call to answer.
        return
    except OSError as error:
        raise OSError(
            f"calls cannot be answered, which needs Linux 5.9 and pidfd_getfd ({error})"
        ) from None


def calls(
    listener: io.FileIO, patience: Callable[[], float | None] = lambda: None
) -> Iterator[Stopped]:
    """Until the last process has ended. `patience` gives the milliseconds of each wait."""
    poller = select.poll()
    poller.register(listener, select.POLLIN)
    # From Linux 6.6. Until a call has been received, a signal can break it off.
    with contextlib.suppress(OSError):
        fcntl.ioctl(listener, _SET_FLAGS, _WAKE_AT_ONCE)
    with listener:
        while True:
            for _, event in poller.poll(patience()):
                if not event & select.POLLIN:
                    return
                with contextlib.suppress(FileNotFoundError):  # The caller has given up.
                    yield Stopped(listener.fileno())


class Stopped:
    """One call, whose thread waits for an answer. It may also give up, as for a signal."""

    def __init__(self, listener: int) -> None:
        self._listener, notice = listener, bytearray(_NOTICE.size)
        fcntl.ioctl(listener, _RECEIVE, notice)
        self._id, self.thread, number, *self.arguments = _NOTICE.unpack(notice)
        self.name = _BY_NUMBER[number]
        self.descriptor = self.arguments[0] & 0x7FFFFFFF

    def proceed(self) -> None:
        self._respond(0, 0, _CONTINUE)

    def finish(self, number: int = 0, *, value: int = 0) -> None:
        """With this errno or this result, in the kernel's place."""
        self._respond(value, -number, 0)

    def read(self, place: int, size: int) -> bytes:
        buffer = ctypes.create_string_buffer(size)
        self._copy("process_vm_readv", buffer, place)
        return buffer.raw

    def write(self, place: int, data: bytes) -> None:
        self._copy("process_vm_writev", ctypes.create_string_buffer(data, len(data)), place)

    def borrow(self, descriptor: int) -> int:
        """A copy of one of the caller's descriptors."""
        try:
            return borrow(self.thread, descriptor)
        except OSError:  # Only a process's first thread can be opened.
            process = self.look_up("status").partition(b"\nTgid:")[2].split(None, 1)[0]
            return borrow(int(process), descriptor)

    def may_be_in(self, epoll: int) -> bool:
        """Whether that instance has the call's descriptor. Not every kernel will say."""
        slot = struct.pack("3I", epoll, self.descriptor, 0)
        pair = (self.thread, self.thread, _EPOLL_TARGET, ctypes.c_ulong(self.descriptor))
        try:
            linux.call("syscall", NUMBERS["kcmp"], *pair, slot)
        except OSError as error:
            return error.errno in (errno.ENOSYS, errno.EPERM, errno.EOPNOTSUPP)
        return True

    def look_up(self, name: str) -> bytes:
        with open(f"/proc/{self.thread}/{name}", "rb", 0) as file:
            return file.read()

    def replace(self, new: int, flags: int) -> None:
        """Put this descriptor of ours in the place of the call's first argument."""
        addition = _ADDITION.pack(self._id, _AT_NUMBER, new, self.descriptor, flags)
        fcntl.ioctl(self._listener, _ADD_DESCRIPTOR, addition)

    def add(self, new: int) -> int:
        """Give the caller a copy of this descriptor of ours, and return its number there."""
        addition = bytearray(_ADDITION.pack(self._id, 0, new, 0, os.O_CLOEXEC))
        return int(fcntl.ioctl(self._listener, _ADD_DESCRIPTOR, addition))

    def _respond(self, value: int, error: int, flags: int) -> None:
        with contextlib.suppress(OSError):
            fcntl.ioctl(self._listener, _SEND, _RESPONSE.pack(self._id, value, error, flags))

    def _copy(self, name: str, buffer: ctypes.Array[ctypes.c_char], place: int) -> None:
        ours, theirs = (_PIECE.pack(at, len(buffer)) for at in (ctypes.addressof(buffer), place))
        one = ctypes.c_ulong(1)
        linux.call(name, self.thread, ours, one, theirs, one, ctypes.c_ulong(0))


def borrow(process: int, descriptor: int) -> int:
    handle = linux.call("syscall", NUMBERS["pidfd_open"], process, 0)
    try:
        return linux.call("syscall", NUMBERS["pidfd_getfd"], handle, descriptor, 0)
    finally:
        os.close(handle)
