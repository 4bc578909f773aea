"""For a pod on its node's network: a local UDP port stands in for each address of the cluster.

The address is changed in the program's memory, as resolvers check an answer's source against it.
"""

from __future__ import annotations

import contextlib
import os
import socket
import threading

from slurm_bridge.runner.network import datagrams
from slurm_bridge.runner.network.lines import Address

_MAX_STAND_INS = 256


class StandIns:
    def __init__(self, outlet: datagrams.Datagrams) -> None:
        self._outlet, self._adding = outlet, threading.Lock()
        self._by_address: dict[Address, Address] = {}
        self._meanings: dict[Address, Address] = {}
        # The ports of the pod's sockets that are about to send, and may close before we look.
        self._expected: set[int] = set()

    def meant_by(self, address: Address) -> Address:
        return self._meanings.get(address, address)

    def stand_in(self, sender: socket.socket, to: Address) -> Address:
        if not sender.getsockname()[1]:
            sender.bind(("", 0))
        self._expected.add(sender.getsockname()[1])
        with self._adding:
            if to not in self._by_address:
                self._add(to)
        return self._by_address[to]

    def _add(self, to: Address) -> None:
        if len(self._by_address) >= _MAX_STAND_INS:
            raise OSError("the pod has sent UDP to too many addresses of the cluster")
        own = socket.socket(type=socket.SOCK_DGRAM)
        own.bind(("127.0.0.1", 0))
        self._by_address[to], self._meanings[own.getsockname()] = own.getsockname(), to

        def read() -> None:
            data, sender = own.recvfrom(datagrams.MAX_BYTES, socket.MSG_DONTWAIT)
            if self._is_the_pods(sender[1]):
                self._outlet.send(sender, to, data, lambda answer: own.sendto(answer, sender))

        self._outlet.watch(own, read)

    def _is_the_pods(self, port: int) -> bool:
        """Every account on the node can send to a stand-in."""
        owners, expected = _owners_of(port), port in self._expected
        self._expected.discard(port)
        return owners == {os.getuid()} if owners else expected


def _owners_of(port: int) -> set[int]:
    owners, ending = set(), f":{port:04X}"
    for table in ("udp", "udp6"):
        with contextlib.suppress(FileNotFoundError), open(f"/proc/net/{table}") as file:
            rows = (line.split() for line in file if ending in line)
            owners |= {int(row[7]) for row in rows if row[1].endswith(ending)}
    return owners
