"""A shell on a login node, as a stream of bytes. Every way of logging in leads to one."""

import asyncio
import contextlib
import dataclasses
import os
import signal
import socket
from collections.abc import AsyncIterator, Sequence
from typing import Any

from sluice.core import local_lab
from sluice.core.errors import SluiceError

# All that ssh is ever asked to run, so that a forced command can be the same.
COMMAND = "sh"
CHUNK_BYTES = 1 << 18
_MAX_LINE_BYTES = 4 << 20


@dataclasses.dataclass(frozen=True)
class Shell:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    async def pour_into(self, other: "Shell") -> None:
        with contextlib.suppress(OSError):
            while data := await self.reader.read(CHUNK_BYTES):
                other.writer.write(data)
                await other.writer.drain()

    def close(self) -> None:
        self.writer.transport.abort()


async def on(end: socket.socket) -> Shell:
    return Shell(*await asyncio.open_connection(sock=end, limit=_MAX_LINE_BYTES))


def ssh(*, in_lab: bool = False) -> list[str]:
    """The lab's hosts can be reached only from its own network."""
    return ["nsenter", f"--net={local_lab.NETWORK}", "ssh"] if in_lab else ["ssh"]


@contextlib.asynccontextmanager
async def by_ssh(
    argv: Sequence[str], **options: Any
) -> AsyncIterator[tuple[Shell, asyncio.subprocess.Process]]:
    ours, theirs = socket.socketpair()
    with theirs, contextlib.ExitStack() as stack:
        shell = await on(ours)
        stack.callback(shell.close)
        try:
            process = await asyncio.create_subprocess_exec(
                *argv, COMMAND, stdin=theirs.fileno(), stdout=theirs.fileno(), **options
            )
        except OSError as error:
            raise SluiceError(f"Cannot run ssh: {error}. Install OpenSSH's client.") from None
        stack.pop_all()
    try:
        yield shell, process
    finally:
        shell.close()
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if options.get("start_new_session"):
                os.killpg(process.pid, signal.SIGTERM)  # With the ssh of each jump.
            else:
                process.terminate()
        await process.wait()
