"""Sends a pod's UDP on: to the cluster through the directory, and elsewhere as the node's own."""

from __future__ import annotations

import binascii
import collections
import contextlib
import itertools
import queue
import selectors
import socket
import time
from collections.abc import Callable, Iterator
from typing import Any

from slurm_bridge.runner import threads
from slurm_bridge.runner.network import reach
from slurm_bridge.runner.network.lines import Address, Json
from slurm_bridge.runner.network.reach import DNS_PORT, Reach

MAX_BYTES = 1 << 16
_MAX_FLOWS = _MAX_QUEUED = 512
_IDLE_SECONDS, _DNS_SECONDS, _OUTAGE_SECONDS = 120, 10, 3


class _Flow:
    def __init__(self, number: int, to: Address, answer: Callable[[bytes], object]) -> None:
        self.number, self.to, self._answer = number, to, answer
        # Those that have gone to the node's only name server.
        self.queries: collections.deque[bytes] = collections.deque(maxlen=4)
        self.outside: Address | None = None
        self.sockets: dict[Address, socket.socket] = {}
        self.touch()

    def touch(self) -> None:
        self.ends = time.monotonic() + (_DNS_SECONDS if self.to[1] == DNS_PORT else _IDLE_SECONDS)

    def answer(self, data: bytes) -> None:
        self.touch()
        with contextlib.suppress(OSError):
            self._answer(data)

    @contextlib.contextmanager
    def noting_refusals(self) -> Iterator[None]:
        """With no name server at that port, a lookup fails at once on the node, and so here."""
        with contextlib.suppress(OSError):
            try:
                yield
            except ConnectionRefusedError:
                while self.queries:
                    self.answer(reach.failure_of(self.queries.popleft()))

    def read(self, own: socket.socket) -> None:
        with self.noting_refusals():
            self.answer(own.recv(MAX_BYTES))


class Datagrams:
    """One thread reads whatever is watched. Another waits for the directory."""

    def __init__(self, places: Reach, tell: Callable[[Json], object]) -> None:
        self._reach, self._tell = places, tell
        self._flows: dict[tuple[Address, Address], _Flow] = {}
        self._by_number: dict[int, _Flow] = {}
        self._numbers = itertools.count()
        self._outbox: queue.Queue[tuple[_Flow, bytes]] = queue.Queue(_MAX_QUEUED)
        self._selector = selectors.EpollSelector()
        threads.start(self._read)
        threads.start(self._pass_to_directory)

    def watch(self, source: Any, read: Callable[[], None]) -> None:
        self._selector.register(source, selectors.EVENT_READ, read)

    def close(self, watched: socket.socket) -> None:
        self._selector.unregister(watched)
        watched.close()

    def send(
        self, sender: Address, to: Address, data: bytes, answer: Callable[[bytes], object]
    ) -> None:
        if (flow := self._flows.get((sender, to))) is None:
            if len(self._flows) >= _MAX_FLOWS:
                self._end(min(self._flows, key=lambda key: self._flows[key].ends))
            flow = self._flows[sender, to] = _Flow(next(self._numbers), to, answer)
            self._by_number[flow.number] = flow
        flow.touch()
        if self._reach.is_for_node_resolver(to, data):
            flow.queries += [data] if len(self._reach.resolvers) == 1 else []
            for host in self._reach.resolvers:
                self._send_outside(flow, (host, DNS_PORT), data)
        elif flow.outside or not self._reach.needs_directory(to[0]):
            self._send_outside(flow, flow.outside or to, data)
        elif not self._outbox.full():
            self._outbox.put((flow, data))

    def hear(self, message: Json) -> None:
        """An answer, or a datagram that the directory hands back as not the cluster's."""
        if flow := self._by_number.get(message["flow"]):
            data = binascii.a2b_base64(message["data"])
            if "outside" in message:
                flow.outside = (message["outside"][0], message["outside"][1])
                self._send_outside(flow, flow.outside, data)
            else:
                flow.answer(data)

    def _send_outside(self, flow: _Flow, to: Address, data: bytes) -> None:
        with flow.noting_refusals():
            if (own := flow.sockets.get(to)) is None:
                family = socket.AF_INET6 if ":" in to[0] else socket.AF_INET
                new = socket.socket(family, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
                new.connect(to)
                self.watch(new, lambda: flow.read(new))
                own = flow.sockets[to] = new
            own.send(data)

    def _read(self) -> None:
        swept = 0.0
        while True:
            for key, _ in self._selector.select(_DNS_SECONDS if self._flows else None):
                with contextlib.suppress(OSError):
                    key.data()
            if (now := time.monotonic()) > swept + 1:
                swept = now
                for ends in [ends for ends, flow in self._flows.items() if flow.ends < now]:
                    self._end(ends)

    def _end(self, ends: tuple[Address, Address]) -> None:
        flow = self._by_number.pop(self._flows.pop(ends).number)
        for own in list(flow.sockets.values()):
            self.close(own)

    def _pass_to_directory(self) -> None:
        retry_at = 0.0
        while True:
            flow, data = self._outbox.get()
            if time.monotonic() > retry_at:
                text = binascii.b2a_base64(data, newline=False).decode()
                try:
                    self._tell(
                        {"type": "datagram", "flow": flow.number, "to": flow.to, "data": text}
                    )
                    continue
                except OSError:
                    retry_at = time.monotonic() + _OUTAGE_SECONDS
            # Or each outside name would wait for the whole search list to time out.
            if flow.to[1] == DNS_PORT:
                flow.answer(reach.failure_of(data))
