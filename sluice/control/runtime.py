"""Joins kopf's watches to the stores and the work queues."""

import asyncio
import dataclasses
import itertools
import logging
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any

import kopf

from sluice import names
from sluice.control.caching import Store
from sluice.control.queueing import K, WorkQueue
from sluice.kube.client import ApiError, Client, NotFound
from sluice.resources import base
from sluice.resources.kinds import Json, Key, Kind

# kopf reports no deletion that happens while its watch is broken; a fresh list finds those.
_RELIST_SECONDS = 120
log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Scope:
    """Limits a process to part of the cluster, as clusterctl's flags do."""

    namespace: str = ""
    watch_filter: str = ""

    def covers(self, resource: base.Object) -> bool:
        label = resource.metadata.labels.get(names.WATCH_FILTER_LABEL)
        return not self.watch_filter or label == self.watch_filter


class _NoDiffBase(kopf.DiffBaseStorage):
    """kopf would copy every object twice, to find changes that nothing here asks for."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        pass


class Runtime:
    def __init__(self, api: Client, scope: Scope) -> None:
        self.api = api
        self.scope = scope
        self._stores: dict[Kind, Store] = {}
        self._queues: list[WorkQueue[Any]] = []
        api.on_write = self._remember

    def store(self, kind: Kind) -> Store:
        """The cache of a kind. Asking before `run` is what starts the watch."""
        if kind not in self._stores:
            self._stores[kind] = Store()
        return self._stores[kind]

    def queue(
        self, name: str, work: Callable[[K], Awaitable[float | None]], *, concurrency: int = 64
    ) -> WorkQueue[K]:
        """A queue that starts once every store is full."""
        self._queues.append(WorkQueue(name, work, concurrency=concurrency))
        return self._queues[-1]

    def watch(
        self,
        kind: Kind,
        queue: WorkQueue[Key],
        affected: Callable[[Json], Iterable[Key]],
        matters: Callable[[Json], object] | None = None,
    ) -> None:
        """On each change to an object, queue the keys that its old and new states affect.

        With `matters`, only a change in what that function returns counts.
        """

        def changed(old: Json | None, new: Json | None) -> None:
            if old and new and matters and matters(old) == matters(new):
                return
            for body in filter(None, (old, new)):
                for key in affected(body):
                    queue.add(key)

        self.store(kind).subscribe(changed)

    async def run(self, *services: Coroutine[Any, Any, None]) -> None:
        """Run until a signal arrives. If the watches or a service end, the process does too."""
        await self._first_list()
        for queue in self._queues:
            queue.start()
        log.info("Started")
        jobs = (self._watch(), self._relist_forever(), *services)
        tasks = [asyncio.create_task(job) for job in jobs]
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()

    def _remember(self, kind: Kind, body: Json) -> None:
        if kind in self._stores:
            self._stores[kind].put(body)

    async def _list(self) -> None:
        for kind, store in self._stores.items():
            try:
                store.replace(*await self.api.snapshot(kind, self.scope.namespace))
            except NotFound as error:
                remedy = "Install Cluster API 1.11 or later, and apply config/crd."
                raise ApiError(404, f"The cluster has no {kind.name} kind. {remedy}") from error

    async def _first_list(self) -> None:
        while True:
            try:
                return await self._list()
            except ApiError as error:
                log.warning("Waiting to start: %s", error)
                await asyncio.sleep(2)

    async def _relist_forever(self) -> None:
        while True:
            await asyncio.sleep(_RELIST_SECONDS)
            try:
                await self._list()
            except ApiError as error:
                log.warning("Could not refresh the cache: %s", error)

    async def _watch(self) -> None:
        registry = kopf.OperatorRegistry()
        kopf.on.login(registry=registry)(self._login)
        for kind, store in self._stores.items():
            where = (kind.api_version, kind.plural)
            kopf.on.event(*where, id=kind.name, param=store, registry=registry)(_observe)
        settings = kopf.OperatorSettings()
        settings.persistence.diffbase_storage = _NoDiffBase()
        settings.posting.enabled = False
        settings.scanning.disabled = True
        settings.watching.connect_timeout = 10
        # kopf gives a watch up once its retries are spent; an outage may last much longer.
        settings.networking.error_backoffs = itertools.repeat(1.0)
        namespaces = [self.scope.namespace] if self.scope.namespace else []
        await kopf.operator(
            registry=registry,
            settings=settings,
            standalone=True,
            clusterwide=not namespaces,
            namespaces=namespaces,
        )

    async def _login(self, **_: Any) -> kopf.ConnectionInfo:
        credentials = self.api.credentials
        scheme, _space, token = (credentials.authorization() or "").rpartition(" ")
        return kopf.ConnectionInfo(
            server=credentials.server,
            ca_path=credentials.ca_file,
            insecure=credentials.insecure,
            scheme=scheme or None,
            token=token or None,
            certificate_path=credentials.certificate_file,
            private_key_path=credentials.key_file,
        )


async def _observe(*, event: kopf.RawEvent, param: Any = None, **_: Any) -> None:
    store: Store = param
    change = store.remove if event["type"] == "DELETED" else store.put
    change(dict(event["object"]))
