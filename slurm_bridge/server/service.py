"""The bridge, however it is reached: its parts, its gRPC methods, and who may call them."""

from __future__ import annotations

import asyncio
import contextlib
import fcntl
import pathlib
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any

import grpclib
import grpclib.const
import grpclib.server
from grpclib.const import Cardinality

from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.protocol import wellknown
from slurm_bridge.runner import frames
from slurm_bridge.server.configuration.configuring import Configurator
from slurm_bridge.server.jobs import listing, logs
from slurm_bridge.server.jobs.following import Follower
from slurm_bridge.server.jobs.pods import Pods
from slurm_bridge.server.jobs.relays import Relays
from slurm_bridge.server.jobs.spools import Spools
from slurm_bridge.server.nodes.gauges import Gauge
from slurm_bridge.server.nodes.membership import Membership
from slurm_bridge.server.prestart import slurmctld
from slurm_bridge.server.state.feed import Feed
from slurm_bridge.server.state.ledger import Ledger, Record
from slurm_bridge.server.state.monitor import TICK_SECONDS, Monitor
from slurm_bridge.server.state.records import Records
from slurm_bridge.slurm.errors import Busy, Outage, Refusal
from slurm_bridge.slurm.interface import Slurm

HEARTBEAT_SECONDS = 5
# Keeps a message within its limit, however large the reports.
_PODS_A_MESSAGE = 64
_CALLERS = {"Bridge": (wellknown.VKUBELET, wellknown.MANAGER), "Admin": (wellknown.MANAGER,)}
_SHAPES = {(shape.client_streaming, shape.server_streaming): shape for shape in Cardinality}

Stream = grpclib.server.Stream[Any, Any]


class Service:
    """Has one method for each in bridge.proto, under the same name."""

    def __init__(
        self, slurm: Slurm, state: pathlib.Path, doorbell_port: int, tick: float = TICK_SECONDS
    ) -> None:
        def outages() -> list[float]:
            return [*slurmctld.crashes(state), monitor.silent_at]

        self._state = state
        # Set once this bridge, and no other controller's, holds the state folder.
        self.active = asyncio.Event()
        # Whom a caller counts as, where SSH has authenticated it and there is no certificate.
        self.trusted_as: str | None = None
        self.feed, self.spools = Feed(), Spools()
        self.monitor = monitor = Monitor(slurm, self.feed, slurm.budget.rate, tick)
        self.records = Records(Ledger(state / "pods"), self.feed)
        self.pods = Pods(self.records, slurm, self.spools, doorbell_port)
        self.follower = Follower(self.records, self.pods, slurm, self.spools, monitor, outages)
        self.relays = Relays(slurm, self.spools)
        folder = pathlib.Path(wellknown.CONFIG_FOLDER)
        self.configurator = Configurator(folder, state, monitor, self.active)
        place_nodes = self.configurator.place_nodes
        self.membership = Membership(slurm, monitor, state, self.follower.evicting, place_nodes)
        self.gauge = Gauge(slurm.budget, monitor)

    async def activate(
        self, *also: Callable[[], Awaitable[None]], on_controller: bool = False
    ) -> None:
        """Wait to be the one bridge that holds the state folder, and then follow Slurm for ever."""
        with (self._state / "lock").open("w") as lock:
            try:
                fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                await asyncio.to_thread(fcntl.lockf, lock, fcntl.LOCK_EX)
                if on_controller:
                    self.pods.let_slurm_recover()
                    also = (*also, self._await_takeover)
            self.records.load()
            self.active.set()
            following = self.monitor.run(self.follower.observe)
            await asyncio.gather(following, *(work() for work in also))

    async def Watch(self, request: pb.WatchRequest) -> AsyncGenerator[pb.Update, None]:
        records = self.records.by_uid
        with self.feed.subscribe(request.owner) as changes:
            changes.pods = {uid for uid, item in records.items() if item.owner == request.owner}
            while True:
                uids, cluster = list(changes.pods), changes.cluster
                changes.pods, changes.cluster = set(), False
                changes.news.clear()
                for start in range(0, max(1, len(uids)), _PODS_A_MESSAGE):
                    part = uids[start : start + _PODS_A_MESSAGE]
                    yield pb.Update(
                        cluster=self.monitor.cluster if cluster and not start else None,
                        pods=[records[uid].message() for uid in part if uid in records],
                        forgotten_pods=[uid for uid in part if uid not in records],
                        continued=start + _PODS_A_MESSAGE < len(uids),
                    )
                with contextlib.suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(changes.news.wait(), HEARTBEAT_SECONDS)

    async def Submit(self, request: pb.SubmitRequest) -> pb.Pod:
        return (await self.pods.submit(request)).message()

    async def SubmitGroup(self, request: pb.GroupRequest) -> pb.PodList:
        return pb.PodList(pods=[item.message() for item in await self.pods.groups.submit(request)])

    async def Revise(self, request: pb.ReviseRequest) -> pb.Empty:
        await self.pods.revise(request.uid, request.workload, request.stamp)
        return pb.Empty()

    async def Cancel(self, request: pb.CancelRequest) -> pb.Empty:
        await self.pods.cancel(request)
        self.monitor.hurry()
        return pb.Empty()

    async def CancelQueued(self, request: pb.PodReferences) -> pb.Empty:
        await self.pods.cancel_queued(request.uids)
        self.monitor.hurry()
        return pb.Empty()

    async def Forget(self, request: pb.PodReference) -> pb.Empty:
        await self.pods.forget(request.uid)
        return pb.Empty()

    async def Logs(self, request: pb.LogsRequest) -> AsyncGenerator[pb.LogChunk, None]:
        async for data in logs.stream(self.spools, self._record(request.uid), request):
            yield pb.LogChunk(data=data)

    async def Connect(self, chunks: Stream) -> AsyncGenerator[pb.TunnelChunk, None]:
        first = await chunks.recv_message()
        record, outgoing = self._record(first.uid if first else ""), (c.data async for c in chunks)
        async with self.relays.open(record, outgoing) as relay:
            while data := await relay.read(frames.WINDOW):
                yield pb.TunnelChunk(data=data)

    async def Usage(self, request: pb.WatchRequest) -> pb.UsageReply:
        owned = [item for item in self.records.by_uid.values() if item.owner == request.owner]
        return pb.UsageReply(pods=await self.spools.usage(owned))

    async def ListJobs(self, request: pb.Empty) -> pb.JobList:
        return listing.others(await self.monitor.everyones_jobs(), self.records.by_uid.values())

    async def Configure(self, request: pb.ConfigureRequest) -> pb.Empty:
        await self.configurator.apply(request)
        return pb.Empty()

    async def SyncNodes(self, request: pb.SyncNodesRequest) -> pb.SyncNodesReply:
        return await self.membership.sync(request)

    async def GetLoad(self, request: pb.Empty) -> pb.Load:
        return await self.gauge.read()

    async def _await_takeover(self) -> None:
        """A backup slurmctld skips no ids, and may take over minutes after its bridge has."""
        since = time.time()
        while True:
            try:
                await self.monitor.refresh()
                break
            except Outage:
                since = time.time()
                await asyncio.sleep(TICK_SECONDS)
            finally:
                self.pods.let_slurm_recover()
        with contextlib.suppress(OSError):  # A full disk must not end the bridge.
            slurmctld.note_start(self._state, since)

    def _record(self, uid: str) -> Record:
        if uid not in self.records.by_uid:
            raise Refusal("The bridge has no record of this pod.")
        return self.records.by_uid[uid]

    def __mapping__(self) -> dict[str, grpclib.const.Handler]:
        """grpclib's table of methods."""
        table = {}
        for service in pb.DESCRIPTOR.services_by_name.values():
            for method in service.methods:
                shape = _SHAPES[method.client_streaming, method.server_streaming]
                table[f"/{service.full_name}/{method.name}"] = grpclib.const.Handler(
                    self._handler(method.name, _CALLERS[service.name], shape),
                    shape,
                    getattr(pb, method.input_type.name),
                    getattr(pb, method.output_type.name),
                )
        return table

    def _handler(
        self, name: str, callers: tuple[str, ...], shape: Cardinality
    ) -> Callable[[Stream], Awaitable[None]]:
        method, streams = getattr(self, name), shape.server_streaming

        async def handle(stream: Stream) -> None:
            subject = (stream.peer.cert() or {}).get("subject", ())
            certified = any((("commonName", caller),) in subject for caller in callers)
            if not certified and self.trusted_as not in callers:
                message = f"Only the certificates named {' and '.join(callers)} may call this."
                raise grpclib.GRPCError(grpclib.Status.PERMISSION_DENIED, message)
            # Each controller has a slurm.conf of its own, but only one may keep the records.
            if name != "Configure" and not self.active.is_set():
                message = "This controller's bridge is on standby"
                raise grpclib.GRPCError(grpclib.Status.ABORTED, message)
            result = method(stream if shape.client_streaming else await stream.recv_message())
            try:
                if streams:
                    async for item in result:
                        await stream.send_message(item)
                else:
                    # A caller that goes away must not leave a submit or a rollback half done.
                    await stream.send_message(await asyncio.shield(result))
            except Refusal as error:
                raise grpclib.GRPCError(grpclib.Status.FAILED_PRECONDITION, str(error)) from None
            except Busy as error:
                raise grpclib.GRPCError(grpclib.Status.OUT_OF_RANGE, str(error)) from None
            except Outage as error:
                raise grpclib.GRPCError(grpclib.Status.ABORTED, str(error)) from None
            finally:
                if streams:
                    await result.aclose()

        return handle
