"""Writes an action into its Host, for the move, power and Site controllers to carry out."""

import secrets

from balancer.live.vacancies import Vacancy
from balancer.model import Action, Verb
from capi_provider.hosts import ordering
from sluice.core import names
from sluice.core.kube.client import Client
from sluice.core.resources.balancers import Balancer
from sluice.core.resources.hosts import Host, Move
from sluice.core.resources.kinds import Json, Key


async def carry_out(api: Client, action: Action, host: Host, balancer: str) -> None:
    """Raises Conflict unless the Host is still as the decision saw it."""
    version = {"resourceVersion": host.metadata.resource_version}
    if action.verb is Verb.DESTROY:
        # With the version, so that a Machine which has just claimed the Host keeps it.
        options = {"preconditions": {"uid": host.metadata.uid, **version}}
        answer = await api.request("DELETE", Host.KIND.path(*host.key), options)
        if answer.get("metadata", {}).get("deletionTimestamp"):
            api.on_write(Host.KIND, answer)
    else:
        change = _change(action, host, balancer)
        await api.patch(Host.KIND, host.key, {"metadata": version, "spec": change})


async def order(api: Client, action: Action, vacancy: Vacancy, balancer: Balancer, id_: str) -> str:
    """Return the new Host's name. One write makes it with its move, so no crash can part them."""
    body = ordering.new_host(vacancy.site, vacancy.flavor, id_)
    body["metadata"]["labels"][names.MADE_BY_LABEL] = balancer.key.name
    body["spec"]["move"] = _move(action, balancer.key.name)
    return Key.of(await api.create(Host.KIND, body)).name


def _change(action: Action, host: Host, balancer: str) -> Json:
    if action.verb is Verb.CANCEL:
        return {"move": None}
    if action.verb in (Verb.POWER_ON, Verb.POWER_OFF, Verb.RESUME, Verb.SUSPEND):
        return host.wish(online=action.verb in (Verb.POWER_ON, Verb.RESUME))
    if action.verb is Verb.MIGRATE:
        return {"instance": {"hypervisor": action.to}}
    return {"move": _move(action, balancer)}


def _move(action: Action, balancer: str) -> Json:
    return Move(id=secrets.token_hex(6), to=action.to, by=balancer, evict=action.evicts).to_json()
