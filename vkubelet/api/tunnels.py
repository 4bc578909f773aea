"""Our end of the tunnels to pods' runners. A pod's sessions share one, which outlasts them a while.

The other end runs as a user, so nothing that it sends is trusted to be small or well formed.
"""

import asyncio
import collections
import contextlib
import itertools
import json
import struct
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager

from sluice.core.resources.kinds import Json
from slurm_bridge.protocol.client import BridgeError
from slurm_bridge.runner import frames
from slurm_bridge.runner.frames import Frame
from vkubelet.api.streaming.backends import Sink, StreamError
from vkubelet.bridges.links import Link

Connect = Callable[[AsyncIterator[bytes]], AsyncGenerator[bytes, None]]

_IDLE_SECONDS = 30
_OPEN_SECONDS = 60


class Channel:
    """Serves as both a streaming Process and a streaming Connection."""

    def __init__(self, number: int, send: Callable[[Frame], None]) -> None:
        self._number, self._send = number, send
        # Frames that follow each other are joined, so the window bounds the memory.
        self._inbox: collections.deque[tuple[int, bytearray]] = collections.deque()
        self._unread = self._owed = 0
        self._credit = frames.WINDOW
        self._opened = False
        self._result: Json | None = None
        self._readable, self._writable = asyncio.Event(), asyncio.Event()

    async def write(self, data: bytes) -> None:
        for start in range(0, len(data), frames.MAX_DATA):
            await self._spend(frames.DATA, data[start : start + frames.MAX_DATA])

    async def end_input(self) -> None:
        await self._spend(frames.END_OF_DATA, b"")

    async def resize(self, width: int, height: int) -> None:
        await self._spend(frames.RESIZE, frames.SIZE.pack(width & 0xFFFF, height & 0xFFFF))

    async def read(self) -> bytes:
        return (await self._receive())[1]

    async def wait(self, stdout: Sink, stderr: Sink) -> int:
        while (found := await self._receive())[1]:
            await (stderr if found[0] == frames.STDERR else stdout)(found[1])
        code = (self._result or {}).get("code")
        return code if isinstance(code, int) else 255

    async def await_opening(self) -> None:
        while not self._opened and self._result is None:
            self._readable.clear()
            await self._readable.wait()
        if not self._opened:
            self._raise_any_error()

    def deliver(self, frame: Frame) -> None:
        if frame.kind == frames.CREDIT:
            self._credit = min(self._credit + frames.COUNT.unpack(frame.data)[0], frames.WINDOW)
            self._writable.set()
        elif frame.kind == frames.CLOSE:
            self.end(dict(json.loads(frame.data)))
        elif frame.kind == frames.OPEN:
            self._opened = True
        elif frame.data or frame.kind == frames.END_OF_DATA:
            self._unread += len(frame.data)
            if self._unread > frames.WINDOW + frames.MAX_DATA:
                raise ValueError("the runner sent more than it may")
            if not self._inbox or self._inbox[-1][0] != frame.kind:
                self._inbox.append((frame.kind, bytearray()))
            self._inbox[-1][1].extend(frame.data)
        self._readable.set()

    def end(self, result: Json) -> None:
        self._result = result if self._result is None else self._result
        self._readable.set()
        self._writable.set()

    async def _receive(self) -> tuple[int, bytes]:
        while not self._inbox and self._result is None:
            self._readable.clear()
            await self._readable.wait()
        if not self._inbox:
            self._raise_any_error()
            return frames.CLOSE, b""
        kind, data = self._inbox.popleft()
        self._unread -= len(data)
        self._owed += len(data)
        if self._owed >= frames.CREDIT_STEP:
            self._send(Frame(frames.CREDIT, self._number, frames.COUNT.pack(self._owed)))
            self._owed = 0
        return kind, bytes(data)

    async def _spend(self, kind: int, data: bytes) -> None:
        while self._credit <= 0 and self._result is None:
            self._writable.clear()
            await self._writable.wait()
        if self._result is not None:
            raise StreamError("the session has ended")
        self._credit -= len(data)
        self._send(Frame(kind, self._number, data))

    def _raise_any_error(self) -> None:
        if self._result and "error" in self._result:
            raise StreamError(str(self._result["error"])[:2000])


class Tunnel:
    def __init__(self, connect: Connect) -> None:
        self._channels: dict[int, Channel] = {}
        self._numbers = itertools.count(1)
        self._outbox = bytearray()
        self._sendable = asyncio.Event()
        self._idle: asyncio.TimerHandle | None = None
        self.task = asyncio.create_task(self._run(connect))

    @property
    def usable(self) -> bool:
        return not self.task.done() and not self.task.cancelling()

    @contextlib.asynccontextmanager
    async def open(self, request: Json) -> AsyncIterator[Channel]:
        if len(self._channels) >= frames.MAX_CHANNELS:
            raise StreamError(f"a pod can have at most {frames.MAX_CHANNELS} sessions at once")
        if self._idle:
            self._idle.cancel()
        number = next(self._numbers)
        channel = self._channels[number] = Channel(number, self._send)
        try:
            self._send(Frame(frames.OPEN, number, json.dumps(request).encode()))
            try:
                await asyncio.wait_for(channel.await_opening(), _OPEN_SECONDS)
            except TimeoutError:
                raise StreamError("the pod's runner does not answer") from None
            yield channel
        finally:
            del self._channels[number]
            self._send(Frame(frames.CLOSE, number))
            if not self._channels:
                self._idle = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self.task.cancel)

    def _send(self, frame: Frame) -> None:
        self._outbox += frame.encode()
        self._sendable.set()
        # Credit keeps an honest runner's backlog under this.
        if len(self._outbox) > (len(self._channels) + 8) * 2 * frames.WINDOW:
            self._outbox.clear()
            self.task.cancel()

    async def _outgoing(self) -> AsyncIterator[bytes]:
        while await self._sendable.wait():
            data = bytes(self._outbox[: frames.WINDOW])
            del self._outbox[: frames.WINDOW]
            if not self._outbox:
                self._sendable.clear()
            yield data

    async def _run(self, connect: Connect) -> None:
        decoder, failure = frames.Decoder(), "the connection to the pod has ended"
        try:
            async with contextlib.aclosing(connect(self._outgoing())) as incoming:
                async for data in incoming:
                    for frame in decoder.feed(data):
                        if frame.channel in self._channels:
                            self._channels[frame.channel].deliver(frame)
        except (BridgeError, ValueError, TypeError, RecursionError, struct.error) as error:
            failure = str(error)
        finally:
            for channel in self._channels.values():
                channel.end({"error": failure})


class Tunnels:
    def __init__(self) -> None:
        self._by_uid: dict[str, Tunnel] = {}

    def open(self, pod: Json, link: Link, request: Json) -> AbstractAsyncContextManager[Channel]:
        uid = pod["metadata"]["uid"]
        self._by_uid = {name: tunnel for name, tunnel in self._by_uid.items() if tunnel.usable}
        if uid not in self._by_uid:
            self._by_uid[uid] = Tunnel(lambda outgoing: link.client.connect(uid, outgoing))
        return self._by_uid[uid].open(request)
