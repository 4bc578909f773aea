"""Whether the NetworkPolicies allow a connection. Both its ends must."""

import collections
import ipaddress
from collections.abc import Iterator
from typing import NamedTuple

from sluice.core.control.caching import Store
from sluice.core.resources import selectors
from sluice.core.resources.kinds import Json, Key
from slurm_bridge.runner import shapes
from vkubelet.translation import networks

_ANYWHERE = [{"ipBlock": {"cidr": "0.0.0.0/0"}}]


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
        return bool(self._selecting(pod, "Egress"))

    def guards(self, pod: Json) -> bool:
        """For what enters it."""
        return bool(self._selecting(pod, "Ingress"))

    def admitted(self, pod: Json) -> list[shapes.Admitted] | None:
        """The callers that need not be known as pods."""
        if not (specs := self._selecting(pod, "Ingress")):
            return None
        found = set[shapes.Admitted]()
        for rule in (rule for spec in specs for rule in spec.get("ingress", ())):
            blocks = (x["ipBlock"] for x in rule.get("from") or _ANYWHERE if "ipBlock" in x)
            for network in (each for block in blocks for each in _networks(block)):
                found |= {(str(network), *ports) for ports in _ports(rule, pod)}
        return sorted(found)

    def allow(self, source: Peer, target: Peer, port: int, protocol: str) -> bool:
        def lets(pod: Json | None, other: Peer, direction: str, field: str) -> bool:
            if not pod or not (specs := self._selecting(pod, direction)):
                return True
            return any(
                any(
                    kind == protocol and low <= port <= high
                    for kind, low, high in _ports(rule, target.pod)
                )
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
        if pod["spec"].get("hostNetwork"):
            return []
        specs = self._specs.get(Key.of(pod).namespace, {}).values()
        mine = (spec for spec in specs if _selects(spec.get("podSelector", {}), pod))
        return [spec for spec in mine if direction in spec["policyTypes"]]

    def _has_peer(self, entries: list[Json] | None, namespace: str, peer: Peer) -> bool:
        return not entries or any(self._covers(entry, namespace, peer) for entry in entries)

    def _covers(self, entry: Json, namespace: str, peer: Peer) -> bool:
        if block := entry.get("ipBlock"):
            address = ipaddress.ip_address(peer.address)
            ranges = (block["cidr"], *block.get("except", ()))
            within, *excepted = (address in ipaddress.ip_network(n, strict=False) for n in ranges)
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
    return selectors.selects(selector, body["metadata"].get("labels", {}))


def _ports(rule: Json, target: Json | None) -> Iterator[tuple[str, int, int]]:
    """Each protocol, with a first and a last port."""
    for entry in rule.get("ports") or [{"protocol": name} for name in ("TCP", "UDP")]:
        protocol, first = entry["protocol"], entry.get("port")
        if isinstance(first, str):
            for port in networks.ports_of(target) if target else ():
                if (port.get("name"), port["protocol"]) == (first, protocol):
                    yield protocol, port["containerPort"], port["containerPort"]
        else:
            yield protocol, first or 0, entry.get("endPort") or first or 0xFFFF


def _networks(block: Json) -> list[ipaddress.IPv4Network]:
    if ":" in block["cidr"]:
        return []
    left = [ipaddress.IPv4Network(block["cidr"], strict=False)]
    for hole in (ipaddress.IPv4Network(x, strict=False) for x in block.get("except", ())):
        around = [part for x in left if hole.subnet_of(x) for part in x.address_exclude(hole)]
        left = around + [x for x in left if not x.overlaps(hole)]
    return left
