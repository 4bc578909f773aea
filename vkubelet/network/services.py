"""Finds an endpoint for a connection to a ClusterIP, as kube-proxy would."""

import collections
import random
import zlib
from typing import NamedTuple

from sluice.core.control.caching import Store
from sluice.core.resources.kinds import Json, Key

_OWNER = "kubernetes.io/service-name"


class Endpoint(NamedTuple):
    address: str
    port: int
    # Empty, where it is no pod.
    uid: str = ""
    pod: Key = Key("", "")


class Services:
    def __init__(self, services: Store, slices: Store) -> None:
        self.by_address: dict[str, Json] = {}
        # The ClusterIP of the cluster's name servers.
        self.dns = ""
        self._slices: dict[Key, dict[str, Json]] = collections.defaultdict(dict)
        services.subscribe(self._service_changed)
        slices.subscribe(self._slice_changed)

    def choose(
        self, service: Json, port: int, protocol: str, client: str, last: tuple[str, int] | None
    ) -> Endpoint | None:
        spec = service["spec"]
        named = (
            p.get("name", "")
            for p in spec["ports"]
            if (p["port"], p["protocol"]) == (port, protocol)
        )
        name, ready, ending = next(named, None), [], []
        for part in self._slices.get(Key.of(service), {}).values():
            ports = (p.get("port") for p in part.get("ports") or () if p.get("name", "") == name)
            if part["addressType"] != "IPv4" or not (target := next(ports, None)):
                continue
            for item in part.get("endpoints") or ():
                meant = item.get("targetRef", {})
                pod = Key(meant.get("namespace", ""), meant.get("name", ""))
                found = Endpoint(item["addresses"][0], target, meant.get("uid", ""), pod)
                state = item.get("conditions", {})
                if state.get("ready") is not False:
                    ready.append(found)
                elif state.get("serving") and state.get("terminating"):
                    ending.append(found)
        if not (choices := ready or ending):
            return None
        if kept := next((item for item in choices if item[:2] == last), None):
            return kept
        if spec.get("sessionAffinity") == "ClientIP":
            # So a client keeps its endpoint while others come and go.
            return max(choices, key=lambda item: zlib.crc32(f"{item.address} {client}".encode()))
        return random.choice(choices)

    def _service_changed(self, old: Json | None, new: Json | None) -> None:
        if old and self.by_address.get(address := cluster_ip(old)) is old:
            del self.by_address[address]
            self.dns = "" if self.dns == address else self.dns
        if new and (address := cluster_ip(new)):
            self.by_address[address] = new
            self.dns = address if _is_dns(new) else self.dns

    def _slice_changed(self, old: Json | None, new: Json | None) -> None:
        if old:
            self._slices[owner := _owner(old)].pop(Key.of(old).name, None)
            if not self._slices[owner]:
                del self._slices[owner]
        if new:
            self._slices[_owner(new)][Key.of(new).name] = new


def cluster_ip(service: Json) -> str:
    return next((item for item in service["spec"].get("clusterIPs", ()) if "." in item), "")


def _is_dns(service: Json) -> bool:
    key, labels = Key.of(service), service["metadata"].get("labels", {})
    named = key.name in ("kube-dns", "coredns") or labels.get("k8s-app") == "kube-dns"
    serves = any(port["port"] == 53 for port in service["spec"]["ports"])
    return key.namespace == "kube-system" and named and serves


def _owner(part: Json) -> Key:
    return Key.of(part).sibling(part["metadata"].get("labels", {}).get(_OWNER, ""))
