"""What a pod's spec says about its network."""

from sluice.core.resources.kinds import Json
from sluice.core.resources.pods import PodPolicy
from vkubelet.translation import sizes

# A device plugin's admin chooses the rest of the name.
RDMA = "rdma/"


def declared_ports(pod: Json) -> list[tuple[str, int]]:
    return sorted({(port.get("protocol", "TCP"), port["containerPort"]) for port in ports_of(pod)})


def wants_own_address(pod: Json, policy: PodPolicy) -> bool:
    on_node = pod["spec"].get("hostNetwork") or any(port.get("hostPort") for port in ports_of(pod))
    # RoCE and the RDMA connection manager need the node's own interfaces.
    return not (on_node or rdma_resources(pod["spec"])) and policy.network != "Node"


def rdma_resources(spec: Json) -> list[str]:
    return [name for name in sizes.named(spec) if name.startswith(RDMA)]


def ports_of(pod: Json) -> list[Json]:
    containers = (*pod["spec"]["containers"], *pod["spec"].get("initContainers", ()))
    return [port for container in containers for port in container.get("ports", ())]
