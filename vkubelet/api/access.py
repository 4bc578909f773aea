"""Authenticates and authorizes callers of the kubelet port, as a real kubelet does."""

from collections.abc import Sequence

from aiohttp import web

from sluice.core.kube.reviews import Reviewer
from sluice.core.resources.kinds import Json

_VERBS = {"POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}


async def require(
    reviewer: Reviewer, request: web.Request, node: str, subresources: Sequence[str], verb: str = ""
) -> None:
    """The caller needs one of the Node's subresources. No name means every Node's."""
    caller = _from_certificate(request) or await reviewer.bearer(request)
    verb = verb or _VERBS.get(request.method, "get")
    target = {"verb": verb, "version": "v1", "resource": "nodes", "name": node}
    for name in subresources:
        attributes = {**target, "subresource": name}
        if await reviewer.allows(caller, {"resourceAttributes": attributes}):
            return
    what = f"verb={verb}, resource=nodes, subresource(s)=[{' '.join(subresources)}]"
    raise web.HTTPForbidden(text=f"Forbidden (user={caller['user']}, {what})")


def _from_certificate(request: web.Request) -> Json | None:
    """TLS has already checked the certificate against the cluster's client authority."""
    certificate = request.transport and request.transport.get_extra_info("peercert")
    fields = [field for group in (certificate or {}).get("subject", ()) for field in group]
    users = [value for name, value in fields if name == "commonName"]
    groups = [value for name, value in fields if name == "organizationName"]
    return {"user": users[0], "groups": [*groups, "system:authenticated"]} if users else None
