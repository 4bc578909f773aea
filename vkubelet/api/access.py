"""Authenticates and authorizes callers of the kubelet port, as a real kubelet does."""

import hashlib
import json
import time
from collections.abc import Sequence

from aiohttp import web

from sluice.kube.client import ApiError, Client
from sluice.resources import kinds
from sluice.resources.kinds import Json, Kind

_VERBS = {"POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}
# Shorter than a kubelet's, so that a change of rights shows soon.
_REMEMBER_SECONDS = 10
_REMEMBERED = 4096


class Guard:
    def __init__(self, api: Client) -> None:
        self._api = api
        self._verdicts: dict[bytes, tuple[float, Json]] = {}

    async def require(
        self, request: web.Request, node: str, subresources: Sequence[str], verb: str = ""
    ) -> None:
        """The caller needs one of the Node's subresources. No name means every Node's."""
        caller = _from_certificate(request) or await self._from_token(request)
        if caller is None:
            raise web.HTTPUnauthorized(text="Unauthorized")
        verb = verb or _VERBS.get(request.method, "get")
        for name in subresources:
            wish = {
                "verb": verb,
                "version": "v1",
                "resource": "nodes",
                "subresource": name,
                "name": node,
            }
            verdict = await self._review(
                kinds.ACCESS_REVIEW, {**caller, "resourceAttributes": wish}
            )
            if verdict.get("allowed"):
                return
        what = f"verb={verb}, resource=nodes, subresource(s)=[{' '.join(subresources)}]"
        raise web.HTTPForbidden(text=f"Forbidden (user={caller['user']}, {what})")

    async def _from_token(self, request: web.Request) -> Json | None:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not token.strip():
            return None
        status = await self._review(kinds.TOKEN_REVIEW, {"token": token.strip()})
        if not status.get("authenticated"):
            return None
        user = status["user"]
        return {
            "user": user["username"],
            **{k: user[k] for k in ("uid", "groups", "extra") if k in user},
        }

    async def _review(self, kind: Kind, spec: Json) -> Json:
        key = hashlib.sha256(json.dumps(spec).encode()).digest()
        expiry, verdict = self._verdicts.get(key, (0, {}))
        if expiry < time.monotonic():
            try:
                verdict = (await self._api.create(kind, {"spec": spec}))["status"]
            except ApiError as error:
                raise web.HTTPInternalServerError(text="Authorization error") from error
            if len(self._verdicts) >= _REMEMBERED:
                self._verdicts.clear()
            self._verdicts[key] = (time.monotonic() + _REMEMBER_SECONDS, verdict)
        return verdict


def _from_certificate(request: web.Request) -> Json | None:
    """TLS has already checked the certificate against the cluster's client authority."""
    certificate = request.transport and request.transport.get_extra_info("peercert")
    fields = [field for group in (certificate or {}).get("subject", ()) for field in group]
    users = [value for name, value in fields if name == "commonName"]
    groups = [value for name, value in fields if name == "organizationName"]
    return {"user": users[0], "groups": [*groups, "system:authenticated"]} if users else None
