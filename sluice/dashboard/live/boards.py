"""All that one visitor may see, as tables of rows. Nothing is shared between visitors."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from capi_provider.members import Member
from sluice.core.kube.client import Client
from sluice.core.resources import kinds
from sluice.core.resources.balancers import Balancer
from sluice.core.resources.bridges import SlurmBridge
from sluice.core.resources.hosts import Host
from sluice.core.resources.kinds import Json
from sluice.core.resources.leases import HostLease
from sluice.core.resources.sites import Site
from sluice.dashboard.live import history, hosts, jobs, rows
from sluice.dashboard.live.remotes import MAX_CLUSTERS, Remotes
from sluice.dashboard.live.sources import Source, State
from sluice.dashboard.live.spreads import Spread
from sluice.moves import snapshots

# By id. Neither a table nor a row is changed once it is published.
Table = dict[str, Json]

_SHORTEST_PAUSE_SECONDS, _HEAD_START_SECONDS = 0.05, 2.0
_WORST_FIRST = (State.STALE, State.LOADING, State.DENIED, State.LIVE)
_REMOTE = "pods of "
log = logging.getLogger(__name__)


class Board:
    def __init__(self, api: Client, namespace: str) -> None:
        # A table is absent until it is known, so that a page never takes unknown for empty.
        self.tables: dict[str, Table] = {}
        self.published = asyncio.Event()
        self._api, self._stirred = api, asyncio.Event()
        stir = self._stirred.set
        self._hosts = Source(Host.KIND, hosts.host_digest, stir, namespace)
        self._machines = Source(kinds.MACHINE, hosts.machine_digest, stir, namespace)
        self._nodes = Source(kinds.NODE, hosts.node_digest, stir)
        self._sites = Source(Site.KIND, Site.model_validate, stir, namespace)
        self._plain = {
            "clusters": Source(kinds.CLUSTER, rows.cluster, stir, namespace),
            "groups": Source(kinds.MACHINE_DEPLOYMENT, rows.group, stir, namespace),
            "bridges": Source(SlurmBridge.KIND, rows.bridge, stir, namespace),
            "balancers": Source(Balancer.KIND, rows.balancer, stir, namespace),
        }
        self._first: list[Source[Any]] = [self._hosts, self._machines, self._sites]
        self._first += self._plain.values()
        self._pods = Spread(kinds.POD, jobs.row, stir)
        self._leases = Spread(HostLease.KIND, rows.lease, stir)
        self._remotes = Remotes(api, namespace, stir)
        self._history = history.History()
        self._built_from: dict[str, list[int]] = {}
        self.look_in([namespace])

    def look_in(self, namespaces: Sequence[str]) -> None:
        """For a visitor who may not list across the cluster."""
        self._pods.look_in(namespaces)
        self._leases.look_in(namespaces)

    def machines(self) -> dict[str, Json]:
        return {key.name: body for key, body in self._machines.items.items()}

    async def run(self) -> None:
        def connect() -> contextlib.nullcontext[Client]:
            return contextlib.nullcontext(self._api)

        async def after_the_tiles(source: Source[Any] | Spread[Any]) -> None:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_HEAD_START_SECONDS):
                    while "hosts" not in self.tables and self._hosts.state is not State.DENIED:
                        await self.published.wait()
            await source.run(connect)

        async with asyncio.TaskGroup() as group:
            for first in self._first:
                group.create_task(first.run(connect))
            group.create_task(after_the_tiles(self._nodes))
            group.create_task(after_the_tiles(self._pods))
            group.create_task(self._leases.run(connect))
            while True:
                began = time.monotonic()
                self._stirred.clear()
                try:
                    self._publish(self._build(group))
                except Exception:
                    self._give_up()
                # Changes that come thick are taken together.
                await asyncio.sleep(max(_SHORTEST_PAUSE_SECONDS, 2 * (time.monotonic() - began)))
                with contextlib.suppress(TimeoutError):
                    # Not wait_for, which in Python 3.11 can swallow a cancellation.
                    async with asyncio.timeout(history.FIRST_STEP_SECONDS):
                        await self._stirred.wait()

    def _publish(self, tables: dict[str, Table]) -> None:
        waiting, self.tables, self.published = self.published, tables, asyncio.Event()
        waiting.set()

    def _give_up(self) -> None:
        """Until the next round. The pages must not go on taking old tables for live."""
        self._built_from.clear()
        if "anything" not in self.tables.get("health", {}):
            log.exception("The tables cannot be built")
            trouble = "The dashboard has failed. Its log has the cause"
            row = {"id": "anything", "state": State.STALE, "trouble": trouble, "since": time.time()}
            self._publish(self.tables | {"health": {"anything": row}})

    def _build(self, group: asyncio.TaskGroup) -> dict[str, Table]:
        if self._has_changed("remotes", self._machines, self._nodes):
            self._remotes.keep(self._remote_clusters(), group)
        tables, work = self.tables.copy(), (self._pods, self._remotes)

        def build(name: str, known: bool, make: Callable[[], Iterable[Json]], *inputs: Any) -> None:
            if not known:
                tables.pop(name, None)
            elif self._has_changed(name, *inputs):
                tables[name] = {row["id"]: row for row in make()}

        for name, source in self._plain.items():
            build(name, source.known, source.items.values, source)
        build("leases", self._leases.known, self._leases.values, self._leases)
        build("jobs", self._pods.known, self._jobs, *work)
        build("queues", self._pods.known, lambda: jobs.queues(tables["jobs"].values()), *work)
        placed = self._hosts.known and self._machines.tried.is_set()
        build("hosts", placed, self._tiles, self._hosts, self._machines, self._nodes, *work)
        build(
            "sites", self._hosts.known and self._sites.known, self._quotas, self._hosts, self._sites
        )
        tables["health"] = {row["id"]: row for row in self._health()}
        self._sample(tables)
        return tables

    def _sample(self, tables: dict[str, Table]) -> None:
        states = {name: row["state"] for name, row in tables["health"].items()}
        begun = self._history.samples or State.LOADING not in states.values()
        if begun and self._history.is_due(now := time.time()):
            unsure = {name for name, state in states.items() if state is not State.LIVE}
            tiles = {} if "hosts" in unsure else tables.get("hosts", {})
            queues = {} if "jobs" in unsure else tables.get("queues", {}).copy()
            if any(name.startswith(_REMOTE) for name in unsure):
                queues.pop(jobs.KUBERNETES, None)
            self._history.add(now, history.figures(tiles.values(), queues.values()))
            tables["history"] = {sample["id"]: sample for sample in self._history.samples}

    def _has_changed(self, name: str, *inputs: Source[Any] | Spread[Any] | Remotes) -> bool:
        before = self._built_from.get(name)
        self._built_from[name] = [source.revision for source in inputs]
        return before != self._built_from[name]

    def _remote_clusters(self) -> set[str]:
        if not self._nodes.tried.is_set():
            return set()
        machines = (Member(body) for body in self._machines.items.values())
        workers = (m for m in machines if m.node and not snapshots.is_slurm(m.body["spec"]))
        homes = {(m.cluster.name, hosts.home(m, self._nodes.items)) for m in workers}
        return {home for name, home in homes if home and (name, "") not in homes}

    def _jobs(self) -> list[Json]:
        remote = [row for s in self._remotes.sources.values() for row in s.items.values()]
        return self._pods.values() + remote

    def _tiles(self) -> Iterable[Json]:
        clusters = {"": self._pods.whole, **self._remotes.sources}
        seen = {name for name, source in clusters.items() if source.known}
        work = hosts.Work.of(self._nodes.items, self._jobs(), seen)
        pool = snapshots.Snapshot({}, self.machines(), {}, {}, {})
        for host in self._hosts.items.values():
            yield hosts.row(host, pool.holder(host), work, holders_known=self._machines.known)

    def _quotas(self) -> list[Json]:
        return rows.sites(list(self._sites.items.values()), list(self._hosts.items.values()))

    def _health(self) -> Iterable[Json]:
        single: dict[str, Source[Any]] = {"hosts": self._hosts, "machines": self._machines}
        single |= {"nodes": self._nodes, "sites": self._sites, **self._plain}
        single |= {_REMOTE + name: source for name, source in self._remotes.sources.items()}
        yield from (_health_of(name, [source]) for name, source in single.items())
        for name in self._remotes.omitted:
            trouble = f"only {MAX_CLUSTERS} clusters are followed"
            yield {"id": _REMOTE + name, "state": State.DENIED, "trouble": trouble, "since": 0}
        for name, spread in (("jobs", self._pods), ("leases", self._leases)):
            yield _health_of(name, spread.sources) | {"only": spread.namespaces}


def _health_of(name: str, sources: Sequence[Source[Any]]) -> Json:
    worst = min(sources, key=lambda source: _WORST_FIRST.index(source.state))
    return {"id": name, "state": worst.state, "trouble": worst.trouble, "since": int(worst.since)}
