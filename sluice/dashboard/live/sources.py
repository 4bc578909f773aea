"""Follows one kind of object, and says how far what it holds can be trusted."""

import asyncio
import contextlib
import enum
import logging
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from sluice.core.errors import SluiceError
from sluice.core.kube.caching import Cache
from sluice.core.kube.client import ApiError, Client
from sluice.core.kube.watching import Watch
from sluice.core.resources.kinds import Json, Key, Kind

T = TypeVar("T")
Connect = Callable[[], contextlib.AbstractAsyncContextManager[Client]]

RETRY_SECONDS, MAX_RETRY_SECONDS, POLL_SECONDS, DENIED_SECONDS = 1.0, 20.0, 5.0, 30.0
log = logging.getLogger(__name__)


class State(enum.StrEnum):
    LOADING = "loading"
    LIVE = "live"
    STALE = "stale"
    DENIED = "denied"


class Source(Generic[T]):
    def __init__(
        self,
        kind: Kind,
        digest: Callable[[Json], T | None],
        changed: Callable[[], None],
        namespace: str = "",
    ) -> None:
        self.state, self.trouble, self.since = State.LOADING, "", time.time()
        # Whether the items were once the whole truth. If not, having none means nothing.
        self.known = False
        self.revision = 0
        self.tried = asyncio.Event()
        self._watch, self._notify = Watch(kind, Cache(digest), namespace), changed

    @property
    def items(self) -> dict[Key, T]:
        return self._watch.cache.items

    async def run(self, connect: Connect) -> None:
        pause = RETRY_SECONDS
        while True:
            began = time.monotonic()
            try:
                async with connect() as api:
                    await self._follow(api)
            except Exception as error:
                self._fail(error)
            # Each try is a whole list, which an API server in trouble can do without.
            lasted = time.monotonic() - began > DENIED_SECONDS
            pause = RETRY_SECONDS if lasted else min(1.5 * pause, MAX_RETRY_SECONDS)
            await asyncio.sleep(DENIED_SECONDS if self.state is State.DENIED else pause)

    async def _follow(self, api: Client) -> None:
        while True:
            await self._watch.fill(api, afresh=True)
            self.known = True
            self._become(State.LIVE)
            try:
                await self._watch.follow(api, self._changed)
            except ApiError as error:
                if error.status not in (403, 410):
                    raise
                # A role may allow list and not watch. If it allows neither, the list will say so.
                await asyncio.sleep(POLL_SECONDS if error.status == 403 else RETRY_SECONDS / 4)

    def _fail(self, error: Exception) -> None:
        if isinstance(error, ApiError) and error.status == 403:
            self._watch.cache, self.known = Cache(self._watch.cache.digest), False
            self._become(State.DENIED, str(error))
        elif isinstance(error, SluiceError):
            self._become(State.STALE, str(error))
        else:
            if self.state is not State.STALE:
                log.error("An object cannot be read", exc_info=error)
            self._become(State.STALE, "An object cannot be read. The dashboard's log has the cause")

    def _become(self, state: State, trouble: str = "") -> None:
        self.since = self.since if state is self.state else time.time()
        self.state, self.trouble = state, trouble
        self.tried.set()
        self._changed()

    def _changed(self) -> None:
        self.revision += 1
        self._notify()
