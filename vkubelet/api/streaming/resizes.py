"""The resize channel: a sequence of JSON objects, cut into chunks anywhere."""

import json
from collections.abc import Iterator

from vkubelet.api.streaming import limits
from vkubelet.api.streaming.errors import ProtocolError


class Decoder:
    def __init__(self) -> None:
        self._rest = b""

    def feed(self, data: bytes) -> Iterator[tuple[int, int]]:
        """Yield each width and height that is complete."""
        *messages, self._rest = (self._rest + data).split(b"}")
        for message in messages:
            width, height = _parse(message + b"}")
            # A client without a terminal sends zeros, which container runtimes ignore.
            if width and height:
                yield width, height
        _check_length(self._rest)


def _check_length(message: bytes) -> None:
    if len(message) > limits.RESIZE_BYTES:
        raise ProtocolError(f"A resize message is over {limits.RESIZE_BYTES} bytes.")


def _parse(message: bytes) -> tuple[int, int]:
    _check_length(message)
    try:
        # Go matches field names without regard to case, and clients rely on that.
        fields = {name.lower(): value for name, value in json.loads(message.decode()).items()}
    except ValueError:
        raise ProtocolError("A resize message is not JSON.") from None
    size = fields.get("width", 0), fields.get("height", 0)
    if not all(type(side) is int and 0 <= side <= 0xFFFF for side in size):
        raise ProtocolError("A terminal's size is not two numbers of 16 bits.")
    return size
