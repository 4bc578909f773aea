"""One forwarded TCP connection, from the dial to the closing of its two channels."""

import contextlib
import logging
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

from vkubelet.api.streaming import limits, tasks
from vkubelet.api.streaming.backends import Connection, StreamError
from vkubelet.api.streaming.channels import Channel

log = logging.getLogger(__name__)

Dial = Callable[[int], AbstractAsyncContextManager[Connection]]


async def relay(dial: Dial, port: int, data: Channel, errors: Channel) -> None:
    """No failure leaves here, because other connections share the wire."""
    try:
        await tasks.use(dial(port), lambda connection: _Pumps(connection, data).run())
    except Exception as error:
        cause = str(error)
        if not isinstance(error, StreamError):
            log.exception("Failed forwarding port %d", port)
            cause = "see the virtual kubelet's log"
        errors.post(f"error forwarding port {port} to pod: {cause}".encode(errors="replace"))
        data.abort()
    finally:
        data.close()
        # kubectl keeps its local connection open until this one ends.
        errors.close()


class _Pumps:
    def __init__(self, connection: Connection, data: Channel) -> None:
        self._connection = connection
        self._data = data
        self._chunks = 0
        self._waiting_for_pod = False

    async def run(self) -> None:
        async with tasks.Tasks() as group:
            inward, outward = group.start(self._inward()), group.start(self._outward())
            await tasks.first(inward, outward)
            # The client's end of input may be a half-close, or all that we hear of its leaving.
            while not outward.done():
                before = self._chunks
                await tasks.first(outward, timeout=limits.HALF_CLOSED_SECONDS)
                if self._waiting_for_pod and self._chunks == before and not outward.done():
                    return
            if self._data.half_closes and not outward.exception():
                self._data.end_output()
                await tasks.first(inward, timeout=limits.LAST_INPUT_SECONDS)

    async def _inward(self) -> None:
        # A server may answer and close without reading it all. Reporting that would lose the
        # answer, and kubectl ends every connection on any error.
        with contextlib.suppress(StreamError):
            while data := await self._data.read():
                await self._connection.write(data)
            await self._connection.end_input()
        # Only read on to the end, from which the half-closed time is counted.
        while await self._data.read():
            pass

    async def _outward(self) -> None:
        while True:
            self._waiting_for_pod = True
            data = await self._connection.read()
            self._waiting_for_pod = False
            if not data:
                return
            await self._data.write(data)
            self._chunks += 1
