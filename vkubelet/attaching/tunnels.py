"""Starts the bridge in a shell on a login node, and joins it to a local socket for gRPC."""

import asyncio
import contextlib
import hashlib
import tempfile
from collections.abc import AsyncIterator

from sluice.core.control import tasks
from sluice.core.resources.bridges import SshAccess
from sluice.core.resources.kinds import Key
from slurm_bridge import bundle
from slurm_bridge.login import launcher
from slurm_bridge.protocol.client import BridgeError, Client
from vkubelet.attaching import programs
from vkubelet.attaching.shells import Shell


def folder_of(bridge: Key, owner: str) -> str:
    """Not by the uid, so that a SlurmBridge that is made again finds its pods' records."""
    return f"{bridge.namespace}.{bridge.name}.{owner[:8]}"


@contextlib.asynccontextmanager
async def to_bridge(shell: Shell, access: SshAccess, folder: str) -> AsyncIterator[Client]:
    data = await asyncio.to_thread(bundle.build)
    order = {
        "name": folder,
        "python": access.python,
        "size": len(data),
        "sha256": hashlib.sha256(data).hexdigest(),
        "requestsPerMinute": access.requests_per_minute,
        "squeueSeconds": access.squeue_seconds,
        "cluster": access.cluster,
        "backend": access.backend.model_dump(exclude_none=True) if access.backend else {},
    }
    answer = await programs.start(shell, access.python, access.modules or (), launcher, order)
    if answer.get("status") == "wanted":
        answer = await programs.ask(shell, data)
    if answer.get("status") == "failed":
        raise BridgeError(f"The bridge cannot start on the login node: {answer.get('error')}")

    async def join(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        server.close()  # The bridge has only this one connection.
        with contextlib.closing(Shell(reader, writer)) as local:
            await tasks.first_of(local.pour_into(shell), shell.pour_into(local))

    with tempfile.TemporaryDirectory() as private:
        server = await asyncio.start_unix_server(join, f"{private}/socket")
        client = Client(str(answer.get("host")), None, f"{private}/socket")
        try:
            yield client
        finally:
            server.close()
            await client.close()
