"""One byte stream of a connection, whichever protocol carries it."""

import abc
import asyncio
import functools
from collections.abc import Callable

from vkubelet.api.streaming import limits
from vkubelet.api.streaming.wires import Wire


class Channel(abc.ABC):
    # Whether the client can be told that the output has ended.
    half_closes = False

    def __init__(self, wire: Wire) -> None:
        self.was_reset = False
        self.on_reset: Callable[[], None] | None = None
        self._wire = wire
        self._buffer = bytearray()
        self._arrived = asyncio.Event()
        # The last chunk read. It counts as waiting until its reader comes back for more.
        self._lent = 0
        self._input_ended = False
        self._output_ended = False

    @abc.abstractmethod
    def _post(self, data: bytes) -> None: ...

    def feed(self, data: bytes) -> None:
        if not self._input_ended:
            self._buffer += data
            self._wire.input.add(len(data))
            self._arrived.set()

    def feed_end(self) -> None:
        self._input_ended = True
        self._arrived.set()

    def drop_input(self) -> None:
        """Throw away all input, now and later, so that it cannot hold up other channels."""
        self._wire.input.remove(self._lent + len(self._buffer))
        self._lent = 0
        self._buffer.clear()
        self.feed_end()

    async def read(self) -> bytes:
        """Return the next input, or none at its end."""
        self._wire.input.remove(self._lent)
        self._lent = 0
        while not self._buffer and not self._input_ended:
            self._arrived.clear()
            await self._arrived.wait()
        data = bytes(self._buffer[: limits.CHUNK_BYTES])
        self._lent = len(data)
        del self._buffer[: self._lent]
        return data

    def post(self, data: bytes) -> None:
        """Write a short message without waiting. Output after the end is dropped."""
        if not self._output_ended:
            self._post(data)

    async def write(self, data: bytes) -> None:
        for start in range(0, len(data), limits.CHUNK_BYTES):
            chunk = data[start : start + limits.CHUNK_BYTES]
            await self._wire.send(functools.partial(self.post, chunk))
        if self._output_ended:
            # Dropped output meets no back-pressure, and must not keep the event loop to itself.
            await asyncio.sleep(0)

    def end_output(self) -> None:
        self._output_ended = True

    def close(self) -> None:
        self.end_output()
        self.drop_input()

    def abort(self) -> None:
        """Close, and say where the protocol can that the output is not complete."""
        self.close()
