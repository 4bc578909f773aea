"""The gRPC methods, and who may call them."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
from collections.abc import AsyncGenerator
from typing import Any

import grpclib.const
import grpclib.server
from google.protobuf.descriptor import MethodDescriptor
from grpclib import GRPCError, Status
from grpclib.const import Cardinality

from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.protocol import wellknown
from slurm_bridge.runner import frames
from slurm_bridge.server.configuration.configuring import Configurator
from slurm_bridge.server.jobs import listing, logs
from slurm_bridge.server.jobs.charges import Books
from slurm_bridge.server.jobs.following import Follower
from slurm_bridge.server.jobs.pods import Pods
from slurm_bridge.server.jobs.pulls import Pulls
from slurm_bridge.server.jobs.relays import Relays
from slurm_bridge.server.jobs.spools import Spools
from slurm_bridge.server.nodes.gauges import Gauge
from slurm_bridge.server.nodes.membership import Membership
from slurm_bridge.server.state.feed import Feed
from slurm_bridge.server.state.ledger import Record
from slurm_bridge.server.state.monitor import Monitor
from slurm_bridge.server.state.records import Records
from slurm_bridge.server.volumes import Volumes
from slurm_bridge.slurm.errors import Busy, Outage, Refusal

HEARTBEAT_SECONDS = 5
# Keeps a message within its limit, however large the reports.
_PODS_A_MESSAGE = 64
_CALLERS = {"Bridge": (wellknown.VKUBELET, wellknown.MANAGER), "Admin": (wellknown.MANAGER,)}
_SHAPES = {(shape.client_streaming, shape.server_streaming): shape for shape in Cardinality}

Stream = grpclib.server.Stream[Any, Any]


@dataclasses.dataclass
class Service:
    """Has one method for each in bridge.proto, under the same name."""

    records: Records
    follower: Follower
    pods: Pods
    pulls: Pulls
    spools: Spools
    volumes: Volumes
    relays: Relays
    monitor: Monitor
    feed: Feed
    membership: Membership
    configurator: Configurator
    gauge: Gauge
    books: Books
    # Set once this bridge, and no other controller's, holds the state folder.
    active: asyncio.Event
    # Whom a caller counts as, where SSH has authenticated it and there is no certificate.
    trusted_as: str | None = None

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
        self.monitor.want()
        return (await self.pods.submit(request)).message()

    async def Look(self, request: pb.Empty) -> pb.Empty:
        self.monitor.want()
        return pb.Empty()

    async def SubmitGroup(self, request: pb.GroupRequest) -> pb.PodList:
        return pb.PodList(pods=[item.message() for item in await self.pods.groups.submit(request)])

    async def Pull(self, request: pb.PullRequest) -> pb.PullState:
        return await self.pulls.ask(request)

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

    async def Accounting(self, request: pb.Period) -> pb.Charges:
        return await self.books.read(request)

    async def MakeVolume(self, request: pb.Volume) -> pb.VolumePath:
        return pb.VolumePath(path=await self.volumes.make(request))

    async def RemoveVolume(self, request: pb.Volume) -> pb.Empty:
        await self.volumes.remove(request)
        return pb.Empty()

    async def Configure(self, request: pb.ConfigureRequest) -> pb.Empty:
        await self.configurator.apply(request)
        return pb.Empty()

    async def SyncNodes(self, request: pb.SyncNodesRequest) -> pb.SyncNodesReply:
        return await self.membership.sync(request)

    async def GetLoad(self, request: pb.Empty) -> pb.Load:
        return await self.gauge.read()

    def _record(self, uid: str) -> Record:
        if uid not in self.records.by_uid:
            raise Refusal("The bridge has no record of this pod.")
        return self.records.by_uid[uid]

    def __mapping__(self) -> dict[str, grpclib.const.Handler]:
        """grpclib's table of methods."""
        table = {}
        for service in pb.DESCRIPTOR.services_by_name.values():
            for method in service.methods:
                table[f"/{service.full_name}/{method.name}"] = self._handler(method)
        return table

    def _handler(self, method: MethodDescriptor) -> grpclib.const.Handler:
        callers = _CALLERS[method.containing_service.name]

        async def handle(stream: Stream) -> None:
            subject = (stream.peer.cert() or {}).get("subject", ())
            certified = any((("commonName", name),) in subject for name in callers)
            if not certified and self.trusted_as not in callers:
                message = f"Only the certificates named {' and '.join(callers)} may call this."
                raise GRPCError(Status.PERMISSION_DENIED, message)
            # Each controller has a slurm.conf of its own, but only one may keep the records.
            if method.name != "Configure" and not self.active.is_set():
                raise GRPCError(Status.ABORTED, "This controller's bridge is on standby")
            request = stream if method.client_streaming else await stream.recv_message()
            result = getattr(self, method.name)(request)
            try:
                if method.server_streaming:
                    async for item in result:
                        await stream.send_message(item)
                else:
                    # A caller that goes away must not leave a submit or a rollback half done.
                    await stream.send_message(await asyncio.shield(result))
            except Refusal as error:
                raise GRPCError(Status.FAILED_PRECONDITION, str(error)) from None
            except Busy as error:
                raise GRPCError(Status.OUT_OF_RANGE, str(error)) from None
            except Outage as error:
                raise GRPCError(Status.ABORTED, str(error)) from None
            finally:
                if method.server_streaming:
                    await result.aclose()

        shape = _SHAPES[method.client_streaming, method.server_streaming]
        types = getattr(pb, method.input_type.name), getattr(pb, method.output_type.name)
        return grpclib.const.Handler(handle, shape, *types)
