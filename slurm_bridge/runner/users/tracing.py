"""Has a thread that waits in a call enter a user namespace first, by ptrace. Only for x86-64."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import struct
from collections.abc import Callable, Iterator

from slurm_bridge.runner import linux
from slurm_bridge.runner.seccomp import Stopped

AVAILABLE = os.uname().machine == "x86_64"

_GET_REGISTERS, _SET_REGISTERS, _DETACH, _TO_NEXT_CALL = 12, 13, 17, 24
_SEIZE, _INTERRUPT, _GET_MASK, _SET_MASK = 0x4206, 0x4207, 0x420A, 0x420B
_MARK_CALLS, _AT_CALL, _ANY_THREAD = 1, signal.SIGTRAP | 0x80, 0x40000000
_Registers = ctypes.c_int64 * 27
_RESULT, _SECOND, _FIRST, _CALL, _NEXT, _STACK = 10, 13, 14, 15, 16, 19
_CALL_BYTES, _TO_BE_RESTARTED = 2, -512
_CLOSE, _CAPSET, _SETNS = 3, 126, 308
_NO_CAPABILITIES = struct.pack("Ii24x", 0x20080522, 0)


def move(call: Stopped, namespace: int, respond: Callable[[], None]) -> None:
    """As its call returns. `respond` ends that call, whatever else fails."""
    thread = _Thread(call.thread)
    with contextlib.ExitStack() as stack:
        try:
            thread.ask(_SEIZE, 0, _MARK_CALLS)
            stack.enter_context(thread.released_after())
            try:
                descriptor = call.add(namespace)
            finally:
                thread.ask(_INTERRUPT)
        finally:
            respond()
        with thread.borrowed():
            try:
                thread.call(_SETNS, descriptor, linux.NEW_USER)
            finally:
                thread.call(_CLOSE, descriptor)
            thread.give_up_capabilities()


class _Thread:
    def __init__(self, number: int) -> None:
        self._number, self._saved, self._stopped = number, _Registers(), False

    def ask(self, request: int, address: int = 0, data: int = 0) -> None:
        linux.call("ptrace", request, self._number, ctypes.c_ulong(address), ctypes.c_ulong(data))

    def call(self, number: int, first: int, second: int = 0) -> None:
        registers = _Registers(*self._saved)
        registers[_RESULT], registers[_FIRST], registers[_SECOND] = number, first, second
        registers[_CALL], registers[_NEXT] = -1, self._saved[_NEXT] - _CALL_BYTES
        self.ask(_SET_REGISTERS, 0, ctypes.addressof(registers))
        for _ in ("entry", "exit"):
            self.ask(_TO_NEXT_CALL)
            while self._await_stop() != _AT_CALL:
                self.ask(_TO_NEXT_CALL)
        self.ask(_GET_REGISTERS, 0, ctypes.addressof(registers))
        if error := -registers[_RESULT]:
            raise OSError(error, os.strerror(error))

    def give_up_capabilities(self) -> None:
        stack = self._saved[_STACK]
        with open(f"/proc/{self._number}/mem", "r+b", 0) as memory:
            before = os.pread(memory.fileno(), len(_NO_CAPABILITIES), stack)
            os.pwrite(memory.fileno(), _NO_CAPABILITIES, stack)
            try:
                self.call(_CAPSET, stack, stack + 8)
            finally:
                os.pwrite(memory.fileno(), before, stack)

    @contextlib.contextmanager
    def borrowed(self) -> Iterator[None]:
        mask, everything = ctypes.c_uint64(), ctypes.c_int64(-1)
        self._await_stop()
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

    @contextlib.contextmanager
    def released_after(self) -> Iterator[None]:
        try:
            yield
        finally:
            if not self._stopped:
                self._await_stop()
            try:
                self.ask(_DETACH)
            except ProcessLookupError:  # It was killed, and its parent hears of that only after us.
                self._await_stop()

    def _await_stop(self) -> int:
        self._stopped = True
        return os.WSTOPSIG(os.waitpid(self._number, _ANY_THREAD)[1])
