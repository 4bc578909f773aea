"""A filter that stops a container's calls about addresses, and the means to answer them.

It is no boundary of security: the directory decides what a pod may reach in the cluster.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import fcntl
import functools
import os
import socket
import struct

from slurm_bridge.runner import linux
from slurm_bridge.runner.network.packets import IF_ANY, IF_EQUAL, LOAD_WORD, RETURN, Program

_STOPPED = ("connect", "getsockname", "getpeername", "epoll_create1", "epoll_create")
SERVING = ("bind", "listen")
_NAMES = (*_STOPPED, *SERVING, "sendto", "sendmsg", "socket", "seccomp", "kcmp")
# Each machine's audit architecture, and its numbers for those calls.
_MACHINES = {
    "x86_64": (0xC000003E, 42, 51, 52, 291, 213, 49, 50, 44, 46, 41, 317, 312),
    "aarch64": (0xC00000B7, 203, 204, 205, 20, 20, 200, 201, 206, 211, 198, 277, 272),
}
_ARCHITECTURE, *_NUMBERS = _MACHINES.get(os.uname().machine, (0,))
_CALLS = dict(zip(_NAMES, _NUMBERS))
_BY_NUMBER = dict(zip(_NUMBERS, _NAMES))
_EPOLL_TARGET, _MULTIPATH_TCP = 7, 262
_IO_URING_SETUP, _PIDFD_OPEN, _PIDFD_GETFD = 425, 434, 438
_ALLOW, _NOTIFY, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
# Without the first, kernels before 5.16 slow the whole process down against Spectre.
_SET_FILTER, _KEEP_SPECULATION, _NEW_LISTENER = 1, 4, 8
# From Linux 5.19. A signal must not fail a call that a kernel would have answered at once.
_WAIT_THROUGH_SIGNALS = 32
_RECEIVE, _SEND, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40182103
_CONTINUE = _AT_NUMBER = 1
_NOTICE, _RESPONSE = struct.Struct("QI4xi12x6Q"), struct.Struct("QqiI")
_ADDITION, _PIECE = struct.Struct("Q4I"), struct.Struct("PN")


def install(*, own_network: bool) -> int:
    """On the calling thread and its children. Return the descriptor that hears of their calls."""

    def argument(index: int, half: int = 0) -> tuple[int, int, int, int]:
        return LOAD_WORD, 0, 0, 16 + 8 * index + 4 * half

    def verdict(action: int) -> tuple[int, int, int, int]:
        return RETURN, 0, 0, action

    allow, notify = verdict(_ALLOW), verdict(_NOTIFY)
    # TCP Fast Open and io_uring would connect unseen. Programs do without where they fail.
    no_fast_open = [(IF_ANY, 0, 1, socket.MSG_FASTOPEN), verdict(_FAIL | errno.EOPNOTSUPP)]
    addressed = [argument(4), (IF_EQUAL, 0, 2, 0), argument(4, 1), (IF_EQUAL, 1, 0, 0), notify]
    rules = {_CALLS[name]: [notify] for name in _STOPPED}
    rules[_CALLS["sendmsg"]] = [argument(2), *no_fast_open, allow]
    rules[_CALLS["sendto"]] = [
        argument(3),
        *no_fast_open,
        *(() if own_network else addressed),
        allow,
    ]
    # Go would listen with it, where no guard holds.
    no_multipath = [(IF_EQUAL, 0, 1, _MULTIPATH_TCP), verdict(_FAIL | errno.EPROTONOSUPPORT)]
    rules[_CALLS["socket"]] = [argument(2), *no_multipath, allow]
    if own_network:
        rules[_IO_URING_SETUP] = [verdict(_FAIL | errno.ENOSYS)]
    else:
        rules |= {_CALLS[name]: [notify] for name in SERVING}
    code = [(LOAD_WORD, 0, 0, 4), (IF_EQUAL, 1, 0, _ARCHITECTURE), allow, (LOAD_WORD, 0, 0, 0)]
    for number, steps in rules.items():
        code += [(IF_EQUAL, 0, len(steps), number), *steps]
    program = Program([*code, allow])
    linux.forbid_new_privileges()
    flags = _KEEP_SPECULATION | _NEW_LISTENER
    request = functools.partial(linux.call, "syscall", _CALLS["seccomp"], _SET_FILTER)
    with contextlib.suppress(OSError):
        return request(flags | _WAIT_THROUGH_SIGNALS, program.reference)
    return request(flags, program.reference)


def require_support() -> None:
    """Raises OSError with the cause. It leaves a filter on the calling thread."""
    if not _CALLS:
        raise OSError(f"Sluice has no filter for {os.uname().machine}")
    with contextlib.suppress(FileNotFoundError), open("/proc/sys/kernel/yama/ptrace_scope") as file:
        if file.read().strip() == "3":
            raise OSError("kernel.yama.ptrace_scope is 3")
    try:
        with open(install(own_network=True), "rb", 0) as listener:
            os.close(borrow(os.getpid(), listener.fileno()))
            fcntl.ioctl(listener, _ADD_DESCRIPTOR, _ADDITION.pack(0, 0, listener.fileno(), 0, 0))
    except FileNotFoundError:  # It knows the request, and only lacks a call to answer.
        return
    except OSError as error:
        raise OSError(
            f"sockets cannot be swapped, which needs Linux 5.9 and pidfd_getfd ({error})"
        ) from None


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
            linux.call("syscall", _CALLS["kcmp"], *pair, slot)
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

    def _respond(self, value: int, error: int, flags: int) -> None:
        with contextlib.suppress(OSError):
            fcntl.ioctl(self._listener, _SEND, _RESPONSE.pack(self._id, value, error, flags))

    def _copy(self, name: str, buffer: ctypes.Array[ctypes.c_char], place: int) -> None:
        ours, theirs = (_PIECE.pack(at, len(buffer)) for at in (ctypes.addressof(buffer), place))
        one = ctypes.c_ulong(1)
        linux.call(name, self.thread, ours, one, theirs, one, ctypes.c_ulong(0))


def borrow(process: int, descriptor: int) -> int:
    handle = linux.call("syscall", _PIDFD_OPEN, process, 0)
    try:
        return linux.call("syscall", _PIDFD_GETFD, handle, descriptor, 0)
    finally:
        os.close(handle)
