"""What is asked of a Site's machine over SSH."""

import asyncio
import concurrent.futures
import dataclasses
import inspect
import time

from capi_provider.agent import guest
from capi_provider.infrastructure import ssh
from capi_provider.power.shells import UNREACHABLE, Shells
from sluice.kube.client import Client
from sluice.resources.hosts import Host
from sluice.resources.kinds import Json
from sluice.ssh import SshError


class Consoles:
    def __init__(self, api: Client, shells: Shells) -> None:
        self._api = api
        self._shells = shells
        # A login waits there while cloud-init works.
        self._threads = concurrent.futures.ThreadPoolExecutor(64, "guests")

    async def ask(self, host: Host, action: str, *arguments: float) -> Json:
        """`action` is a method of the agent's Guest."""
        target = await self._target(host)
        loop = asyncio.get_running_loop()
        reply = await loop.run_in_executor(self._threads, run, target, action, arguments)
        if "error" in reply:
            raise SshError("GuestFailed", f"On the machine, {reply['error']}.")
        return reply

    async def facts(self, host: Host, *, pinned: bool = True) -> Json:
        target = await self._target(host)
        target = target if pinned else dataclasses.replace(target, host_key=None)
        loop = asyncio.get_running_loop()
        return (await loop.run_in_executor(self._threads, ssh.check, target)).facts

    async def _target(self, host: Host) -> ssh.Target:
        if not host.spec.address:
            raise SshError(UNREACHABLE, "It has no address.")
        if not await self._shells.answers(host):
            place = f"{host.spec.address} port {host.spec.port}"
            raise SshError(UNREACHABLE, f"Nothing answers at {place}.")
        return await ssh.Target.of(self._api, host)


def run(target: ssh.Target, action: str, arguments: tuple[float, ...]) -> Json:
    with ssh.log_in(target) as transport:
        # As late as can be, since a login takes seconds on a slow machine.
        values = [time.time()] if action == "set_clock" else list(arguments)
        source = f"{inspect.getsource(guest)}\nmain({action!r}, {values!r})\n"
        return ssh.run_python(transport, target, source)
