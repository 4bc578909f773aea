"""Whether the NetworkPolicies allow a connection. Both its ends must."""

import collections
import ipaddress
from collections.abc import Mapping
from typing import NamedTuple

from sluice.core.control.caching import Store
from sluice.core.resources import selectors
from sluice.core.resources.kinds import Json, Key


class Peer(NamedTuple):
    address: str
    # None for whatever is no pod, or has hostNetwork.
    pod: Json | None = None


class Policies:
    def __init__(self, policies: Store, namespaces: Store) -> None:
        self._namespaces = namespaces
        self._specs: dict[str, dict[str, Json]] = collections.defaultdict(dict)
        policies.subscribe(self._changed)

    def isolates(self, pod: Json) -> bool:
        """For what leaves it."""
        return not pod["spec"].get("hostNetwork") and bool(self._selecting(pod, "Egress"))

    def allow(self, source: Peer, target: Peer, port: int, protocol: str) -> bool:
        def lets(pod: Json | None, other: Peer, direction: str, field: str) -> bool:
            if not pod or not (specs := self._selecting(pod, direction)):
                return True
            return any(
                _has_port(rule.get("ports"), target.pod, port, protocol)
                and self._has_peer(rule.get(field), Key.of(pod).namespace, other)
                for spec in specs
                for rule in spec.get(direction.lower(), ())
            )

        if source.pod and source == target:
            return True
        return lets(source.pod, target, "Egress", "to") and lets(
            target.pod, source, "Ingress", "from"
        )

    def _selecting(self, pod: Json, direction: str) -> list[Json]:
        specs = self._specs.get(Key.of(pod).namespace, {}).values()
        mine = (spec for spec in specs if _selects(spec.get("podSelector", {}), pod))
        return [spec for spec in mine if direction in spec["policyTypes"]]

    def _has_peer(self, entries: list[Json] | None, namespace: str, peer: Peer) -> bool:
        return not entries or any(self._covers(entry, namespace, peer) for entry in entries)

    def _covers(self, entry: Json, namespace: str, peer: Peer) -> bool:
        if block := entry.get("ipBlock"):
            address = ipaddress.ip_address(peer.address)
            networks = (block["cidr"], *block.get("except", ()))
            within, *excepted = (address in ipaddress.ip_network(n, strict=False) for n in networks)
            return within and not any(excepted)
        if peer.pod is None or not _selects(entry.get("podSelector", {}), peer.pod):
            return False
        theirs = Key.of(peer.pod).namespace
        if "namespaceSelector" not in entry:
            return theirs == namespace
        body = self._namespaces.get(Key("", theirs))
        return body is not None and _selects(entry["namespaceSelector"], body)

    def _changed(self, old: Json | None, new: Json | None) -> None:
        namespace, name = Key.of(new or old or {})
        if new:
            self._specs[namespace][name] = new["spec"]
        else:
            del self._specs[namespace][name]


def _selects(selector: Json, body: Json) -> bool:
    labels: Mapping[str, str] = body["metadata"].get("labels", {})
    exact = selector.get("matchLabels", {}).items() <= labels.items()
    return exact and all(selectors.holds(x, labels) for x in selector.get("matchExpressions", ()))


def _has_port(entries: list[Json] | None, target: Json | None, port: int, protocol: str) -> bool:
    def covers(entry: Json) -> bool:
        if isinstance(first := entry.get("port"), str):
            spec = target["spec"] if target else {}
            containers = (*spec.get("containers", ()), *spec.get("initContainers", ()))
            declared = (item for container in containers for item in container.get("ports", ()))
            wanted = (first, port, protocol)
            return any(
                (p.get("name"), p["containerPort"], p["protocol"]) == wanted for p in declared
            )
        return first is None or bool(first <= port <= (entry.get("endPort") or first))

    return not entries or any(entry["protocol"] == protocol and covers(entry) for entry in entries)
