"""Which GPUs a partition has, and which of its job's each container gets."""

import re
from collections.abc import Mapping

from sluice.core.resources.kinds import Json
from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.runner import shapes
from vkubelet.translation import sizes
from vkubelet.translation.inputs import Refusal

RESOURCES = {"nvidia": "nvidia.com/gpu", "amd": "amd.com/gpu"}
_AMD = re.compile(r"amd|radeon|instinct|(^|[-_])(mi|gfx)\d", re.IGNORECASE)


def vendor_of(type_: str, stated: Mapping[str, str] | None) -> str:
    """Slurm does not tell, so unless the admin has, it goes by the type's name."""
    stated = stated or {}
    return stated.get(type_) or stated.get("*") or ("amd" if _AMD.search(type_) else "nvidia")


def types_in(cluster: pb.Cluster, partition: str) -> set[str]:
    """GPUs with no type count as the type ""."""
    members = (node for node in cluster.nodes if partition in node.partitions)
    return {type_ for node in members for type_ in node.gpu_types}


def wanted(spec: Json) -> tuple[str, int] | None:
    """The vendor, and how many the pod uses at once."""
    counts = {vendor: int(sizes.amount(spec, name)) for vendor, name in RESOURCES.items()}
    asked = [(vendor, count) for vendor, count in counts.items() if count]
    if len(asked) > 1:
        both = " and ".join(RESOURCES.values())
        raise Refusal("InvalidOption", f"The pod asks for {both}. Split it in two.")
    return asked[0] if asked else None


def claim(spec: Json, container: Json) -> shapes.Gpus | None:
    """An init container has ended before the next starts, so its GPUs are used again."""
    for vendor, resource in RESOURCES.items():
        if count := _count(container, resource):
            first, inits = 0, spec.get("initContainers", [])
            for other in (*inits, *spec["containers"]):
                if other is container:
                    return {"vendor": vendor, "first": first, "count": count}
                if other.get("restartPolicy") == "Always" or other not in inits:
                    first += _count(other, resource)
    return None


def _count(container: Json, resource: str) -> int:
    return int(max(sizes.stated(container, side, resource) for side in ("requests", "limits")))
