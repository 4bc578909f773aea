"""Reads an image's files from its tree and its layers, without loading either.

A tree begins with a record for each node. Nodes count from 1, the root. A record says where the
node's content is: a file's in a layer, and a link's or a folder's later in the tree itself. A
folder has a count, that many numbers, and their names, which are joined by zero bytes.
"""

from __future__ import annotations

import contextlib
import functools
import os
import struct
from collections.abc import Sequence

# The mode, links, time of change, size, offset, and the file: 0 for the tree, or a layer's number.
RECORD = struct.Struct("<IIqQQI")
_KEPT_FOLDERS = 256


class Tree:
    def __init__(self, paths: Sequence[str]) -> None:
        """The tree's, and then its layers'. Once they are open, a local purge does no harm."""
        with contextlib.ExitStack() as stack:
            self._files = [stack.enter_context(open(path, "rb", 0)).fileno() for path in paths]
            self.close = stack.pop_all().close
        self.entries = functools.lru_cache(_KEPT_FOLDERS)(self._entries)

    def record(self, node: int) -> tuple[int, ...]:
        return RECORD.unpack(os.pread(self._files[0], RECORD.size, (node - 1) * RECORD.size))

    def read(self, node: int, start: int = 0, count: int = 1 << 31) -> bytes:
        file, offset, count = self._place(node, start, count)
        if len(data := os.pread(file, count, offset)) < count:
            raise OSError("a file of the cache has been cut short")
        return data

    def read_at_once(self, node: int, start: int, room: memoryview) -> memoryview | None:
        """None if that would have to wait for a disk or a file server."""
        file, offset, count = self._place(node, start, len(room))
        try:
            whole = os.preadv(file, [room[:count]], offset, os.RWF_NOWAIT) == count
        except (OSError, AttributeError):  # Not every file system, or Python, has the flag.
            return None
        return room[:count] if whole else None

    def _place(self, node: int, start: int, count: int) -> tuple[int, int, int]:
        _, _, _, size, offset, file = self.record(node)
        return self._files[file], offset + start, max(0, min(count, size - start))

    def _entries(self, node: int) -> dict[bytes, int]:
        """By name, each one's number times 16, and its type as in a directory entry."""
        data = self.read(node)
        end = 4 + 4 * int.from_bytes(data[:4], "little")
        return dict(zip(data[end:].split(b"\0"), memoryview(data)[4:end].cast("I")))
