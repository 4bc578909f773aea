"""Which buttons to offer. This guards nothing: the API server judges each write itself."""

import asyncio

from sluice.core.resources import kinds
from sluice.core.resources.bridges import SlurmBridge
from sluice.core.resources.hosts import Host
from sluice.core.resources.kinds import Json, Kind, checked_name
from sluice.core.resources.leases import HostLease
from sluice.dashboard.routes.calls import Call

_NEEDS = {
    "move": ("patch", Host.KIND, ""),
    "create": ("create", kinds.CLUSTER, ""),
    "scale": ("patch", kinds.MACHINE_DEPLOYMENT, "scale"),
    "mirror": ("patch", SlurmBridge.KIND, ""),
    "request": ("create", HostLease.KIND, ""),
    "renew": ("patch", HostLease.KIND, ""),
    "release": ("delete", HostLease.KIND, ""),
}


async def of(call: Call) -> Json:
    namespace = checked_name(call.request.query.get("namespace", call.settings.namespace))

    async def allowed(verb: str, kind: Kind, part: str) -> bool:
        target = {"group": kind.group, "resource": kind.plural, "subresource": part}
        asked = {"resourceAttributes": {"verb": verb, "namespace": namespace, **target}}
        review = await call.api.create(kinds.SELF_ACCESS_REVIEW, {"spec": asked})
        return bool(review["status"]["allowed"])

    answers = await asyncio.gather(*(allowed(*need) for need in _NEEDS.values()))
    return dict(zip(_NEEDS, answers, strict=True))
