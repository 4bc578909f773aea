"""The directory's end of a line, be that a TCP connection or a channel through the bridge."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator

from sluice.core.resources.kinds import Json
from slurm_bridge.runner.network import lines, relaying
from vkubelet.api.streaming.backends import Connection, StreamError

ERRORS = (OSError, StreamError, ValueError)
_CHUNK_BYTES = 1 << 18


class Line:
    def __init__(self, connection: Connection) -> None:
        self._connection, self._unread = connection, b""

    async def send(self, message: Json | bytes) -> None:
        await self._connection.write(
            message if isinstance(message, bytes) else lines.encode(message)
        )

    async def receive(self) -> Json:
        return lines.decode(await self._take(lines.size_of(await self._take(lines.LENGTH.size))))

    async def first(self) -> Json:
        """A message of the handshake."""
        return await asyncio.wait_for(self.receive(), lines.HANDSHAKE_SECONDS)

    async def join(self, other: "Line") -> None:
        """Until both have ended, or one fails."""
        directions = [asyncio.create_task(a._pass_to(b)) for a, b in ((self, other), (other, self))]
        try:
            await asyncio.gather(*directions)
        finally:
            for task in directions:
                task.cancel()

    async def _pass_to(self, other: "Line") -> None:
        await other.send(self._unread)
        while data := await self._connection.read():
            await other.send(data)
        await other._connection.end_input()

    async def _take(self, size: int) -> bytes:
        while len(self._unread) < size and (data := await self._connection.read()):
            self._unread += data
        taken, self._unread = self._unread[:size], self._unread[size:]
        return taken


class _Stream:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    async def read(self) -> bytes:
        return await self._reader.read(_CHUNK_BYTES)

    async def write(self, data: bytes) -> None:
        self._writer.write(data)
        await self._writer.drain()

    async def end_input(self) -> None:
        self._writer.write_eof()


@contextlib.asynccontextmanager
async def over_tcp(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> AsyncIterator[Line]:
    """A failure resets it, so that its other end never takes that for the end of the data."""
    own: socket.socket = writer.get_extra_info("socket")
    with contextlib.closing(writer):
        relaying.keep_alive(own)
        relaying.reset_on_close(own)
        yield Line(_Stream(reader, writer))
        relaying.reset_on_close(own, False)
