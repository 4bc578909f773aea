"""Asks the API server who a caller is, and what it may do."""

import hashlib
import json
import time

from aiohttp import web

from sluice.core.kube.client import ApiError, Client
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Json, Kind

# Shorter than a kubelet's, so that a change of rights shows soon.
_REMEMBER_SECONDS = 10
_REMEMBERED = 4096


def caller_of(user: Json) -> Json:
    more: Json = {field: user[field] for field in ("uid", "groups", "extra") if field in user}
    return {"user": user["username"], **more}


class Reviewer:
    def __init__(self, api: Client) -> None:
        self._api = api
        self._verdicts: dict[bytes, tuple[float, Json]] = {}

    async def bearer(self, request: web.Request) -> Json:
        """Whose token the request has."""
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "bearer" and token.strip():
            status = await self._review(kinds.TOKEN_REVIEW, {"token": token.strip()})
            if status.get("authenticated"):
                return caller_of(status["user"])
        raise web.HTTPUnauthorized(text="Unauthorized")

    async def allows(self, caller: Json, wish: Json) -> bool:
        return bool((await self._review(kinds.ACCESS_REVIEW, caller | wish)).get("allowed"))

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
