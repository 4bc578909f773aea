"""Ties a kubelet's Node to its machine. kubeadm's bootstrap data sets no providerID itself."""

import contextlib

from sluice.core.control.reconciling import Problem
from sluice.core.kube import workloads
from sluice.core.kube.client import ApiError, Client
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Key


async def identify(api: Client, cluster: Key, node_names: list[str], provider_id: str) -> bool:
    """Give the machine's Node its providerID. Return False while there is no Node to be had."""
    with contextlib.suppress(ApiError):
        async with workloads.connect(api, cluster) as workload:
            for name in node_names:
                node = await workload.find(kinds.NODE, Key("", name))
                current = node and node["spec"].get("providerID")
                if node and not current:
                    await workload.patch(
                        kinds.NODE, Key.of(node), {"spec": {"providerID": provider_id}}
                    )
                elif current and current != provider_id:
                    message = f"Node {name} is left from an earlier machine, {current}. Delete it."
                    raise Problem("StaleNode", message, retry=10)
                if node:
                    return True
    return False


async def remove(api: Client, cluster: Key, node_names: list[str], provider_id: str) -> None:
    """Cluster API leaves Nodes behind when it deletes a whole Cluster, which may outlive that."""
    with contextlib.suppress(ApiError):
        async with workloads.connect(api, cluster) as workload:
            for name in node_names:
                node = await workload.find(kinds.NODE, Key("", name))
                if node and node["spec"].get("providerID") == provider_id:
                    await workload.delete(kinds.NODE, Key.of(node), uid=node["metadata"]["uid"])
