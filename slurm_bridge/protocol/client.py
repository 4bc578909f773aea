"""The bridge's client, for the manager and the virtual kubelet."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping, Sequence
from typing import TypeVar

import grpc
from google.protobuf.message import Message

from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.protocol import wellknown

M = TypeVar("M", bound=Message)

_CALL_SECONDS = 90
_OPTIONS = (
    ("grpc.ssl_target_name_override", wellknown.SERVER_NAME),
    ("grpc.max_receive_message_length", wellknown.MAX_MESSAGE_BYTES),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.min_reconnect_backoff_ms", 5000),  # Despite its name, the timeout for connecting.
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
)


class BridgeError(Exception):
    """The bridge, or Slurm behind it, gave no answer. Trying again may work."""


class Busy(BridgeError):
    """Slurm has no room for the request now."""


class Refused(BridgeError):
    """The answer is no, and the same request will get it again."""


@dataclasses.dataclass(frozen=True)
class Identity:
    ca: bytes
    certificate: bytes
    key: bytes = dataclasses.field(repr=False)

    @classmethod
    def from_secret(cls, data: Mapping[str, bytes]) -> Identity:
        return cls(data["ca.crt"], data["tls.crt"], data["tls.key"])


class Client:
    def __init__(
        self, host: str, identity: Identity | None, port: int | str = wellknown.PORT
    ) -> None:
        """With no identity, `port` is the path of a private socket that leads to the bridge."""
        self.host = host
        self._closed = False
        if identity is None:
            self._target = host
            self._channel = grpc.aio.insecure_channel(f"unix:{port}", _OPTIONS)
            return
        self._target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        credentials = grpc.ssl_channel_credentials(identity.ca, identity.key, identity.certificate)
        self._channel = grpc.aio.secure_channel(self._target, credentials, _OPTIONS)

    async def close(self) -> None:
        self._closed = True
        await self._channel.close(None)

    def watch(self, owner: str) -> AsyncGenerator[pb.Update, None]:
        return self._stream("Bridge/Watch", pb.WatchRequest(owner=owner), pb.Update)

    def logs(self, request: pb.LogsRequest) -> AsyncGenerator[pb.LogChunk, None]:
        return self._stream("Bridge/Logs", request, pb.LogChunk)

    async def submit(self, request: pb.SubmitRequest) -> pb.Pod:
        return await self._call("Bridge/Submit", request, pb.Pod)

    async def submit_group(self, request: pb.GroupRequest) -> pb.PodList:
        return await self._call("Bridge/SubmitGroup", request, pb.PodList)

    async def pull(self, request: pb.PullRequest) -> pb.PullState:
        return await self._call("Bridge/Pull", request, pb.PullState)

    async def revise(self, uid: str, workload: bytes, stamp: str = "") -> None:
        request = pb.ReviseRequest(uid=uid, workload=workload, stamp=stamp)
        await self._call("Bridge/Revise", request, pb.Empty)

    async def list_jobs(self) -> pb.JobList:
        return await self._call("Bridge/ListJobs", pb.Empty(), pb.JobList)

    async def look(self) -> None:
        await self._call("Bridge/Look", pb.Empty(), pb.Empty)

    async def usage(self, owner: str) -> Mapping[str, bytes]:
        return (await self._call("Bridge/Usage", pb.WatchRequest(owner=owner), pb.UsageReply)).pods

    async def accounting(self, period: pb.Period) -> pb.Charges:
        return await self._call("Bridge/Accounting", period, pb.Charges)

    async def connect(
        self, uid: str, outgoing: AsyncIterator[bytes]
    ) -> AsyncGenerator[bytes, None]:
        """Send `outgoing` to a pod's runner, and yield what comes back."""

        async def send() -> None:
            # Once the call has ended, its reader learns why.
            with contextlib.suppress(grpc.aio.AioRpcError, asyncio.InvalidStateError):
                await call.write(pb.TunnelChunk(uid=uid).SerializeToString())
                async for data in outgoing:
                    await call.write(pb.TunnelChunk(data=data).SerializeToString())
                await call.done_writing()

        start: grpc.aio.StreamStreamMultiCallable[bytes, bytes]
        start = self._channel.stream_stream(_path("Bridge/Connect"))
        call = start()
        # Given an iterator, gRPC would go on waiting for it after the bridge has ended the call.
        sending = asyncio.create_task(send())
        try:
            with self._translated():
                async for data in call:
                    yield pb.TunnelChunk.FromString(data).data
        finally:
            call.cancel()
            sending.cancel()

    async def cancel(self, uid: str, grace_seconds: int, *, only_if_pending: bool = False) -> None:
        request = pb.CancelRequest(
            uid=uid, grace_seconds=grace_seconds, only_if_pending=only_if_pending
        )
        await self._call("Bridge/Cancel", request, pb.Empty)

    async def cancel_queued(self, uids: Sequence[str]) -> None:
        await self._call("Bridge/CancelQueued", pb.PodReferences(uids=uids), pb.Empty)

    async def forget(self, uid: str) -> None:
        await self._call("Bridge/Forget", pb.PodReference(uid=uid), pb.Empty)

    async def make_volume(self, volume: pb.Volume) -> str:
        return (await self._call("Bridge/MakeVolume", volume, pb.VolumePath)).path

    async def remove_volume(self, volume: pb.Volume) -> None:
        await self._call("Bridge/RemoveVolume", volume, pb.Empty)

    async def configure(self, request: pb.ConfigureRequest) -> None:
        await self._call("Admin/Configure", request, pb.Empty)

    async def sync_nodes(self, request: pb.SyncNodesRequest) -> pb.SyncNodesReply:
        return await self._call("Admin/SyncNodes", request, pb.SyncNodesReply)

    async def load(self, seconds: float = _CALL_SECONDS) -> pb.Load:
        return await self._call("Admin/GetLoad", pb.Empty(), pb.Load, seconds)

    async def _call(
        self, method: str, request: Message, reply: type[M], seconds: float = _CALL_SECONDS
    ) -> M:
        call: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes]
        call = self._channel.unary_unary(_path(method))
        with self._translated():
            return reply.FromString(await call(request.SerializeToString(), timeout=seconds))

    async def _stream(
        self, method: str, request: Message, reply: type[M]
    ) -> AsyncGenerator[M, None]:
        start: grpc.aio.UnaryStreamMultiCallable[bytes, bytes]
        start = self._channel.unary_stream(_path(method))
        call = start(request.SerializeToString())
        try:
            with self._translated():
                async for data in call:
                    yield reply.FromString(data)
        finally:
            call.cancel()

    @contextlib.contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except asyncio.CancelledError:
            # gRPC ends the calls of a channel that closes as if their callers were cancelled.
            if self._closed and not getattr(asyncio.current_task(), "cancelling", bool)():
                raise BridgeError(f"The connection to {self._target} was lost") from None
            raise
        except grpc.aio.AioRpcError as error:
            code, details = error.code(), error.details() or ""
            if code in (grpc.StatusCode.FAILED_PRECONDITION, grpc.StatusCode.PERMISSION_DENIED):
                raise Refused(details) from None
            if code is grpc.StatusCode.OUT_OF_RANGE:
                raise Busy(details) from None
            if code is grpc.StatusCode.ABORTED:
                raise BridgeError(details) from None
            # gRPC's own text changes with each attempt, which would churn conditions.
            cause = "TLS failed" if "handshake" in details.lower() else code.name.lower()
            raise BridgeError(f"The bridge at {self._target} does not answer ({cause})") from error


def _path(method: str) -> str:
    return f"/{pb.DESCRIPTOR.package}.{method}"
