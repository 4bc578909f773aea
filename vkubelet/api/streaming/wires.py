"""An upgraded connection: its back-pressure in both directions, and how it ends."""

import abc
import asyncio
import collections
import contextlib
import time
from collections.abc import Callable
from typing import NamedTuple, Protocol

from aiohttp import WSMsgType

from vkubelet.api.streaming import limits, tasks


class Message(NamedTuple):
    data: bytes
    kind: WSMsgType = WSMsgType.BINARY


class Multiplexer(Protocol):
    """Splits a wire into channels."""

    async def read(self) -> None:
        """Hand input to the channels until the client says goodbye."""

    def probe(self) -> Message:
        """Return something that the client ignores and does not answer."""

    def say_goodbye(self) -> None: ...


class Gauge:
    """A count of buffered bytes, which tasks can wait to see fall."""

    def __init__(self) -> None:
        self.level = 0
        self._fell = asyncio.Event()

    def add(self, count: int) -> None:
        self.level += count

    def remove(self, count: int) -> None:
        self.level -= count
        self._fell.set()

    async def at_most(self, level: int, timeout: float | None = None) -> bool:
        if self.level > level:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    while self.level > level:
                        self._fell.clear()
                        await self._fell.wait()
        return self.level <= level


class Wire(abc.ABC):
    """All output goes through one queue and one task.

    So the reader can answer a ping while the socket is full, and no channel is ever cancelled
    inside aiohttp's drain, where every writer waits on the same future.
    """

    def __init__(self) -> None:
        self.input = Gauge()
        self._output = Gauge()
        self._queue: collections.deque[Message] = collections.deque()
        self._queued = asyncio.Event()
        self._turn = asyncio.Lock()
        self._active_at = time.monotonic()

    @abc.abstractmethod
    async def _receive(self) -> bytes | None: ...

    @abc.abstractmethod
    async def _transmit(self, message: Message) -> None: ...

    @abc.abstractmethod
    def _say_goodbye(self) -> None: ...

    async def receive(self) -> bytes | None:
        """Return the next input, which may be empty, or None at the end."""
        data = await self._receive()
        self._active_at = time.monotonic()
        return data

    def post(self, message: Message) -> None:
        """Queue something small without waiting."""
        self._queue.append(message)
        self._output.add(len(message.data) + 1)  # an empty message is not free
        self._queued.set()

    async def send(self, write: Callable[[], None]) -> None:
        """Call `write` when there is room. Channels take turns, so that none starves another."""
        async with self._turn:
            await self._output.at_most(limits.OUTPUT_BYTES)
            write()
        self._active_at = time.monotonic()

    async def make_room(self, multiplexer: Multiplexer) -> None:
        """Wait until more input can be taken."""
        # Channels never fill the queue this far. A client that pings and does not read would.
        await self._output.at_most(2 * limits.OUTPUT_BYTES)
        while not await self.input.at_most(limits.INPUT_BYTES, limits.PROBE_SECONDS):
            # The end of a connection waits behind its unread input. Only a write can find it.
            if not self._output.level:
                self.post(multiplexer.probe())

    async def run(self, multiplexer: Multiplexer, work: tasks.Work) -> None:
        """Do the work until it ends, or until the client leaves, idles or breaks the protocol."""
        async with tasks.Tasks() as group:
            worker = group.start(work)
            reader = group.start(multiplexer.read())
            lost = group.start(self._write_queue()), group.start(self._become_idle())
            await tasks.first(worker, reader, *lost)
            if reader.done() and not reader.exception():
                await self.input.at_most(0, limits.LAST_INPUT_SECONDS)
            finished = worker.done() and not worker.exception()
            group.stop(worker)
            multiplexer.say_goodbye()
            self._say_goodbye()
            if finished:
                # The client closes first. If a ping or more input met a closed socket, the
                # kernel would reset the connection and drop the output not yet delivered.
                await tasks.first(reader, *lost)
            if not lost[0].done():
                await self._output.at_most(0, limits.LAST_INPUT_SECONDS)

    async def _write_queue(self) -> None:
        with contextlib.suppress(ConnectionError):
            while await self._queued.wait():
                while self._queue:
                    message = self._queue.popleft()
                    await self._transmit(message)
                    self._output.remove(len(message.data) + 1)
                self._queued.clear()

    async def _become_idle(self) -> None:
        while True:
            left = self._active_at + limits.IDLE_SECONDS - time.monotonic()
            if left <= 0:
                return
            await asyncio.sleep(left)
