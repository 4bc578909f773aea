"""Requests, renews, wakes and releases leases."""

import asyncio
import time
from collections.abc import Awaitable
from typing import Literal

from sluice.core import clock
from sluice.core.errors import SluiceError
from sluice.core.resources import base
from sluice.core.resources.kinds import Json, Key, checked_name
from sluice.core.resources.leases import HostLease, HostLeaseSpec
from sluice.dashboard.routes.calls import Call, Form, parsed
from sluice.leases import keys, requests

# Long enough for a refusal. The lease's row shows what takes longer.
PATIENCE_SECONDS = 5


class Term(Form):
    until: base.Time

    def future(self) -> str:
        try:
            if clock.parse_time(self.until) > time.time():
                return self.until
        except ValueError:
            pass
        raise SluiceError("The end must be a time in the future.")


class NewLease(Term):
    name: str
    type: Literal["VM", "Host"]
    count: int = 1
    flavor: str = ""
    site: str = ""
    user: str
    keys: str


async def request(call: Call) -> Json:
    form = await call.form(NewLease)
    key = Key(checked_name(call.request.match_info["namespace"]), checked_name(form.name))
    try:
        public = keys.parse_all(form.keys)
    except keys.InvalidKey as error:
        raise SluiceError(f"Correct the public key. {error}") from None
    fields = form.model_dump(include={"type", "count", "flavor", "site"}, exclude_defaults=True)
    fields |= {"user": form.user.lower(), "until": form.future(), "sshKeys": public}
    await requests.create(call.api, key, parsed(HostLeaseSpec, fields))
    return await _briefly(requests.granted(call.api, key, 2 * PATIENCE_SECONDS, _silent))


async def renew(call: Call) -> Json:
    until = (await call.form(Term)).future()
    return await _briefly(requests.renew(call.api, call.key, until, 2 * PATIENCE_SECONDS, _silent))


async def wake(call: Call) -> Json:
    return await _briefly(requests.wake(call.api, call.key, 2 * PATIENCE_SECONDS, _silent))


async def release(call: Call) -> Json:
    """With the uid that the visitor saw, so never another lease that has taken its name."""
    await call.api.delete(HostLease.KIND, call.key, uid=call.request.query.get("uid"))
    return {}


async def _briefly(following: Awaitable[HostLease]) -> Json:
    try:
        lease = await asyncio.wait_for(following, PATIENCE_SECONDS)
    except TimeoutError:
        return {"until": None}
    return {"until": lease.status.until}


def _silent(message: str) -> None:
    """The lease's row has the same news."""
