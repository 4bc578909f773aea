"""Has a thread that waits in a call make some others first, by ptrace. Only for x86-64."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import struct
from collections.abc import Callable, Iterator

from slurm_bridge.runner import linux

AVAILABLE = os.uname().machine == "x86_64"
Respond = Callable[[], None]

_GET_REGISTERS, _SET_REGISTERS, _DETACH, _TO_NEXT_CALL = 12, 13, 17, 24
_SEIZE, _INTERRUPT, _GET_MASK, _SET_MASK = 0x4206, 0x4207, 0x420A, 0x420B
_MARK_CALLS, _AT_CALL, _ANY_THREAD = 1, signal.SIGTRAP | 0x80, 0x40000000
_Registers = ctypes.c_int64 * 27
_RESULT, _SECOND, _FIRST, _CALL, _NEXT, _STACK = 10, 13, 14, 15, 16, 19
_CALL_BYTES, _CAPSET, _UNSHARE, _TO_BE_RESTARTED = 2, 126, 272, -512
_NO_CAPABILITIES = struct.pack("Ii24x", 0x20080522, 0)


class Traced:
    def __init__(self, thread: int) -> None:
        self._thread, self._saved = thread, _Registers()

    def become(self, uid: int, gid: int) -> None:
        """In a new user namespace, where it has no capabilities."""

        def give_ids() -> None:
            # Only from there, as the thread itself may have given up the right.
            linux.join(outer.fileno())
            linux.map_ids(self._thread, (uid, gid), (os.getuid(), os.getgid()))

        with open(f"/proc/{self._thread}/ns/user", "rb", 0) as outer:
            self._call(_UNSHARE, linux.NEW_USER)
            linux.succeeds_in_child(give_ids)
        stack = self._saved[_STACK]
        with open(f"/proc/{self._thread}/mem", "r+b", 0) as memory:
            before = os.pread(memory.fileno(), len(_NO_CAPABILITIES), stack)
            os.pwrite(memory.fileno(), _NO_CAPABILITIES, stack)
            try:
                self._call(_CAPSET, stack, stack + 8)
            finally:
                os.pwrite(memory.fileno(), before, stack)

    @contextlib.contextmanager
    def borrowed(self) -> Iterator[None]:
        mask, everything = ctypes.c_uint64(), ctypes.c_int64(-1)
        os.waitpid(self._thread, _ANY_THREAD)
        self.ask(_GET_REGISTERS, 0, ctypes.addressof(self._saved))
        self.ask(_GET_MASK, 8, ctypes.addressof(mask))
        self.ask(_SET_MASK, 8, ctypes.addressof(everything))
        try:
            yield
        finally:
            # Before Linux 5.19 the interruption breaks the call off, and it must be made again.
            if self._saved[_RESULT] == _TO_BE_RESTARTED:
                self._saved[_RESULT] = self._saved[_CALL]
                self._saved[_NEXT] -= _CALL_BYTES
            self._saved[_CALL] = -1
            self.ask(_SET_REGISTERS, 0, ctypes.addressof(self._saved))
            self.ask(_SET_MASK, 8, ctypes.addressof(mask))

    def ask(self, request: int, address: int = 0, data: int = 0) -> None:
        linux.call("ptrace", request, self._thread, ctypes.c_ulong(address), ctypes.c_ulong(data))

    def _call(self, number: int, first: int, second: int = 0) -> None:
        registers = _Registers(*self._saved)
        registers[_RESULT], registers[_FIRST], registers[_SECOND] = number, first, second
        registers[_CALL], registers[_NEXT] = -1, self._saved[_NEXT] - _CALL_BYTES
        self.ask(_SET_REGISTERS, 0, ctypes.addressof(registers))
        for _ in ("entry", "exit"):
            self.ask(_TO_NEXT_CALL)
            while os.WSTOPSIG(os.waitpid(self._thread, _ANY_THREAD)[1]) != _AT_CALL:
                self.ask(_TO_NEXT_CALL)
        self.ask(_GET_REGISTERS, 0, ctypes.addressof(registers))
        if error := -registers[_RESULT]:
            raise OSError(error, os.strerror(error))


@contextlib.contextmanager
def held(thread: int, respond: Respond) -> Iterator[Traced]:
    """The thread stops as its call returns. `respond` ends that call, whatever else fails."""
    traced = Traced(thread)
    try:
        traced.ask(_SEIZE, 0, _MARK_CALLS)
        traced.ask(_INTERRUPT)
    finally:
        respond()
    try:
        with traced.borrowed():
            yield traced
    finally:
        try:
            traced.ask(_DETACH)
        except ProcessLookupError:  # It was killed, and its parent hears of that only after us.
            os.waitpid(thread, _ANY_THREAD)
