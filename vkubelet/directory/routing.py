"""Where a connection to an address goes, if it may."""

from typing import NamedTuple

from sluice.core.resources.kinds import Json, Key
from slurm_bridge.runner.network.lines import Address
from vkubelet.bridges.placements import Placements
from vkubelet.network.plans import Network
from vkubelet.network.policies import Peer
from vkubelet.network.services import Endpoint
from vkubelet.translation import networks


class Outside(NamedTuple):
    """The caller's node is to go there by itself."""

    to: Address


class OnSlurm(NamedTuple):
    to: Address
    pod: Json


class InCluster(NamedTuple):
    to: Address
    # The address of a real pod's node. Empty for a Service's other endpoints.
    node: str


Route = Outside | OnSlurm | InCluster


class Router:
    def __init__(self, network: Network, placements: Placements) -> None:
        self._network, self._placements = network, placements

    def on_slurm(self, pod: Json) -> Peer:
        address = self._network.addresses.of(pod) or pod["status"].get("hostIP", "")
        own = address or self._network.addresses.gateway
        return Peer(own, None if pod["spec"].get("hostNetwork") else pod)

    def in_cluster(self, address: str) -> Peer:
        """A caller that a gateway has seen, which is never a pod on Slurm."""
        pods = (pod for pod in self._network.addresses.pods_at(address) if self._is_real(pod))
        return Peer(address, next(pods, None))

    def route(
        self, source: Peer, to: Address, protocol: str, last: Address | None = None
    ) -> Route | None:
        """A flow of datagrams keeps its `last` endpoint, for as long as that serves."""
        network, endpoint = self._network, Endpoint(*to)
        if service := network.services.by_address.get(endpoint.address):
            if not (
                chosen := network.services.choose(service, to[1], protocol, source.address, last)
            ):
                return None
            endpoint, to = chosen, (chosen.address, chosen.port)
        there = network.addresses.pods_at(endpoint.address)
        meant = [pod for pod in there if pod["metadata"]["uid"] == endpoint.uid]
        # An endpoint may outlast its pod, whose address may by now be another's.
        if endpoint.uid and not meant and network.addresses.is_ours(endpoint.address):
            return None
        # A node's address is shared, and a port that no pod declares may be the node's own.
        on_node = all(pod["status"].get("hostIP") == endpoint.address for pod in there)
        if on_node and not meant:
            meant = [pod for pod in there if (protocol, to[1]) in networks.declared_ports(pod)]
        targets = [Peer(endpoint.address, pod) for pod in meant or there]
        targets += [Peer(endpoint.address)] if on_node and not meant else []
        allowed = [t for t in targets if network.policies.allow(source, t, to[1], protocol)]
        # A pod's guard takes a neighbour for the node itself, and so cannot keep it out.
        beside = source.pod and source.pod["status"].get("hostIP") == endpoint.address
        if not allowed or (beside and not meant and _pods(allowed) != _pods(targets)):
            return None
        target = allowed[0]
        if network.addresses.is_ours(target.address):
            return OnSlurm(to, target.pod) if target.pod else None
        if meant and target.pod and protocol == "TCP" and Key.of(target.pod) in network.guarded:
            return OnSlurm(to, target.pod)
        if target.pod and self._is_real(target.pod):
            return InCluster(to, target.pod["status"].get("hostIP", ""))
        on_slurm = target.pod or self._placements.find(endpoint.pod)
        return InCluster(to, "") if service and not on_slurm else Outside(to)

    def _is_real(self, pod: Json) -> bool:
        return self._placements.find(Key.of(pod)) is None


def _pods(peers: list[Peer]) -> int:
    return sum(peer.pod is not None for peer in peers)
