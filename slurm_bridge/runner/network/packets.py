"""IPv4 packets of TCP and UDP."""

from __future__ import annotations

import socket
import struct
from typing import NamedTuple

from slurm_bridge.runner.network.lines import Address

TCP_FLAGS, SYN, RESET, ACK = 13, 2, 4, 16
_IP, _PORTS = struct.Struct(">BBHHHBBH4s4s"), struct.Struct(">HH")
_CHECKSUM_AT = {socket.IPPROTO_TCP: 16, socket.IPPROTO_UDP: 6}
_FRAGMENT = 0x3FFF


class Packet(NamedTuple):
    protocol: int
    source: Address
    destination: Address
    # All that follows the ports.
    rest: bytes

    @classmethod
    def parse(cls, data: bytes) -> Packet | None:
        """None for all but whole packets of TCP or UDP over IPv4."""
        if len(data) < _IP.size:
            return None
        first, _, _, _, fragment, _, protocol, _, *hosts = _IP.unpack_from(data)
        body = data[(first & 15) * 4 :]
        if first >> 4 != 4 or fragment & _FRAGMENT or protocol not in _CHECKSUM_AT or len(body) < 8:
            return None
        source, destination = zip(map(socket.inet_ntoa, hosts), _PORTS.unpack_from(body))
        return cls(protocol, source, destination, body[_PORTS.size :])

    def encode(self) -> bytes:
        hosts = [socket.inet_aton(end[0]) for end in (self.source, self.destination)]
        body = bytearray(_PORTS.pack(self.source[1], self.destination[1]) + self.rest)
        place = slice(_CHECKSUM_AT[self.protocol], _CHECKSUM_AT[self.protocol] + 2)
        body[place] = bytes(2)
        body[place] = _checksum(b"".join([*hosts, _PORTS.pack(self.protocol, len(body)), body]))
        head = _IP.pack(0x45, 0, _IP.size + len(body), 0, 0, 64, self.protocol, 0, *hosts)
        return head[:10] + _checksum(head) + head[12:] + body


def datagram(source: Address, destination: Address, data: bytes) -> Packet:
    return Packet(socket.IPPROTO_UDP, source, destination, _PORTS.pack(8 + len(data), 0) + data)


def _checksum(data: bytes) -> bytes:
    # A sum in ones' complement is a remainder.
    return (0xFFFF - int.from_bytes(data + bytes(len(data) % 2), "big") % 0xFFFF).to_bytes(2, "big")
