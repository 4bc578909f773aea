"""Keeps a control plane's SlurmBridge, through which this management cluster's pods reach Slurm.

It has no owner, so `clusterctl move` leaves it with its pods, and it serves them to their end. The
new cluster's manager makes another. The bridge shows each management cluster only its own jobs.
"""

import contextlib
import json

from capi_provider.bootstrap import keys
from capi_provider.controlplane import arrivals
from capi_provider.controlplane.scope import Scope
from sluice.core import names
from sluice.core.control.reconciling import Waiting
from sluice.core.control.runtime import Runtime
from sluice.core.kube.client import NotFound
from sluice.core.resources import base, bridges
from sluice.core.resources.bridges import SlurmBridge
from sluice.core.resources.kinds import Json, Key
from slurm_bridge.protocol import wellknown


class _Settings(base.Model):
    """The fields of the spec that an admin sets on the SlurmBridge itself."""

    mirror: bridges.Mirror | None = None
    only_when_selected: bool | None = None


def plane_of(bridge: Json) -> list[Key]:
    name = _plane_name(bridge)
    return [Key.of(bridge).sibling(name)] if name else []


class Publisher:
    def __init__(self, runtime: Runtime) -> None:
        self._api, self._bridges = runtime.api, runtime.store(SlurmBridge.KIND)

    def own(self, scope: Scope) -> Json | None:
        return None if self._is_anothers(scope) else self._bridges.get(scope.cluster)

    def reference(self, scope: Scope) -> Json | None:
        """For its Secret, which must stay and go with it."""
        if self._is_anothers(scope):
            message = (
                f"SlurmBridge {scope.cluster.name} still serves the pods of an earlier Cluster of "
                "this name. Delete those pods once they have ended, or use another name."
            )
            raise Waiting("NameInUse", message, retry=2)
        bridge = self._bridges.get(scope.cluster)
        return bridge and SlurmBridge.KIND.reference(scope.cluster.name, bridge["metadata"]["uid"])

    async def publish(self, scope: Scope) -> None:
        if not scope.ranked:
            return
        spec, bridge = _spec(scope), self._bridges.get(scope.cluster)
        labels = {names.CLUSTER_NAME_LABEL: scope.cluster.name}
        if watch_filter := scope.plane.metadata.labels.get(names.WATCH_FILTER_LABEL):
            labels[names.WATCH_FILTER_LABEL] = watch_filter
        marks = {"labels": labels, "annotations": {names.PLANE_ANNOTATION: scope.plane.key.name}}
        metadata = bridge["metadata"] if bridge else {}
        marked = all(marks[field].items() <= metadata.get(field, {}).items() for field in marks)
        if bridge is None or bridge["spec"] != spec or not marked:
            body = {"metadata": scope.cluster._asdict() | marks, "spec": spec}
            bridge = await self._api.apply(SlurmBridge.KIND, body)
        if bridge["metadata"].get("ownerReferences"):
            patch = {"metadata": {"ownerReferences": None}}
            await self._api.patch(SlurmBridge.KIND, scope.cluster, patch)
        await self._carry_settings(scope, bridge)

    async def close(self, cluster: Key) -> None:
        with contextlib.suppress(NotFound):
            await self._api.annotate(SlurmBridge.KIND, cluster, {names.CLOSING_ANNOTATION: ""})
        await self._api.delete(SlurmBridge.KIND, cluster)

    async def leave(self, plane: Key) -> None:
        """The control plane has gone without closing it, so Slurm and the pods' jobs go on."""
        for bridge in [body for body in self._bridges.all() if plane in plane_of(body)]:
            key = Key.of(bridge)
            await self._api.delete(SlurmBridge.KIND, key, uid=bridge["metadata"]["uid"])
            with contextlib.suppress(NotFound):
                await self._api.annotate(SlurmBridge.KIND, key, {names.PLANE_ANNOTATION: ""})

    def _is_anothers(self, scope: Scope) -> bool:
        """A control plane that is moved back resumes its SlurmBridge. Its machines show that."""
        bridge = self._bridges.get(scope.cluster)
        if bridge is None or _plane_name(bridge) != "":
            return False
        known = {machine["providerID"] for machine in bridge["spec"].get("machines", [])}
        return known.isdisjoint(machine.provider_id for machine in scope.machines)

    async def _carry_settings(self, scope: Scope, bridge: Json) -> None:
        """They are noted on the control plane, and so reach the next management cluster."""
        plane = scope.plane
        noted = plane.metadata.annotations.get(names.BRIDGE_SETTINGS_ANNOTATION)
        if noted and arrivals.has_just_arrived(plane):
            with contextlib.suppress(ValueError):
                patch = {"spec": _Settings.model_validate_json(noted).to_json()}
                await self._api.patch(SlurmBridge.KIND, scope.cluster, patch)
            return
        spec = SlurmBridge.model_validate(bridge).spec
        settings = _Settings(mirror=spec.mirror, only_when_selected=spec.only_when_selected)
        text = json.dumps(found) if (found := settings.to_json()) else None
        if text != noted:
            notes = {names.BRIDGE_SETTINGS_ANNOTATION: text}
            await self._api.annotate(plane.KIND, plane.key, notes)


def _plane_name(bridge: Json) -> str | None:
    name: str | None = bridge["metadata"].get("annotations", {}).get(names.PLANE_ANNOTATION)
    return name


def _spec(scope: Scope) -> Json:
    return bridges.SlurmBridgeSpec(
        endpoints=[base.Endpoint(host=m.address, port=wellknown.PORT) for m in scope.ranked],
        tls_secret_ref=bridges.SecretReference(name=keys.bridge_secret(scope.cluster).name),
        pods=scope.plane.spec.pods,
        machines=[
            bridges.BridgedMachine(name=m.node_name, provider_id=m.provider_id, role=m.role)
            for m in scope.machines
            if m.provisioned and m.held
        ],
    ).to_json()
