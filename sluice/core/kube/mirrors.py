"""Keeps a digest of each object of one kind, where no controller's runtime watches it."""

import json
import time
from collections.abc import Callable
from typing import Generic, TypeVar

import aiohttp

from sluice.core.kube.client import ApiError, Client
from sluice.core.resources.kinds import Json, Key, Kind

T = TypeVar("T")

# The API server ends each watch after this long, which tells a quiet one from a dead one.
_WINDOW_SECONDS = 10
_GRACE_SECONDS = 5
_MAX_OBJECT_BYTES = 8 << 20


class Mirror(Generic[T]):
    def __init__(
        self, kind: Kind, digest: Callable[[Json], T | None], namespace: str = "", **selectors: str
    ) -> None:
        self.items: dict[Key, T] = {}
        self._kind, self._digest, self._selectors = kind, digest, selectors
        self._namespace, self._version = namespace, ""

    async def fill(self, api: Client) -> None:
        """A page at a time, as a list is far larger than what is kept of it."""
        items: dict[Key, T] = {}
        async for bodies, version in api.pages(self._kind, self._namespace, **self._selectors):
            items |= self._digests(bodies)
            self._version = version
        self.items = items

    async def follow(self, api: Client, changed: Callable[[], None]) -> None:
        """Go on from `fill`, until an ApiError says that the mirror is out of step."""
        connector = aiohttp.TCPConnector(ssl=api.credentials.ssl_context())
        timeout = aiohttp.ClientTimeout(total=_WINDOW_SECONDS + _GRACE_SECONDS)
        async with aiohttp.ClientSession(connector=connector, timeout=timeout) as session:
            while True:
                began = time.monotonic()
                try:
                    await self._watch(api, session, changed)
                except (aiohttp.ClientError, TimeoutError, ValueError) as error:
                    status = error.status if isinstance(error, aiohttp.ClientResponseError) else 0
                    raise ApiError(
                        status, f"The watch of {self._kind.plural} has broken"
                    ) from error
                if time.monotonic() - began < 1:
                    raise ApiError(0, f"The watch of {self._kind.plural} ended at once")

    async def _watch(
        self, api: Client, session: aiohttp.ClientSession, changed: Callable[[], None]
    ) -> None:
        query = {"watch": "1", "allowWatchBookmarks": "1", "timeoutSeconds": str(_WINDOW_SECONDS)}
        authorization = api.credentials.authorization()
        async with session.get(
            api.credentials.server + self._kind.path(self._namespace),
            params={**query, **self._selectors, "resourceVersion": self._version},
            headers={"Authorization": authorization} if authorization else {},
            raise_for_status=True,
            read_bufsize=_MAX_OBJECT_BYTES,
        ) as response:
            async for line in response.content:
                event = json.loads(line)
                if event["type"] == "ERROR":
                    raise ApiError(410, f"The watch of {self._kind.plural} has fallen behind")
                self._version = event["object"]["metadata"]["resourceVersion"]
                if event["type"] != "BOOKMARK" and self._apply(event):
                    changed()

    def _digests(self, bodies: list[Json]) -> dict[Key, T]:
        digests = ((Key.of(body), self._digest(body)) for body in bodies)
        return {key: digest for key, digest in digests if digest is not None}

    def _apply(self, event: Json) -> bool:
        key = Key.of(event["object"])
        digest = None if event["type"] == "DELETED" else self._digest(event["object"])
        old = self.items.pop(key, None)
        if digest is not None:
            self.items[key] = digest
        return digest != old
