"""Streams a container's log out of the spool."""

from __future__ import annotations

import asyncio
import base64
import re
import time
from collections.abc import AsyncIterator

from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.runner import formats, freshness, log_files
from slurm_bridge.server.jobs import spool_worker
from slurm_bridge.server.jobs.spools import Spools
from slurm_bridge.server.state.ledger import Record
from slurm_bridge.slurm import accounts
from slurm_bridge.slurm.errors import Refusal

_FOLLOW_SECONDS = 0.2
_CONTAINER_NAME = re.compile(r"[a-z0-9][-a-z0-9]{0,62}")


class Decoder:
    """Turns log records back into what the container wrote."""

    def __init__(self, *, timestamps: bool = False, since: str = "") -> None:
        self._timestamps = timestamps
        self._since = since.rstrip("Z").encode()
        self._mid_line = False

    def decode(self, records: bytes) -> bytes:
        pieces, width = [], formats.TIME_WIDTH
        for record in records.split(b"\n")[:-1]:
            if record[:width] < self._since:
                continue
            if self._timestamps and not self._mid_line:
                pieces.append(record[: width + 1])
            self._mid_line = record[width + 1 : width + 2] == formats.PARTIAL_LINE
            text = record[width + 3 :]
            # As containerd does, so that a terminal's lines read like any others.
            pieces.append(text if self._mid_line else text.removesuffix(b"\r") + b"\n")
        return b"".join(pieces)


async def stream(spool: Spools, record: Record, request: pb.LogsRequest) -> AsyncIterator[bytes]:
    if not _CONTAINER_NAME.fullmatch(request.container):
        raise Refusal(f"{request.container!r} is not a container's name.")
    account = accounts.look_up(record.account)
    name = formats.log_name(request.container, request.attempt)
    path = record.file(name)
    decoder = Decoder(timestamps=request.timestamps, since=request.since)
    offset, is_whole = 0, False
    if request.HasField("tail_lines"):
        await _await_all(spool, record, name)
        offset = await spool.call(account, spool_worker.tail_offset, path, request.tail_lines)
    if request.follow:
        yield b""  # So that the client has its headers while the container is silent.
    while True:
        # Asked before the read, so that what a container wrote as it ended is not missed.
        more_may_come = request.follow and _is_running(record, request)
        records, offset = await spool.call(account, spool_worker.read, path, offset)
        if records:
            yield decoder.decode(base64.b64decode(records))
        elif more_may_come:
            await asyncio.sleep(_FOLLOW_SECONDS)
        elif is_whole:
            return
        else:
            await _await_all(spool, record, name)
            is_whole = True


async def _await_all(spool: Spools, record: Record, name: str) -> None:
    """A report can show on this node before the end of the log does."""
    try:
        length, since = map(float, record.reported("logs", dict)[name])
    except (LookupError, TypeError, ValueError, OverflowError):
        return
    account, give_up = accounts.look_up(record.account), time.time() + freshness.LATE_SECONDS
    while await spool.call(account, log_files.length, record.file(name)) < length:
        # With room for the nodes' clocks to differ.
        if time.time() > min(give_up, since + 2 * freshness.LATE_SECONDS):
            raise Refusal(f"The end of the log is missing from {record.folder}, as after a purge.")
        await asyncio.sleep(_FOLLOW_SECONDS)


def _is_running(record: Record, request: pb.LogsRequest) -> bool:
    try:
        entry = record.reported("containers", dict)[request.container]
        current = entry["restartCount"] == request.attempt and "running" in entry["state"]
    except (LookupError, TypeError):
        return False
    return bool(current) and not record.ended
