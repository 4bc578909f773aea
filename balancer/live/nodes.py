"""What a kubelet's Node is, and what it would be on a Host that has not joined."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from balancer.live import pods
from balancer.live.sides import LiveGroup
from balancer.model import Size
from profiler import labels as profile_labels
from sluice.core import names
from sluice.core.resources import bodies, scheduling
from sluice.core.resources.hosts import Host
from sluice.core.resources.kinds import Json

# The kubelet's own threshold for eviction.
DEFAULT_OVERHEAD = Size(memory=100)
ARCHITECTURE = "kubernetes.io/arch"
_DEFAULT_PODS = 110
# These say how a Node is just now, and not what its group's are like.
_PASSING = (
    "node.kubernetes.io/",
    "node.cluster.x-k8s.io/",
    "node.cloudprovider.kubernetes.io/",
    names.ANOMALY_TAINT,
    names.MOVING_TAINT,
)
_ARRIVING = ("node.kubernetes.io/not-ready", "node.cluster.x-k8s.io/uninitialized")
_OWN_LABELS = (pods.HOSTNAME, names.PROFILE_PREFIX, names.SITE_LABEL)
# Cluster API copies a Machine's labels in these domains to its Node.
_COPIED = re.compile(
    r"(node-role\.kubernetes\.io|([^/]+\.)?(node-restriction\.kubernetes|node\.cluster\.x-k8s)\.io)/"
)


class Node(NamedTuple):
    name: str
    labels: dict[str, str]
    taints: list[Json]
    size: Size
    joined: bool = True
    closed: bool = False
    surplus: Json | None = None
    """The taint of a Balancer."""
    storage: float = 0
    """The ephemeral storage that pods may request, in GiB."""


def digest(body: Json) -> Node | None:
    metadata, spec, status = body["metadata"], body["spec"], body.get("status", {})
    if names.NODE_ROLE_LABEL in metadata.get("labels", {}):
        return None
    room = status.get("allocatable", {})
    hard = [taint for taint in spec.get("taints", []) if taint["effect"] != "PreferNoSchedule"]
    passing = {taint["key"] for taint in hard if taint["key"].startswith(_PASSING)}
    soft = (taint for taint in spec.get("taints", []) if taint not in hard)
    closing = passing - {"node.kubernetes.io/unschedulable", names.MOVING_TAINT, *_ARRIVING}
    return Node(
        name=metadata["name"],
        labels=metadata.get("labels", {}),
        taints=[_plain(taint) for taint in hard if taint["key"] not in passing],
        size=pods.size_of(scheduling.sizes(room), scheduling.quantity(room.get("pods", "0"))),
        joined=bodies.is_true(body, "Ready") and passing.isdisjoint(_ARRIVING),
        closed=bool(spec.get("unschedulable") or closing),
        surplus=next((taint for taint in soft if taint["key"] == names.SURPLUS_TAINT), None),
        storage=scheduling.sizes(room)["storage"],
    )


def whole(host: Host) -> Size:
    facts, profile = host.status.facts, host.status.profile
    assert facts is not None
    gpus = profile.number("gpus") if profile else None
    return Size(facts.cpus * 1000, facts.memory_mib, gpus or 0, _DEFAULT_PODS)


def pattern(live_group: LiveGroup, members: Sequence[Node]) -> tuple[dict[str, str], list[Json]]:
    """The labels and taints that a group declares for its Nodes, or that all of them have."""
    template = live_group.deployment["spec"]["template"]
    notes = live_group.deployment["metadata"].get("annotations", {})
    config = live_group.bootstrap.get("spec", {}).get("template", {}).get("spec", {})
    registration = config.get("joinConfiguration", {}).get("nodeRegistration", {})
    flags = {item["name"]: item["value"] for item in registration.get("kubeletExtraArgs", [])}
    stated = template.get("metadata", {}).get("labels", {})
    labels = {key: value for key, value in stated.items() if _COPIED.match(key)}
    taints = [*registration.get("taints", []), *template["spec"].get("taints", [])]
    for text in (flags.get("node-labels"), notes.get(names.NODE_LABELS_ANNOTATION)):
        labels |= dict(item.partition("=")[::2] for item in _items(text))
    for text in (flags.get("register-with-taints"), notes.get(names.NODE_TAINTS_ANNOTATION)):
        taints += map(_taint, _items(text))
    if members:
        shared = set.intersection(*(set(node.labels.items()) for node in members))
        labels = {key: value for key, value in shared if not key.startswith(_OWN_LABELS)} | labels
        taints += [t for t in members[0].taints if all(t in node.taints for node in members)]
    return labels, [_plain(taint) for taint in taints if taint.get("effect") != "PreferNoSchedule"]


def imagined(host: Host, labels: dict[str, str], taints: list[Json], overhead: Size) -> Node:
    facts, profile = host.status.facts, host.status.profile
    assert facts is not None
    name = facts.kubelet_name
    own = {pods.HOSTNAME: name, "kubernetes.io/os": "linux", **site_label(host)}
    own |= {ARCHITECTURE: facts.architecture} if facts.architecture else {}
    own |= profile_labels.of_node({"labels": profile.labels if profile else []})
    return Node(name, labels | own, taints, whole(host).plus(overhead, -1))


def site_label(host: Host) -> dict[str, str]:
    return {names.SITE_LABEL: host.spec.site} if host.spec.site else {}


def _items(text: str | None) -> Iterable[str]:
    return filter(None, map(str.strip, (text or "").split(",")))


def _taint(text: str) -> Json:
    pair, _, effect = text.rpartition(":")
    key, _, value = pair.partition("=")
    return {"key": key, "value": value, "effect": effect}


def _plain(taint: Json) -> Json:
    return {field: taint.get(field, "") for field in ("key", "value", "effect")}
