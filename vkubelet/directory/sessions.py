"""Answers the messages of one pod's or one gateway's session. Nothing in them is trusted."""

import asyncio
import base64
import socket
import time
from collections.abc import Callable, Set
from typing import Annotated, Literal, NamedTuple

import pydantic
from pydantic import Field

from sluice.core.control import tasks
from sluice.core.resources.kinds import Json
from slurm_bridge.runner.network.lines import Address
from vkubelet.directory import routing
from vkubelet.directory.datagrams import Flows
from vkubelet.directory.lines import Line
from vkubelet.network.policies import Peer

MESSAGES_A_SECOND = 5000
_MAX_UNSENT = 256


def _checked(host: str) -> str:
    socket.inet_pton(socket.AF_INET6 if ":" in host else socket.AF_INET, host)
    return host


_Host = Annotated[str, pydantic.AfterValidator(_checked)]


class _Message(pydantic.BaseModel):
    type: Literal["connect", "datagram", "line", "ping"]
    id: int = 0
    flow: int = 0
    to: tuple[_Host, Annotated[int, Field(ge=0, lt=1 << 16)]] | None = None
    source: _Host | None = None
    data: pydantic.Base64Bytes = b""


class Caller(NamedTuple):
    # It gets the source that a message claims, and says who that really is.
    who: Callable[[str], Peer]
    directions: Callable[[Peer, routing.Route | None], Json]
    offer_line: Callable[[], object] = lambda: None
    # For the answer to a ping.
    news: Callable[[], Json] = dict


class Session:
    def __init__(
        self, line: Line, router: routing.Router, ranges: Set[str], caller: Caller
    ) -> None:
        self._line, self._router, self._caller = line, router, caller
        self._ranges, self._ranges_told = ranges, 0
        self._answers: asyncio.Queue[Json] = asyncio.Queue(_MAX_UNSENT)
        self._flows = Flows(self._pass_back)

    async def run(self) -> None:
        try:
            await tasks.first_of(self._read(), self._write())
        finally:
            self._flows.close()

    async def _read(self) -> None:
        while True:
            began = time.monotonic()
            for _ in range(MESSAGES_A_SECOND // 50):
                await self._take(_Message.model_validate(await self._line.receive()))
            await asyncio.sleep(began + 1 / 50 - time.monotonic())

    async def _write(self) -> None:
        while True:
            await self._line.send(await self._answers.get())

    async def _take(self, message: _Message) -> None:
        # Ahead of a name server's answer, which may be an address in a new range.
        if self._ranges_told != len(self._ranges):
            self._ranges_told = len(self._ranges)
            await self._line.send({"ranges": list(self._ranges)})
        if message.type == "line":
            self._caller.offer_line()
        elif message.to is None:
            await self._line.send({"id": message.id, **self._caller.news()})
        else:
            source, to = self._caller.who(message.source or "0.0.0.0"), message.to
            if message.type == "datagram":
                self._send_datagram(source, to, message)
            else:
                answer = self._caller.directions(source, self._router.route(source, to, "TCP"))
                await self._line.send({"id": message.id, **answer})

    def _send_datagram(self, source: Peer, to: Address, message: _Message) -> None:
        route = self._router.route(source, to, "UDP", self._flows.endpoint(message.flow))
        if isinstance(route, routing.InCluster):
            self._flows.send(message.flow, route.to, message.data)
        elif isinstance(route, routing.Outside):
            self._pass_back(message.flow, message.data, outside=route.to)

    def _pass_back(self, flow: int, data: bytes, **more: object) -> None:
        if not self._answers.full():
            self._answers.put_nowait(
                {"flow": flow, "data": base64.b64encode(data).decode(), **more}
            )
