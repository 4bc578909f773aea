"""Requests to the API server. Bodies stay plain JSON, as the official models are slow to build."""

import asyncio
import base64
import contextlib
import json
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Self

import aiohttp

from sluice.core import metrics
from sluice.core.errors import SluiceError
from sluice.core.kube.credentials import Credentials
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Json, Key, Kind

_PAGE_SIZE = 500
_TIMEOUT = aiohttp.ClientTimeout(total=30)


class ApiError(SluiceError):
    """The API server refused a request or, with status 0, did not answer."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class NotFound(ApiError):
    pass


class Conflict(ApiError):
    """The object exists already, or has changed since it was read."""


class Client:
    # Told of each object that a deletion has removed, with its uid.
    on_delete: Callable[[Kind, Key, str], None] = staticmethod(lambda kind, key, uid: None)

    def __init__(self, credentials: Credentials) -> None:
        self.credentials = credentials
        # Told of each object that a write returns, so that a cache never lags our own writes.
        self.on_write: Callable[[Kind, Json], None] = lambda kind, body: None
        tls = credentials.ssl_context()
        connector = aiohttp.TCPConnector(ssl=tls, limit=32)
        self._session = aiohttp.ClientSession(connector=connector, timeout=_TIMEOUT)
        # Apart, as streams last, and would use up the connections that requests share.
        self._streams = aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=tls, limit=0))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()
        await self._streams.close()

    async def request(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        *,
        query: Mapping[str, str] | None = None,
        content_type: str = "application/json",
    ) -> Json:
        text = await self.fetch(method, path, body, query=query, content_type=content_type)
        result: Json = json.loads(text)
        return result

    async def fetch(
        self,
        method: str,
        path: str,
        body: Json | list[Json] | None = None,
        *,
        query: Mapping[str, str] | None = None,
        content_type: str = "application/json",
    ) -> bytes:
        headers = self._headers() | {"Content-Type": content_type}
        data = None if body is None else json.dumps(body)
        try:
            async with self._session.request(
                method, self.credentials.server + path, data=data, params=query, headers=headers
            ) as response:
                text = await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            metrics.API_REQUESTS.labels(method, 0).inc()
            raise self._silence(error) from error
        metrics.API_REQUESTS.labels(method, response.status).inc()
        if response.status >= 400:
            raise _refusal(response.status, text, path)
        return text

    @contextlib.asynccontextmanager
    async def stream(
        self, path: str, query: Mapping[str, str], seconds: float | None = None
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """An answer in pieces, for `seconds` or without end. A refusal is raised on entry."""

        async def pieces() -> AsyncIterator[bytes]:
            try:
                async for piece in response.content.iter_any():
                    yield piece
            except (aiohttp.ClientError, TimeoutError) as error:
                raise self._silence(error) from error

        url, limit = self.credentials.server + path, aiohttp.ClientTimeout(total=seconds)
        async with contextlib.AsyncExitStack() as stack:
            try:
                async with asyncio.timeout(_TIMEOUT.total):
                    ask = self._streams.get(
                        url, params=query, headers=self._headers(), timeout=limit
                    )
                    response = await stack.enter_async_context(ask)
                    if response.status >= 400:
                        raise _refusal(response.status, await response.read(), path)
            except (aiohttp.ClientError, TimeoutError) as error:
                raise self._silence(error) from error
            yield pieces()

    async def websocket(
        self, path: str, headers: Mapping[str, str], heartbeat: float
    ) -> aiohttp.ClientWebSocketResponse:
        url, headers = self.credentials.server + path, {**self._headers(), **headers}
        try:
            async with asyncio.timeout(_TIMEOUT.total):
                return await self._streams.ws_connect(url, headers=headers, heartbeat=heartbeat)
        except aiohttp.WSServerHandshakeError as error:
            raise ApiError(error.status, f"{path} answers with status {error.status}") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            raise self._silence(error) from error

    async def get(self, kind: Kind, key: Key) -> Json:
        return await self.request("GET", kind.path(*key))

    async def find(self, kind: Kind, key: Key) -> Json | None:
        try:
            return await self.get(kind, key)
        except NotFound:
            return None

    async def items(self, kind: Kind, namespace: str = "", **selectors: str) -> list[Json]:
        pages = self.pages(kind, namespace, **selectors)
        return [body async for bodies, _ in pages for body in bodies]

    async def pages(
        self, kind: Kind, namespace: str = "", **selectors: str
    ) -> AsyncIterator[tuple[list[Json], str]]:
        """The objects in one part or more, each with the resource version of the list."""
        query = {"limit": str(_PAGE_SIZE), **selectors}
        while True:
            page = await self.request("GET", kind.path(namespace), query=query)
            yield page["items"], page["metadata"]["resourceVersion"]
            if not page["metadata"].get("continue"):
                return
            query["continue"] = page["metadata"]["continue"]

    async def create(self, kind: Kind, body: Json) -> Json:
        path = kind.path(body.get("metadata", {}).get("namespace", ""))
        return self._written(kind, await self.request("POST", path, _typed(kind, body)))

    async def patch(
        self, kind: Kind, key: Key, patch: Json, *, subresource: str = "", strategic: bool = False
    ) -> Json:
        """Merge-patch. A resourceVersion or uid in the patch's metadata is a precondition."""
        style = "strategic-merge-patch" if strategic else "merge-patch"
        path = kind.path(*key, subresource)
        result = await self.request("PATCH", path, patch, content_type=f"application/{style}+json")
        return self._written(kind, result)

    async def annotate(self, kind: Kind, key: Key, notes: Mapping[str, str | None]) -> Json:
        return await self.patch(kind, key, {"metadata": {"annotations": notes}})

    async def patch_status(self, kind: Kind, key: Key, status: Json, uid: str = "") -> None:
        """An object that is gone needs none, so that is no error."""
        same = {"metadata": {"uid": uid}} if uid else {}
        with contextlib.suppress(NotFound):
            await self.patch(kind, key, same | {"status": status}, subresource="status")

    async def apply(
        self, kind: Kind, body: Json, *, subresource: str = "", manager: str = "sluice"
    ) -> Json:
        """Server-side apply: set these fields, drop the manager's others, keep everyone else's."""
        result = await self.request(
            "PATCH",
            kind.path(*Key.of(body), subresource),
            _typed(kind, body),
            query={"fieldManager": manager, "force": "true"},
            content_type="application/apply-patch+yaml",
        )
        return self._written(kind, result)

    async def delete(
        self, kind: Kind, key: Key, *, uid: str | None = None, grace_seconds: int | None = None
    ) -> None:
        """Delete the object, unless it is gone or is no longer the one with this uid."""
        options = {"preconditions": {"uid": uid}, "gracePeriodSeconds": grace_seconds}
        try:
            answer = await self.request("DELETE", kind.path(*key), options)
        except Conflict:
            return
        except NotFound:
            answer = {}
        if _lingers(answer):
            self._written(kind, answer)
        elif uid := (answer.get("details") or answer.get("metadata") or {}).get("uid", uid):
            self.on_delete(kind, key, uid)

    async def read_secret(self, key: Key) -> dict[str, bytes] | None:
        secret = await self.find(kinds.SECRET, key)
        return None if secret is None else secret_data(secret)

    def _headers(self) -> dict[str, str]:
        authorization = self.credentials.authorization()
        return {"User-Agent": "sluice"} | (
            {"Authorization": authorization} if authorization else {}
        )

    def _silence(self, error: Exception) -> ApiError:
        cause = str(error) or "timed out"
        return ApiError(0, f"The API server at {self.credentials.server} does not answer: {cause}")

    def _written(self, kind: Kind, body: Json) -> Json:
        self.on_write(kind, body)
        return body


def secret_data(secret: Json) -> dict[str, bytes]:
    return {name: base64.b64decode(value) for name, value in secret.get("data", {}).items()}


def merge_patch(old: Json, new: Json) -> Json:
    """The JSON merge patch that turns `old` into `new`."""
    patch: Json = dict.fromkeys(old.keys() - new.keys())
    for name, value in new.items():
        if value != old.get(name):
            nested = isinstance(value, dict) and isinstance(old.get(name), dict)
            patch[name] = merge_patch(old[name], value) if nested else value
    return patch


def _lingers(deleted: Json) -> bool:
    metadata = deleted.get("metadata", {})
    # A Namespace has finalizers in its spec.
    held = metadata.get("finalizers") or deleted.get("spec", {}).get("finalizers")
    return bool(held or metadata.get("deletionGracePeriodSeconds"))


def _typed(kind: Kind, body: Json) -> Json:
    return {"apiVersion": kind.api_version, "kind": kind.name, **body}


def _refusal(status: int, text: bytes, path: str) -> ApiError:
    try:
        message = json.loads(text)["message"]
    except (ValueError, KeyError, TypeError):
        message = f"{path}: {text.decode(errors='replace').strip()[:200]}"
    return {404: NotFound, 409: Conflict}.get(status, ApiError)(status, message)
