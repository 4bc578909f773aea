"""Exec and attach: a process's streams and its exit code, over SPDY or WebSocket."""

import asyncio
import contextlib
import dataclasses
import json
import logging
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any, Self

from aiohttp import web

from vkubelet.api.streaming import limits, numbered, resizes, spdy, tasks, upgrades
from vkubelet.api.streaming.backends import Process, StreamError
from vkubelet.api.streaming.channels import Channel
from vkubelet.api.streaming.errors import ProtocolError
from vkubelet.api.streaming.wires import Wire

log = logging.getLogger(__name__)

SPDY_PROTOCOLS = ("v4.channel.k8s.io", "v3.channel.k8s.io", "v2.channel.k8s.io", "channel.k8s.io")
# SPDY's stream types, in the order of WebSocket's channel numbers.
_STREAMS = ("stdin", "stdout", "stderr", "error", "resize")

Start = Callable[[], AbstractAsyncContextManager[Process]]


@dataclasses.dataclass(frozen=True)
class Options:
    stdin: bool
    stdout: bool
    stderr: bool
    tty: bool

    @classmethod
    def of(cls, query: Mapping[str, str]) -> Self:
        stdin, stdout, stderr, tty = (
            query.get(name) == "1" for name in ("input", "output", "error", "tty")
        )
        # A terminal has one output.
        stderr = stderr and not tty
        if not (stdin or stdout or stderr):
            raise web.HTTPBadRequest(text="you must specify at least 1 of stdin, stdout, stderr")
        return cls(stdin, stdout, stderr, tty)


async def serve(request: web.Request, options: Options, start: Start) -> web.StreamResponse:
    command = Command(options, start, attaching=request.path.startswith("/attach/"))
    if upgrades.is_websocket(request):
        protocol = upgrades.websocket_protocol(request, numbered.PROTOCOLS)
        return await upgrades.to_websocket(request, protocol, command.over_websocket)
    return await upgrades.to_spdy(request, SPDY_PROTOCOLS, command.over_spdy)


class Command:
    """One request's conversation."""

    def __init__(self, options: Options, start: Start, *, attaching: bool = False) -> None:
        self._start = start
        self._doing = "attaching to container" if attaching else "executing command in container"
        asked = (options.stdin, options.stdout, options.stderr, True, options.tty)
        self._wanted = {name for name, wanted in zip(_STREAMS, asked, strict=True) if wanted}
        self._channels: dict[str, Channel] = {}
        self._complete = asyncio.Event()

    async def over_websocket(self, wire: Wire, protocol: str) -> None:
        session = numbered.Session(wire, protocol, len(_STREAMS))
        for name, channel in zip(_STREAMS, session.channels, strict=True):
            self._add(name, channel)
        # An empty message tells the client that the connection is ready.
        self._channels[next(name for name in _STREAMS[1:] if name in self._wanted)].post(b"")
        await wire.run(session, self._converse(protocol))

    async def over_spdy(self, wire: Wire, protocol: str) -> None:
        if _version(protocol) < 3:
            self._wanted.discard("resize")
        await wire.run(spdy.Session(wire, self._accept), self._converse(protocol))

    def _accept(self, stream: spdy.Stream, headers: Mapping[str, str]) -> bool:
        name = headers.get("streamtype", "")
        if name not in _STREAMS or name in self._channels:
            return False
        self._add(name, stream)
        return True

    def _add(self, name: str, channel: Channel) -> None:
        self._channels[name] = channel
        if name not in self._wanted & {"stdin", "resize"}:
            channel.drop_input()
        if self._wanted <= self._channels.keys():
            self._complete.set()

    async def _converse(self, protocol: str) -> None:
        try:
            async with asyncio.timeout(limits.CREATION_SECONDS):
                await self._complete.wait()
        except TimeoutError:
            raise ProtocolError("Timed out waiting for the client to create streams.") from None
        status = await self._status()
        text = json.dumps(status) if _version(protocol) >= 4 else status.get("message", "")
        # Before any stream closes: the oldest clients stop listening at the end of the output.
        await self._channels["error"].write(text.encode(errors="replace"))
        for channel in self._channels.values():
            channel.close()

    async def _status(self) -> dict[str, Any]:
        try:
            return _exited(await tasks.use(self._start(), self._pump))
        except StreamError as error:
            return _failed(f"error {self._doing}: {error}")
        except Exception:
            # A client takes a connection that ends without a status for a success.
            log.exception("Failed %s", self._doing)
            return _failed(f"error {self._doing}: see the virtual kubelet's log")

    async def _pump(self, process: Process) -> int:
        async with tasks.Tasks() as group:
            if "stdin" in self._wanted:
                group.start(_pass_input(self._channels["stdin"], process))
            if "resize" in self._wanted:
                group.start(_pass_resizes(self._channels["resize"], process))
            stdout, stderr = (
                self._channels[name].write if name in self._wanted else _drop
                for name in ("stdout", "stderr")
            )
            return await process.wait(stdout, stderr)


async def _drop(data: bytes) -> None:
    await asyncio.sleep(0)


async def _pass_input(channel: Channel, process: Process) -> None:
    try:
        # A process may stop reading. Whether it failed is for `wait` to say.
        with contextlib.suppress(StreamError):
            while data := await channel.read():
                await process.write(data)
            await process.end_input()
    finally:
        channel.drop_input()


async def _pass_resizes(channel: Channel, process: Process) -> None:
    decoder = resizes.Decoder()
    try:
        # As on a kubelet, a bad message ends the resizing and not the command.
        with contextlib.suppress(StreamError, ProtocolError):
            while data := await channel.read():
                for width, height in decoder.feed(data):
                    await process.resize(width, height)
    finally:
        channel.drop_input()


def _version(protocol: str) -> int:
    return int(protocol[1]) if protocol.startswith("v") else 1


def _exited(code: int) -> dict[str, Any]:
    if code == 0:
        return {"metadata": {}, "status": "Success"}
    # Clients refuse a code that is not one byte.
    code = code if 0 < code <= 255 else 255
    return {
        "metadata": {},
        "status": "Failure",
        "message": f"command terminated with non-zero exit code: exit code {code}",
        "reason": "NonZeroExitCode",
        "details": {"causes": [{"reason": "ExitCode", "message": str(code)}]},
    }


def _failed(message: str) -> dict[str, Any]:
    return {
        "metadata": {},
        "status": "Failure",
        "message": f"Internal error occurred: {message}",
        "reason": "InternalError",
        "details": {"causes": [{"message": message}]},
        "code": 500,
    }
