"""For a pod on its node's network: a local UDP port stands in for each address of the cluster.

The name server's is lasting. It is written into the program's memory, as resolvers check an
answer's source against what is there.
"""

from __future__ import annotations

import contextlib
import os
import socket
import threading
import time

from slurm_bridge.runner.network import datagrams
from slurm_bridge.runner.network.lines import Address

_MAX_STAND_INS = 256


class _StandIn:
    def __init__(self, own: socket.socket) -> None:
        # Many are never used, as glibc connects to each of a name's addresses to sort them.
        self.own, self.used_at = own, 0.0
        # Keeps a lasting one's port from TCP servers, as a resolver may call it by TCP too.
        self.twin: socket.socket | None = None


class StandIns:
    def __init__(self, outlet: datagrams.Datagrams) -> None:
        self._outlet, self._adding = outlet, threading.Lock()
        self._by_address: dict[Address, _StandIn] = {}
        self._meanings: dict[Address, Address] = {}
        # The ports of the pod's sockets that are about to send, and may close before we look.
        self._expected: dict[int, float] = {}

    def meant_by(self, address: Address) -> Address:
        return self._meanings.get(address, address)

    def stand_in(self, sender: socket.socket, to: Address, *, lasting: bool) -> Address:
        if not sender.getsockname()[1]:
            sender.bind(("", 0))
        self._expected[sender.getsockname()[1]] = time.monotonic() + 1
        with self._adding:
            if to not in self._by_address:
                self._make_room()
                self._by_address[to] = self._new(to, lasting=lasting)
            address: Address = self._by_address[to].own.getsockname()
        return address

    def _make_room(self) -> None:
        if len(self._by_address) >= _MAX_STAND_INS:
            passing = (to for to, item in self._by_address.items() if not item.twin)
            idlest = self._by_address.pop(min(passing, key=lambda to: self._by_address[to].used_at))
            self._outlet.close(idlest.own)

    def _new(self, to: Address, *, lasting: bool) -> _StandIn:
        new = _StandIn(own := socket.socket(type=socket.SOCK_DGRAM))
        if lasting:
            new.twin = socket.socket()
            new.twin.bind(("127.0.0.1", 0))
            own.bind(new.twin.getsockname())
            self._meanings[own.getsockname()] = to
        else:
            own.bind(("127.0.0.1", 0))

        def read() -> None:
            data, sender = own.recvfrom(datagrams.MAX_BYTES, socket.MSG_DONTWAIT)
            if self._is_the_pods(sender[1]):
                new.used_at = time.monotonic()
                self._outlet.send(sender, to, data, lambda answer: own.sendto(answer, sender))

        self._outlet.watch(own, read)
        return new

    def _is_the_pods(self, port: int) -> bool:
        """Every account on the node can send to a stand-in."""
        if owners := _owners_of(port):
            return owners == {os.getuid()}
        return time.monotonic() < self._expected.get(port, 0)


def _owners_of(port: int) -> set[int]:
    owners, ending = set(), f":{port:04X}"
    for table in ("udp", "udp6"):
        with contextlib.suppress(FileNotFoundError), open(f"/proc/net/{table}") as file:
            rows = (line.split() for line in file if ending in line)
            owners |= {int(row[7]) for row in rows if row[1].endswith(ending)}
    return owners
