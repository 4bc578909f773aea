"""Joins the stores to the work queues, and runs both."""

import asyncio
import dataclasses
import hashlib
import logging
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from typing import Any

from sluice.core import metrics, names
from sluice.core.control import tasks
from sluice.core.control.caching import Store
from sluice.core.control.queueing import K, WorkQueue
from sluice.core.control.syncing import Syncer
from sluice.core.kube.client import ApiError, Client
from sluice.core.resources import base
from sluice.core.resources.kinds import Json, Key, Kind

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Scope:
    """Limits a process to part of the cluster, as clusterctl's flags do."""

    namespace: str = ""
    watch_filter: str = ""

    @property
    def suffix(self) -> str:
        """For a Lease's name, as processes with different scopes work side by side."""
        digest = hashlib.sha256(f"{self.namespace}/{self.watch_filter}".encode()).hexdigest()
        return f"-{digest[:10]}" if self.namespace or self.watch_filter else ""

    def covers(self, resource: base.Object) -> bool:
        return self.covers_labels(resource.metadata.labels)

    def covers_labels(self, labels: Mapping[str, str]) -> bool:
        return not self.watch_filter or labels.get(names.WATCH_FILTER_LABEL) == self.watch_filter


class Runtime:
    def __init__(self, api: Client, scope: Scope) -> None:
        self.api = api
        self.scope = scope
        self._stores: dict[Kind, Store] = {}
        self._queues: list[WorkQueue[Any]] = []
        self._syncer: Syncer | None = None
        api.on_write, api.on_delete = self._remember, self._forget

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

    def staleness(self) -> float:
        """The seconds for which some cache may have been out of step. A quiet kind is not stale."""
        return self._syncer.staleness() if self._syncer else 0.0

    async def run(self, *services: Coroutine[Any, Any, None]) -> None:
        """Run until a signal arrives. If a service ends, the process does too."""
        self._syncer = await self._fill()
        metrics.STALENESS.set_function(self.staleness)
        for queue in self._queues:
            queue.start()
        log.info("Started")
        stop = asyncio.Event()
        try:
            await tasks.first_of(stop.wait(), self._syncer.run(stop), *services)
        finally:
            await asyncio.gather(*(queue.stop() for queue in self._queues))

    def _remember(self, kind: Kind, body: Json) -> None:
        if kind in self._stores:
            self._stores[kind].put(body)

    def _forget(self, kind: Kind, key: Key, uid: str) -> None:
        if kind in self._stores:
            self._stores[kind].remove({"metadata": {**key._asdict(), "uid": uid}})

    async def _fill(self) -> Syncer:
        while True:
            syncer = Syncer(self.api, self._stores, self.scope.namespace)
            try:
                await syncer.fill()
                return syncer
            except ApiError as error:
                log.warning("Waiting to start: %s", error)
                await asyncio.sleep(2)
