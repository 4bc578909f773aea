"""Sends the board as lines of JSON: first whole, and then each change."""

import asyncio
import contextlib
import json
import time
import zlib
from collections.abc import Iterator, Mapping

from aiohttp import web

from sluice.core.resources.kinds import Json, checked_name
from sluice.dashboard.guards import Refusal
from sluice.dashboard.live.boards import Table
from sluice.dashboard.routes.calls import Call

# By these, the page tells a quiet pool from a lost connection.
BEAT_SECONDS = 2.0


async def stream(call: Call) -> web.StreamResponse:
    board, request = call.visitor.watch(), call.request
    board.look_in([checked_name(name) for name in request.query.getall("namespace", [])])
    headers = {"Content-Type": "application/x-ndjson", "X-Accel-Buffering": "no"}
    # aiohttp's own compression would hold lines back.
    packs = "gzip" in request.headers.get("Accept-Encoding", "")
    packer = zlib.compressobj(1, wbits=31)
    response = web.StreamResponse(headers=headers | ({"Content-Encoding": "gzip"} if packs else {}))

    async def send(message: Json) -> None:
        line = json.dumps(message, separators=(",", ":")).encode() + b"\n"
        await response.write(
            packer.compress(line) + packer.flush(zlib.Z_SYNC_FLUSH) if packs else line
        )

    with call.visitor.streaming():
        await response.prepare(request)
        await send({"user": call.visitor.name, "namespace": call.settings.namespace})
        sent: dict[str, Table] = {}
        beaten = 0.0
        while await _still_admitted(call):
            tables, published = board.tables, board.published
            if time.monotonic() - beaten >= BEAT_SECONDS / 2:
                beaten = time.monotonic()
                await send({"now": time.time()})
            for message in changes(sent, tables):
                await send(message)
            sent = tables
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(BEAT_SECONDS):
                    await published.wait()
    return response


def changes(old: Mapping[str, Table], new: Mapping[str, Table]) -> Iterator[Json]:
    """A slow page skips what lies between, so nothing queues up for it."""
    # The largest goes last, so that the page can draw while it comes.
    for name in sorted(new, key=lambda name: name == "jobs"):
        before, table = old.get(name), new[name]
        if before is None:
            yield {"table": name, "whole": True, "rows": list(table.values())}
        elif before is not table:
            rows = [r for id_, r in table.items() if (was := before.get(id_)) is not r and was != r]
            gone = list(before.keys() - table.keys())
            if rows or gone:
                yield {"table": name, "rows": rows, "gone": gone}
    for name in old.keys() - new.keys():
        yield {"table": name, "withdrawn": True}


async def _still_admitted(call: Call) -> bool:
    try:
        return await call.signing_in.admit(call.request) is call.visitor
    except Refusal:
        return False
