"""Publishes the lab's API server on a loopback port: the only way in from outside."""

import asyncio
import contextlib
import functools
import pathlib
import socket
import sys

from sluice.lab import layout, network
from slurm_bridge.runner import linux


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError), contextlib.closing(writer):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()


async def forward(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, port: int = layout.API_PORT
) -> None:
    with contextlib.suppress(OSError), contextlib.closing(writer):
        # asyncio does this only for sockets that it has made. Else many a reply waits for 40 ms.
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        answers, requests = await asyncio.open_connection(layout.ADDRESS, port)
        await asyncio.gather(_copy(reader, requests), _copy(answers, writer))


async def _serve(port_file: pathlib.Path, target: int) -> None:
    port = int(port_file.read_text()) if port_file.exists() else 0
    listener = socket.create_server(("127.0.0.1", port))
    # This moves the calling thread. Sockets that are open already stay where they were made.
    with network.path().open() as namespace:
        linux.join(namespace.fileno())
    server = await asyncio.start_server(functools.partial(forward, port=target), sock=listener)
    draft = port_file.with_suffix(".new")
    draft.write_text(str(listener.getsockname()[1]))
    draft.rename(port_file)
    await server.serve_forever()


if __name__ == "__main__":
    file, *port = sys.argv[1:]
    asyncio.run(_serve(pathlib.Path(file), int(port[0]) if port else layout.API_PORT))
