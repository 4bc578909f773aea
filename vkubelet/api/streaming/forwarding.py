"""Port-forward: pairs each data channel with its error channel, over SPDY or WebSocket."""

import asyncio
import contextlib
import dataclasses
import functools
import re
from collections.abc import Mapping, Sequence

from aiohttp import web

from vkubelet.api.streaming import limits, numbered, relays, spdy, tasks, upgrades
from vkubelet.api.streaming.relays import Dial
from vkubelet.api.streaming.wires import Wire

SPDY_PROTOCOL = "portforward.k8s.io"
TUNNEL_PROTOCOL = f"SPDY/3.1+{SPDY_PROTOCOL}"


async def serve(request: web.Request, dial: Dial) -> web.StreamResponse:
    if not upgrades.is_websocket(request):
        return await upgrades.to_spdy(
            request, [SPDY_PROTOCOL], lambda wire, _: over_spdy(wire, dial)
        )
    protocol = upgrades.websocket_protocol(request, [*numbered.PROTOCOLS, TUNNEL_PROTOCOL])
    if protocol == TUNNEL_PROTOCOL:
        return await upgrades.to_websocket(request, protocol, lambda wire, _: over_spdy(wire, dial))
    ports = _ports(request.query.getall("port", []))
    converse = functools.partial(_over_websocket, ports=ports, dial=dial)
    return await upgrades.to_websocket(request, protocol, converse)


def _port(text: str) -> int | None:
    return int(text) if re.fullmatch("[0-9]{1,5}", text) and 0 < int(text) <= 0xFFFF else None


def _ports(values: Sequence[str]) -> list[int]:
    if not values:
        raise web.HTTPBadRequest(text='query parameter "port" is required')
    ports = []
    for text in ",".join(values).split(","):
        if (port := _port(text)) is None:
            raise web.HTTPBadRequest(text=f"unable to parse {text!r} as a port")
        ports.append(port)
    if len(ports) > limits.WEBSOCKET_PORTS:
        raise web.HTTPBadRequest(text=f"at most {limits.WEBSOCKET_PORTS} ports can be forwarded")
    return ports


async def _over_websocket(wire: Wire, protocol: str, *, ports: list[int], dial: Dial) -> None:
    """Each port gets one connection, and the WebSocket ends with the last of them."""
    session = numbered.Session(wire, protocol, 2 * len(ports))
    pairs = list(zip(ports, session.channels[::2], session.channels[1::2], strict=True))
    for port, data, errors in pairs:
        errors.drop_input()
        for channel in (data, errors):
            channel.post(port.to_bytes(2, "little"))

    async def relay_all() -> None:
        async with tasks.Tasks() as group:
            await asyncio.wait([group.start(relays.relay(dial, *pair)) for pair in pairs])

    await wire.run(session, relay_all())


async def over_spdy(wire: Wire, dial: Dial) -> None:
    """The client opens a pair of streams for each connection, for as long as it likes."""
    pairing = _Pairing(dial)
    await wire.run(spdy.Session(wire, pairing.accept), pairing.run())


@dataclasses.dataclass
class _Pair:
    port: int = 0
    streams: dict[str, spdy.Stream] = dataclasses.field(default_factory=dict)
    complete: asyncio.Event = dataclasses.field(default_factory=asyncio.Event)


class _Pairing:
    def __init__(self, dial: Dial) -> None:
        self._dial = dial
        self._incomplete: dict[str, _Pair] = {}
        self._new: asyncio.Queue[tuple[str, _Pair]] = asyncio.Queue()
        self._group = tasks.Tasks()

    def accept(self, stream: spdy.Stream, headers: Mapping[str, str]) -> bool:
        port, kind = _port(headers.get("port", "")), headers.get("streamtype", "")
        if port is None or kind not in ("data", "error"):
            return False
        # Old clients send no ID, and open the data stream straight after the error stream.
        request = headers.get("requestid") or str(stream.number - (2 if kind == "data" else 0))
        if request not in self._incomplete:
            self._incomplete[request] = _Pair()
            self._new.put_nowait((request, self._incomplete[request]))
        pair = self._incomplete[request]
        if kind in pair.streams:
            return False
        pair.streams[kind] = stream
        if kind == "data":
            pair.port = port
        else:
            stream.drop_input()
        if len(pair.streams) == 2:
            del self._incomplete[request]
            pair.complete.set()
        return True

    async def run(self) -> None:
        async with self._group:
            while True:
                self._group.start(self._forward(*await self._new.get()))

    async def _forward(self, request: str, pair: _Pair) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(limits.CREATION_SECONDS):
                await pair.complete.wait()
        data, errors = pair.streams.get("data"), pair.streams.get("error")
        if data and errors and not data.was_reset:
            task = asyncio.current_task()
            assert task
            data.on_reset = functools.partial(self._group.stop, task)
            await relays.relay(self._dial, pair.port, data, errors)
            return
        if not pair.complete.is_set():
            del self._incomplete[request]
            if errors:
                errors.post(f"(request={request}) timed out waiting for streams".encode())
        for stream in pair.streams.values():
            stream.close()
