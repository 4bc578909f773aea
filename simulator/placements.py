"""Which nodes a pod may use and likes, by their labels and taints, and why some pods fit none."""

import collections
import functools
import json
from collections.abc import Sequence

import numpy as np

from simulator import model, partitions
from simulator.model import GPUS, SLOTS, Array, Node, Side, Taint, Workload
from sluice.core.errors import SluiceError
from sluice.core.resources import scheduling

# selected is by labels alone. taints counts the untolerated ones that are only preferences, and
# liking sums the weights of the preferred terms that the node meets.
VERDICT = np.dtype([("selected", "?"), ("allowed", "?"), ("taints", "i2"), ("liking", "i4")])
_MAX_CELLS = 10**7
_SOFT = "PreferNoSchedule"


def matter(nodes: Sequence[Node], workload: Workload) -> bool:
    return len(workload.texts["placement"]) > 1 or any(node.taints for node in nodes)


def verdicts(nodes: Sequence[Node], workload: Workload) -> Array:
    """For each of the workload's placements, one on each node."""
    texts = workload.texts["placement"]
    if len(texts) * len(nodes) > _MAX_CELLS:
        raise SluiceError(f"The kinds of affinity times the nodes must be at most {_MAX_CELLS:,}.")
    # Nodes differ in many labels that no pod asks about.
    words = {word for text in texts for word in text.split('"')}
    kinds: dict[tuple[str, tuple[tuple[str, str], ...] | None, tuple[Taint, ...]], int] = {}
    places = []
    for node in nodes:
        labels = tuple(pair for pair in node.labels if pair[0] in words) if node.labels else None
        kind = node.name if node.name in words else "", labels, node.taints
        places.append(kinds.setdefault(kind, len(kinds)))
    return np.array([[_verdict(text, *kind) for kind in kinds] for text in texts], VERDICT)[
        :, places
    ].copy()


@functools.lru_cache(maxsize=2**16)
def _verdict(
    text: str, name: str, labels: tuple[tuple[str, str], ...] | None, taints: tuple[Taint, ...]
) -> tuple[bool, bool, int, int]:
    """Of a node with no labels at all, nothing is known, so it meets whatever is required."""
    spec, known = json.loads(text or "{}"), dict(labels or ())
    selected = labels is None or scheduling.admits(spec, name, known, ())
    tolerant = {"tolerations": spec.get("tolerations", [])}
    unborne = [t.effect for t in taints if not scheduling.admits(tolerant, "", {}, [t._asdict()])]
    affinity = spec.get("affinity", {}).get("nodeAffinity", {})
    liking = sum(
        int(term["weight"])
        for term in affinity.get("preferredDuringSchedulingIgnoredDuringExecution") or ()
        if any(term["preference"].values()) and scheduling.meets(term["preference"], name, known)
    )
    return selected, selected and set(unborne) <= {_SOFT}, unborne.count(_SOFT), liking


def check(text: str) -> None:
    """Raises one of Python's own errors for a placement that cannot be judged."""
    _verdict(text, "", (), (Taint("key"),))


def notes(nodes: Sequence[Node], workload: Workload) -> list[str]:
    selects = any("nodeSelector" in text for text in workload.texts["placement"])
    if selects and any(not node.labels and node.side != Side.SLURM for node in nodes):
        return ["Nodes that have no labels are taken to meet every pod's selector and affinity."]
    return []


def unfit(nodes: Sequence[Node], workload: Workload, usable: Array) -> dict[str, Array]:
    """The pods that Kubernetes' nodes could not hold even when empty, by what is lacking."""
    jobs, nodes = workload.jobs, [node for node, use in zip(nodes, usable, strict=True) if use]
    left = np.flatnonzero(jobs["side"] == Side.KUBERNETES)
    if not len(left) or not nodes:
        return {"Kubernetes has no nodes": left} if len(left) else {}
    table, capacity = verdicts(nodes, workload), model.capacities(nodes).T
    bits = np.array(partitions.model_bits(nodes, workload), np.int64)
    needs = workload.needs.copy()
    needs[:, GPUS] += jobs["gpu_share"] > 0
    for node in np.argsort(-capacity[:, model.CPU]):
        models = jobs["gpu_models"][left]
        suits = table["allowed"][jobs["placement"][left], node] & (
            (models == 0) | (models & bits[node] != 0)
        )
        left = left[~(suits & (needs[left] <= capacity[node]).all(axis=1))]

    @functools.cache
    def lack(placement: int, models: int, need: tuple[float, ...]) -> str:
        verdict = table[placement]
        if not verdict["selected"].any():
            return "no node of Kubernetes' meets its nodeSelector and affinity"
        if not verdict["allowed"].any():
            return "every node that would suit it has a taint that it does not tolerate"
        place = "of Kubernetes'" if verdict["allowed"].all() else "that it may use"
        sizes = capacity[verdict["allowed"] & (bits & models != 0 if models else True)]
        if not len(sizes):
            wanted = (name for bit, name in enumerate(workload.gpu_models) if models >> bit & 1)
            return f"no node {place} has a GPU of the type {' or '.join(wanted)}"
        asked = [resource for resource in range(SLOTS) if need[resource]]
        short = [resource for resource in asked if need[resource] > sizes[:, resource].max()]
        amounts = " and ".join(partitions.amount(r, need[r]) for r in short[:1] or asked)
        return f"no node {place} has {amounts or 'room for a pod'}"

    found = collections.defaultdict(list)
    for pod, spec in zip(
        left.tolist(), jobs[["placement", "gpu_models"]][left].tolist(), strict=True
    ):
        found[lack(*spec, tuple(needs[pod]))].append(pod)
    return {why: np.array(pods) for why, pods in found.items()}
