"""What kube-scheduler makes of a pod's spec: the room that it takes, and the Nodes that suit it."""

import functools
from collections.abc import Mapping, Sequence

from sluice.core.resources import selectors
from sluice.core.resources.kinds import Json

GPUS = ("nvidia.com/gpu", "amd.com/gpu")
# Kubernetes admits such as 1e999, which a float takes for infinity.
_LARGEST = 2.0**63


def requests(spec: Json) -> dict[str, float]:
    """The most that is requested at any one time."""
    peak, sidecars = sizes({}), sizes({})
    for container in spec.get("initContainers", []):
        during = _sum(sidecars, _requests(container))
        peak = {name: max(peak[name], during[name]) for name in peak}
        sidecars = during if container.get("restartPolicy") == "Always" else sidecars
    steady, whole = _sum(sidecars, *map(_requests, spec["containers"])), _requests(spec)
    most = {name: whole[name] or max(peak[name], steady[name]) for name in peak}
    return _sum(most, sizes(spec.get("overhead", {})))


def sizes(amounts: Json) -> dict[str, float]:
    """Cores, MiB of memory, GiB of storage, and GPUs."""

    def amount(name: str) -> float:
        return quantity(amounts[name]) if name in amounts else 0.0

    return {
        "cpu": amount("cpu"),
        "memory": amount("memory") / 2**20,
        "storage": amount("ephemeral-storage") / 2**30,
        "gpus": sum(map(amount, GPUS)),
    }


@functools.lru_cache(maxsize=1024)
def quantity(text: str | int) -> float:
    from kubernetes.utils import parse_quantity  # Slow to import, and most commands never need it.

    return min(float(parse_quantity(text)), _LARGEST)


def admits(spec: Json, name: str, labels: Mapping[str, str], taints: Sequence[Json]) -> bool:
    """Whether a Node meets the pod's selector and affinity, and the pod bears these taints."""
    affinity = spec.get("affinity", {}).get("nodeAffinity", {})
    required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution")
    terms = required.get("nodeSelectorTerms", []) if required else None
    return (
        spec.get("nodeSelector", {}).items() <= labels.items()
        and (
            terms is None or any(any(term.values()) and meets(term, name, labels) for term in terms)
        )
        and all(bears(spec, taint) for taint in taints)
    )


def bears(spec: Json, taint: Json) -> bool:
    return any(_tolerates(item, taint) for item in spec.get("tolerations", []))


def meets(term: Json, name: str, labels: Mapping[str, str]) -> bool:
    return all(selectors.holds(item, labels) for item in term.get("matchExpressions", [])) and all(
        selectors.holds(item, {"metadata.name": name}) for item in term.get("matchFields", [])
    )


def _tolerates(toleration: Json, taint: Json) -> bool:
    named = all(toleration.get(field) in (None, "", taint[field]) for field in ("key", "effect"))
    valued = toleration.get("value", "") == taint.get("value", "")
    return named and (valued or toleration.get("operator") == "Exists")


def _requests(owner: Json) -> dict[str, float]:
    return sizes(owner.get("resources", {}).get("requests", {}))


def _sum(*parts: dict[str, float]) -> dict[str, float]:
    return {name: sum(part[name] for part in parts) for name in parts[0]}
