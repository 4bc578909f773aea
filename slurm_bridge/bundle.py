"""Builds the bridge's bundle from this installation, and delivers it to a controller.

The bundle is pure Python, so one serves every Python release and processor. That is why the
server uses grpclib: grpcio's wheels would have to match each host. Its libraries must run on
Python 3.9, so they are packed when Sluice's wheel is built, and are not this installation's.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import hashlib
import importlib.metadata
import json
import ssl
import tempfile
import zipfile

from slurm_bridge import archives
from slurm_bridge.protocol import wellknown
from slurm_bridge.protocol.client import BridgeError, Identity

_DELIVERY_SECONDS = 60
_CONNECT_SECONDS = 5


@functools.cache
def build() -> bytes:
    installed = importlib.metadata.files("cluster-api-provider-sluice") or ()
    (packed,) = (file for file in installed if file.name == "bridge-libraries.zip")
    with zipfile.ZipFile(packed.locate()) as archive:
        libraries = {name: archive.read(name) for name in archive.namelist()}
    return archives.pack(
        ["slurm_bridge"], "slurm_bridge.server.main", {"google/__init__.py": b"", **libraries}
    )


async def deliver(host: str, identity: Identity, port: int = wellknown.INSTALLER_PORT) -> bool:
    """Make the host run this bundle. Return whether it had another, or none."""
    try:
        connecting = asyncio.open_connection(
            host, port, ssl=_context(identity), server_hostname=wellknown.SERVER_NAME
        )
        reader, writer = await asyncio.wait_for(connecting, _CONNECT_SECONDS)
        with contextlib.closing(writer):
            return await asyncio.wait_for(_offer(reader, writer, build()), _DELIVERY_SECONDS)
    except (OSError, asyncio.TimeoutError, ValueError) as error:
        cause = "it closed the connection" if isinstance(error, ValueError) else str(error)
        raise BridgeError(
            f"The bridge's installer at {host}:{port} does not answer: {cause or 'timed out'}"
        ) from error


async def _offer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, data: bytes) -> bool:
    offer = {"version": 1, "sha256": hashlib.sha256(data).hexdigest(), "size": len(data)}
    writer.write(json.dumps(offer).encode() + b"\n")
    answer = json.loads(await reader.readline())
    wanted = answer.get("status") == "wanted"
    if wanted:
        writer.write(data)
        answer = json.loads(await reader.readline())
    if answer.get("status") != "installed":
        raise BridgeError(f"The bridge could not be installed: {answer.get('error')}")
    return bool(wanted)


def _context(identity: Identity) -> ssl.SSLContext:
    context = ssl.create_default_context(cadata=identity.ca.decode())
    with tempfile.NamedTemporaryFile() as file:
        file.write(identity.certificate + identity.key)
        file.flush()
        context.load_cert_chain(file.name)
    return context
