"""One identity's connection to the cluster, and what it sees there."""

import asyncio
import contextlib
import time
from collections.abc import Iterator

from sluice.core.kube.client import Client
from sluice.core.kube.credentials import Credentials
from sluice.core.resources import kinds
from sluice.dashboard.guards import Refusal
from sluice.dashboard.live.boards import Board

MAX_STREAMS = 16


class Visitor:
    def __init__(self, credentials: Credentials, namespace: str) -> None:
        self.api = Client(credentials)
        self.board = Board(self.api, namespace)
        self.name = ""
        self.verified_at = self.seen_at = time.monotonic()
        self.requests = self._streams = 0
        self._watching: asyncio.Task[None] | None = None

    async def verify(self) -> None:
        review = await self.api.create(kinds.SELF_REVIEW, {})
        self.name, self.verified_at = review["status"]["userInfo"]["username"], time.monotonic()
        if self.name.startswith("system:serviceaccount:"):
            self.board.look_in([self.name.split(":")[2]])

    def watch(self) -> Board:
        self._watching = self._watching or asyncio.create_task(self.board.run())
        return self.board

    @contextlib.contextmanager
    def present(self) -> Iterator[None]:
        self.requests += 1
        try:
            yield
        finally:
            self.requests, self.seen_at = self.requests - 1, time.monotonic()

    @contextlib.contextmanager
    def streaming(self) -> Iterator[None]:
        if self._streams >= MAX_STREAMS:
            raise Refusal(429, f"You have {MAX_STREAMS} pages and logs open. Close some.")
        self._streams += 1
        try:
            yield
        finally:
            self._streams -= 1

    async def close(self) -> None:
        if self._watching:
            self._watching.cancel()
            await asyncio.wait([self._watching])
        await self.api.__aexit__()
