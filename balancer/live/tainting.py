"""Keeps a Balancer's taint on its surplus workers, and on no other Node.

The taint's value names the Balancer, and its status names each Cluster before a Node there is
tainted. So after any crash or edit, it can find its own taints, and tell them from another's.
"""

import asyncio
import collections
import contextlib
import hashlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Mapping

from balancer.live.feeds import Feed, KubernetesFeed
from balancer.live.sides import LiveGroup
from balancer.model import Wait
from sluice.core import names
from sluice.core.kube import workloads
from sluice.core.kube.client import ApiError, Client
from sluice.core.resources import kinds
from sluice.core.resources.balancers import Balancer
from sluice.core.resources.kinds import Json, Key, Kind
from sluice.moves import taints

# A cluster that refuses, or does not answer, must not hold up the moves.
_ANSWER_SECONDS, RETRY_SECONDS = 10, 30


def taint_of(balancer: Key) -> Json:
    name = ".".join(balancer)
    value = name if names.is_label_text(name) else hashlib.sha256(name.encode()).hexdigest()[:16]
    return {"key": names.SURPLUS_TAINT, "value": value, "effect": "PreferNoSchedule"}


class Tainter:
    def __init__(self, api: Client, publish: Callable[[Balancer], Awaitable[None]]) -> None:
        self._api, self._publish = api, publish
        self._failures: dict[str, tuple[float, str]] = {}

    def waits(self) -> list[Wait]:
        return [Wait("TaintsUnchanged", text) for _, text in self._failures.values()]

    async def steer(
        self,
        balancer: Balancer,
        avoided: Collection[str],
        live_groups: Iterable[LiveGroup],
        sources: Mapping[Key, Feed],
    ) -> None:
        """Taint these Hosts' Nodes, and untaint the rest."""
        wanted: dict[Key, dict[str, bool]] = collections.defaultdict(dict)
        for live_group in live_groups:
            for host, machine in live_group.machines.items():
                wanted[live_group.cluster][machine.node] = host in avoided
        feeds = {key: feed for key, feed in sources.items() if isinstance(feed, KubernetesFeed)}
        for cluster, feed in feeds.items():
            await self._align(balancer, cluster, feed, wanted[cluster])
        await self.withdraw(balancer, but=[cluster.name for cluster in feeds])

    async def withdraw(self, balancer: Balancer, but: Collection[str] = ()) -> list[str]:
        """Remove its taints. Return the Clusters that are now rid of them."""
        own, listed = taint_of(balancer.key), balancer.status.tainted_clusters or []
        cleared = []
        for name in listed:
            if name in but or self._rests(name):
                continue
            async with self._failure_noted(name):
                await self._clear(balancer.key.sibling(name), own)
                cleared.append(name)
        left = [name for name in listed if name not in cleared]
        balancer.status.tainted_clusters = left or None
        self._failures = {k: v for k, v in self._failures.items() if k in left or k in but}
        return cleared

    async def _align(
        self, balancer: Balancer, cluster: Key, feed: KubernetesFeed, wanted: Mapping[str, bool]
    ) -> None:
        def remember(_: Kind, body: Json) -> None:
            cache.put(body)

        own, cache = taint_of(balancer.key), feed.nodes.cache
        to_add, to_remove, any_own = [], {}, False
        for node in cache.items.values():
            is_own = node.surplus == own
            any_own |= is_own
            if wanted.get(node.name):
                to_add += [] if is_own else [node.name]
            # A group has one Balancer that acts, so another's taint there has been left behind.
            elif node.surplus and (is_own or node.name in wanted):
                to_remove[node.name] = node.surplus
        listed = balancer.status.tainted_clusters or []
        if (any_own or to_add) and cluster.name not in listed:
            balancer.status.tainted_clusters = [*listed, cluster.name]
            await self._publish(balancer)
        if not (to_add or to_remove):
            self._failures.pop(cluster.name, None)
        elif not self._rests(cluster.name):
            async with (
                self._failure_noted(cluster.name),
                workloads.connect(self._api, cluster) as workload,
            ):
                # The next decision must see what this one has done.
                workload.on_write = remember
                await _all(taints.remove(workload, *pair) for pair in to_remove.items())
                await _all(taints.add(workload, name, own) for name in to_add)

    async def _clear(self, cluster: Key, own: Json) -> None:
        body = await self._api.find(kinds.CLUSTER, cluster)
        if body is None or "deletionTimestamp" in body["metadata"]:
            return
        async with workloads.connect(self._api, cluster) as workload:
            async for page, _ in workload.pages(kinds.NODE):
                tainted = (node for node in page if own in node["spec"].get("taints", []))
                await _all(taints.remove(workload, Key.of(node).name, own) for node in tainted)

    def _rests(self, cluster: str) -> bool:
        return cluster in self._failures and time.monotonic() < self._failures[cluster][0]

    @contextlib.asynccontextmanager
    async def _failure_noted(self, cluster: str) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                yield
        except (ApiError, TimeoutError) as error:
            cause = str(error).rstrip(".") or "Its API server is slow"
            text = f"The taint {names.SURPLUS_TAINT} cannot be changed in {cluster} now. {cause}."
            self._failures[cluster] = time.monotonic() + RETRY_SECONDS, text
        else:
            self._failures.pop(cluster, None)


async def _all(changes: Iterable[Awaitable[object]]) -> None:
    """One Node that is refused does not keep the others from changing."""
    for outcome in await asyncio.gather(*changes, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
