"""Negotiates a protocol, answers 101, and takes the connection over from aiohttp."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, cast

from aiohttp import WSCloseCode, WSMsgType, web

from vkubelet.api.streaming import limits
from vkubelet.api.streaming.errors import ProtocolError
from vkubelet.api.streaming.wires import Message, Wire

log = logging.getLogger(__name__)

_SPDY = "SPDY/3.1"
_VERSION_HEADER = "X-Stream-Protocol-Version"
_ACCEPTED_HEADER = "X-Accepted-Stream-Protocol-Versions"
_READ_BYTES = 256 << 10

# Is given the wire and the protocol that was agreed on.
Conversation = Callable[[Wire, str], Awaitable[None]]


def is_websocket(request: web.Request) -> bool:
    return request.headers.get("Upgrade", "").lower() == "websocket"


def websocket_protocol(request: web.Request, supported: Sequence[str]) -> str:
    offered = _split([request.headers.get("Sec-WebSocket-Protocol", "")])
    return _choose(offered or [""], supported)


async def to_websocket(
    request: web.Request, protocol: str, converse: Conversation
) -> web.StreamResponse:
    transport = _transport(request)
    response = web.WebSocketResponse(
        protocols=[protocol],
        autoclose=False,
        autoping=False,
        compress=False,
        max_msg_size=limits.WEBSOCKET_MESSAGE_BYTES,
    )
    await response.prepare(request)
    await _hold(request, transport, converse(_WebSocketWire(response), protocol))
    return response


async def to_spdy(
    request: web.Request, supported: Sequence[str], converse: Conversation
) -> web.StreamResponse:
    offered = _split(request.headers.getall(_VERSION_HEADER, []))
    if not offered:
        raise web.HTTPBadRequest(text=f"unable to upgrade: {_VERSION_HEADER} is required")
    protocol = _choose(offered, supported)
    connection, upgrade = (request.headers.get(name, "") for name in ("Connection", "Upgrade"))
    if "upgrade" not in connection.lower() or _SPDY not in upgrade.upper():
        raise web.HTTPBadRequest(text="unable to upgrade: missing upgrade headers in request")
    transport = _transport(request)
    response = web.StreamResponse(
        status=101, headers={"Connection": "Upgrade", "Upgrade": _SPDY, _VERSION_HEADER: protocol}
    )
    response.force_close()
    # Before the 101 goes out, so that no frame that answers it can reach the HTTP parser.
    wire = _SocketWire(request, transport)
    await response.prepare(request)
    await _hold(request, transport, converse(wire, protocol))
    return response


def _split(values: Iterable[str]) -> list[str]:
    return [name.strip() for name in ",".join(values).split(",") if name.strip()]


def _choose(offered: Sequence[str], supported: Sequence[str]) -> str:
    """The client's order of preference decides."""
    for protocol in offered:
        if protocol in supported:
            return protocol
    raise web.HTTPForbidden(
        headers=[(_ACCEPTED_HEADER, protocol) for protocol in supported if protocol],
        text=f"unable to upgrade: unable to negotiate protocol: client supports {list(offered)}, "
        f"server accepts {list(supported)}",
    )


def _transport(request: web.Request) -> asyncio.Transport:
    if request.transport is None:
        raise ConnectionResetError("The client has gone.")
    return request.transport


async def _hold(
    request: web.Request, transport: asyncio.Transport, conversation: Awaitable[None]
) -> None:
    try:
        await conversation
    except ProtocolError as error:
        log.warning("Closing %s from %s: %s", request.path, request.remote, error)
    finally:
        if request.transport is not None:
            # close() would wait for ever on a client that does not read.
            if transport.get_write_buffer_size():
                transport.abort()
            else:
                transport.close()


class _SocketWire(Wire):
    """The bare connection. It takes the place that aiohttp keeps for a WebSocket parser."""

    def __init__(self, request: web.Request, transport: asyncio.Transport) -> None:
        super().__init__()
        self._transport = transport
        self._writer = request.writer
        self._reader = asyncio.StreamReader(limit=_READ_BYTES)
        self._reader.set_transport(transport)
        request.protocol.set_parser(cast(Any, self))

    def feed_data(self, data: bytes) -> tuple[bool, bytes]:
        self._reader.feed_data(data)
        return False, b""

    def feed_eof(self) -> None:
        self._reader.feed_eof()

    async def _receive(self) -> bytes | None:
        return await self._reader.read(_READ_BYTES) or None

    async def _transmit(self, message: Message) -> None:
        if self._transport.is_closing():
            raise ConnectionResetError("The client has gone.")
        self._transport.write(message.data)
        await self._writer.drain()

    def _say_goodbye(self) -> None:
        """TLS cannot be half closed."""


class _WebSocketWire(Wire):
    def __init__(self, socket: web.WebSocketResponse) -> None:
        super().__init__()
        self._socket = socket
        self._leaving = False

    async def _receive(self) -> bytes | None:
        message = await self._socket.receive()
        match message.type:
            case WSMsgType.BINARY:
                return bytes(message.data)
            case WSMsgType.TEXT:
                return str(message.data).encode()
            case WSMsgType.PING:
                self.post(Message(bytes(message.data), WSMsgType.PONG))
                return b""
            case WSMsgType.PONG:
                return b""
            case WSMsgType.ERROR if not isinstance(message.data, OSError):
                raise ProtocolError(str(message.data))
        return None

    async def _transmit(self, message: Message) -> None:
        # Nothing may follow a close frame.
        if not self._leaving:
            self._leaving = message.kind is WSMsgType.CLOSE
            await self._socket.send_frame(message.data, message.kind)

    def _say_goodbye(self) -> None:
        # Through the queue, because close() would overtake the output that is still in it.
        self.post(Message(WSCloseCode.OK.to_bytes(2), WSMsgType.CLOSE))
