"""The tunnel between the virtual kubelet and a runner, which carries many channels.

Each side may have WINDOW bytes of a channel unread at the other, so a slow one stalls no other.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import NamedTuple

# The first bytes from the node. Whatever a site's prolog prints before them is skipped.
GREETING = b"sluice tunnel 1\n"
WINDOW = 1 << 20
MAX_DATA = 64 << 10
# Credit is given in steps of this, as srun holds a small frame back while another is unanswered.
CREDIT_STEP = MAX_DATA
MAX_FRAME = 2 << 20
MAX_CHANNELS = 256

# To the runner: what to open, as JSON. Back, with no data: it is open.
OPEN = 0
DATA = 1
STDERR = 2
END_OF_DATA = 3
RESIZE = 4
# That this many more bytes have been read.
CREDIT = 5
# The last frame of a channel. From the runner it has JSON: a `code`, or an `error`.
CLOSE = 6

SIZE = struct.Struct(">HH")
COUNT = struct.Struct(">I")
_HEADER = struct.Struct(">BII")


class Frame(NamedTuple):
    kind: int
    channel: int
    data: bytes = b""

    def encode(self) -> bytes:
        return _HEADER.pack(self.kind, self.channel, len(self.data)) + self.data


class Decoder:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[Frame]:
        """Raises ValueError for what is not a frame."""
        self._buffer += data
        while len(self._buffer) >= _HEADER.size:
            kind, channel, size = _HEADER.unpack_from(self._buffer)
            if kind > CLOSE or size > MAX_FRAME:
                raise ValueError("the tunnel carries something other than frames")
            end = _HEADER.size + size
            if len(self._buffer) < end:
                return
            frame = Frame(kind, channel, bytes(self._buffer[_HEADER.size : end]))
            del self._buffer[:end]
            yield frame
