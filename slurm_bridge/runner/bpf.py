"""Classic BPF, in which filters of packets and of system calls are written."""

from __future__ import annotations

import ctypes
import socket
import struct
from collections.abc import Sequence

LOAD_WORD, LOAD_HALF, LOAD_BYTE, LOAD_BYTE_AFTER, LOAD_HEADER_SIZE = 0x20, 0x28, 0x30, 0x50, 0xB1
IF_EQUAL, IF_ANY, AND, RETURN = 0x15, 0x45, 0x54, 0x06
KEEP, DROP = (RETURN, 0, 0, 0xFFFFFFFF), (RETURN, 0, 0, 0)
_ATTACH_FILTER = 26

# An operation, how many instructions to skip if it holds and if not, and its operand.
Instruction = tuple[int, int, int, int]


class Program:
    """`reference` is what the kernel takes, and is good for as long as this lives."""

    def __init__(self, instructions: Sequence[Instruction]) -> None:
        code = b"".join(struct.pack("HBBI", *instruction) for instruction in instructions)
        self._code = ctypes.create_string_buffer(code)
        self.reference = struct.pack("HP", len(instructions), ctypes.addressof(self._code))


def attach(filtered: socket.socket, instructions: Sequence[Instruction]) -> None:
    program = Program(instructions)
    filtered.setsockopt(socket.SOL_SOCKET, _ATTACH_FILTER, program.reference)
