"""A layer in the cache: its tar archive as it is, and then a list of that archive's entries."""

from __future__ import annotations

import json
import os
import shutil
import stat
import tarfile
from collections.abc import Callable, Iterator
from typing import BinaryIO, NamedTuple

from slurm_bridge.runner import shapes
from slurm_bridge.runner.errors import PullError
from slurm_bridge.runner.images import compression, seals

MAX_ENTRIES = 2_000_000
_MAX_HEADER_BYTES = 1 << 20
_BATCH = 1000
# A hard link has no type of its own.
_TYPES = {
    **dict.fromkeys(tarfile.REGULAR_TYPES, stat.S_IFREG),
    tarfile.LNKTYPE: 0,
    tarfile.SYMTYPE: stat.S_IFLNK,
    tarfile.DIRTYPE: stat.S_IFDIR,
    tarfile.FIFOTYPE: stat.S_IFIFO,
    tarfile.CHRTYPE: stat.S_IFCHR,
    tarfile.BLKTYPE: stat.S_IFBLK,
}


class Entry(NamedTuple):
    # Names are in Latin-1, which has a character for each byte.
    path: str
    mode: int
    changed: int
    size: int
    # Of a file's content in the layer. For a device, its number.
    offset: int
    link: str


def store(path: str, blob: Iterator[bytes], claim: Callable[[int], None]) -> None:
    """`claim` hears of the bytes that are about to be written, and may object."""
    notes: shapes.Json = {}
    with seals.writing(path, notes) as file:
        for piece in compression.expand(blob):
            claim(len(piece))
            file.write(piece)
        length = file.tell()
        file.flush()
        with open(file.name, "rb", 1024) as archive:
            notes["batches"] = _append_list(file, _scan(archive, length, file, claim))


def entries(path: str, notes: shapes.Json) -> Iterator[Entry]:
    with open(path, "rb") as file:
        for offset in notes["batches"]:
            file.seek(offset)
            yield from map(Entry._make, json.loads(file.readline()))


def _append_list(file: BinaryIO, found: Iterator[Entry]) -> list[int]:
    """In lines of JSON, so that neither side needs memory for all. Return where each begins."""
    offsets = []
    while batch := [entry for _, entry in zip(range(_BATCH), found)]:
        offsets.append(file.tell())
        file.write(json.dumps(batch).encode() + b"\n")
        if len(offsets) * _BATCH > MAX_ENTRIES:
            raise PullError(f"a layer has over {MAX_ENTRIES:,} entries")
    return offsets


class _Member(tarfile.TarInfo):
    @classmethod
    def frombuf(cls, buf: bytes | bytearray, encoding: str, errors: str) -> _Member:
        try:
            member = super().frombuf(buf, encoding, errors)
        except tarfile.HeaderError as error:
            if any(buf):  # tarfile would take it for the end, and drop the rest.
                raise PullError(f"a layer is not a valid tar archive ({error})") from None
            raise
        # tarfile reads a long name or an extended header whole.
        if member.size < 0 or (member.type not in _TYPES and member.size > _MAX_HEADER_BYTES):
            raise PullError("a layer has a header of over 1 MiB")
        return member


def _scan(
    archive: BinaryIO, length: int, file: BinaryIO, claim: Callable[[int], None]
) -> Iterator[Entry]:
    if not length:
        return
    try:
        with tarfile.TarFile(fileobj=archive, tarinfo=_Member, encoding="utf-8") as tar:
            # An archive need not have its closing blocks, and then the list follows at once.
            while (tar.offset < length or tar.firstmember) and (member := tar.next()):  # type: ignore[attr-defined]
                tar.members.clear()  # type: ignore[attr-defined]
                if member.issparse():
                    claim(member.size)
                    yield _entry(member, _append_whole(tar, member, file))
                elif member.isreg() and member.offset_data + member.size > length:
                    raise tarfile.ReadError("it is cut short")
                else:
                    yield _entry(member, member.offset_data)
    except (tarfile.TarError, RecursionError) as error:
        raise PullError(f"a layer is not a valid tar archive ({error})") from None


def _append_whole(tar: tarfile.TarFile, member: tarfile.TarInfo, file: BinaryIO) -> int:
    offset, content = file.tell(), tar.extractfile(member)
    assert content is not None
    shutil.copyfileobj(content, file)
    return offset


def _entry(member: tarfile.TarInfo, offset: int) -> Entry:
    if member.type not in _TYPES:
        raise PullError(f"{member.name!r:.200} has the unknown type {member.type!r}")
    path, link = (
        text if text.isascii() else text.encode(errors="surrogateescape").decode("latin-1")
        for text in (member.name, member.linkname)
    )
    mode, size = _TYPES[member.type] | stat.S_IMODE(member.mode), member.size * member.isreg()
    if member.isdev():
        offset = os.makedev(member.devmajor & 0xFFF, member.devminor & 0xFFFFF)
    return Entry(path, mode, min(max(int(member.mtime), 0), 1 << 33), size, offset, link)
