"""Serves the admission webhooks on the kubelet port, and keeps them registered."""

import asyncio
import base64
import contextlib
import logging
import secrets

from aiohttp import web

from sluice.core import names
from sluice.core.control.runtime import Runtime
from sluice.core.kube.client import ApiError
from sluice.core.kube.reviews import Reviewer
from sluice.core.resources import kinds
from sluice.core.resources.bridges import SlurmBridge
from sluice.core.resources.kinds import Json, Key
from vkubelet.admission import opting, people
from vkubelet.api.certificates import Certificates, Listener

NAME = "namespaces.sluice.dev"
_CHECK_SECONDS, _RETRY_SECONDS = 30, 2
log = logging.getLogger(__name__)


class Webhooks:
    def __init__(self, runtime: Runtime, listener: Listener, certificates: Certificates) -> None:
        self._api, self._reviewer = runtime.api, Reviewer(runtime.api)
        # The API server shows a webhook no credential, so only it is to know the path.
        self.path = f"/admit/{secrets.token_hex(16)}"
        host = f"[{listener.address}]" if ":" in listener.address else listener.address
        self._url, self._certificates = f"https://{host}:{listener.port}{self.path}", certificates
        self._bridges, self._outdated = runtime.store(SlurmBridge.KIND), certificates.changed
        self._bridges.subscribe(self._bridge_changed)

    async def review(self, request: web.Request) -> web.Response:
        review = await request.json()
        asked = review.pop("request")
        if asked["operation"] == "CONNECT":
            response = await people.review(self._api, self._reviewer, asked)
        else:
            response = await opting.review(self._reviewer, asked)
        return web.json_response(review | {"response": response | {"uid": asked["uid"]}})

    async def stay_registered(self) -> None:
        while True:
            self._outdated.clear()
            pause = _CHECK_SECONDS
            try:
                await self._register()
            except ApiError as error:
                log.warning("No namespace can opt in: %s. Apply this release's manifests.", error)
                pause = _RETRY_SECONDS
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._outdated.wait(), pause)

    def _bridge_changed(self, old: Json | None, new: Json | None) -> None:
        if _with_people(old) != _with_people(new):
            self._outdated.set()

    async def _register(self) -> None:
        hooks = {NAME: opting.HOOK}
        if namespaces := sorted(set().union(*map(_with_people, self._bridges.all()))):
            hooks["accounts.sluice.dev"] = people.hook(namespaces)
        authority = base64.b64encode(self._certificates.served.encode()).decode()
        common = {
            "clientConfig": {"url": self._url, "caBundle": authority},
            # Or a namespace's work would land on the kubelets, outside its account and its queue.
            "failurePolicy": "Fail",
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        # So that it goes when Sluice is uninstalled. clusterctl keeps that through an upgrade.
        owner = await self._api.get(kinds.RUNTIME_CLASS, Key("", names.RUNTIME_CLASS))
        owners = [kinds.RUNTIME_CLASS.reference(names.RUNTIME_CLASS, owner["metadata"]["uid"])]
        body = {
            "metadata": {"name": NAME, "ownerReferences": owners},
            "webhooks": [{"name": name, **hook, **common} for name, hook in hooks.items()],
        }
        await self._api.apply(kinds.MUTATING_WEBHOOKS, body)


def _with_people(bridge: Json | None) -> set[str]:
    namespaces = bridge["spec"].get("pods", {}).get("people", ()) if bridge else ()
    return set(filter(names.is_label_text, namespaces))
