"""Authenticates and authorizes callers of the kubelet port, as a real kubelet does."""

from aiohttp import web

from sluice.kube.client import Client
from sluice.resources import kinds
from sluice.resources.kinds import Json


async def require(api: Client, request: web.Request, node: str) -> None:
    """The caller needs `get` on the Node's proxy subresource."""
    caller = _from_certificate(request) or await _from_token(api, request)
    if caller is None:
        raise web.HTTPUnauthorized(text="Present a client certificate or a bearer token.")
    attributes = {"verb": "get", "resource": "nodes", "subresource": "proxy", "name": node}
    review = {"spec": {**caller, "resourceAttributes": attributes}}
    if not (await api.create(kinds.ACCESS_REVIEW, review))["status"].get("allowed"):
        raise web.HTTPForbidden(text=f"User {caller['user']} may not get nodes/proxy.")


def _from_certificate(request: web.Request) -> Json | None:
    """TLS has already checked the certificate against the cluster's client authority."""
    certificate = request.transport and request.transport.get_extra_info("peercert")
    fields = [field for group in (certificate or {}).get("subject", ()) for field in group]
    users = [value for name, value in fields if name == "commonName"]
    groups = [value for name, value in fields if name == "organizationName"]
    return {"user": users[0], "groups": [*groups, "system:authenticated"]} if users else None


async def _from_token(api: Client, request: web.Request) -> Json | None:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not token.strip():
        return None
    status = (await api.create(kinds.TOKEN_REVIEW, {"spec": {"token": token.strip()}}))["status"]
    if not status.get("authenticated"):
        return None
    user = status["user"]
    return {
        "user": user["username"],
        **{k: user[k] for k in ("uid", "groups", "extra") if k in user},
    }
