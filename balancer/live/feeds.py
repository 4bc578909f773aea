"""Follows the load of one Cluster, and knows when its view cannot be trusted."""

import abc
import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable

from balancer.live import nodes, pods
from balancer.model import Size
from capi_provider.bootstrap import keys
from sluice.core.errors import SluiceError
from sluice.core.kube import workloads
from sluice.core.kube.caching import Cache
from sluice.core.kube.client import Client
from sluice.core.kube.watching import Watch
from sluice.core.resources import kinds
from sluice.core.resources.bridges import SlurmBridge
from sluice.core.resources.kinds import Key
from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.protocol import client, wellknown

_POLL_SECONDS = 0.7
_ANSWER_SECONDS = 20
_RETRY_SECONDS = 2
log = logging.getLogger(__name__)


class Feed(abc.ABC):
    def __init__(self, api: Client, cluster: Key) -> None:
        self.trouble = f"The load of {cluster.name} has not been read yet."
        """Why the view is stale, or empty."""
        self._api, self._cluster = api, cluster

    async def read_once(self) -> None:
        async with self._troubles_noted():
            await self._follow(None)

    async def run(self, changed: Callable[[], None]) -> None:
        while True:
            async with self._troubles_noted():
                await self._follow(changed)
            changed()
            await asyncio.sleep(_RETRY_SECONDS)

    @abc.abstractmethod
    async def _follow(self, changed: Callable[[], None] | None) -> None:
        """Without `changed`, return after the first look."""

    @contextlib.asynccontextmanager
    async def _troubles_noted(self) -> AsyncIterator[None]:
        stale = f"The load of {self._cluster.name} is not known"
        try:
            yield
        except* (SluiceError, client.BridgeError) as errors:
            self.trouble = f"{stale}. {str(errors.exceptions[0]).rstrip('.')}."
        except* Exception:
            log.exception("%s", stale)
            self.trouble = f"{stale}. The manager's log has the cause."


class SlurmFeed(Feed):
    load = pb.Load()

    async def _follow(self, changed: Callable[[], None] | None) -> None:
        body = await self._api.find(SlurmBridge.KIND, self._cluster)
        secret = await self._api.read_secret(keys.keys_secret(self._cluster))
        endpoints = SlurmBridge.model_validate(body).spec.endpoints if body else None
        if not endpoints or secret is None:
            raise SluiceError("It has no controller yet")
        identity = keys.Keys.from_secret(secret).identity(wellknown.MANAGER)
        failures = []
        for endpoint in endpoints:
            bridge = client.Client(endpoint.host, identity, endpoint.port)
            try:
                return await self._poll(bridge, changed)
            except client.BridgeError as error:
                self.trouble = self.trouble or f"The load of {self._cluster.name} is not known."
                failures.append(error)
            finally:
                await bridge.close()
        raise failures[0]

    async def _poll(self, bridge: client.Client, changed: Callable[[], None] | None) -> None:
        while True:
            load = await bridge.load(_ANSWER_SECONDS)
            if load.cluster.error:
                raise client.BridgeError(load.cluster.error)
            news = self.trouble or load != self.load
            self.load, self.trouble = load, ""
            if changed is None:
                return
            if news:
                changed()
            await asyncio.sleep(_POLL_SECONDS)


class KubernetesFeed(Feed):
    def __init__(self, api: Client, cluster: Key) -> None:
        super().__init__(api, cluster)
        self.nodes = Watch(kinds.NODE, Cache(nodes.digest))
        unfinished = "status.phase!=Succeeded,status.phase!=Failed"
        self.pods = Watch(kinds.POD, Cache(pods.digest), fieldSelector=unfinished)
        self.overheads: dict[str, Size] = {}

    async def _follow(self, changed: Callable[[], None] | None) -> None:
        # The manager's own account may not list pods, but whoever runs a command usually may.
        async with workloads.connect(self._api, self._cluster, reuse=changed is None) as workload:
            await self.nodes.fill(workload, afresh=True)
            await self.pods.fill(workload, afresh=True)
            self.trouble = ""
            if changed:
                changed()
                async with asyncio.TaskGroup() as group:
                    group.create_task(self.nodes.follow(workload, changed))
                    group.create_task(self.pods.follow(workload, changed))
