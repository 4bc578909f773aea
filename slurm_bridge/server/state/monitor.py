"""The one place that polls Slurm: a batched query each tick, whatever the number of pods."""

from __future__ import annotations

import asyncio
import collections
import contextlib
import copy
import ipaddress
import logging
import os
import socket
import time
from collections.abc import Awaitable, Callable

from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.server.state.feed import Feed
from slurm_bridge.slurm import parsing
from slurm_bridge.slurm.errors import Outage
from slurm_bridge.slurm.interface import Slurm

# squeue makes two requests, and a look at the nodes three more. This keeps within one a second.
TICK_SECONDS = 3.0
_HURRIED_SECONDS = 0.5
_HURRY_SECONDS = 1.0
EVERYONES_SECONDS = 30
_NODE_SECONDS = 11.0
log = logging.getLogger(__name__)

Observer = Callable[[list[parsing.Job], float], Awaitable[None]]


class Monitor:
    def __init__(
        self, slurm: Slurm, feed: Feed, requests_a_second: float, tick: float = TICK_SECONDS
    ) -> None:
        # Under a rate limit, polling leaves more than half for the pods.
        self._slowness = max(tick / TICK_SECONDS, 2 / requests_a_second)
        self.cluster = pb.Cluster(error="The bridge is starting")
        self.jobs: list[parsing.Job] = []
        # When that list was asked for.
        self.listed_at = float("-inf")
        self.on_outage: Callable[[], object] = lambda: None
        # When Slurm last failed to answer, in seconds since 1970.
        self.silent_at = 0.0
        self._hosts: dict[str, str] = {}
        self._slurm = slurm
        slurm.on_finding = self._publish_findings
        self._feed = feed
        self._nodes_seen = float("-inf")
        self._turn = asyncio.Lock()
        self._hurry = asyncio.Event()
        self._hurried_until = 0.0
        self._everyones: tuple[float, list[parsing.Job]] = (float("-inf"), [])

    def hurry(self) -> None:
        """Bring the next few ticks forward, as something is about to change."""
        self._hurried_until = time.monotonic() + _HURRY_SECONDS
        self._hurry.set()

    def want(self) -> None:
        """Someone waits for news. This monitor looks all the time anyway."""

    async def everyones_jobs(self) -> list[parsing.Job]:
        """Root's ticks have them all. An ordinary account asks, but seldom, as sites are large."""
        if self.cluster.error:
            raise Outage(self.cluster.error)
        if not os.geteuid():
            return self.jobs
        if time.monotonic() - self._everyones[0] > EVERYONES_SECONDS:
            self._everyones = (time.monotonic(), await self._slurm.jobs(everyones=True))
        return self._everyones[1]

    async def address_of(self, name: str) -> str:
        """A node's IP address by Slurm's word, never by a job's. Empty while it is not known."""
        # Where nodes are private, the bridge and its jobs are one account, and any name will do.
        host = self._hosts.get(name, name if "" in self._hosts else "")
        if not host:
            return ""
        with contextlib.suppress(ValueError):
            return str(ipaddress.ip_address(host))
        with contextlib.suppress(OSError, UnicodeError, asyncio.TimeoutError):
            lookup = asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
            found = [str(entry[4][0]) for entry in await asyncio.wait_for(lookup, 2)]
            return min(found, key=lambda address: ":" in address)
        return ""

    async def run(self, on_jobs: Observer) -> None:
        """Hand each list of jobs to `on_jobs`, with the time at which it was asked for."""
        while True:
            if time.monotonic() > self._hurried_until:
                self._hurry.clear()
            await self._look(on_jobs)
            await asyncio.sleep(_HURRIED_SECONDS)
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(
                    self._hurry.wait(), TICK_SECONDS * self._slowness - _HURRIED_SECONDS
                )

    async def _look(self, on_jobs: Observer) -> None:
        asked = time.monotonic()
        try:
            await self.refresh(nodes=asked - self._nodes_seen > _NODE_SECONDS * self._slowness)
            await on_jobs(self.jobs, asked)
        except Outage as error:
            if not self.cluster.error:
                log.warning("%s", error)
        except Exception as error:
            # One odd job of anyone's must not end the bridge, and with it logs and deletions.
            log.exception("Could not follow Slurm")
            self._publish_error(f"The bridge cannot follow Slurm: {error!r}")

    async def refresh(self, *, nodes: bool = True) -> None:
        async with self._turn:
            cluster = pb.Cluster()
            cluster.CopyFrom(self.cluster)
            try:
                if nodes or cluster.error:
                    cluster = await self._read_cluster()
                # After the nodes: a node that was drained by then has started its last job.
                asked = time.monotonic()
                self.jobs, self.listed_at = await self._list(), asked
                _attach_jobs(cluster, self.jobs)
            except Outage as error:
                self._note_outage(error)
                raise
            self._publish(cluster)

    async def _list(self) -> list[parsing.Job]:
        return await self._slurm.jobs()

    def _note_outage(self, error: Outage) -> None:
        self.silent_at = time.time()
        self.on_outage()
        self._publish_error(str(error))

    def _publish_error(self, error: str) -> None:
        cluster = pb.Cluster()
        cluster.CopyFrom(self.cluster)
        cluster.error = error
        self._publish(cluster)

    async def _read_cluster(self) -> pb.Cluster:
        self._nodes_seen = time.monotonic()
        steady = not self.cluster.error
        backend, cluster = await self._slurm.backend(), await self._slurm.cluster()
        version = self.cluster.slurm_version if steady else await self._slurm.version()
        cluster.MergeFrom(pb.Cluster(known=True, backend=backend, slurm_version=version))
        return cluster

    def _publish_findings(self) -> None:
        self._publish(copy.deepcopy(self.cluster))

    def _publish(self, cluster: pb.Cluster) -> None:
        cluster.findings[:] = self._slurm.findings()
        if cluster.error != self.cluster.error:
            log.info("%s", cluster.error or "Slurm answers")
        if cluster != self.cluster:
            self.cluster = cluster
            self._hosts = {node.name: node.address or node.name for node in cluster.nodes}
            self._feed.cluster_changed()


def _attach_jobs(cluster: pb.Cluster, jobs: list[parsing.Job]) -> None:
    holders = collections.defaultdict(list)
    for job in jobs:
        for name in () if job.ended else job.nodes:
            holders[name].append(pb.RunningJob(id=job.id, user=job.user, ends_at=job.ends_at))
    for node in cluster.nodes:
        del node.jobs[:]
        node.jobs.extend(sorted(holders[node.name], key=lambda job: (len(job.id), job.id)))
