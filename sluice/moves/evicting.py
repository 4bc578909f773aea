"""Empties a kubelet's Node ahead of its Machine's deletion, while that can still be called off."""

import contextlib
from collections.abc import Iterable

from sluice.core import names
from sluice.core.kube.client import ApiError, Client, Conflict, NotFound
from sluice.core.resources import bodies, kinds, scheduling
from sluice.core.resources.kinds import Json, Key
from sluice.moves import taints

_LISTED_PODS = 5
_TAINT = {"key": names.MOVING_TAINT, "effect": "NoSchedule"}
_REPLACERS = {"ReplicaSet", "StatefulSet", "ReplicationController"}


async def pods_on(api: Client, node: str, balancer: str | None = None) -> list[Json]:
    """The pods that a drain must wait for, as Cluster API counts them or as a Balancer does."""
    pods = await api.items(kinds.POD, fieldSelector=f"spec.nodeName={node}")
    is_passed_by = is_resident if balancer else stays
    return [pod for pod in pods if not is_passed_by(pod["metadata"])]


async def close(api: Client, name: str) -> bool:
    """With a taint, as a cordon would not show whether an admin has cordoned the Node too.

    Return whether it was open.
    """
    return await taints.add(api, name, _TAINT) is not None


async def reopen(api: Client, name: str) -> None:
    await taints.remove(api, name, _TAINT)
    node = await api.find(kinds.NODE, Key("", name))
    # A move that began before an upgrade has cordoned the Node, and left this mark.
    if node and names.DRAIN_ANNOTATION in node["metadata"].get("annotations", {}):
        unmarked = {"annotations": {names.DRAIN_ANNOTATION: None}}
        patch = bodies.if_unchanged(node, {"metadata": unmarked, "spec": {"unschedulable": False}})
        await api.patch(kinds.NODE, Key.of(node), patch)


async def evict(api: Client, pods: Iterable[Json]) -> str | None:
    """Ask each pod to go. Return what is waited for, or None if there is none."""
    return _listed([await _evict(api, pod) for pod in pods])


def running(pods: Iterable[Json]) -> str | None:
    """What is waited for where no pod that runs may be evicted."""
    return _listed([f"pod {Key.of(pod)} to end" for pod in pods if not _ended(pod)])


def anchors(pods: Iterable[Json]) -> str | None:
    """The same, for the pods that a Balancer must not evict."""
    staying = (pod for pod in pods if "deletionTimestamp" not in pod["metadata"])
    return running(pod for pod in staying if not is_evictable(pod))


def is_evictable(pod: Json) -> bool:
    """Whether a Balancer may evict it: only if it would start again elsewhere, and lose nothing."""
    metadata, spec = pod["metadata"], pod["spec"]
    labels, references = metadata.get("labels", {}), metadata.get("ownerReferences", [])
    owners = {item["kind"] for item in references if item.get("controller")}
    # Work that ends would lose its progress, whichever controller has made it.
    ends = "Job" in owners or spec.get("restartPolicy", "Always") != "Always"
    if not owners or ends or labels.get(names.DRAIN_LABEL) == "wait-completed" or _returns(pod):
        return False
    if said := metadata.get("annotations", {}).get(names.SAFE_TO_EVICT_ANNOTATION):
        return bool(said.lower() == "true")
    # A claim's volume may be on the Host's own disk.
    stores = any("hostPath" in v or "persistentVolumeClaim" in v for v in spec.get("volumes", []))
    return bool(owners & _REPLACERS) and not stores and names.KUEUE_MANAGED_LABEL not in labels


def _returns(pod: Json) -> bool:
    """Whether its replacement could land on the same Node, to be evicted again and again."""
    # A binding leaves no such entry, so this is a template that names the Node.
    writes = (entry.get("fieldsV1", {}) for entry in pod["metadata"].get("managedFields", []))
    pinned = any("f:nodeName" in fields.get("f:spec", {}) for fields in writes)
    return pinned or scheduling.bears(pod["spec"], _TAINT)


def _listed(waits: list[str]) -> str | None:
    more = f"; and {len(waits) - _LISTED_PODS} more" if len(waits) > _LISTED_PODS else ""
    return f"Waiting for {'; '.join(waits[:_LISTED_PODS])}{more}." if waits else None


def _ended(pod: Json) -> bool:
    return pod["status"]["phase"] in ("Succeeded", "Failed")


async def _evict(api: Client, pod: Json) -> str:
    key, metadata = Key.of(pod), pod["metadata"]
    if metadata.get("labels", {}).get(names.DRAIN_LABEL) == "wait-completed" and not _ended(pod):
        return f"pod {key} to complete"
    if "deletionTimestamp" not in metadata:
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": key._asdict()}
        # A StatefulSet's next pod has the same name, and may run on another Node by now.
        eviction["deleteOptions"] = {"preconditions": {"uid": metadata["uid"]}}
        try:
            with contextlib.suppress(NotFound, Conflict):
                await api.request("POST", kinds.POD.path(*key, "eviction"), eviction)
        except ApiError as error:
            cause = "its PodDisruptionBudget allows no eviction" if error.status == 429 else error
            return f"pod {key}, as {cause}"
    return f"pod {key} to stop"


def is_resident(metadata: Json) -> bool:
    """A pod that a drain passes by ends with its Node, and a Balancer ends no Job's pod."""
    owners = metadata.get("ownerReferences", [])
    return stays(metadata) and all(owner["kind"] != "Job" for owner in owners)


def stays(metadata: Json) -> bool:
    return (
        "kubernetes.io/config.mirror" in metadata.get("annotations", {})
        or metadata.get("labels", {}).get(names.DRAIN_LABEL) == "skip"
        or any(owner["kind"] == "DaemonSet" for owner in metadata.get("ownerReferences", []))
    )
