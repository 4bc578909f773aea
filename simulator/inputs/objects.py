"""Reads sizes from Kubernetes' own objects, as fields of the simulator's tables."""

from typing import Any

from sluice.core.resources import scheduling
from sluice.core.resources.kinds import Json


def node_fields(node: Json) -> dict[str, Any]:
    status = node["status"]
    amounts = status.get("allocatable") or status["capacity"]
    sizes = {name: size or None for name, size in scheduling.sizes(amounts).items()}
    model = node["metadata"].get("labels", {}).get("nvidia.com/gpu.product")
    own = {"name": node["metadata"]["name"], "pods": amounts.get("pods"), "gpu_model": model}
    return own | sizes
