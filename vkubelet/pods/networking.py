"""Decides which network a pod is on, and puts that into its workload."""

import contextlib

from sluice.core.control.reconciling import Waiting
from sluice.core.resources.kinds import Json
from sluice.core.resources.pods import PodPolicy
from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.runner import shapes
from vkubelet.bridges.links import Link
from vkubelet.bridges.placements import Placements
from vkubelet.network.plans import Network
from vkubelet.pods.reports import Report
from vkubelet.translation import networks, workloads


class Networking:
    def __init__(self, network: Network | None, placements: Placements) -> None:
        """With no `network`, every pod is on its node's, and knows nothing of the cluster's."""
        self._network, self._placements = network, placements

    def assign(self, pod: Json, policy: PodPolicy, *, gang: bool) -> str:
        """Return the pod's own address, if it is to have one. Raises Waiting if none is left."""
        if self._network is None:
            return ""
        contained = workloads.modules_of(pod) is None
        if contained and not gang and networks.wants_own_address(pod, policy):
            return self._network.addresses.assign(pod)
        return self._network.addresses.of(pod)

    def address_of(self, pod: Json, link: Link, record: pb.Pod, report: Report) -> str:
        """For a pod with a job. A restart may have come before its first status."""
        address = ""
        with contextlib.suppress(Waiting):
            address = self.assign(pod, self._placements.policy(link.key), gang=record.job.gang)
        if address and report.network:
            link.lacks_namespaces = not report.network.own
        return address

    def plan(self, pod: Json, policy: PodPolicy, workload: shapes.Workload) -> shapes.Network:
        plan: shapes.Network = {
            "address": "",
            "ports": networks.declared_ports(pod),
            "cluster": None,
        }
        if self._network and workload["modules"] is None:
            plan["address"] = self._network.addresses.of(pod)
            plan["cluster"] = self._network.cluster_for(pod, own_api_server=bool(policy.api_server))
        return plan
