"""The channel.k8s.io protocols, in which a WebSocket message starts with its channel's number."""

import base64
import binascii
import contextlib

from aiohttp import WSMsgType

from vkubelet.api.streaming.channels import Channel
from vkubelet.api.streaming.errors import ProtocolError
from vkubelet.api.streaming.wires import Message, Wire

V5 = "v5.channel.k8s.io"
PROTOCOLS = (
    "",
    "channel.k8s.io",
    "base64.channel.k8s.io",
    "v4.channel.k8s.io",
    "v4.base64.channel.k8s.io",
    V5,
)
_CLOSE = 255
_ZERO = ord("0")


class _BinaryChannel(Channel):
    def __init__(self, wire: Wire, number: int) -> None:
        super().__init__(wire)
        self._number = number

    def _post(self, data: bytes) -> None:
        self._wire.post(Message(bytes([self._number]) + data))


class _Base64Channel(_BinaryChannel):
    def _post(self, data: bytes) -> None:
        text = bytes([_ZERO + self._number]) + base64.b64encode(data)
        self._wire.post(Message(text, WSMsgType.TEXT))

    def feed(self, data: bytes) -> None:
        # The kubelet, too, skips a message that does not decode.
        with contextlib.suppress(binascii.Error):
            super().feed(base64.b64decode(data))


class Session:
    def __init__(self, wire: Wire, protocol: str, count: int) -> None:
        self._wire = wire
        self._protocol = protocol
        self._base64 = "base64" in protocol
        kind = _Base64Channel if self._base64 else _BinaryChannel
        self.channels: list[Channel] = [kind(wire, number) for number in range(count)]

    def probe(self) -> Message:
        return Message(b"", WSMsgType.PONG)

    def say_goodbye(self) -> None:
        """These protocols have no goodbye but the WebSocket's own."""

    async def read(self) -> None:
        while (message := await self._wire.receive()) is not None:
            if message:
                self._handle(message[0], message[1:])
            await self._wire.make_room(self)

    def _handle(self, number: int, data: bytes) -> None:
        if number == _CLOSE and self._protocol == V5:
            if len(data) != 1 or data[0] >= len(self.channels):
                raise ProtocolError("A close message does not name one channel.")
            self.channels[data[0]].feed_end()
            return
        if self._base64:
            number -= _ZERO
        if 0 <= number < len(self.channels):
            self.channels[number].feed(data)
