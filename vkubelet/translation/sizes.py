"""How much a pod asks for."""

import math

from sluice.core.resources.kinds import Json
from sluice.core.resources.scheduling import quantity as quantity

# The runner and Apptainer count towards the job's memory too.
LEAST_MEMORY_MIB = 64


def cpus(spec: Json) -> int:
    """Zero leaves it to Slurm."""
    return min(math.ceil(round(amount(spec, "cpu"), 3)), 2**31)


def memory_mib(spec: Json) -> int:
    mebibytes = min(math.ceil(amount(spec, "memory") / 2**20), 2**62)
    return mebibytes and max(mebibytes, LEAST_MEMORY_MIB)


def stated(owner: Json, side: str, resource: str) -> float:
    """One request or limit of a container or a pod, or zero."""
    return quantity(owner.get("resources", {}).get(side, {}).get(resource, "0"))


def amount(spec: Json, resource: str) -> float:
    """What the pod may use at most. Slurm has one figure, so a limit wins over a request."""

    def of(owner: Json) -> float:
        return max(stated(owner, "requests", resource), stated(owner, "limits", resource))

    sidecars = peak = 0.0
    for container in spec.get("initContainers", []):
        peak = max(peak, sidecars + of(container))
        sidecars += of(container) if container.get("restartPolicy") == "Always" else 0
    needed = max(peak, sidecars + sum(map(of, spec["containers"])), of(spec))
    needed = stated(spec, "limits", resource) or needed
    return needed + quantity(spec.get("overhead", {}).get(resource, "0"))


def named(spec: Json) -> list[str]:
    """The extended resources of which some container asks for more than none."""
    found = {
        name
        for container in (*spec.get("initContainers", []), *spec["containers"])
        for side in ("requests", "limits")
        for name, value in container.get("resources", {}).get(side, {}).items()
        if "/" in name and quantity(value)
    }
    return sorted(found)
