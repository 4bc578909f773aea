"""The webhook that gives the RuntimeClass to the new pods of a namespace that has opted in."""

import asyncio
import base64
import contextlib
import json
import logging
import secrets

from aiohttp import web

from sluice.core import names
from sluice.core.kube.client import ApiError, Client
from sluice.core.kube.reviews import Reviewer
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Json, Key
from vkubelet.api.certificates import Certificates, Listener

NAME = "namespaces.sluice.dev"
_CHECK_SECONDS, _RETRY_SECONDS = 30, 2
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
log = logging.getLogger(__name__)


class Webhook:
    def __init__(self, api: Client) -> None:
        self._api, self._reviewer = api, Reviewer(api)
        # The API server shows a webhook no credential, so only it is to know the path.
        self.path = f"/admit/{secrets.token_hex(16)}"

    async def review(self, request: web.Request) -> web.Response:
        review = await request.json()
        pod = review["request"]["object"]
        change = {"path": "/spec/runtimeClassName", "value": names.RUNTIME_CLASS}
        if await self._is_operator(pod, review["request"]["namespace"]):
            notes = pod["metadata"].get("annotations", {}) | {names.STAYS_ANNOTATION: _STAYS}
            change = {"path": "/metadata/annotations", "value": notes}
        patch = base64.b64encode(json.dumps([{"op": "add", **change}]).encode()).decode()
        response = {"uid": review.pop("request")["uid"], "allowed": True}
        return web.json_response(
            review | {"response": response | {"patchType": "JSONPatch", "patch": patch}}
        )

    async def stay_registered(self, listener: Listener, certificates: Certificates) -> None:
        host = f"[{listener.address}]" if ":" in listener.address else listener.address
        while True:
            certificates.changed.clear()
            pause = _CHECK_SECONDS
            try:
                await self._register(f"https://{host}:{listener.port}", certificates.served)
            except ApiError as error:
                log.warning("No namespace can opt in: %s. Apply this release's manifests.", error)
                pause = _RETRY_SECONDS
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(certificates.changed.wait(), pause)

    async def _register(self, server: str, certificate: str) -> None:
        # So that it goes when Sluice is uninstalled.
        owner = await self._api.get(kinds.RUNTIME_CLASS, Key("", names.RUNTIME_CLASS))
        owners = [kinds.RUNTIME_CLASS.reference(names.RUNTIME_CLASS, owner["metadata"]["uid"])]
        others = {"key": "kubernetes.io/metadata.name", "values": _SYSTEM_NAMESPACES}
        stays = {"key": names.OPT_IN_LABEL, "operator": "NotIn", "values": ["false"]}
        pods = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
        hook = {
            "name": NAME,
            "clientConfig": {
                "url": server + self.path,
                "caBundle": base64.b64encode(certificate.encode()).decode(),
            },
            "rules": [pods | {"operations": ["CREATE"]}],
            "namespaceSelector": {
                "matchLabels": {names.OPT_IN_LABEL: "true"},
                "matchExpressions": [others | {"operator": "NotIn"}],
            },
            "objectSelector": {"matchExpressions": [stays]},
            "matchConditions": [{"name": "unplaced", "expression": _IS_UNPLACED}],
            # Or a namespace's work would land on the kubelets, outside its account and its queue.
            "failurePolicy": "Fail",
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        body = {"metadata": {"name": NAME, "ownerReferences": owners}, "webhooks": [hook]}
        await self._api.apply(kinds.MUTATING_WEBHOOKS, body)

    async def _is_operator(self, pod: Json, namespace: str) -> bool:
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
        asked = (self._reviewer.allows(caller, {"resourceAttributes": wish}) for wish in wishes)
        return any(await asyncio.gather(*asked))
