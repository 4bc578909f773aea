"""The interface of a pod that has a network of its own. Only UDP goes through it."""

from __future__ import annotations

import contextlib
import fcntl
import os
import socket
import struct

from slurm_bridge.runner.network import netlink, packets
from slurm_bridge.runner.network.namespace import Namespace

_NAME = "eth0"
_SET_INTERFACE, _PLAIN_PACKETS = 0x400454CA, 0x1001
# So large that no datagram comes in fragments.
_MTU = 65535
_TCP_TABLE = 100


class Tun:
    def __init__(self, namespace: Namespace, address: str) -> None:
        self.descriptor = namespace.run(lambda: _set_up(address))
        # As containerd does. Where /proc/sys is read-only, the higher ports still work.
        with contextlib.suppress(OSError):
            namespace.set("ipv4/ip_unprivileged_port_start", 0)

    def receive(self) -> packets.Packet | None:
        """With only the datagram's data as its rest."""
        packet = packets.Packet.parse(os.read(self.descriptor, _MTU))
        if packet and packet.protocol == socket.IPPROTO_UDP:
            return packet._replace(rest=packet.rest[4:])
        return None

    def answer(self, asked: packets.Packet, data: bytes) -> None:
        os.write(self.descriptor, packets.datagram(asked.destination, asked.source, data).encode())


def _set_up(address: str) -> int:
    device = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    fcntl.ioctl(device, _SET_INTERFACE, struct.pack("16sH22x", _NAME.encode(), _PLAIN_PACKETS))
    netlink.add_address(address, _NAME)
    netlink.raise_link(_NAME, _MTU)
    netlink.add_route("0.0.0.0/0", _NAME)
    # Callers' connections begin in here, from their own addresses, so the answers must stay.
    netlink.add_route("0.0.0.0/0", "lo", _TCP_TABLE)
    netlink.add_rule(_TCP_TABLE, protocol=socket.IPPROTO_TCP)
    return device
