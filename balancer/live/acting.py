"""Writes an action into its Host, for the move and power controllers to carry out."""

import secrets

from balancer.model import Action, Verb
from sluice.kube.client import Client
from sluice.resources.hosts import Host, Move
from sluice.resources.kinds import Json


async def carry_out(api: Client, action: Action, host: Host, balancer: str) -> None:
    """Raises Conflict unless the Host is still as the decision saw it."""
    version = {"resourceVersion": host.metadata.resource_version}
    await api.patch(Host.KIND, host.key, {"metadata": version, "spec": _change(action, balancer)})


def _change(action: Action, balancer: str) -> Json:
    if action.verb is Verb.CANCEL:
        return {"move": None}
    if action.verb in (Verb.POWER_ON, Verb.POWER_OFF):
        return {"power": {"online": action.verb is Verb.POWER_ON}}
    move = Move(id=secrets.token_hex(6), to=action.to, by=balancer, evict=action.evicts)
    return {"move": move.to_json()}
