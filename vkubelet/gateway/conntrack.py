"""Finds who has really called, as most CNIs give the node's address to what leaves their range."""

import socket
import struct

from slurm_bridge.runner.network import netlink
from slurm_bridge.runner.network.packets import Packet

_NETFILTER, _GET = 12, 0x101
_ORIGINAL, _REPLY = 1, 2
_ADDRESSES, _PORTS = 1, 2
_SOURCE, _DESTINATION = 1, 2
_PROTOCOL, _SOURCE_PORT, _DESTINATION_PORT = 1, 2, 3
_HEADER = struct.pack("Bxxx", socket.AF_INET)


def caller_of(syn: Packet) -> str:
    def nested(kind: int, parts: dict[int, bytes]) -> bytes:
        inner = b"".join(netlink.attribute(*part) for part in parts.items())
        return netlink.attribute(kind | netlink.NESTED, inner)

    (callee, port), (caller, from_port) = syn.destination, syn.source
    addresses = {_SOURCE: socket.inet_aton(callee), _DESTINATION: socket.inet_aton(caller)}
    ports = {_SOURCE_PORT: port.to_bytes(2), _DESTINATION_PORT: from_port.to_bytes(2)}
    ends = nested(_ADDRESSES, addresses) + nested(
        _PORTS, {_PROTOCOL: bytes([syn.protocol])} | ports
    )
    question = _HEADER + netlink.attribute(_REPLY | netlink.NESTED, ends)
    try:
        found = netlink.request(_GET, question, family=_NETFILTER)[len(_HEADER) :]
    except OSError:  # The node does not track this connection, and so has not changed it.
        return caller
    for kind in (_ORIGINAL, _ADDRESSES, _SOURCE):
        found = netlink.attributes(found)[kind]
    return socket.inet_ntoa(found)
