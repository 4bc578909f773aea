"""Links, addresses, routes and rules, as `ip` would make them in the calling thread's namespace."""

from __future__ import annotations

import os
import socket
import struct

from slurm_bridge.runner.network.lines import Address

MAIN_TABLE, LOCAL_TABLE = 254, 255
NESTED = 0x8000
_NEW_LINK, _DELETE_LINK, _NEW_ADDRESS = 16, 17, 20
_NEW_ROUTE, _DELETE_ROUTE, _NEW_RULE, _DELETE_RULE = 24, 25, 32, 33
_REQUEST, _ACKNOWLEDGE, _REPLACE, _CREATE = 1, 4, 0x100, 0x400
_ERROR = 2
_UP, _NO_ARP = 1, 0x80
_HEADER, _ATTRIBUTE = struct.Struct("IHHII"), struct.Struct("HH")
_LINK, _ROUTE, _NUMBER = struct.Struct("xxxxiII"), struct.Struct("8BI"), struct.Struct("I")
# Attributes of links, of addresses, of routes, and of rules.
_HARDWARE_ADDRESS, _NAME, _MTU, _LINK_INFO, _NAMESPACE = 1, 3, 4, 18, 28
_KIND, _KIND_DATA, _PEER = 1, 2, 1
_LOCAL_ADDRESS = 2
_DESTINATION, _DEVICE, _TABLE = 1, 4, 15
_MARK, _PROTOCOL, _PORTS = 10, 22, 24
_UNICAST, _LOCAL, _STATIC, _SCOPE_LINK, _SCOPE_HOST, _TO_TABLE = 1, 2, 4, 253, 254, 1


def raise_link(name: str, mtu: int = 0) -> None:
    size = attribute(_MTU, _NUMBER.pack(mtu)) if mtu else b""
    request(_NEW_LINK, _LINK.pack(socket.if_nametoindex(name), _UP, _UP) + size)


def add_pair(name: str, other: str, namespace: int) -> None:
    """Both ends of the veth have one hardware address, and so need no ARP."""

    def end(called: str) -> bytes:
        named = attribute(_NAME, f"{called}\0".encode())
        return _LINK.pack(0, _NO_ARP, _NO_ARP) + named + attribute(_HARDWARE_ADDRESS, b"\2sluic")

    peer = attribute(_PEER, end(other) + attribute(_NAMESPACE, _NUMBER.pack(namespace)))
    details = attribute(_KIND, b"veth") + attribute(_KIND_DATA, peer)
    request(_NEW_LINK, end(name) + attribute(_LINK_INFO, details), _CREATE)


def delete_link(name: str) -> None:
    request(_DELETE_LINK, _LINK.pack(socket.if_nametoindex(name), 0, 0))


def add_address(address: str, device: str) -> None:
    head = struct.pack("4BI", socket.AF_INET, 32, 0, 0, socket.if_nametoindex(device))
    request(_NEW_ADDRESS, head + attribute(_LOCAL_ADDRESS, socket.inet_aton(address)), _CREATE)


def add_route(network: str, device: str, table: int = MAIN_TABLE) -> None:
    """One to `lo` makes all of the network's addresses this machine's own."""
    request(_NEW_ROUTE, _route(network, device, table), _CREATE | _REPLACE)


def delete_route(network: str, device: str, table: int) -> None:
    request(_DELETE_ROUTE, _route(network, device, table))


def add_rule(table: int, *, mark: int = 0, protocol: int = 0, to: Address | None = None) -> None:
    test = attribute(_MARK, _NUMBER.pack(mark)) if mark else attribute(_PROTOCOL, bytes([protocol]))
    request(_NEW_RULE, _rule(table, to) + test, _CREATE)


def delete_rule(table: int, to: Address | None = None) -> None:
    """The first that fits."""
    request(_DELETE_RULE, _rule(table, to))


def _route(network: str, device: str, table: int) -> bytes:
    address, _, length = network.partition("/")
    scope, kind = (_SCOPE_HOST, _LOCAL) if device == "lo" else (_SCOPE_LINK, _UNICAST)
    body = _ROUTE.pack(socket.AF_INET, int(length), 0, 0, 0, _STATIC, scope, kind, 0)
    body += attribute(_DESTINATION, socket.inet_aton(address))
    body += attribute(_DEVICE, _NUMBER.pack(socket.if_nametoindex(device)))
    return body + attribute(_TABLE, _NUMBER.pack(table))


def _rule(table: int, to: Address | None) -> bytes:
    body = _ROUTE.pack(socket.AF_INET, 32 if to else 0, 0, 0, 0, 0, 0, _TO_TABLE, 0)
    if to:
        body += attribute(_DESTINATION, socket.inet_aton(to[0]))
        body += attribute(_PORTS, struct.pack("HH", to[1], to[1]))
    return body + attribute(_TABLE, _NUMBER.pack(table))


def attribute(kind: int, value: bytes) -> bytes:
    return _ATTRIBUTE.pack(_ATTRIBUTE.size + len(value), kind) + value + bytes(-len(value) % 4)


def attributes(data: bytes) -> dict[int, bytes]:
    found = {}
    while len(data) >= _ATTRIBUTE.size:
        size, kind = _ATTRIBUTE.unpack_from(data)
        found[kind & ~NESTED] = data[_ATTRIBUTE.size : size]
        data = data[max(size + -size % 4, _ATTRIBUTE.size) :]
    return found


def request(kind: int, body: bytes, flags: int = 0, family: int = socket.NETLINK_ROUTE) -> bytes:
    """Return the body of the first answer."""
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, family) as kernel:
        flags |= _REQUEST | _ACKNOWLEDGE
        kernel.send(_HEADER.pack(_HEADER.size + len(body), kind, flags, 1, 0) + body)
        answer = kernel.recv(1 << 14)
    size, answered, *_ = _HEADER.unpack_from(answer)
    if answered == _ERROR and (number := -struct.unpack_from("i", answer, _HEADER.size)[0]):
        raise OSError(number, f"netlink: {os.strerror(number)}")
    return answer[_HEADER.size : size]
