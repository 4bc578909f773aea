"""Follows the load of one Cluster, and knows when its view cannot be trusted."""

import abc
import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any

from balancer.live import budgets, kueue, nodes, pods
from balancer.model import Size
from capi_provider.bootstrap import keys
from sluice.core.errors import SluiceError
from sluice.core.kube import workloads
from sluice.core.kube.caching import Cache
from sluice.core.kube.client import ApiError, Client, NotFound
from sluice.core.kube.watching import Watch
from sluice.core.resources import kinds
from sluice.core.resources.bridges import SlurmBridge
from sluice.core.resources.kinds import Key
from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.protocol import client, wellknown

_POLL_SECONDS = 0.7
_ANSWER_SECONDS = 20
_RETRY_SECONDS = 2
_ABSENT_SECONDS = 10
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


class Extra(abc.ABC):
    """A part of a Kubernetes cluster's load, without which balancing can go on."""

    def __init__(self, loss: str) -> None:
        self.trouble = ""
        """Why it is not known, or empty."""
        self._loss = loss
        self._watches: Sequence[Watch[Any]] = ()

    async def read(self, api: Client) -> None:
        try:
            self._watches, self.trouble = await self._fill(api), ""
        except ApiError as error:
            self._watches, self.trouble = (), f"{self._loss} {str(error).rstrip('.')}."

    async def follow(self, api: Client, changed: Callable[[], None]) -> None:
        while True:
            try:
                async with asyncio.TaskGroup() as group:
                    for watch in self._watches:
                        group.create_task(watch.follow(api, changed))
            except* ApiError as errors:
                log.info("%s", errors.exceptions[0])
            await asyncio.sleep(_RETRY_SECONDS if self._watches else _ABSENT_SECONDS)
            await self.read(api)
            changed()

    @abc.abstractmethod
    async def _fill(self, api: Client) -> Sequence[Watch[Any]]:
        """Return the watches to follow."""


class BudgetFeed(Extra):
    def __init__(self) -> None:
        super().__init__("No pod is consolidated, as PodDisruptionBudgets cannot be read.")
        self._watch = Watch(kinds.DISRUPTION_BUDGET, Cache(budgets.digest))

    def items(self) -> list[budgets.Budget] | None:
        return None if self.trouble else list(self._watch.cache.items.copy().values())

    async def _fill(self, api: Client) -> Sequence[Watch[Any]]:
        await self._watch.fill(api, afresh=True)
        return [self._watch]


class KueueFeed(Extra):
    """Kueue may be installed, upgraded or removed at any time."""

    def __init__(self) -> None:
        super().__init__("Kueue's Workloads draw no Host, as they cannot be read.")

    def queues(self) -> kueue.Queues | None:
        found = [watch.cache.items.copy() for watch in self._watches]
        return kueue.Queues(*found) if found else None

    async def _fill(self, api: Client) -> Sequence[Watch[Any]]:
        try:
            group = await api.request("GET", f"/apis/{kueue.GROUP}")
        except NotFound:
            return []
        version = group["preferredVersion"]["version"]
        watches = [
            Watch(kinds.Kind(kueue.GROUP, version, name), Cache(digest))
            for name, digest in kueue.DIGESTS.items()
        ]
        for watch in watches:
            await watch.fill(api)
        return watches


class KubernetesFeed(Feed):
    def __init__(self, api: Client, cluster: Key) -> None:
        super().__init__(api, cluster)
        self.nodes = Watch(kinds.NODE, Cache(nodes.digest))
        unfinished = "status.phase!=Succeeded,status.phase!=Failed"
        self.pods = Watch(kinds.POD, Cache(pods.digest), fieldSelector=unfinished)
        self.budgets, self.kueue = BudgetFeed(), KueueFeed()
        self.extras = self.budgets, self.kueue
        self.overheads: dict[str, Size] = {}

    async def _follow(self, changed: Callable[[], None] | None) -> None:
        # The manager's own account may not list pods, but whoever runs a command usually may.
        async with workloads.connect(self._api, self._cluster, reuse=changed is None) as workload:
            await asyncio.gather(*(extra.read(workload) for extra in self.extras))
            await self.nodes.fill(workload, afresh=True)
            await self.pods.fill(workload, afresh=True)
            self.trouble = ""
            if changed:
                changed()
                async with asyncio.TaskGroup() as group:
                    group.create_task(self.nodes.follow(workload, changed))
                    group.create_task(self.pods.follow(workload, changed))
                    for extra in self.extras:
                        group.create_task(extra.follow(workload, changed))
