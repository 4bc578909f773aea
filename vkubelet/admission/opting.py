"""Gives the RuntimeClass to the new pods of a namespace that has opted in."""

import asyncio
import base64
import json

from sluice.core import names
from sluice.core.kube.reviews import Reviewer
from sluice.core.resources.kinds import Json

_SYSTEM_NAMESPACES = ["kube-system", "sluice-system"]
_IS_UNPLACED = (
    "!has(object.spec.runtimeClassName) && !has(object.spec.nodeName) && "
    "!object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'DaemonSet')"
)
# Each with its API group. Whoever may make one of these makes pods.
_WORKLOADS = {"pods": "", "jobs": "batch", "deployments": "apps", "statefulsets": "apps"}
_STAYS = (
    "It stays off Slurm, as its service account may make pods, as an operator's does. "
    f"The label {names.OPT_IN_LABEL}=true would send it there."
)
_OTHERS = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": _SYSTEM_NAMESPACES}
_WILLING = {"key": names.OPT_IN_LABEL, "operator": "NotIn", "values": ["false"]}
HOOK = {
    "rules": [
        {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}
    ],
    "namespaceSelector": {
        "matchLabels": {names.OPT_IN_LABEL: "true"},
        "matchExpressions": [_OTHERS],
    },
    "objectSelector": {"matchExpressions": [_WILLING]},
    "matchConditions": [{"name": "unplaced", "expression": _IS_UNPLACED}],
}


async def review(reviewer: Reviewer, request: Json) -> Json:
    pod = request["object"]
    change = {"path": "/spec/runtimeClassName", "value": names.RUNTIME_CLASS}
    if await _is_operator(reviewer, pod, request["namespace"]):
        notes = pod["metadata"].get("annotations", {}) | {names.STAYS_ANNOTATION: _STAYS}
        change = {"path": "/metadata/annotations", "value": notes}
    patch = base64.b64encode(json.dumps([{"op": "add", **change}]).encode()).decode()
    return {"allowed": True, "patchType": "JSONPatch", "patch": patch}


async def _is_operator(reviewer: Reviewer, pod: Json, namespace: str) -> bool:
    """One that waited in Slurm's queue, or met its time limit, would stall all its work."""
    metadata = pod["metadata"]
    owners = {owner["kind"] for owner in metadata.get("ownerReferences", ())}
    insists = metadata.get("labels", {}).get(names.OPT_IN_LABEL) == "true"
    if insists or not owners & {"ReplicaSet", "StatefulSet"}:
        return False
    caller = {
        "user": f"system:serviceaccount:{namespace}:{pod['spec'].get('serviceAccountName')}",
        "groups": ["system:serviceaccounts", f"system:serviceaccounts:{namespace}"],
    }
    wishes = (
        {"namespace": namespace, "verb": "create", "group": group, "resource": resource}
        for resource, group in _WORKLOADS.items()
    )
    asked = (reviewer.allows(caller, {"resourceAttributes": wish}) for wish in wishes)
    return any(await asyncio.gather(*asked))
