"""The node's connections to pods on Slurm. Each is accepted only once its pod has accepted it.

In the namespace, all those addresses are local, and only marked sockets have a route out. So the
kernel's own refusal of a SYN goes nowhere, and the gateway can take its time over the answer.
"""

import contextlib
import ipaddress
import socket
import struct
import threading
import time
from collections.abc import Iterator

from slurm_bridge.runner import bpf
from slurm_bridge.runner.bpf import DROP, IF_ANY, IF_EQUAL, KEEP
from slurm_bridge.runner.network import lines, netlink, packets
from slurm_bridge.runner.network.lines import Address
from slurm_bridge.runner.network.namespace import Namespace
from slurm_bridge.runner.network.packets import ACK, SYN, TCP_FLAGS, Packet

DEVICE, MARK = "sluice0", 1
_INNER_DEVICE, _OUT_TABLE = "eth0", 100
_WHOLE, _ACCEPT_SECONDS = 0xFFFF, 3
_NEW_CONNECTIONS = [
    (bpf.LOAD_HEADER_SIZE, 0, 0, 0),
    (bpf.LOAD_BYTE_AFTER, 0, 0, TCP_FLAGS),
    (IF_ANY, 2, 0, ACK),
    (IF_ANY, 0, 1, SYN),
    KEEP,
    DROP,
]


class Arrivals:
    def __init__(self, addresses: ipaddress.IPv4Network) -> None:
        self.namespace = namespace = Namespace()
        with contextlib.suppress(OSError):  # A gateway that has just ended may have left it.
            netlink.delete_link(DEVICE)
        netlink.add_pair(DEVICE, _INNER_DEVICE, namespace.descriptor)
        for device in ("all", _INNER_DEVICE):
            namespace.set(f"ipv4/conf/{device}/rp_filter", 0)
        self._listener, self._sender = namespace.run(lambda: _set_up(str(addresses)))
        netlink.raise_link(DEVICE)
        netlink.add_route(str(addresses), DEVICE)
        self._ports: dict[Address, _Port] = {}
        self._changing = threading.Lock()

    def next(self) -> Packet:
        """A SYN, which may be one that is sent again."""
        while (packet := Packet.parse(self._listener.recv(_WHOLE))) is None:
            pass
        return packet

    def refuse(self, syn: Packet) -> None:
        following = (int.from_bytes(syn.rest[:4]) + 1) % 2**32
        rest = struct.pack(">IIBB6x", 0, following, 5 << 4, packets.RESET | ACK)
        self._send(Packet(syn.protocol, syn.destination, syn.source, rest))

    def accept(self, syn: Packet) -> socket.socket:
        with self._admitting(syn) as port:
            self._send(syn)
            return port.accept(syn.source)

    def _send(self, packet: Packet) -> None:
        self._sender.sendto(packet.encode(), (packet.destination[0], 0))

    @contextlib.contextmanager
    def _admitting(self, syn: Packet) -> Iterator["_Port"]:
        with self._changing:
            if syn.destination not in self._ports:
                self._ports[syn.destination] = _Port(self.namespace, syn.destination)
            port = self._ports[syn.destination]
            port.admit(port.callers | {syn.source})
        try:
            yield port
        finally:
            with self._changing:
                port.admit(port.callers - {syn.source})
                if not port.callers:
                    self._ports.pop(syn.destination).close()


class _Port:
    """Listens for as long as some caller is expected, and to no other."""

    def __init__(self, namespace: Namespace, address: Address) -> None:
        self._listener = namespace.run(socket.socket)
        self._accepted: dict[Address, socket.socket] = {}
        self._accepting = threading.Lock()
        self.admit(set())
        self._listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._listener.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, MARK)
        self._listener.settimeout(0.02)
        self._listener.bind(address)
        self._listener.listen(socket.SOMAXCONN)

    def admit(self, callers: set[Address]) -> None:
        """Connections inherit the filter, so it lets all pass that is not a SYN."""
        self.callers = callers
        code = [(bpf.LOAD_BYTE, 0, 0, TCP_FLAGS), (IF_ANY, 1, 0, SYN), KEEP]
        code.append((bpf.LOAD_HALF, 0, 0, 0))
        for _, port in callers:
            code += [(IF_EQUAL, 0, 1, port), KEEP]
        bpf.attach(self._listener, [*code, DROP])

    def accept(self, caller: Address) -> socket.socket:
        deadline = time.monotonic() + _ACCEPT_SECONDS
        while caller not in self._accepted:
            if time.monotonic() > deadline:
                raise lines.BadLine("the caller has given up")
            if self._accepting.acquire(timeout=0.001):
                try:
                    with contextlib.suppress(TimeoutError):
                        if caller not in self._accepted:
                            connection, address = self._listener.accept()
                            self._accepted[address] = connection
                finally:
                    self._accepting.release()
        return self._accepted.pop(caller)

    def close(self) -> None:
        for each in (self._listener, *self._accepted.values()):
            each.close()


def _set_up(addresses: str) -> tuple[socket.socket, socket.socket]:
    netlink.raise_link(_INNER_DEVICE)
    netlink.add_route(addresses, "lo", netlink.LOCAL_TABLE)
    netlink.add_route("0.0.0.0/0", _INNER_DEVICE, _OUT_TABLE)
    netlink.add_rule(_OUT_TABLE, mark=MARK)
    listener = socket.socket(type=socket.SOCK_RAW, proto=socket.IPPROTO_TCP)
    bpf.attach(listener, _NEW_CONNECTIONS)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, _INNER_DEVICE.encode())
    sender = socket.socket(type=socket.SOCK_RAW, proto=socket.IPPROTO_RAW)
    sender.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, MARK)
    return listener, sender
