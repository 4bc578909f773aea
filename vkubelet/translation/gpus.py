"""Which GPUs a partition has, and which of its job's each container gets."""

import re
from collections.abc import Collection, Iterable, Mapping

from sluice.core.resources.kinds import Json
from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.runner import shapes
from vkubelet.translation import sizes
from vkubelet.translation.inputs import Refusal

RESOURCES = {"nvidia": "nvidia.com/gpu", "amd": "amd.com/gpu"}
_SLICES = "nvidia.com/mig-"
# Such as 1g.10gb, a100_3g.20gb or nvidia_h100_80gb_hbm3_1g.10gb+me.
_SLICE = re.compile(r"(?:^|[-_])((?:\d+c\.)?\d+g\.\d+gb)([-+._]me)?$")
_AMD = re.compile(r"amd|radeon|instinct|(^|[-_])(mi|gfx)\d", re.IGNORECASE)


def vendor_of(type_: str, stated: Mapping[str, str] | None) -> str:
    """Slurm does not tell, so unless the admin has, it goes by the type's name."""
    stated = stated or {}
    return stated.get(type_) or stated.get("*") or ("amd" if _AMD.search(type_) else "nvidia")


def types_in(cluster: pb.Cluster, partition: str) -> set[str]:
    """GPUs with no type count as the type ""."""
    members = (node for node in cluster.nodes if partition in node.partitions)
    return {type_ for node in members for type_ in node.gpu_types}


def slice_of(type_: str) -> str:
    """The resource by which Kubernetes asks for a type, if that is a MIG slice's."""
    found = _SLICE.search(type_.lower())
    return f"{_SLICES}{found[1]}{'.me' * bool(found[2])}" if found else ""


def resources_of(types: Iterable[str], stated: Mapping[str, str] | None) -> set[str]:
    found = {name for x in types for name in (RESOURCES[vendor_of(x, stated)], slice_of(x))}
    return found - {""}


def is_resource(name: str) -> bool:
    return name in RESOURCES.values() or name.startswith(_SLICES)


def fitting(types: Collection[str], resource: str, stated: Mapping[str, str] | None) -> list[str]:
    """A whole GPU is a slice only where there is nothing else, as with NVIDIA's `single` way."""
    offering = sorted(x for x in types if resource in resources_of([x], stated))
    return [x for x in offering if slice_of(x) in ("", resource)] or offering


def wanted(spec: Json) -> tuple[str, int] | None:
    """The resource, and how many the pod uses at once."""
    asked = [name for name in sizes.named(spec) if is_resource(name)]
    if len(asked) > 1:
        raise Refusal("InvalidOption", f"The pod asks for {' and '.join(asked)}. Split it in two.")
    return (asked[0], int(sizes.amount(spec, asked[0]))) if asked else None


def claim(spec: Json, container: Json) -> shapes.Gpus | None:
    """An init container has ended before the next starts, so its GPUs are used again."""
    for resource in filter(is_resource, sizes.named({"containers": [container]})):
        found: shapes.Gpus = {
            "vendor": "amd" if resource == RESOURCES["amd"] else "nvidia",
            "first": 0,
            "count": _count(container, resource),
            "sliced": resource.startswith(_SLICES),
        }
        inits = spec.get("initContainers", [])
        for other in (*inits, *spec["containers"]):
            if other is container:
                return found
            if other.get("restartPolicy") == "Always" or other not in inits:
                found["first"] += _count(other, resource)
    return None


def _count(container: Json, resource: str) -> int:
    return int(max(sizes.stated(container, side, resource) for side in ("requests", "limits")))
