"""Gives pods on Slurm their addresses, and knows every pod's. A pod's status is the only record."""

import collections
import ipaddress
import socket
import zlib

from sluice.core.control.caching import Store
from sluice.core.control.reconciling import Waiting
from sluice.core.resources.kinds import Json, Key

# The network's own, the gateways', and the one that stands for a node's name servers.
_GATEWAY, _RESOLVER, _RESERVED = 1, 2, 3


class Addresses:
    def __init__(self, pods: Store, network: ipaddress.IPv4Network) -> None:
        self.network, self._pods = network, pods
        self.gateway, self.resolver = str(network[_GATEWAY]), str(network[_RESOLVER])
        # Also those that have been given out, and are not in a status yet.
        self._of: dict[Key, str] = {}
        self._at: dict[str, set[Key]] = collections.defaultdict(set)
        pods.subscribe(self._pod_changed)

    def is_ours(self, address: str) -> bool:
        plain = bool(address) and ":" not in address
        return plain and ipaddress.IPv4Address(socket.inet_aton(address)) in self.network

    def of(self, pod: Json) -> str:
        """The pod's own one on Slurm, if it has that."""
        address = self._of.get(Key.of(pod)) or ipv4_of(pod)
        return address if self.is_ours(address) else ""

    def pods_at(self, address: str) -> list[Json]:
        """Pods on a node's network share one. Those with hostNetwork are left out."""
        return list(filter(None, map(self._pods.get, self._at.get(address, ()))))

    def assign(self, pod: Json) -> str:
        """It follows from the uid where it can, so a restart before the status gives the same."""
        if ipv4_of(pod) or Key.of(pod) in self._of or not goes_on(self._pods.get(Key.of(pod))):
            return self.of(pod)
        room = self.network.num_addresses - _RESERVED - 1
        start = zlib.crc32(pod["metadata"]["uid"].encode())
        for step in range(room):
            if (address := str(self.network[_RESERVED + (start + step) % room])) not in self._at:
                self._move(Key.of(pod), address)
                return address
        message = f"All of {self.network} is in use. Widen the virtual kubelet's --pod-addresses."
        raise Waiting("NoAddress", message, retry=10)

    def _pod_changed(self, old: Json | None, new: Json | None) -> None:
        key = Key.of(new or old or {})
        if not goes_on(new) or (old and new and old["metadata"]["uid"] != new["metadata"]["uid"]):
            self._move(key, "")
        if new and goes_on(new) and ipv4_of(new) and not new["spec"].get("hostNetwork"):
            self._move(key, ipv4_of(new))

    def _move(self, key: Key, address: str) -> None:
        if before := self._of.pop(key, ""):
            self._at[before].discard(key)
            if not self._at[before]:
                del self._at[before]
        if address:
            self._of[key] = address
            self._at[address].add(key)


def ipv4_of(pod: Json) -> str:
    return next((item["ip"] for item in pod["status"].get("podIPs", ()) if "." in item["ip"]), "")


def goes_on(pod: Json | None) -> bool:
    return pod is not None and pod["status"].get("phase") not in ("Succeeded", "Failed")
