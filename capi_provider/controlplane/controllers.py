"""Creates a control plane's controller Machines, on any infrastructure provider."""

import contextlib
import hashlib
import itertools
import json

from capi_provider.controlplane import rollouts
from capi_provider.controlplane.scope import Scope
from capi_provider.controlplane.spares import Spares
from capi_provider.members import Member
from sluice.core import names
from sluice.core.control.reconciling import Problem
from sluice.core.kube.client import Client, Conflict
from sluice.core.resources import base, kinds
from sluice.core.resources.bootstrap import Role, SlurmConfig
from sluice.core.resources.controlplane import SlurmControlPlane
from sluice.core.resources.infrastructure import NO_FREE_HOST
from sluice.core.resources.kinds import Json, Key, Kind

# On a controller Machine: a digest of the settings that only a new Machine can take.
_REVISION = "sluice.dev/controller-revision"


def revision(scope: Scope) -> str:
    spec = scope.plane.spec
    parts = [spec.machine_template.spec.infrastructure_ref, spec.controller, *spec.mounts]
    # Without defaults, so that a release that adds a field replaces no controller.
    fields = [part.model_dump(mode="json", exclude_defaults=True) for part in parts]
    if scope.renewal:
        fields.append({"authority": scope.renewal})
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()[:10]


def is_up_to_date(scope: Scope, member: Member) -> bool:
    return member.annotations.get(_REVISION) == revision(scope)


def are_up_to_date(scope: Scope) -> bool:
    return bool(scope.controllers) and all(is_up_to_date(scope, m) for m in scope.controllers)


def state(scope: Scope, member: Member, spares: Spares) -> rollouts.Controller:
    old = [m for m in scope.controllers if m.provider_id and not m.deleting]
    inherits = bool(old) and spares.would_inherit(member, old[0])
    return rollouts.Controller(
        name=member.key.name,
        provisioned=bool(member.provider_id),
        up_to_date=is_up_to_date(scope, member),
        deleting=member.deleting,
        starved=inherits and member.condition("InfrastructureReady").get("reason") == NO_FREE_HOST,
        unhealthy=member.condition("OwnerRemediated").get("status") == "False",
    )


def selector(cluster: Key) -> str:
    return f"{names.CLUSTER_NAME_LABEL}={cluster.name},{names.CONTROL_PLANE_LABEL}"


async def create(api: Client, scope: Scope) -> str:
    """The name follows from the state, so a retry after a crash finishes the same Machine."""
    plane, cluster = scope.plane, scope.cluster
    taken = {member.key.name for member in scope.controllers}
    candidates = (f"{plane.key.name}-{revision(scope)[:5]}-{n}" for n in itertools.count())
    name = next(item for item in candidates if item not in taken)
    metadata = _metadata(plane, cluster, name) | {"ownerReferences": [plane.reference()]}
    kind, template = await find_template(api, plane)
    setup = {**plane.spec.controller.to_json(), "role": Role.CONTROLLER}
    with contextlib.suppress(Conflict):
        await api.create(kind, _clone(template, metadata))
    with contextlib.suppress(Conflict):
        await api.create(SlurmConfig.KIND, {"metadata": metadata, "spec": setup})
    machine = in_place_fields(plane, cluster, name)
    machine["metadata"]["annotations"][_REVISION] = revision(scope)
    machine["metadata"]["ownerReferences"] = [plane.reference(controller=True)]
    machine["spec"] |= {
        "clusterName": cluster.name,
        "bootstrap": {"configRef": _reference(SlurmConfig.KIND, name)},
        "infrastructureRef": _reference(kind, name),
    }
    await api.create(kinds.MACHINE, machine)
    return name


def in_place_fields(plane: SlurmControlPlane, cluster: Key, name: str) -> Json:
    """Labels, annotations and timeouts reach a Machine without replacing it."""
    deletion = plane.spec.machine_template.spec.deletion
    timeouts = deletion.to_json() if deletion else {}
    spec = {"deletion": timeouts} if timeouts else {}
    return {"metadata": _metadata(plane, cluster, name), "spec": spec}


def _metadata(plane: SlurmControlPlane, cluster: Key, name: str) -> Json:
    wanted = plane.spec.machine_template.metadata or base.TemplateMetadata()
    labels = {
        **(wanted.labels or {}),
        names.CLUSTER_NAME_LABEL: cluster.name,
        names.CONTROL_PLANE_LABEL: "",
        names.CONTROL_PLANE_NAME_LABEL: plane.key.name,
    }
    if watch_filter := plane.metadata.labels.get(names.WATCH_FILTER_LABEL):
        labels[names.WATCH_FILTER_LABEL] = watch_filter
    key = cluster.sibling(name)
    return {**key._asdict(), "labels": labels, "annotations": dict(wanted.annotations or {})}


async def find_template(api: Client, plane: SlurmControlPlane) -> tuple[Kind, Json]:
    """The template, and the kind that it makes, at the version that its CRD names for v1beta2."""
    reference = plane.spec.machine_template.spec.infrastructure_ref
    plural = Kind(reference.api_group, "", reference.kind).plural
    crd = await api.find(kinds.CRD, Key("", f"{plural}.{reference.api_group}"))
    versions = crd["metadata"].get("labels", {}).get(names.CONTRACT_LABEL) if crd else None
    if not versions:
        message = f"No provider with the v1beta2 contract serves {reference.kind}. Install one."
        raise Problem("ProviderMissing", message, retry=10)
    kind = Kind(reference.api_group, versions.split("_")[-1], reference.kind)
    template = await api.find(kind, plane.key.sibling(reference.name))
    if template is None:
        message = f"There is no {reference.kind} {reference.name}. Create it."
        raise Problem("TemplateMissing", message, retry=2)
    return Kind(kind.group, kind.version, kind.name.removesuffix("Template")), template


def _clone(template: Json, metadata: Json) -> Json:
    pattern = template["spec"]["template"]
    inherited = pattern.get("metadata", {})
    group = template["apiVersion"].split("/")[0]
    origin = {
        names.CLONED_FROM_NAME_ANNOTATION: template["metadata"]["name"],
        names.CLONED_FROM_KIND_ANNOTATION: f"{template['kind']}.{group}",
    }
    merged = {
        "labels": inherited.get("labels", {}) | metadata["labels"],
        "annotations": inherited.get("annotations", {}) | metadata["annotations"] | origin,
    }
    return {"metadata": metadata | merged, "spec": pattern.get("spec", {})}


def _reference(kind: Kind, name: str) -> Json:
    return {"apiGroup": kind.group, "kind": kind.name, "name": name}
