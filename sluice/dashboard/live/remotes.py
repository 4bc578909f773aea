"""The pods of Kubernetes Clusters that have an API server of their own."""

import asyncio
import functools
from collections.abc import Callable, Collection

from sluice.core.kube import workloads
from sluice.core.kube.client import Client
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Json, Key
from sluice.dashboard.live import jobs
from sluice.dashboard.live.sources import Source

MAX_CLUSTERS = 16


class Remotes:
    """Each is reached through its kubeconfig, so only by a visitor who may read that Secret."""

    def __init__(self, api: Client, namespace: str, changed: Callable[[], None]) -> None:
        self.sources: dict[str, Source[Json]] = {}
        self.omitted: list[str] = []
        self.revision = 0
        self._api, self._namespace, self._notify = api, namespace, changed
        self._tasks: dict[str, asyncio.Task[None]] = {}

    def keep(self, clusters: Collection[str], group: asyncio.TaskGroup) -> None:
        wanted, self.omitted = set(sorted(clusters)[:MAX_CLUSTERS]), sorted(clusters)[MAX_CLUSTERS:]
        for name in self._tasks.keys() - wanted:
            self._tasks.pop(name).cancel()
            self.sources.pop(name, None)
            self._changed()
        for name in wanted - self._tasks.keys():
            self._tasks[name] = group.create_task(self._follow(name))

    async def _follow(self, name: str) -> None:
        key = Key(self._namespace, name)
        connect = functools.partial(workloads.connect, self._api, key, reuse=True)
        try:
            async with connect() as workload:
                if workload is self._api:
                    return
        except Exception:
            pass  # The source meets it too, and tells of it.
        digest = functools.partial(jobs.row, cluster=name)
        self.sources[name] = Source(kinds.POD, digest, self._changed)
        await self.sources[name].run(connect)

    def _changed(self) -> None:
        self.revision += 1
        self._notify()
