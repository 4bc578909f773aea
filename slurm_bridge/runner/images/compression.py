"""Expands a stream in small pieces, however well it was compressed."""

from __future__ import annotations

import ctypes
import itertools
import zlib
from collections.abc import Iterator

from slurm_bridge.runner.errors import PullError

_PIECE_BYTES = 1 << 20
_GZIP = 16 + zlib.MAX_WBITS


def expand(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """By its first bytes, as containerd does: tools often give a layer the wrong media type."""
    first = next(chunks, b"")
    chunks = itertools.chain([first], chunks)
    if first.startswith(b"\x1f\x8b"):
        return _gzip(chunks)
    # zstd's may begin with a frame that is to be skipped.
    return _zstd(chunks) if first[1:4] in (b"\xb5\x2f\xfd", b"\x2a\x4d\x18") else chunks


def _gzip(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Before Python 3.12, the gzip module would take a third longer."""
    stream = zlib.decompressobj(_GZIP)
    for data in chunks:
        while data:
            if stream.eof:
                stream = zlib.decompressobj(_GZIP)
            try:
                yield stream.decompress(data, _PIECE_BYTES)
            except zlib.error as error:
                raise PullError(f"a layer is not valid gzip ({error})") from None
            data = stream.unused_data if stream.eof else stream.unconsumed_tail
    if not stream.eof:
        raise PullError("a layer's gzip stream is cut short")


class _Buffer(ctypes.Structure):
    _fields_ = (("data", ctypes.c_char_p), ("size", ctypes.c_size_t), ("used", ctypes.c_size_t))


def _zstd(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Python has no module for it before 3.14, but systemd, rpm and dpkg all bring the library."""
    try:
        library = ctypes.CDLL("libzstd.so.1")
    except OSError:
        raise PullError("it has zstd layers. Install libzstd on the nodes") from None
    library.ZSTD_createDStream.restype = ctypes.c_void_p
    library.ZSTD_decompressStream.restype = ctypes.c_ssize_t
    stream = ctypes.c_void_p(library.ZSTD_createDStream())
    piece = ctypes.create_string_buffer(_PIECE_BYTES)
    try:
        missing = 0
        for data in chunks:
            source = _Buffer(data, len(data), 0)
            while source.used < source.size:
                target = _Buffer(ctypes.addressof(piece), len(piece), 0)
                missing = library.ZSTD_decompressStream(
                    stream, *map(ctypes.byref, (target, source))
                )
                if missing < 0:
                    raise PullError("a layer is not valid zstd, or needs a window of over 128 MiB")
                yield ctypes.string_at(piece, target.used)
        if missing:
            raise PullError("a layer's zstd stream is cut short")
    finally:
        library.ZSTD_freeDStream(stream)
