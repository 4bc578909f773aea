"""Feeds the stores from kopf's watches, and knows when each was last in step.

A quiet kind and a dead connection look alike. So the API server is asked to end each watch after a
few seconds. An end that arrives proves that all before it did, and kopf resumes from there.
"""

import asyncio
import itertools
import logging
import time
from collections.abc import Mapping
from typing import Any, cast

import aiohttp
import kopf

from sluice.core import metrics
from sluice.core.control import tasks
from sluice.core.control.caching import Store
from sluice.core.kube.client import ApiError, Client
from sluice.core.resources.kinds import Json, Kind

_IDENTITY = {"namespace", "name", "uid", "resourceVersion"}
log = logging.getLogger(__name__)


class Watches:
    window_seconds = 10
    # A watch that is this late to end is dropped, and resumed on another connection.
    grace_seconds = 5.0
    # kopf never replaces a watcher that has died, so after this long it is itself replaced.
    restart_seconds = 60.0
    pause_seconds = 1.0

    def __init__(
        self, api: Client, stores: Mapping[Kind, Store], namespace: str, listed_at: dict[Kind, str]
    ) -> None:
        """The stores have just been filled, at these resource versions."""
        self._credentials, self._stores, self._namespace = api.credentials, stores, namespace
        self._api, self._just_listed = api, dict(listed_at)
        self._kinds = {kind.path(namespace): kind for kind in stores}
        self._in_step = dict.fromkeys(stores, time.monotonic())

    def staleness(self) -> float:
        age = time.monotonic() - min(self._in_step.values(), default=time.monotonic())
        return age if age > self.window_seconds + self.grace_seconds else 0.0

    async def run(self, stop: asyncio.Event) -> None:
        while True:
            connector = aiohttp.TCPConnector(ssl=self._credentials.ssl_context(), limit=0)
            async with aiohttp.ClientSession(
                connector=connector, middlewares=[self._follow], response_class=_Response
            ) as session:
                parts = await self._spawn(session)
                tasks.set_on_signal(stop)  # kopf has just taken the signals for itself.
                try:
                    await tasks.first_of(self._until_stuck(), *parts)
                except Exception as error:
                    log.warning("The watches have failed, and start afresh: %r", error)
            metrics.WATCH_RESTARTS.inc()
            await asyncio.sleep(self.pause_seconds)

    async def _until_stuck(self) -> None:
        began, was_stale = time.monotonic(), False
        while min(self.staleness(), time.monotonic() - began) < self.restart_seconds:
            await asyncio.sleep(self.pause_seconds)
            if (stale := self.staleness() > 0) != was_stale:
                oldest = min(self._in_step, key=self._in_step.__getitem__)
                if was_stale := stale:
                    log.warning("The watch of %s has gone silent", oldest.plural)
                else:
                    log.info("The watches are in step again")
        log.warning("Starting all watches afresh")

    async def _follow(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        if authorization := self._credentials.authorization():
            request.headers["Authorization"] = authorization
        began, kind = time.monotonic(), self._kind_at(request.url.path)
        if kind and "watch" not in request.url.query:
            request.url = request.url.update_query(limit=1)
        response = await send(request)
        if kind is None or response.status != 200:
            return response

        def ended() -> None:
            # An early end is an error's, or that of an API server that is shutting down.
            if time.monotonic() >= began + self.window_seconds:
                self._in_step[kind] = began + self.window_seconds

        if "watch" in request.url.query:
            response.content.on_eof(ended)
        else:
            assert isinstance(response, _Response)
            await response.read()
            response.listed_at = self._just_listed.pop(kind, "") or await self._refill(kind)
        return response

    async def _refill(self, kind: Kind) -> str:
        """kopf lists after a gap, but does not tell what was deleted during it."""
        began = time.monotonic()
        try:
            listed_at = await self._stores[kind].refill(self._api.pages(kind, self._namespace))
        except ApiError as error:
            # After this one, kopf tries again.
            raise aiohttp.ClientConnectionError(str(error)) from error
        self._in_step[kind] = began
        return listed_at

    def _kind_at(self, path: str) -> Kind | None:
        # Behind a proxy, the server's address has a path of its own.
        return next((kind for end, kind in self._kinds.items() if path.endswith(end)), None)

    async def _spawn(self, session: aiohttp.ClientSession) -> list[asyncio.Future[Any]]:
        logins, refused = itertools.count(), asyncio.Event()

        async def log_in(**_: Any) -> kopf.AiohttpSession:
            if next(logins):
                # After a 401, kopf closes the session, and will not take the same one again.
                refused.set()
                await asyncio.Future()
            return kopf.AiohttpSession(server=self._credentials.server, aiohttp_session=session)

        registry = kopf.OperatorRegistry()
        kopf.on.login(registry=registry)(log_in)
        for kind, store in self._stores.items():
            where = (kind.api_version, kind.plural)
            kopf.on.event(*where, id=kind.name, param=store, registry=registry)(_observe)
        settings = kopf.OperatorSettings()
        settings.persistence.diffbase_storage = _NoDiffBase()
        # Until then, kopf keeps a task and a copy of the object for each event.
        settings.queueing.idle_timeout = 0.5
        settings.posting.enabled = False
        settings.scanning.disabled = True
        settings.process.ultimate_exiting_timeout = None
        settings.watching.chunk_size = None
        settings.watching.server_timeout = self.window_seconds
        settings.watching.client_timeout = self.window_seconds + self.grace_seconds
        # kopf gives a watch up once its retries are spent; an outage may last much longer.
        settings.networking.error_backoffs = itertools.repeat(1.0)
        # Not kopf.operator, which on its way out cancels every task in the process.
        parts = await kopf.spawn_tasks(
            registry=registry,
            settings=settings,
            standalone=True,
            clusterwide=not self._namespace,
            namespaces=[self._namespace] if self._namespace else [],
        )
        return [*parts, asyncio.create_task(refused.wait())]


class _Response(aiohttp.ClientResponse):
    """Of a list, kopf learns only where to watch from. It would start a task for each object."""

    listed_at = ""

    async def json(self, **options: Any) -> Any:
        if self.listed_at:
            return {"items": [], "metadata": {"resourceVersion": self.listed_at}}
        return await super().json(**options)


class _NoDiffBase(kopf.DiffBaseStorage):
    """kopf would copy every object twice, to find changes that nothing here asks for."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        pass


async def _observe(*, event: kopf.RawEvent, param: Any = None, **_: Any) -> None:
    store: Store = param
    change = store.remove if event["type"] == "DELETED" else store.put
    raw = cast(Json, event["object"])
    change(dict(raw))
    # kopf's wrappers hold it in a cycle, which may not be collected for a long time.
    for field in raw.keys() - {"apiVersion", "kind", "metadata"}:
        del raw[field]
    raw["metadata"] = {name: raw["metadata"][name] for name in _IDENTITY & raw["metadata"].keys()}
