"""Asks the agent over plain SSH. Ansible would take a second for each of many small changes."""

from sluice.core.kube.client import Client
from sluice.core.remote import agents, ssh
from sluice.core.remote.logins import SshError
from sluice.core.remote.workers import Workers
from sluice.core.resources.hosts import Host
from sluice.core.resources.kinds import Json


class Sender:
    def __init__(self, api: Client) -> None:
        self._api = api
        self._workers = Workers(64)

    async def ask(self, host: Host, request: Json) -> Json:
        """A reply with `reason` and `message` tells of a failure."""
        try:
            target = await ssh.Target.of(self._api, host)
            if target.host_key is None:
                raise SshError("Connecting", "The Host's key is not pinned yet.")
            return await self._workers.run(agents.ask, target, request)
        except SshError as error:
            return {"reason": error.reason, "message": str(error)}
