"""Lists one kind into a cache, and follows its changes.

A quiet kind and a dead connection look alike. So the API server is asked to end each watch after a
few seconds. An end that arrives proves that all before it did, and the next watch starts there.
"""

import contextlib
import json
import time
from collections.abc import AsyncGenerator, Callable
from typing import Generic, TypeVar

from sluice.core.kube.caching import Cache
from sluice.core.kube.client import ApiError, Client
from sluice.core.resources.kinds import Json, Key, Kind

T = TypeVar("T")

WINDOW_SECONDS = 10
# A watch that is this late to end is dropped.
GRACE_SECONDS = 5
# The status of a watch that cannot be resumed without a new list.
GONE = 410
_MAX_EVENT_BYTES = 16 << 20


class Watch(Generic[T]):
    def __init__(self, kind: Kind, cache: Cache[T], namespace: str = "", **selectors: str) -> None:
        self.kind, self.cache = kind, cache
        # How far the cache has got, and when that was last known to be all.
        self.version, self.in_step_at = "", float("-inf")
        self._namespace, self._selectors = namespace, selectors

    async def fill(self, api: Client, *, afresh: bool = False) -> None:
        """With `afresh`, a new cache takes over once it is full, as the server may be another."""
        began, cache = time.monotonic(), Cache(self.cache.digest) if afresh else self.cache
        listed: set[Key] = set()
        # A page at a time, as a list is far larger than what is kept of it.
        async for page in api.pages(self.kind, self._namespace, **self._selectors):
            bodies, version = page
            listed.update(map(Key.of, bodies))
            for body in bodies:
                cache.put(body)
        cache.keep_only(listed, version)
        self.cache, self.version, self.in_step_at = cache, version, began

    async def follow(self, api: Client, changed: Callable[[], None] = lambda: None) -> None:
        """Go on from `fill` or the last `follow`, until an ApiError says why it cannot."""
        while True:
            began = time.monotonic()
            async with contextlib.aclosing(self._window(api)) as batches:
                async for events in batches:
                    self._apply(events, changed)
            lasted = time.monotonic() - began
            # An early end is that of an API server that is shutting down.
            if lasted >= WINDOW_SECONDS:
                self.in_step_at = began + WINDOW_SECONDS
            elif lasted < WINDOW_SECONDS / 10:
                raise ApiError(0, f"The watch of {self.kind.plural} ended at once")

    async def _window(self, api: Client) -> AsyncGenerator[list[Json], None]:
        query = {"watch": "1", "allowWatchBookmarks": "1", "timeoutSeconds": str(WINDOW_SECONDS)}
        query |= {**self._selectors, "resourceVersion": self.version}
        path, rest = self.kind.path(self._namespace), b""
        try:
            async with api.stream(path, query, WINDOW_SECONDS + GRACE_SECONDS) as pieces:
                async for piece in pieces:
                    *lines, rest = (rest + piece).split(b"\n")
                    if len(rest) > _MAX_EVENT_BYTES:
                        raise ValueError("An event is too long")
                    yield [json.loads(line) for line in lines]
        except (ApiError, ValueError) as error:
            status = error.status if isinstance(error, ApiError) else 0
            raise ApiError(status, f"The watch of {self.kind.plural} has broken") from error

    def _apply(self, events: list[Json], changed: Callable[[], None]) -> None:
        for event in events:
            if event["type"] == "ERROR":
                raise ApiError(GONE, f"The watch of {self.kind.plural} has fallen behind")
            body = event["object"]
            self.version = body["metadata"]["resourceVersion"]
            if event["type"] == "DELETED":
                news = self.cache.remove(body, for_good=not self._selectors)
            else:
                news = event["type"] != "BOOKMARK" and self.cache.put(body)
            if news:
                changed()
