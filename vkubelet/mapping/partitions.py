"""Which partition's Node suits a pod, or what the pod selects that none of them has."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sluice.core import names
from sluice.core.resources import scheduling, selectors
from sluice.core.resources.kinds import Json
from vkubelet.mapping import architectures, selections
from vkubelet.translation import networks
from vkubelet.translation.inputs import Refusal

SELECTOR = f"{names.NODE_ROLE_LABEL}={names.PARTITION_ROLE}"
NOT_FOR_SLURM = (
    "NotASlurmPod",
    "Only pods with runtimeClassName: slurm run here, on a partition's Node, and no DaemonSet's. "
    f"Keep this pod off Nodes with the label {names.NODE_ROLE_LABEL}.",
)
_LISTED_CHARACTERS = 500
_BRIDGE_LABELS = (names.BRIDGE_NAMESPACE_LABEL, names.BRIDGE_LABEL)


class _Thing(NamedTuple):
    # The label whose value names it, or the prefix of a label for each.
    key: str
    noun: str
    reason: str

    def names_in(self, labels: dict[str, str]) -> list[str]:
        if not self.key.endswith("/"):
            return [labels[self.key]] if self.key in labels else []
        return [key.removeprefix(self.key) for key in labels if key.startswith(self.key)]

    def has(self, key: str) -> bool:
        return key.startswith(self.key) if self.key.endswith("/") else key == self.key


# Each narrows the partitions in which the next is looked for.
_THINGS = (
    _Thing(names.BRIDGE_NAMESPACE_LABEL, "namespace of a SlurmBridge", "NoSuchBridge"),
    _Thing(names.BRIDGE_LABEL, "SlurmBridge", "NoSuchBridge"),
    _Thing(names.PARTITION_LABEL, "partition", "NoSuchPartition"),
    _Thing(architectures.LABEL, "architecture", "NoSuchArchitecture"),
    _Thing(names.GPU_TYPE_LABEL_PREFIX, "GPU type", "NoSuchGPUType"),
    _Thing(names.FEATURE_LABEL_PREFIX, "feature", "NoSuchFeature"),
    _Thing(names.PROFILE_PREFIX, "profile label", "NoSuchFeature"),
    _Thing(names.SITE_LABEL_PREFIX, "site", "NoSuchSite"),
)


def among(nodes: Iterable[Json]) -> list[Json]:
    role = names.NODE_ROLE_LABEL
    return [node for node in nodes if _labels(node).get(role) == names.PARTITION_ROLE]


def choose(spec: Json, nodes: Iterable[Json]) -> Json | None:
    """The Node that the scheduler would prefer, for a pod that has the RuntimeClass."""
    resources = (container.get("resources", {}) for container in spec["containers"])
    asked = {name for item in resources for name in item.get("requests", {})}
    # A Node offers these once a pod asks.
    asked -= {*networks.rdma_resources(spec)}

    def fits(node: Json) -> bool:
        taints = _taints(node, soft=False)
        admitted = scheduling.admits(spec, node["metadata"]["name"], _labels(node), taints)
        return admitted and asked <= node["status"]["allocatable"].keys()

    return min(filter(fits, nodes), key=lambda node: len(_taints(node, soft=True)), default=None)


def require_existing(spec: Json, nodes: Sequence[Json]) -> None:
    """One term of an affinity is enough. Other labels, and taints, the scheduler explains."""
    fixed, terms = selections.demands(spec)
    lacks = [_lack(fixed + term.get("matchExpressions", []), nodes) for term in terms or [{}]]
    if lacks[0] and all(lacks):
        raise lacks[0]


def require_named(asked: str, beside: Json, nodes: Sequence[Json]) -> None:
    """For the option --partition of a pod on that Node. In a cluster, Slurm itself checks it."""
    cluster = {key: _labels(beside).get(key) for key in _BRIDGE_LABELS}.items()
    siblings = (node["metadata"] for node in nodes if cluster <= _labels(node).items())
    known = {item["annotations"][names.SLURM_NAME_ANNOTATION] for item in siblings}
    # Where the site chooses, it may well have partitions that have no Node.
    if "" not in known and (unknown := set(filter(None, asked.split(","))) - known):
        message = f"Slurm has no partition {_listed(unknown)}. These exist: {_listed(known)}."
        raise Refusal("SubmitRefused", message)


def _listed(found: Iterable[str]) -> str:
    text = ", ".join(sorted(set(found))) or "none"
    if len(text) <= _LISTED_CHARACTERS:
        return text
    shown = text[:_LISTED_CHARACTERS].rpartition(", ")[0]
    return f"{shown} and {text.count(', ') - shown.count(', ')} more"


def _lack(expressions: list[Json], nodes: Sequence[Json]) -> Refusal | None:
    left = nodes
    for thing in _THINGS:
        for item in expressions:
            if thing.has(item["key"]) and item["operator"] in ("In", "Exists"):
                fitting = [node for node in left if selectors.holds(item, _labels(node))]
                if not fitting:
                    narrowed = len(left) < len(nodes)
                    return Refusal(thing.reason, _describe(thing, item, left, narrowed=narrowed))
                left = fitting
    return None


def _describe(thing: _Thing, item: Json, nodes: Sequence[Json], *, narrowed: bool) -> str:
    existing = {name for node in nodes for name in thing.names_in(_labels(node))}
    name = item["key"].removeprefix(thing.key)
    if name in existing:
        return f'The label {item["key"]} has only the value "true". Select that.'
    wanted = name or " or ".join(item.get("values", ["at all"]))[:200]
    where = " among the partitions that it otherwise selects" if narrowed else ""
    return (
        f"The pod selects the {thing.noun} {wanted}, but there is none{where}. "
        f"These exist: {_listed(existing)}. See: kubectl get nodes -l {SELECTOR} --show-labels"
    )


def _labels(node: Json) -> dict[str, str]:
    labels: dict[str, str] = node["metadata"].get("labels", {})
    return labels


def _taints(node: Json, *, soft: bool) -> list[Json]:
    """But for the one that the RuntimeClass tolerates."""
    taints = (x for x in node["spec"].get("taints", []) if x["key"] != names.VIRTUAL_NODE_TAINT)
    return [taint for taint in taints if (taint["effect"] == "PreferNoSchedule") == soft]
