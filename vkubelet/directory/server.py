"""Admits sessions, writes tickets, and joins the lines of ends that cannot reach each other."""

import asyncio
import collections
import contextlib
import errno
import functools
import json
import logging
import secrets
import time
from collections.abc import AsyncIterator

import pydantic

from sluice.core.control.runtime import Runtime
from sluice.core.kube import events
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Json, Key
from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.protocol.client import BridgeError
from slurm_bridge.runner import linux
from slurm_bridge.runner.network import lines as wire
from vkubelet.api.tunnels import Tunnels
from vkubelet.bridges.links import Link
from vkubelet.bridges.placements import Placements
from vkubelet.directory import lines, routing
from vkubelet.directory.lines import Line
from vkubelet.directory.sessions import Caller, Session
from vkubelet.network import keys
from vkubelet.network.plans import Network
from vkubelet.network.policies import Peer
from vkubelet.pods.reports import NetworkState, Report

# A site's clock may be far from the cluster's.
_TICKET_SECONDS = 3600
_WARNING_SECONDS, _CALL_SECONDS = 10, 2
# As many as a message has room for.
_MAX_GUARDED = 4096
# For one pod, whose tunnel has no more channels than that.
_MAX_OFFERS = 256
_LATER: Json = {"errno": errno.EAGAIN}
_ERRORS = (*lines.ERRORS, BridgeError)
log = logging.getLogger(__name__)


class _Ticket(pydantic.BaseModel):
    """With `to`, it is for a connection to that pod or gateway. Without, it opens their session."""

    pod: tuple[str, str, str] | None = None
    gateway: str = ""
    to: tuple[str, int] | None = None


class Directory:
    def __init__(
        self, runtime: Runtime, network: Network, placements: Placements, tunnels: Tunnels
    ) -> None:
        self._network, self._placements, self._tunnels = network, placements, tunnels
        self._router = routing.Router(network, placements)
        # How many sessions each has, by its node's address.
        self._gateways: collections.Counter[str] = collections.Counter()
        self._offers: set[asyncio.Task[None]] = set()
        self._offered: collections.Counter[tuple[str, str, str]] = collections.Counter()
        self._callers = runtime.queue("Caller", self._answer_call)
        self._api, self._warnings = runtime.api, runtime.queue("NoGateway", self._warn)
        # Gateways take a moment to come back after a restart.
        self._quiet_until = float("inf")
        self._guarded: tuple[float, list[wire.Address]] = (0, [])

    async def serve(self, address: str) -> None:
        linux.allow_all_files()
        port = wire.DIRECTORY_PORT
        self._quiet_until = time.monotonic() + _WARNING_SECONDS
        while True:
            try:
                server = await asyncio.start_server(self._accept, address, port, backlog=4096)
                break
            except OSError as error:  # A former leader on this machine may still have the port.
                log.warning("The directory waits for port %d: %s", port, error)
                await asyncio.sleep(2)
        # Not `async with`, which would wait for every session to end.
        with contextlib.closing(server):
            await asyncio.Future()

    def record_changed(self, record: pb.Pod) -> None:
        if b'"calling": true' in record.report:
            self._callers.add((record.namespace, record.name, record.uid))

    async def _answer_call(self, identity: tuple[str, str, str]) -> float | None:
        with contextlib.suppress(*_ERRORS):
            state = self._state_of(self._pod(identity))
            if state and state.calling:
                await self._offer_line(identity).wait()
                return _CALL_SECONDS
        return None

    async def _warn(self, key: Key) -> None:
        if pod := self._placements.pods.get(key):
            message = "No gateway is connected, so real pods are out of reach. See sluice-gateway."
            await events.post(
                self._api, kinds.POD, pod["metadata"], "NoGateway", message, warning=True
            )

    def _offer_line(self, identity: tuple[str, str, str]) -> asyncio.Event:
        """The event is set once the pod has taken the line, or will not."""

        async def offer() -> None:
            try:
                with contextlib.suppress(*_ERRORS):
                    async with self._line_to_pod(self._pod(identity)) as line:
                        await line.send(wire.OFFER)
                        first = await line.first()
                        settled.set()
                        await self._attend(line, first)
            finally:
                self._offered[identity] -= 1
                if not self._offered[identity]:
                    del self._offered[identity]
                settled.set()

        settled = asyncio.Event()
        if self._offered[identity] >= _MAX_OFFERS:
            settled.set()
            return settled
        self._offered[identity] += 1
        self._offers.add(task := asyncio.create_task(offer()))
        task.add_done_callback(self._offers.discard)
        return settled

    async def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(*_ERRORS):
            async with lines.over_tcp(reader, writer) as line:
                await self._attend(line, await line.first())

    async def _attend(self, line: Line, first: Json) -> None:
        call, signing = wire.Call(first), self._network.keys
        ticket = _Ticket.model_validate(call.ticket)
        pod = self._pod(ticket.pod) if ticket.pod else None
        call.verify((signing.of(pod) if ticket.to else signing.pods) if pod else signing.gateways)
        if ticket.to:
            onward = self._line_to_pod(pod) if pod else self._line_to_gateway(ticket.gateway)
            async with onward as other:
                await other.send(first)
                await line.join(other)
            return
        challenge = secrets.token_hex(12)
        await line.send(call.answer() + wire.encode({"challenge": challenge}))
        call.verify_response(challenge, await line.first())
        if identity := ticket.pod:
            caller = Caller(
                who=lambda _: self._router.on_slurm(self._pod(identity)),
                directions=self._directions,
                offer_line=lambda: self._offer_line(identity),
            )
            await Session(line, self._router, self._network.ranges, caller).run()
            return
        caller = Caller(self._router.in_cluster, self._directions_inward, news=self._news)
        self._gateways[ticket.gateway] += 1
        try:
            await Session(line, self._router, self._network.ranges, caller).run()
        finally:
            self._gateways -= collections.Counter([ticket.gateway])

    def _news(self) -> Json:
        """The ports that each gateway is to divert. All of them ask, every few seconds."""
        if time.monotonic() > self._guarded[0]:
            found = []
            for key, ports in self._network.guarded.items():
                pod = self._placements.pods.get(key)
                state = self._state_of(pod) if pod else None
                # Unknown, as after a restart, must not cut the connections that are diverted.
                found += ports if state is None or state.port else []
            self._guarded = (time.monotonic() + 1, found[:_MAX_GUARDED])
        return {"guarded": self._guarded[1]}

    def _directions_inward(self, source: Peer, route: routing.Route | None) -> Json:
        """A gateway that went to a diverted port by itself would meet itself again."""
        answer = self._directions(source, route)
        return _LATER if "outside" in answer else answer

    def _directions(self, source: Peer, route: routing.Route | None) -> Json:
        if route is None:
            return {"errno": errno.ECONNREFUSED}
        if isinstance(route, routing.Outside):
            return {"outside": route.to}
        ticket: Json = {"source": source.address, "to": route.to}
        if isinstance(route, routing.OnSlurm):
            if (state := self._state_of(route.pod)) is None or not route.pod["status"].get(
                "hostIP"
            ):
                # It may have told a peer its address before its runner has reported.
                return (
                    _LATER if self._may_have_started(route.pod) else {"errno": errno.ECONNREFUSED}
                )
            if not state.port:
                ours = self._network.addresses.is_ours(route.to[0])
                return {"errno": errno.ECONNREFUSED} if ours else {"outside": route.to}
            ticket["pod"], key = keys.identity_of(route.pod), self._network.keys.of(route.pod)
            at = (route.pod["status"]["hostIP"], state.port)
        else:
            near = (x for x in (route.node, route.to[0], *self._gateways) if x in self._gateways)
            if (gateway := next(near, None)) is None:
                if source.pod and time.monotonic() > self._quiet_until:
                    self._quiet_until = time.monotonic() + _WARNING_SECONDS
                    self._warnings.add(Key.of(source.pod))
                return _LATER
            # Only on the pod's own node do its answers to any address pass the gateway.
            addresses = self._network.addresses
            own = source.address if addresses.is_ours(source.address) else addresses.gateway
            ticket |= {"gateway": gateway, "source": own if gateway == route.node else ""}
            key, at = self._network.keys.gateways, (gateway, wire.GATEWAY_PORT)
        text = json.dumps(ticket | {"until": int(time.time()) + _TICKET_SECONDS})
        return {"ticket": text, "secret": wire.sign(key, text), "at": at}

    def _pod(self, identity: tuple[str, str, str]) -> Json:
        pod = self._placements.pods.get(Key(*identity[:2]))
        if pod is None or pod["metadata"]["uid"] != identity[2]:
            raise wire.BadLine("the pod is gone")
        return pod

    def _link_of(self, pod: Json) -> Link | None:
        found = self._placements.find(Key.of(pod))
        return self._placements.links.get(found[2]) if found else None

    def _record_of(self, pod: Json) -> pb.Pod | None:
        link = self._link_of(pod)
        return link.pods.get(pod["metadata"]["uid"]) if link else None

    def _state_of(self, pod: Json) -> NetworkState | None:
        record = self._record_of(pod)
        return _state_in(record.report) if record and not record.job.ended else None

    def _may_have_started(self, pod: Json) -> bool:
        record = self._record_of(pod)
        return not record or not (record.job.ended or record.job.reason not in ("", "None"))

    @contextlib.asynccontextmanager
    async def _line_to_pod(self, pod: Json) -> AsyncIterator[Line]:
        if (link := self._link_of(pod)) is None:
            raise wire.BadLine("the pod's bridge is gone")
        async with self._tunnels.open(pod, link, {"type": "line"}) as channel:
            yield Line(channel)

    @contextlib.asynccontextmanager
    async def _line_to_gateway(self, address: str) -> AsyncIterator[Line]:
        if address not in self._gateways:
            raise wire.BadLine("the gateway is gone")
        dialing = asyncio.open_connection(address, wire.GATEWAY_PORT)
        async with lines.over_tcp(*await asyncio.wait_for(dialing, wire.HANDSHAKE_SECONDS)) as line:
            yield line


@functools.lru_cache(maxsize=256)
def _state_in(report: bytes) -> NetworkState | None:
    return Report.of(pb.Pod(report=report)).network
