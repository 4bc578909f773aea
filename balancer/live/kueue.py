"""The little that the balancer keeps of Kueue's objects, and why Kueue holds a Workload back."""

import collections
import dataclasses
import enum
import math
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from balancer.live import pods
from balancer.live.pods import Pod
from balancer.model import Size
from sluice.core import clock
from sluice.core.resources import bodies, scheduling
from sluice.core.resources.kinds import Json, Key

GROUP = "kueue.x-k8s.io"
# Of another controller's pod template, which no API server has checked.
MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
# Kueue gives one reason, Pending, for every cause. Only its message tells them apart.
_NO_ROOM = re.compile(r"(doesn't allow|allows) to fit|no topology domains")
_NO_QUOTA = re.compile(r"insufficient (unused )?quota")


class Cause(enum.StrEnum):
    """Each ends the phrase "waits for"."""

    ROOM = "room"
    TURN = "their turn in Kueue"
    QUOTA = "quota in Kueue"
    CHECK = "an admission check in Kueue"
    PREEMPTION = "the Workloads that they preempt"
    OTHERS = "the pods of an earlier Workload to be ready"
    QUEUE = "a queue in Kueue that is missing or stopped"
    FLAVOR = "a ResourceFlavor or Topology that no group offers"
    TEMPLATE = "a pod template that Kubernetes would take"
    OTHER = "something else in Kueue, which their Workloads name"


class PodSet(NamedTuple):
    name: str
    pod: Pod
    pods: int
    amounts: dict[str, float]
    """What all its pods take of a quota, by resource."""
    level: str
    """The label whose value all its Nodes must share."""
    together: int
    """How many of its pods must share a Node."""


class Workload(NamedTuple):
    key: Key
    queue: Key
    priority: int
    since: float
    cause: Cause
    pod_sets: tuple[PodSet, ...]


class ClusterQueue(NamedTuple):
    strict: bool
    """Nothing passes a Workload that cannot be admitted."""
    choices: list[tuple[frozenset[str], list[str]]]
    """Each set of resources that come from one flavor, and the flavors in order."""
    unused: dict[tuple[str, str], float]
    """Of its own quota, by flavor and resource."""


class Flavor(NamedTuple):
    labels: dict[str, str]
    tolerations: list[Json]
    topology: str


class Queues(NamedTuple):
    workloads: Mapping[Key, Workload]
    local_queues: Mapping[Key, Key]
    """The ClusterQueue of each that is active."""
    cluster_queues: Mapping[Key, ClusterQueue]
    flavors: Mapping[Key, Flavor]
    topologies: Mapping[Key, list[str]]
    """The labels that a Node must have."""


def workload(body: Json) -> Workload | None:
    """None unless it waits. Once it is admitted, its pods speak for themselves."""
    metadata, spec, key = body["metadata"], body["spec"], Key.of(body)
    over = "deletionTimestamp" in metadata or not spec.get("active", True)
    if over or bodies.is_true(body, "Finished") or bodies.is_true(body, "Admitted"):
        return None
    try:
        found = [_pod_set(body, item) for item in spec["podSets"]]
        cause = _cause(body)
    except MALFORMED:
        found, cause = [], Cause.TEMPLATE
    if found and not any(found):
        return None
    since = clock.parse_time(metadata["creationTimestamp"])
    queue = key.sibling(spec.get("queueName", ""))
    return Workload(key, queue, spec.get("priority", 0), since, cause, tuple(filter(None, found)))


def local_queue(body: Json) -> Key | None:
    """Kueue also makes it inactive if its ClusterQueue is."""
    return Key("", body["spec"]["clusterQueue"]) if bodies.is_true(body, "Active") else None


def cluster_queue(body: Json) -> ClusterQueue:
    spec, choices = body.get("spec", {}), []
    unused: dict[tuple[str, str], float] = collections.defaultdict(float)
    for group in spec.get("resourceGroups", []):
        flavors = group["flavors"]
        choices.append((frozenset(group["coveredResources"]), [item["name"] for item in flavors]))
        for item in flavors:
            for quota in item["resources"]:
                unused[item["name"], quota["name"]] += scheduling.quantity(quota["nominalQuota"])
    for item in body.get("status", {}).get("flavorsReservation", []):
        for use in item["resources"]:
            unused[item["name"], use["name"]] -= scheduling.quantity(use.get("total", 0))
    return ClusterQueue(spec.get("queueingStrategy") == "StrictFIFO", choices, dict(unused))


def flavor(body: Json) -> Flavor:
    spec = body.get("spec", {})
    return Flavor(
        spec.get("nodeLabels", {}), spec.get("tolerations", []), spec.get("topologyName", "")
    )


def topology(body: Json) -> list[str]:
    return [level["nodeLabel"] for level in body["spec"]["levels"]]


# In the order of the fields of Queues.
DIGESTS: dict[str, Callable[[Json], object]] = {
    "Workload": workload,
    "LocalQueue": local_queue,
    "ClusterQueue": cluster_queue,
    "ResourceFlavor": flavor,
    "Topology": topology,
}


def _cause(body: Json) -> Cause:
    reserved, requeued = (bodies.condition(body, name) for name in ("QuotaReserved", "Requeued"))
    reason, message = reserved.get("reason"), reserved.get("message", "")
    if reserved.get("status") == "True":
        return Cause.CHECK
    # It was admitted, its pods did not all start, and Kueue has removed them for a while.
    if (requeued.get("status"), requeued.get("reason")) == ("False", "PodsReadyTimeout"):
        return Cause.ROOM
    if not reserved:
        return Cause.TURN
    if "Pending the preemption" in message:
        return Cause.PREEMPTION
    if _NO_QUOTA.search(message):
        return Cause.QUOTA
    if _NO_ROOM.search(message):
        return Cause.ROOM
    return Cause.OTHERS if reason == "Waiting" else Cause.OTHER


def _pod_set(body: Json, item: Json) -> PodSet | None:
    """None if it needs no worker."""
    status, name, template = body.get("status", {}), item.get("name", "main"), item["template"]
    done = sum(one["count"] for one in status.get("reclaimablePods", []) if one["name"] == name)
    whole = item.get("count", 1) - done
    count = min(whole, item.get("minCount", whole))
    metadata = body["metadata"] | {"labels": template.get("metadata", {}).get("labels", {})}
    spec = pods.defaulted(template["spec"])
    if seconds := body["spec"].get("maximumExecutionTimeSeconds"):
        spec["activeDeadlineSeconds"] = min(seconds, spec.get("activeDeadlineSeconds", math.inf))
    if count <= 0 or (pod := pods.imagined(metadata, spec)) is None:
        return None
    each: dict[str, float] = collections.defaultdict(float, pods=1)
    for container in spec["containers"]:
        for resource, amount in container["resources"]["requests"].items():
            each[resource] += scheduling.quantity(amount)
    # Once Kueue has looked at it, it has added what LimitRanges and the RuntimeClass do.
    for counted in status.get("resourceRequests", []):
        if counted["name"] == name:
            totals = counted.get("resources", {})
            each |= {resource: scheduling.quantity(n) / whole for resource, n in totals.items()}
            share = {resource: n / whole for resource, n in scheduling.sizes(totals).items()}
            size = Size(*map(max, pod.size, pods.size_of(share, 1)))
            pod = dataclasses.replace(pod, size=size)
    asked = item.get("topologyRequest", {})
    level, together = asked.get("required", ""), 1
    if level == pods.HOSTNAME:
        level, together = "", count
    elif asked.get("podSetSliceRequiredTopology") == pods.HOSTNAME:
        together = max(1, asked.get("podSetSliceSize", 1))
    amounts = {resource: amount * count for resource, amount in each.items()}
    return PodSet(name, pod, count, amounts, level, together)
