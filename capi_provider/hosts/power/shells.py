"""A Host as SSH shows it, and what is asked of it that way."""

import asyncio
import contextlib
import dataclasses

from capi_provider.hosts.playbooks import Agents
from sluice.core.kube.client import Client
from sluice.core.remote import ssh
from sluice.core.remote.logins import SshError
from sluice.core.remote.workers import Workers
from sluice.core.resources.hosts import Host
from sluice.core.resources.kinds import Json

UNREACHABLE = "Unreachable"
_KNOCK_SECONDS = 2


@dataclasses.dataclass(frozen=True)
class Presence:
    # Nothing answers. A machine that only refuses the login is not dark.
    dark: bool
    # None unless the login worked.
    boot: str | None = None
    # The claim that it has on record.
    claim: str | None = None
    runs_scheduler: bool = False
    # Processes of Slurm jobs run on it, whatever slurmctld believes.
    jobs: bool = False

    @property
    def free(self) -> bool:
        return self.boot is not None and not (self.claim or self.runs_scheduler or self.jobs)


class Shells:
    def __init__(self, api: Client, agents: Agents) -> None:
        self._api = api
        self._agents = agents
        self._workers = Workers(16)

    async def look(self, host: Host) -> Presence:
        if not await self.answers(host):
            return Presence(dark=True)
        try:
            target = await ssh.Target.of(self._api, host)
            facts = (await self._workers.run(ssh.check, target)).facts
        except SshError as error:
            return Presence(dark=error.reason == UNREACHABLE)
        running = bool(facts["schedulers"])
        return Presence(False, facts["bootID"], facts["claimID"], running, facts["jobs"])

    async def run(self, host: Host, source: str) -> Json:
        return await self._workers.run(ssh.run, await ssh.Target.of(self._api, host), source)

    async def answers(self, host: Host) -> bool:
        """A rack of dark machines must not tie up the threads that logins need."""
        with contextlib.suppress(OSError, ValueError):
            async with asyncio.timeout(_KNOCK_SECONDS):
                _, writer = await asyncio.open_connection(host.spec.address, host.spec.port)
            writer.close()
            return True
        return False

    async def ask(self, host: Host, request: Json) -> str:
        """Return the host's reason for refusing, if it does."""
        reply = await self._agents.ask(await ssh.Target.of(self._api, host), request)
        return str(reply["error"]).strip()
