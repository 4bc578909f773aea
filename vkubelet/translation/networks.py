"""What a pod's spec says about its network."""

from sluice.core.resources.kinds import Json
from sluice.core.resources.pods import PodPolicy


def declared_ports(pod: Json) -> list[tuple[str, int]]:
    return sorted({(port.get("protocol", "TCP"), port["containerPort"]) for port in ports_of(pod)})


def wants_own_address(pod: Json, policy: PodPolicy) -> bool:
    on_node = pod["spec"].get("hostNetwork") or any(port.get("hostPort") for port in ports_of(pod))
    return not on_node and policy.network != "Node"


def ports_of(pod: Json) -> list[Json]:
    containers = (*pod["spec"]["containers"], *pod["spec"].get("initContainers", ()))
    return [port for container in containers for port in container.get("ports", ())]
