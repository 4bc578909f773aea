"""Writes virtual Nodes to the API, changing only Sluice's own fields, and renews their Leases."""

import asyncio
import logging

from kubernetes.utils import parse_quantity

from sluice.core import clock, names
from sluice.core.control.reconciling import Problem, without_finalizer
from sluice.core.control.runtime import Runtime
from sluice.core.kube.client import ApiError
from sluice.core.resources import bodies, kinds
from sluice.core.resources.kinds import Json, Key
from vkubelet.mapping import partitions
from vkubelet.nodes import conditions, virtual
from vkubelet.nodes.shards import Shard

_LEASE_SECONDS = 40
_RENEW_SECONDS = 10
# Such pods will get no job, so a Node need not stay for them.
_HOPELESS = ("SubmitRefused", partitions.NOT_FOR_SLURM[0])
log = logging.getLogger(__name__)


class NodeWriter:
    def __init__(self, runtime: Runtime, address: str, port: int) -> None:
        self._api = runtime.api
        self._store = runtime.store(kinds.NODE)
        self._pods = runtime.store(kinds.POD)
        self._shard = Shard(runtime)
        self._kubelet = {
            "addresses": [{"type": "InternalIP", "address": address}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
        }

    def owned_by(self, bridge: Key) -> list[Json]:
        return [node for node in self._store.all() if virtual.bridge_of(node) == bridge]

    async def sync(self, bridge: Key, wanted: list[virtual.VirtualNode]) -> None:
        by_name = {node.name: node for node in wanted}
        for body in self.owned_by(bridge):
            node = by_name.get(body["metadata"]["name"])
            # A providerID cannot change, so a host's next claim gets a new Node.
            current = body["spec"].get("providerID")
            outdated = node is None or (current and node.provider_id not in ("", current))
            if node is None and wanted and self._has_pods(body):
                await self._close(body, wanted[0])
            elif outdated or "deletionTimestamp" in body["metadata"]:
                await self._delete(body)
        taken = []
        for node in wanted:
            existing = self._store.get(Key("", node.name))
            if existing is None:
                await self._create(node)
            elif virtual.bridge_of(existing) == bridge:
                await self._update(existing, node)
            else:
                taken.append(node.name)
        if taken:
            message = f"Node {taken[0]} exists and is not this bridge's. Rename one of the two."
            raise Problem("NodeNameTaken", message, retry=30)

    async def mark_unreachable(self, bridge: Key, outage: str) -> None:
        for body in self.owned_by(bridge):
            await self._update_status(body, {}, [virtual.reachability(outage)])

    async def renew_leases(self) -> None:
        while True:
            pause = asyncio.create_task(asyncio.sleep(_RENEW_SECONDS))
            ours = (node for node in self._store.all() if self._shard.has(virtual.bridge_of(node)))
            try:
                await asyncio.gather(*map(self._renew, ours))
            except ApiError as error:
                log.warning("Could not renew the Nodes' Leases: %s", error)
            await pause

    async def _create(self, node: virtual.VirtualNode) -> None:
        status = {
            **self._kubelet,
            "capacity": node.capacity,
            "allocatable": node.allocatable,
            "conditions": conditions.changed([], node.conditions),
            # No kubeletVersion: one that differs from the Machine's makes it out of date.
            "nodeInfo": {"operatingSystem": "linux", **node.info},
        }
        spec = {"taints": node.taints, "providerID": node.provider_id}
        metadata = {"name": node.name, "finalizers": _finalizers(node), **_metadata(node)}
        body = {"metadata": metadata, "spec": spec, "status": status}
        await self._renew(await self._api.create(kinds.NODE, body))

    def _has_pods(self, body: Json) -> bool:
        """One that shows no job yet may have one, or be waiting for its image or its gang."""
        return virtual.partition_of(body) is not None and any(
            pod["spec"].get("nodeName") == body["metadata"]["name"]
            and pod["status"].get("phase") not in ("Succeeded", "Failed")
            and bodies.condition(pod, names.SUBMITTED_CONDITION).get("reason") not in _HOPELESS
            for pod in self._pods.all()
        )

    async def _close(self, body: Json, sibling: virtual.VirtualNode) -> None:
        """Kubernetes deletes the pods of a Node that has gone, and that would end their jobs."""
        taints = body["spec"].get("taints", [])
        if virtual.CLOSED not in taints:
            patch = bodies.if_unchanged(body, {"spec": {"taints": [*taints, virtual.CLOSED]}})
            await self._api.patch(kinds.NODE, Key.of(body), patch)
        # After a restart, the Node may be marked as lost, and have the former address.
        ready = conditions.condition("Ready", True, "PartitionGone", "It stays for its pods.")
        shared = [item for item in sibling.conditions if item["type"] != "Ready"]
        await self._update_status(body, {}, [ready, *shared])

    async def _delete(self, body: Json) -> None:
        metadata = body["metadata"]
        if names.FINALIZER in metadata.get("finalizers", []):
            patch = bodies.if_unchanged(body, without_finalizer(metadata["finalizers"]))
            await self._api.patch(kinds.NODE, Key.of(body), patch)
        await self._api.delete(kinds.NODE, Key.of(body), uid=metadata["uid"])

    async def _update(self, body: Json, node: virtual.VirtualNode) -> None:
        metadata, spec = body["metadata"], body["spec"]
        old = spec.get("taints", [])
        own = [taint for taint in old if taint["key"] in virtual.OWN_TAINTS]
        wanted = _metadata(node)
        labelled = all(wanted[f].items() <= metadata.get(f, {}).items() for f in wanted)
        prefixes = virtual.PARTITION_PREFIXES if virtual.partition_of(body) is not None else ()
        ours = (key for key in metadata["labels"] if key.startswith(prefixes))
        if stale := dict.fromkeys(key for key in ours if key not in node.labels):
            labelled, wanted["labels"] = False, stale | node.labels
        held = metadata.get("finalizers", [])
        if "deletionTimestamp" not in metadata and not set(_finalizers(node)) <= set(held):
            labelled, wanted["finalizers"] = False, [*held, *_finalizers(node)]
        identified = spec.get("providerID") or not node.provider_id
        if not (labelled and identified and own == node.taints):
            taints = [*node.taints, *(taint for taint in old if taint not in own)]
            changes = {"taints": taints, "providerID": spec.get("providerID", node.provider_id)}
            # Taints are one list, so the version guards those that others have just added.
            patch = bodies.if_unchanged(body, {"metadata": wanted, "spec": changes})
            body = await self._api.patch(kinds.NODE, Key.of(body), patch)
        fields: Json = {}
        for field, amounts in (("capacity", node.capacity), ("allocatable", node.allocatable)):
            current = body["status"].get(field, {})
            if _amounts(current) != _amounts(amounts):
                # A null removes a resource that the Node no longer has.
                fields[field] = dict.fromkeys(current) | amounts
        info = body["status"].get("nodeInfo", {})
        if news := {name: v for name, v in node.info.items() if v and info.get(name) != v}:
            fields["nodeInfo"] = news
        await self._update_status(body, fields, node.conditions)

    async def _update_status(self, body: Json, fields: Json, wanted: list[Json]) -> None:
        status = body["status"]
        if moved := {name: v for name, v in self._kubelet.items() if status.get(name) != v}:
            await self._api.patch(kinds.NODE, Key.of(body), {"status": moved}, subresource="status")
        changed = conditions.changed(status.get("conditions", []), wanted)
        if fields or changed:
            patch = {"status": {**fields, "conditions": changed}}
            await self._api.patch(
                kinds.NODE, Key.of(body), patch, subresource="status", strategic=True
            )

    async def _renew(self, node: Json) -> None:
        name = node["metadata"]["name"]
        owner = kinds.NODE.reference(name, node["metadata"]["uid"])
        lease = {
            "metadata": {"name": name, "namespace": "kube-node-lease", "ownerReferences": [owner]},
            "spec": {
                "holderIdentity": name,
                "leaseDurationSeconds": _LEASE_SECONDS,
                "renewTime": clock.now_micro(),
            },
        }
        await self._api.apply(kinds.LEASE, lease)


def _metadata(node: virtual.VirtualNode) -> Json:
    return {"labels": node.labels, "annotations": node.annotations}


def _finalizers(node: virtual.VirtualNode) -> list[str]:
    """A cloud's controller deletes a silent Node that is not its own, and its pods go too."""
    takes_pods = node.labels[names.NODE_ROLE_LABEL] == names.PARTITION_ROLE
    return [names.FINALIZER] if takes_pods else []


def _amounts(resources: dict[str, str]) -> Json:
    """The API server respells quantities: 1024Mi comes back as 1Gi."""
    return {name: parse_quantity(value) for name, value in resources.items()}
