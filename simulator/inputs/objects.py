"""Reads sizes from Kubernetes' own objects, as fields of the simulator's tables."""

from typing import Any

from sluice.resources.kinds import Json

_GPUS = ("nvidia.com/gpu", "amd.com/gpu")


def node_fields(node: Json) -> dict[str, Any]:
    status = node["status"]
    amounts = status.get("allocatable") or status["capacity"]
    sizes = {name: size or None for name, size in _sizes(amounts).items()}
    model = node["metadata"].get("labels", {}).get("nvidia.com/gpu.product")
    return {
        "name": node["metadata"]["name"],
        "pods": amounts.get("pods"),
        "gpu_model": model,
    } | sizes


def pod_fields(spec: Json) -> dict[str, float]:
    """What kube-scheduler reserves: the most that is requested at any one time."""
    peak, sidecars = _sizes({}), _sizes({})
    for container in spec.get("initContainers", []):
        during = _sum(sidecars, _requests(container))
        peak = {name: max(peak[name], during[name]) for name in peak}
        sidecars = during if container.get("restartPolicy") == "Always" else sidecars
    steady, whole = _sum(sidecars, *map(_requests, spec["containers"])), _requests(spec)
    most = {name: whole[name] or max(peak[name], steady[name]) for name in peak}
    return _sum(most, _sizes(spec.get("overhead", {})))


def _requests(owner: Json) -> dict[str, float]:
    return _sizes(owner.get("resources", {}).get("requests", {}))


def _sum(*parts: dict[str, float]) -> dict[str, float]:
    return {name: sum(part[name] for part in parts) for name in parts[0]}


def _sizes(amounts: Json) -> dict[str, float]:
    from kubernetes.utils import parse_quantity  # Slow to import, and most runs never need it.

    def amount(name: str) -> float:
        return float(parse_quantity(amounts.get(name, 0)))

    return {
        "cpu": amount("cpu"),
        "memory": amount("memory") / 2**20,
        "storage": amount("ephemeral-storage") / 2**30,
        "gpus": sum(map(amount, _GPUS)),
    }
