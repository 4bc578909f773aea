"""What is asked of a Site's machine over SSH."""

import dataclasses
import inspect
import time
from collections.abc import Callable

from capi_provider.hosts.power.shells import UNREACHABLE, Shells
from sluice.agent import guest
from sluice.core.kube.client import Client
from sluice.core.remote import ssh
from sluice.core.remote.logins import SshError
from sluice.core.remote.workers import Workers
from sluice.core.resources.hosts import Host
from sluice.core.resources.kinds import Json, Key


class Consoles:
    def __init__(self, api: Client, shells: Shells) -> None:
        self._api = api
        self._shells = shells
        # A login waits there while cloud-init works.
        self._workers = Workers(64)
        self._answering: set[Key] = set()

    def forget(self, key: Key) -> None:
        self._answering.discard(key)

    async def ask(self, host: Host, action: str, *arguments: float) -> Json:
        """`action` is a method of the agent's Guest."""
        reply = await self._visit(host, lambda target: run(target, action, arguments))
        if "error" in reply:
            raise SshError("GuestFailed", f"On the machine, {reply['error']}.")
        return reply

    async def facts(self, host: Host, *, pinned: bool = True) -> Json:
        def check(target: ssh.Target) -> Json:
            return ssh.check(target if pinned else dataclasses.replace(target, host_key=None)).facts

        return await self._visit(host, check)

    async def _visit(self, host: Host, work: Callable[[ssh.Target], Json]) -> Json:
        target = await ssh.Target.of(self._api, host)
        # A knock spares a thread. But sshd holds it against the caller, so it is not repeated.
        if host.key not in self._answering and not await self._shells.answers(host):
            raise SshError(UNREACHABLE, f"Nothing answers at {target.address} port {target.port}.")
        self._answering.add(host.key)
        try:
            return await self._workers.run(work, target)
        except SshError as error:
            if error.reason == UNREACHABLE:
                self.forget(host.key)
            raise


def run(target: ssh.Target, action: str, arguments: tuple[float, ...]) -> Json:
    with ssh.log_in(target) as transport:
        # As late as can be, since a login takes seconds on a slow machine.
        values = [time.time()] if action == "set_clock" else list(arguments)
        source = f"{inspect.getsource(guest)}\nmain({action!r}, {values!r})\n"
        return ssh.run_python(transport, target, source)
