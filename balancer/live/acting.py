"""Writes an action into its Host, for the move, power and Site controllers to carry out."""

import secrets

from balancer.model import Action, Verb
from sluice.core.kube.client import Client
from sluice.core.resources.hosts import Host, Move
from sluice.core.resources.kinds import Json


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


def _change(action: Action, host: Host, balancer: str) -> Json:
    if action.verb is Verb.CANCEL:
        return {"move": None}
    if action.verb in (Verb.POWER_ON, Verb.POWER_OFF, Verb.RESUME, Verb.SUSPEND):
        return host.wish(online=action.verb in (Verb.POWER_ON, Verb.RESUME))
    if action.verb is Verb.MIGRATE:
        return {"instance": {"hypervisor": action.to}}
    return {"move": move_for(action, balancer)}


def move_for(action: Action, balancer: str) -> Json:
    return Move(id=secrets.token_hex(6), to=action.to, by=balancer, evict=action.evicts).to_json()
