"""Labels what one simulation makes in a cluster, and removes it all at the end."""

import contextlib
import dataclasses
import secrets
from collections.abc import AsyncIterator

from sluice.core import names
from sluice.core.errors import SluiceError
from sluice.core.kube.client import ApiError, Client, Conflict, NotFound
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Json, Key, Kind


@dataclasses.dataclass
class Sandbox:
    api: Client
    name: str
    namespace: str
    owners: list[Json] = dataclasses.field(default_factory=list)
    made: dict[Kind, None] = dataclasses.field(default_factory=dict)

    @property
    def selector(self) -> str:
        return f"{names.SIMULATION_LABEL}={self.name}"

    def metadata(self, name: str, labels: Json | None = None) -> Json:
        return {"name": name, "labels": {names.SIMULATION_LABEL: self.name} | (labels or {})}

    async def create(self, kind: Kind, body: Json) -> Json:
        self.made[kind] = None
        place = (
            {"namespace": self.namespace} if kind.namespaced else {"ownerReferences": self.owners}
        )
        return await self.api.create(kind, body | {"metadata": body["metadata"] | place})

    async def pods(self) -> list[Json]:
        return await self.api.items(kinds.POD, self.namespace, labelSelector=self.selector)


@contextlib.asynccontextmanager
async def sandbox(api: Client, namespace: str | None = None) -> AsyncIterator[Sandbox]:
    """Without a namespace it makes one, for pods that never really run. That owns all the rest, so
    that after a crash one deletion is enough."""
    name = f"sluice-sim-{secrets.token_hex(3)}"
    box = Sandbox(api, name, namespace or name)
    try:
        if not namespace:
            made = await api.create(kinds.NAMESPACE, {"metadata": box.metadata(name)})
            uid = made["metadata"]["uid"]
            box.owners = [{"apiVersion": "v1", "kind": "Namespace", "name": name, "uid": uid}]
            with contextlib.suppress(Conflict):  # There may be no controller to make it.
                await box.create(kinds.SERVICE_ACCOUNT, {"metadata": box.metadata("default")})
        yield box
    finally:
        await _remove(box)


async def _remove(box: Sandbox) -> None:
    options = {"gracePeriodSeconds": 0 if box.owners else 1, "propagationPolicy": "Background"}
    try:
        # In reverse, so that Nodes go before the policy that guards them.
        for kind in reversed(box.made):
            with contextlib.suppress(NotFound):
                path, ours = kind.path(box.namespace), {"labelSelector": box.selector}
                await box.api.request("DELETE", path, options, query=ours)
        if box.owners:
            await box.api.delete(kinds.NAMESPACE, Key("", box.name))
    except ApiError as error:
        what = (
            f"namespace {box.name}" if box.owners else f"jobs,pods,configmaps -A -l {box.selector}"
        )
        raise SluiceError(f"{error}\nTo clean up, run `kubectl delete {what}`.") from error
