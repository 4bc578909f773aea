"""Which addresses are the pod's own, which the directory must decide on, and which are outside."""

from __future__ import annotations

import socket
from collections.abc import Sequence

from slurm_bridge.runner import shapes
from slurm_bridge.runner.network.lines import Address

DNS_PORT = 53


class Reach:
    def __init__(self, cluster: shapes.Cluster, own: Sequence[str], resolvers: list[str]) -> None:
        """`own` has the pod's address, and then its gang's. `resolvers` are the node's."""
        self._own, self.resolvers = {*own, "0.0.0.0", "::", "::1"}, resolvers or ["127.0.0.1"]
        self.addresses, self.address, self._ranges = own, own[0], frozenset[tuple[int, int]]()
        self.update(cluster)

    def update(self, cluster: shapes.Cluster) -> None:
        self.widen(cluster["ranges"])
        self.cluster = cluster

    def widen(self, ranges: Sequence[str]) -> None:
        pairs = (text.partition("/")[::2] for text in ranges)
        self._ranges = self._ranges | {(_number(first), 32 - int(size)) for first, size in pairs}

    def is_own(self, host: str) -> bool:
        return host in self._own or host.startswith("127.")

    def needs_directory(self, host: str) -> bool:
        if self.cluster["isolated"] or ":" in host:
            return self.cluster["isolated"]
        return self.is_in_cluster(host)

    def is_in_cluster(self, host: str) -> bool:
        """Raises OSError for all but an IPv4 address."""
        number = _number(host)
        return any((number ^ first) >> free == 0 for first, free in self._ranges)

    def is_node_resolver(self, address: Address) -> bool:
        """One on the node's loopback has a stand-in, as a pod has a loopback of its own."""
        return address == (self.cluster["resolver"], DNS_PORT) and not self.cluster["isolated"]

    def is_for_node_resolver(self, address: Address, query: bytes) -> bool:
        """The node answers for all but the cluster's names, so the site's go on working."""
        if address != (self.cluster["dns"], DNS_PORT) or self.cluster["isolated"]:
            return self.is_node_resolver(address)
        name = question_in(query)
        if name.endswith(".in-addr.arpa"):
            parts = name.split(".")[-3::-1]
            whole = len(parts) == 4 and all(x.isdecimal() and int(x) < 256 for x in parts)
            return not (whole and self.needs_directory(".".join(str(int(x)) for x in parts)))
        return not f".{name}".endswith(f".{self.cluster['domain']}")


def question_in(query: bytes) -> str:
    labels, place = [], 12
    while place < len(query) and (size := query[place]):
        labels.append(query[place + 1 : place + 1 + size])
        place += 1 + size
    return b".".join(labels).decode("ascii", "replace").lower()


def failure_of(query: bytes) -> bytes:
    """DNS's SERVFAIL."""
    return query[:2] + b"\x81\x82" + query[4:]


def _number(host: str) -> int:
    return int.from_bytes(socket.inet_aton(host), "big")
