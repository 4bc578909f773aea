"""Makes a server's socket deaf to some networks, with no privilege.

Newer kernels let only root filter TCP. Any account may demand that a network's packets be signed,
though, and nobody has the key. Connections that are open already are not affected.
"""

from __future__ import annotations

import contextlib
import fcntl
import ipaddress
import os
import socket
import struct
from collections.abc import Iterator, Sequence, Set
from ipaddress import IPv4Address, IPv4Interface, IPv4Network

from slurm_bridge.runner import bpf
from slurm_bridge.runner.bpf import DROP, IF_ANY, IF_EQUAL, KEEP, LOAD_WORD
from slurm_bridge.runner.network import dialing

# As many keys as fit in the memory that older kernels allow a socket.
MAX_BLOCKED, _MAX_GANG_NETWORKS = 128, 8
_IPV6 = ("2000::/3", "fc00::/7", "fe80::/10")
_DEMAND_SIGNATURE, _OF_NETWORK, _KEY = 32, 1, struct.Struct("128sBBHi80s")
_GET_ADDRESS, _GET_MASK = 0x8915, 0x891B
# A filter starts at the ports, and finds the IP header at this offset.
_IP = 2**32 - 0x100000


def all_but(own: Sequence[str], named: Sequence[str]) -> frozenset[str]:
    """Those of `named` for which there is no room stay blocked."""
    gang = list(ipaddress.collapse_addresses(map(IPv4Network, own)))
    while len(gang) > _MAX_GANG_NETWORKS:
        gang = list(ipaddress.collapse_addresses(network.supernet() for network in gang))
    # A gang's ranks meet at addresses of the fabric, which no policy knows.
    others = (x for x in _interfaces() if str(x.ip) != own[0])
    near = [x.network if len(own) > 1 else IPv4Network(x.ip) for x in others]
    allowed = [IPv4Network("127.0.0.0/8"), *gang]
    for network in (*near, *map(IPv4Network, named[:MAX_BLOCKED])):
        if len(_rest([*allowed, network])) <= MAX_BLOCKED:
            allowed.append(network)
    return frozenset([*map(str, _rest(allowed)), *_IPV6])


def block(server: socket.socket, networks: Set[str], before: Set[str]) -> None:
    if server.type == socket.SOCK_DGRAM:
        bpf.attach(server, _filter(networks))
        return
    try:
        _set_keys(server, networks - before, os.urandom(16))
    except OSError:  # There is no room for the old keys and the new.
        _set_keys(server, before - networks, b"")
        _set_keys(server, networks - before, os.urandom(16))
    _set_keys(server, before - networks, b"")


def _set_keys(server: socket.socket, networks: Set[str], key: bytes) -> None:
    for host, _, length in (network.partition("/") for network in networks):
        if server.family == socket.AF_INET6 or ":" not in host:
            number = socket.inet_pton(server.family, dialing.spelled(host, server.family))
            address = struct.pack("H2x" if len(number) == 4 else "H6x", server.family) + number
            demand = _KEY.pack(address, _OF_NETWORK, int(length), len(key), 0, key)
            with contextlib.suppress(FileNotFoundError):
                server.setsockopt(socket.IPPROTO_TCP, _DEMAND_SIGNATURE, demand)


def _filter(networks: Set[str]) -> list[bpf.Instruction]:
    source = (LOAD_WORD, 0, 0, _IP + 12)
    # Of IPv6's sources, only ::1 begins with a word of zeros.
    ipv6 = [(LOAD_WORD, 0, 0, _IP + 8), (IF_EQUAL, 0, 1, 0), KEEP, DROP if networks else KEEP]
    code = [(bpf.LOAD_BYTE, 0, 0, _IP), (IF_ANY, 0, len(ipv6), 0x20), *ipv6]
    for network in map(IPv4Network, networks - set(_IPV6)):
        code += [source, (bpf.AND, 0, 0, int(network.netmask))]
        code += [(IF_EQUAL, 0, 1, int(network.network_address)), DROP]
    return [*code, KEEP]


def _rest(allowed: Sequence[IPv4Network]) -> list[IPv4Network]:
    found: list[IPv4Network] = []
    first = 0
    spans = [(int(x[0]), int(x[-1])) for x in ipaddress.collapse_addresses(allowed)]
    for start, end in (*spans, (2**32, 2**32)):
        if first < start:
            found += ipaddress.summarize_address_range(IPv4Address(first), IPv4Address(start - 1))
        first = end + 1
    return found


def _interfaces() -> Iterator[IPv4Interface]:
    with socket.socket() as asker:
        for _, name in socket.if_nameindex():
            with contextlib.suppress(OSError):  # It has no address.
                request = struct.pack("40s", name.encode())
                answers = (fcntl.ioctl(asker, what, request) for what in (_GET_ADDRESS, _GET_MASK))
                yield IPv4Interface("/".join(socket.inet_ntoa(each[20:24]) for each in answers))
