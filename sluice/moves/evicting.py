"""Empties a kubelet's Node ahead of its Machine's deletion, while that can still be called off."""

import contextlib

from sluice.core import names
from sluice.core.kube.client import ApiError, Client, NotFound
from sluice.core.resources import bodies, kinds
from sluice.core.resources.kinds import Json, Key

_LISTED_PODS = 5
_TAINT = {"key": names.MOVING_TAINT, "effect": "NoSchedule"}
_REPLACERS = {"ReplicaSet", "StatefulSet", "ReplicationController"}


async def pods_on(api: Client, node: str) -> list[Json]:
    """The pods that a drain must wait for, as Cluster API counts them."""
    pods = await api.items(kinds.POD, fieldSelector=f"spec.nodeName={node}")
    return [pod for pod in pods if not stays(pod["metadata"])]


async def close(api: Client, name: str) -> None:
    """With a taint, as a cordon would not show whether an admin has cordoned the Node too."""
    node = await api.find(kinds.NODE, Key("", name))
    if node and _TAINT not in (taints := node["spec"].get("taints", [])):
        await _change(api, node, {"spec": {"taints": [*taints, _TAINT]}})


async def reopen(api: Client, name: str) -> None:
    if (node := await api.find(kinds.NODE, Key("", name))) is None:
        return
    taints = node["spec"].get("taints", [])
    if _TAINT in taints:
        node = await _change(api, node, {"spec": {"taints": [t for t in taints if t != _TAINT]}})
    # A move that began before an upgrade has cordoned the Node, and left this mark.
    if names.DRAIN_ANNOTATION in node["metadata"].get("annotations", {}):
        unmarked = {"annotations": {names.DRAIN_ANNOTATION: None}}
        await _change(api, node, {"metadata": unmarked, "spec": {"unschedulable": False}})


async def evict(api: Client, node: str) -> str | None:
    """Ask each pod to go. Return what is waited for, or None once the Node is empty."""
    return _listed([await _evict(api, pod) for pod in await pods_on(api, node)])


async def wait(api: Client, node: str) -> str | None:
    """The same, but no pod that runs is asked."""
    pods = await pods_on(api, node)
    running = [f"pod {Key.of(pod)} to end" for pod in pods if not _ended(pod)]
    # Cluster API would evict those that have ended, and then not look again for 20 s.
    return _listed(running or [await _evict(api, pod) for pod in pods])


async def wait_for_anchors(api: Client, node: str) -> str | None:
    """The same, for the pods that a Balancer must not evict."""
    pods = (p for p in await pods_on(api, node) if "deletionTimestamp" not in p["metadata"])
    return _listed([f"pod {Key.of(p)} to end" for p in pods if not (_ended(p) or is_evictable(p))])


def is_evictable(pod: Json) -> bool:
    """Not if it would be lost, or might lose its progress or data, unless it says that it is."""
    metadata, volumes = pod["metadata"], pod["spec"].get("volumes", [])
    if said := metadata.get("annotations", {}).get(names.SAFE_TO_EVICT_ANNOTATION):
        return bool(said.lower() == "true")
    owners = {
        item["kind"] for item in metadata.get("ownerReferences", []) if item.get("controller")
    }
    # A claim's volume may be on the Host's own disk.
    stores = any("hostPath" in item or "persistentVolumeClaim" in item for item in volumes)
    return bool(owners & _REPLACERS) and not stores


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
        try:
            with contextlib.suppress(NotFound):
                await api.request("POST", kinds.POD.path(*key, "eviction"), eviction)
        except ApiError as error:
            cause = "its PodDisruptionBudget allows no eviction" if error.status == 429 else error
            return f"pod {key}, as {cause}"
    return f"pod {key} to stop"


async def _change(api: Client, node: Json, patch: Json) -> Json:
    # Taints are one list, so the version guards those that others have just added.
    return await api.patch(kinds.NODE, Key.of(node), bodies.if_unchanged(node, patch))


def stays(metadata: Json) -> bool:
    return (
        "kubernetes.io/config.mirror" in metadata.get("annotations", {})
        or metadata.get("labels", {}).get(names.DRAIN_LABEL) == "skip"
        or any(owner["kind"] == "DaemonSet" for owner in metadata.get("ownerReferences", []))
    )
