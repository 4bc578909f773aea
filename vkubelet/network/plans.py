"""Says in each pod's workload how it takes part in the cluster's network."""

import ipaddress
from collections.abc import Callable

from sluice.core.control.runtime import Runtime
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Json, Key
from slurm_bridge.runner import shapes
from slurm_bridge.runner.network.lines import Address
from vkubelet.network import addresses, keys, services
from vkubelet.network.policies import Policies
from vkubelet.nodes import virtual
from vkubelet.translation import networks, variables, workloads

_API_SERVER = Key("default", "kubernetes")
# Each costs half a second at a site that has no route to them.
_GATEWAYS = 3
_EVERYONE = Key("", "")


class Network:
    def __init__(self, runtime: Runtime, own: ipaddress.IPv4Network, signing: keys.Keys) -> None:
        self.keys = signing
        self._pods, self._nodes = runtime.store(kinds.POD), runtime.store(kinds.NODE)
        self._services = runtime.store(kinds.SERVICE)
        self.addresses = addresses.Addresses(self._pods, own)
        self.services = services.Services(self._services, runtime.store(kinds.ENDPOINT_SLICE))
        self.policies = Policies(
            runtime.store(kinds.NETWORK_POLICY), runtime.store(kinds.NAMESPACE)
        )
        # It is told of each pod whose plan may have changed.
        self.on_change: Callable[[Key], None] = lambda key: None
        # No API gives these for every CNI, so they are the /16s in which addresses have been seen.
        self.ranges = {str(own)}
        # The TCP ports of pods that have their node's address, and that an ingress policy selects.
        self.guarded: dict[Key, list[Address]] = {}
        self._gateways: list[str] | None = None
        self._queue = runtime.queue("Network", self._announce, concurrency=1)
        self._services.subscribe(lambda _, new: self._note(services.cluster_ip(new) if new else ""))
        self._pods.subscribe(self._pod_changed)
        self._nodes.subscribe(self._node_changed)
        runtime.watch(kinds.NETWORK_POLICY, self._queue, lambda body: [Key.of(body).sibling("")])

    def cluster_for(self, pod: Json, *, own_api_server: bool) -> shapes.Cluster:
        spec, domain = pod["spec"], workloads.CLUSTER_DOMAIN
        first = ("ClusterFirstWithHostNet", *(() if spec.get("hostNetwork") else ("ClusterFirst",)))
        api = None if own_api_server else self._services.get(_API_SERVER)
        return {
            "ticket": keys.ticket_of(pod),
            "key": self.keys.of(pod),
            "gateways": self._oldest_nodes(),
            "ranges": sorted(self.ranges),
            "isolated": self.policies.isolates(pod),
            "admitted": self.policies.admitted(pod),
            "dns": self.services.dns if spec.get("dnsPolicy") in first else "",
            "searches": [f"{Key.of(pod).namespace}.svc.{domain}", f"svc.{domain}", domain],
            "domain": domain,
            "resolver": self.addresses.resolver,
            "serviceEnv": variables.of_service(api) if api and services.cluster_ip(api) else {},
        }

    async def _announce(self, scope: Key) -> None:
        for pod in self._pods.all(scope.namespace or None):
            self._note_guard(pod)
            self.on_change(Key.of(pod))

    def _oldest_nodes(self) -> list[str]:
        """They change the least, and each change is written to every pod's spool."""
        if self._gateways is None:
            real = [node for node in self._nodes.all() if _address_of(node)]
            real.sort(key=lambda node: (node["metadata"]["creationTimestamp"], Key.of(node)))
            self._gateways = [_address_of(node) for node in real[:_GATEWAYS]]
        return self._gateways

    def _node_changed(self, old: Json | None, new: Json | None) -> None:
        before = self._gateways
        if before is not None and _address_of(old) != _address_of(new):
            self._gateways = None
            if self._oldest_nodes() != before:
                self._queue.add(_EVERYONE)

    def _pod_changed(self, old: Json | None, new: Json | None) -> None:
        if new is None:
            self.guarded.pop(Key.of(old or {}), None)
            return
        self._note_guard(new)
        if new["status"].get("podIP") != new["status"].get("hostIP"):
            self._note(addresses.ipv4_of(new))

    def _note_guard(self, pod: Json) -> None:
        address = addresses.ipv4_of(pod)
        on_node = address == pod["status"].get("hostIP") and addresses.goes_on(pod)
        if on_node and self.policies.guards(pod):
            ports = networks.declared_ports(pod)
            self.guarded[Key.of(pod)] = [(address, port) for kind, port in ports if kind == "TCP"]
            self._widen(f"{address}/32")
        else:
            self.guarded.pop(Key.of(pod), None)

    def _note(self, address: str) -> None:
        if address and not self.addresses.is_ours(address):
            self._widen("{}.{}.0.0/16".format(*address.split(".")))

    def _widen(self, network: str) -> None:
        if network not in self.ranges:
            self.ranges.add(network)
            self._queue.add(_EVERYONE)


def _address_of(node: Json | None) -> str:
    """Of a real Node that can run a gateway."""
    if node is None or virtual.bridge_of(node):
        return ""
    found = node.get("status", {}).get("addresses", ())
    return next(
        (x["address"] for x in found if x["type"] == "InternalIP" and "." in x["address"]), ""
    )
