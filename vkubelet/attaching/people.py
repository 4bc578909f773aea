"""A person's login: their own ssh, with its prompts on their terminal.

They log in once. Every later shell goes through that connection, by OpenSSH's own sharing.
"""

import asyncio
import contextlib
import tempfile
from collections.abc import AsyncIterator

from sluice.core.errors import SluiceError
from vkubelet.attaching import programs, shells
from vkubelet.attaching.destinations import Destination

# Only between two shells is there none. So a connection outlives a killed command by this long.
_PERSIST_SECONDS = 60
_ALIVE_SECONDS = 15
_PLAIN = ("-T", "-a", "-x", "-oRemoteCommand=none", "-oClearAllForwardings=yes")
# Or Ctrl-C would end a ProxyCommand, and so the connection, before the cleaning up.
_DEAF = ("sh", "-c", 'trap "" INT; exec "$@"', "sh")


class Lapsed(SluiceError):
    pass


class Connection:
    def __init__(self, socket: str, destination: Destination) -> None:
        # Without the shared connection, ssh would make another, and ask for another code.
        self._ssh = ["ssh", "-F/dev/null", "-S", socket, "-oProxyCommand=false"]
        self._host = destination.words[-2:]

    @contextlib.asynccontextmanager
    async def shell(self) -> AsyncIterator[shells.Shell]:
        if not await self.control("check"):
            raise Lapsed("The login has ended")
        # Apart from the terminal, so that Ctrl-C leaves it there for the cleaning up.
        async with shells.by_ssh([*self._ssh, *self._host], start_new_session=True) as (opened, _):
            yield opened

    async def control(self, order: str) -> bool:
        quiet = asyncio.subprocess.DEVNULL
        process = await asyncio.create_subprocess_exec(
            *self._ssh, "-O", order, *self._host, stdin=quiet, stderr=quiet, start_new_session=True
        )
        return await process.wait() == 0


@contextlib.asynccontextmanager
async def log_in(destination: Destination, *, in_lab: bool) -> AsyncIterator[Connection]:
    """A connection that the person's configuration shares is used, and is left open."""
    # Not $TMPDIR, which on macOS leaves no room for the name of a socket.
    with tempfile.TemporaryDirectory(prefix="sluice-", dir="/tmp") as folder:
        shared = destination.setting("controlpath").replace("%", "%%")
        connection = Connection(socket := shared or f"{folder}/ssh", destination)
        sharing = ["-S", socket, "-oControlMaster=auto"]
        # The person's own time is for their own socket. Ours could end early by it, or never.
        if not (shared and destination.setting("controlpersist")):
            sharing.append(f"-oControlPersist={_PERSIST_SECONDS}")
        if not destination.setting("serveraliveinterval"):
            sharing.append(f"-oServerAliveInterval={_ALIVE_SECONDS}")
        argv = [*_DEAF, *shells.ssh(in_lab=in_lab), *_PLAIN, *sharing, *destination.words]
        try:
            async with shells.by_ssh(argv) as (first, _):
                try:
                    await programs.greet(first, seconds=None)
                except programs.NoAnswer:
                    message = f"ssh could not log in to {destination.login} and run `sh` there."
                    raise SluiceError(message) from None
            yield connection
        finally:
            if not shared:
                await connection.control("exit")
