"""SPDY/3.1 frames to and from bytes. There is no I/O here."""

import dataclasses
import enum
import struct
import zlib
from collections.abc import Iterator, Mapping

from vkubelet.api.streaming import limits
from vkubelet.api.streaming.dictionary import DICTIONARY
from vkubelet.api.streaming.errors import ProtocolError

_CONTROL = 1 << 31
_VERSION = 3
_FIN = 1
_PREFIX = struct.Struct("!II")
_TWO_WORDS = struct.Struct("!II")


class _Type(enum.IntEnum):
    SYN_STREAM = 1
    SYN_REPLY = 2
    RST_STREAM = 3
    PING = 6
    GOAWAY = 7
    HEADERS = 8


class ResetStatus(enum.IntEnum):
    REFUSED_STREAM = 3
    CANCEL = 5


@dataclasses.dataclass(frozen=True)
class Data:
    stream: int
    data: bytes
    fin: bool = False


@dataclasses.dataclass(frozen=True)
class SynStream:
    stream: int
    headers: Mapping[str, str]
    fin: bool = False


@dataclasses.dataclass(frozen=True)
class SynReply:
    stream: int
    headers: Mapping[str, str]
    fin: bool = False


@dataclasses.dataclass(frozen=True)
class Headers:
    stream: int
    headers: Mapping[str, str]
    fin: bool = False


@dataclasses.dataclass(frozen=True)
class Reset:
    stream: int
    status: int


@dataclasses.dataclass(frozen=True)
class Ping:
    id: int


@dataclasses.dataclass(frozen=True)
class GoAway:
    last_stream: int
    status: int = 0


Frame = Data | SynStream | SynReply | Headers | Reset | Ping | GoAway


class Encoder:
    """One direction of a connection. Header blocks share a zlib stream, so keep their order."""

    def __init__(self) -> None:
        self._deflater = zlib.compressobj(zdict=DICTIONARY)

    def encode(self, frame: Frame) -> bytes:
        match frame:
            case Data(stream, data, fin):
                return _pack(stream, data, fin)
            case SynStream(stream, headers, fin):
                # The padding is the associated stream, the priority and the slot.
                body = struct.pack("!I6x", stream) + self._deflate(headers)
                return _control(_Type.SYN_STREAM, body, fin)
            case SynReply(stream, headers, fin):
                return _control(_Type.SYN_REPLY, stream.to_bytes(4) + self._deflate(headers), fin)
            case Headers(stream, headers, fin):
                return _control(_Type.HEADERS, stream.to_bytes(4) + self._deflate(headers), fin)
            case Reset(stream, status):
                return _control(_Type.RST_STREAM, _TWO_WORDS.pack(stream, status))
            case Ping(number):
                return _control(_Type.PING, number.to_bytes(4))
            case GoAway(last_stream, status):
                return _control(_Type.GOAWAY, _TWO_WORDS.pack(last_stream, status))

    def _deflate(self, headers: Mapping[str, str]) -> bytes:
        block = len(headers).to_bytes(4)
        for name, value in headers.items():
            for text in (name.lower(), value):
                block += len(text).to_bytes(4) + text.encode("latin-1")
        return self._deflater.compress(block) + self._deflater.flush(zlib.Z_SYNC_FLUSH)


class Decoder:
    """One direction of a connection. It is of no use after a ProtocolError."""

    def __init__(self) -> None:
        self._inflater = zlib.decompressobj(zdict=DICTIONARY)
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[Frame]:
        """Add bytes, and yield the frames that are complete. Header names are in lower case."""
        self._buffer += data
        return self._frames()

    def _frames(self) -> Iterator[Frame]:
        while len(self._buffer) >= _PREFIX.size:
            first, second = _PREFIX.unpack_from(self._buffer)
            fin, length = bool(second >> 24 & _FIN), second & 0xFFFFFF
            _check_prefix(first, length)
            end = _PREFIX.size + length
            if len(self._buffer) < end:
                return
            body = bytes(self._buffer[_PREFIX.size : end])
            del self._buffer[:end]
            if not first & _CONTROL:
                yield Data(_stream_id(first.to_bytes(4)), body, fin)
            elif frame := self._control(first & 0xFFFF, body, fin):
                yield frame

    def _control(self, kind: int, body: bytes, fin: bool) -> Frame | None:
        match kind, len(body):
            case _Type.SYN_STREAM, _:
                return SynStream(_stream_id(body), self._inflate(body[10:]), fin)
            case _Type.SYN_REPLY, _:
                return SynReply(_stream_id(body), self._inflate(body[4:]), fin)
            case _Type.HEADERS, _:
                return Headers(_stream_id(body), self._inflate(body[4:]), fin)
            case _Type.RST_STREAM, 8:
                return Reset(_stream_id(body), int.from_bytes(body[4:]))
            case _Type.PING, 4:
                return Ping(int.from_bytes(body))
            case _Type.GOAWAY, 8:
                return GoAway(*_TWO_WORDS.unpack(body))
            case _Type.RST_STREAM | _Type.PING | _Type.GOAWAY, length:
                raise ProtocolError(f"A {_Type(kind).name} frame cannot have {length} bytes.")
        # SETTINGS and WINDOW_UPDATE among them: Kubernetes uses no flow control but TCP's.
        return None

    def _inflate(self, compressed: bytes) -> dict[str, str]:
        try:
            block = self._inflater.decompress(compressed, limits.HEADER_BYTES + 1)
        except zlib.error as error:
            raise ProtocolError(f"A header block does not inflate: {error}") from None
        if len(block) > limits.HEADER_BYTES:
            raise ProtocolError(f"A header block is over {limits.HEADER_BYTES} bytes.")
        if self._inflater.unused_data:
            raise ProtocolError("A header block goes on after the end of its zlib stream.")
        return _parse_headers(block)


def _pack(first: int, body: bytes, fin: bool) -> bytes:
    return _PREFIX.pack(first, (_FIN if fin else 0) << 24 | len(body)) + body


def _control(kind: _Type, body: bytes, fin: bool = False) -> bytes:
    return _pack(_CONTROL | _VERSION << 16 | kind, body, fin)


def _check_prefix(first: int, length: int) -> None:
    """Refuse a frame before its body is buffered."""
    limit = limits.DATA_FRAME_BYTES
    if first & _CONTROL:
        limit = limits.CONTROL_FRAME_BYTES
        if (version := (first ^ _CONTROL) >> 16) != _VERSION:
            raise ProtocolError(f"A frame is of SPDY version {version}.")
    if length > limit:
        raise ProtocolError(f"A frame of {length} bytes is over the limit of {limit}.")


def _stream_id(body: bytes) -> int:
    stream = int.from_bytes(body[:4]) & ~_CONTROL
    if not stream:
        raise ProtocolError("A frame names no stream.")
    return stream


def _parse_headers(block: bytes) -> dict[str, str]:
    count = int.from_bytes(block[:4])
    if count > limits.HEADER_COUNT:
        raise ProtocolError(f"A header block has over {limits.HEADER_COUNT} headers.")
    texts, offset = [], 4
    for _ in range(2 * count):
        start = offset + 4
        offset = start + int.from_bytes(block[offset:start])
        texts.append(block[start:offset])
    if offset != len(block):
        raise ProtocolError("The lengths in a header block do not add up.")
    pairs = zip(texts[::2], texts[1::2], strict=True)
    return {name.lower().decode("latin-1"): value.decode("latin-1") for name, value in pairs}
