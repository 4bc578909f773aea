"""The little that the balancer keeps of a pod."""

import dataclasses
import functools
import json
import math
import re
import sys

from balancer.model import Size
from sluice.core import clock, names
from sluice.core.resources import bodies, scheduling, selectors
from sluice.core.resources.kinds import Json, Key
from sluice.moves import evicting

HOSTNAME = "kubernetes.io/hostname"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_SCHEDULER = "default-scheduler"
_COUNTED = ("cpu", "memory", "ephemeral-storage", *scheduling.GPUS)
_CLAIMS = re.compile("persistent ?volume|volume node affinity|resourceclaim", re.IGNORECASE)


@dataclasses.dataclass(frozen=True, slots=True)
class Pod:
    key: Key
    node: str
    size: Size
    storage: float
    """The ephemeral storage that it requests, in GiB."""
    labels: dict[str, str]
    likeness: str
    """Its namespace and labels, so no selector tells apart two pods that have the same."""
    needs: str
    """What it asks of a Node's labels and taints, as JSON, which like pods share."""
    ports: frozenset[str]
    avoids: tuple[str, ...]
    """The pods that may not share its Node, each term as JSON."""
    avoids_widely: tuple[str, ...]
    """The same, for its zone or another set of Nodes."""
    apart: str
    resident: bool
    """Every Node has one, and a drain passes it by."""
    leaving: bool
    evictable: bool
    predictable: bool
    """What is kept here is all that decides where it fits."""
    unschedulable_since: float | None
    hopeless: str
    """Why another Node would not help it."""
    priority: int
    duration: float
    ends_at: float


def digest(body: Json) -> Pod | None:
    """None for a pod that is meant for Slurm, where it waits as a job."""
    metadata, spec, status = body["metadata"], body["spec"], body.get("status", {})
    if spec.get("runtimeClassName") == names.RUNTIME_CLASS:
        return None
    key, labels = Key.of(body), metadata.get("labels", {})
    ports = sorted(
        f"{port.get('protocol', 'TCP')}/{port['hostPort']}"
        for container in _containers(spec)
        for port in container.get("ports", [])
        if port.get("hostPort")
    )
    terms, requests = _avoided(spec, key.namespace, on_host=True), scheduling.requests(spec)
    own = (term for term in terms if is_avoided(term, key.namespace, labels))
    asked = {field: spec.get(field) for field in ("nodeSelector", "tolerations") if field in spec}
    asked["affinity"] = {"nodeAffinity": spec.get("affinity", {}).get("nodeAffinity", {})}
    verdict = bodies.condition(body, "PodScheduled")
    stuck = verdict.get("reason") == "Unschedulable" and not spec.get("nodeName")
    duration, started = spec.get("activeDeadlineSeconds", math.inf), status.get("startTime")
    return Pod(
        key=key,
        node=spec.get("nodeName", ""),
        size=size_of(requests, pods=1),
        storage=requests["storage"],
        labels=labels,
        likeness=sys.intern(json.dumps([key.namespace, labels], sort_keys=True)),
        needs=sys.intern(json.dumps(asked, sort_keys=True)),
        ports=frozenset(ports),
        avoids=terms,
        avoids_widely=_avoided(spec, key.namespace, on_host=False),
        apart=next(own, "") or "".join(ports[:1]),
        resident=evicting.is_resident(metadata),
        leaving="deletionTimestamp" in metadata,
        evictable=evicting.is_evictable(body),
        predictable=_is_predictable(spec),
        unschedulable_since=clock.parse_time(metadata["creationTimestamp"]) if stuck else None,
        hopeless=_hopeless(spec, status, verdict) if stuck else "",
        priority=spec.get("priority", 0),
        duration=duration,
        ends_at=clock.parse_time(started) + duration if started else math.inf,
    )


def imagined(metadata: Json, spec: Json) -> Pod | None:
    """One that does not exist yet, were it to find no Node."""
    status = {"conditions": [{"type": "PodScheduled", "reason": "Unschedulable"}]}
    return digest({"metadata": metadata, "spec": spec, "status": status})


def defaulted(template: Json) -> Json:
    """A template's spec, with the requests that the API server would give a pod for its limits."""

    def with_requests(container: Json) -> Json:
        resources = container.get("resources", {})
        requests = resources.get("limits", {}) | resources.get("requests", {})
        return container | {"resources": {"requests": requests}}

    fields = ("containers", "initContainers")
    return template | {name: list(map(with_requests, template.get(name, []))) for name in fields}


def size_of(amounts: dict[str, float], pods: float) -> Size:
    return Size(round(amounts["cpu"] * 1000), math.ceil(amounts["memory"]), amounts["gpus"], pods)


def is_avoided(term: str, namespace: str, labels: dict[str, str]) -> bool:
    """Whether one of a pod's `avoids` applies to a pod with this namespace and these labels."""
    within, selector = _parsed(term)
    return (within is None or namespace in within) and selectors.selects(selector, labels)


@functools.lru_cache(maxsize=4096)
def _parsed(term: str) -> tuple[list[str] | None, Json]:
    found = json.loads(term)
    return found["namespaces"], found["selector"]


def _avoided(spec: Json, namespace: str, *, on_host: bool) -> tuple[str, ...]:
    found = (
        {"selector": term["labelSelector"], "namespaces": _namespaces(term, namespace)}
        for term in _required(spec, "podAntiAffinity")
        if "labelSelector" in term and (term["topologyKey"] == HOSTNAME) == on_host
    )
    return tuple(json.dumps(item, sort_keys=True) for item in found)


def _containers(spec: Json) -> list[Json]:
    return [*spec["containers"], *spec.get("initContainers", [])]


def _namespaces(term: Json, own: str) -> list[str] | None:
    return None if "namespaceSelector" in term else term.get("namespaces") or [own]


def _required(spec: Json, kind: str) -> list[Json]:
    terms: list[Json] = spec.get("affinity", {}).get(kind, {}).get(_REQUIRED, [])
    return terms


def _on_host(spec: Json, kind: str) -> list[Json]:
    return [term for term in _required(spec, kind) if term["topologyKey"] == HOSTNAME]


def _uncounted(spec: Json) -> str | None:
    asked = (name for c in _containers(spec) for name in c.get("resources", {}).get("requests", {}))
    return next((name for name in asked if name not in _COUNTED), None)


def _is_predictable(spec: Json) -> bool:
    spreads = spec.get("topologySpreadConstraints", [])
    return not (
        any(item["whenUnsatisfiable"] == "DoNotSchedule" for item in spreads)
        or _required(spec, "podAffinity")
        or _required(spec, "podAntiAffinity") != _on_host(spec, "podAntiAffinity")
        or _uncounted(spec)
        or spec.get("resourceClaims")
        # A claim's volume may be tied to one Node or zone.
        or any("persistentVolumeClaim" in volume for volume in spec.get("volumes", []))
        or spec.get("schedulerName", _SCHEDULER) != _SCHEDULER
    )


def _hopeless(spec: Json, status: Json, verdict: Json) -> str:
    if status.get("nominatedNodeName"):
        return "the pods that they preempt"
    if _CLAIMS.search(verdict.get("message", "")):
        return "a volume or a device claim"
    if _on_host(spec, "podAffinity"):
        return "a place beside another pod"
    other = _uncounted(spec)
    return f"{other}, which Hosts do not declare" if other else ""
