"""Carries a shell from a person's machine to the virtual kubelet, through the API server.

It goes by a WebSocket to the proxy of one of the SlurmBridge's Nodes. The caller shows a token,
whose hash is on the SlurmBridge, so only those who may change that can give it a session.
"""

import asyncio
import collections
import contextlib
import hashlib
import re
import secrets
import socket
from collections.abc import AsyncIterator

import aiohttp
from aiohttp import web

from sluice.core import names
from sluice.core.control import tasks
from sluice.core.errors import SluiceError
from sluice.core.kube.client import ApiError, Client
from sluice.core.resources import kinds
from sluice.core.resources.bridges import SlurmBridge
from sluice.core.resources.kinds import Json, Key
from vkubelet.attaching import shells
from vkubelet.attaching.shells import Shell

PATH = "/sessions/{namespace}/{name}"
_TOKEN_HEADER = "X-Sluice-Session"
_HEARTBEAT_SECONDS = 20


def digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def admits(bridge: Json, token: str) -> bool:
    known = bridge["metadata"].get("annotations", {}).get(names.SESSION_ANNOTATION, "")
    carried = "person" in bridge["spec"].get("ssh", {})
    return carried and secrets.compare_digest(known.encode(), digest(token).encode())


class Arrivals:
    """The shells that people have brought. A SlurmBridge's latest takes the place of any other."""

    def __init__(self) -> None:
        self._latest: dict[Key, Shell] = {}
        self._unused = collections.defaultdict[Key, asyncio.Event](asyncio.Event)

    async def offer(self, bridge: Key, shell: Shell) -> None:
        """Returns when the shell is done with."""
        self.dismiss(bridge)
        self._latest[bridge] = shell
        self._unused[bridge].set()
        try:
            with contextlib.suppress(OSError):
                await asyncio.shield(shell.writer.wait_closed())
        finally:
            shell.close()
            if self._latest.get(bridge) is shell:
                del self._latest[bridge]
                self._unused[bridge].clear()

    def dismiss(self, bridge: Key) -> None:
        if shell := self._latest.get(bridge):
            shell.close()

    @contextlib.asynccontextmanager
    async def take(self, bridge: Key, seconds: float) -> AsyncIterator[Shell | None]:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._unused[bridge].wait(), seconds)
        if not self._unused[bridge].is_set():
            yield None
            return
        self._unused[bridge].clear()
        with contextlib.closing(self._latest[bridge]) as shell:
            yield shell


async def receive(request: web.Request, api: Client, arrivals: Arrivals) -> web.StreamResponse:
    key = Key(request.match_info["namespace"], request.match_info["name"])
    bridge = await api.find(SlurmBridge.KIND, key) if all(map(kinds.can_ask_for, key)) else None
    if not (bridge and admits(bridge, request.headers.get(_TOKEN_HEADER, ""))):
        raise web.HTTPConflict(text=f"That is not the token of SlurmBridge {key}.")
    link = web.WebSocketResponse(heartbeat=_HEARTBEAT_SECONDS, compress=False, timeout=1)
    await link.prepare(request)
    ours, theirs = [await shells.on(end) for end in socket.socketpair()]
    with contextlib.closing(ours):
        await tasks.first_of(arrivals.offer(key, theirs), _relay(link, ours))
    return link


async def send(api: Client, bridge: Key, token: str, shell: Shell) -> None:
    """Returns when either end has closed. After an ApiError, the shell is still unused."""
    nodes = await nodes_of(api, bridge)
    if not nodes:
        raise ApiError(404, "The virtual kubelet has made no Node for it yet")
    path = kinds.NODE.path(*nodes[0], "proxy" + PATH.format(**bridge._asdict()))
    try:
        link = await api.websocket(path, {_TOKEN_HEADER: token}, _HEARTBEAT_SECONDS)
    except ApiError as error:
        if error.status == 403:
            right = f"You need `get` on nodes/proxy of the Node {nodes[0]}."
            raise SluiceError(f"Cannot reach the virtual kubelet: {error}. {right}") from None
        raise
    async with link:
        await _relay(link, shell)


async def nodes_of(api: Client, bridge: Key) -> list[Key]:
    labels = f"{names.BRIDGE_LABEL}={bridge.name},{names.BRIDGE_NAMESPACE_LABEL}={bridge.namespace}"
    found = map(Key.of, await api.items(kinds.NODE, labelSelector=labels))
    # A real kubelet may give its Node these labels, and would get the shell. It cannot rename it.
    named = re.compile(
        rf"{re.escape(bridge.name)}-(partition-.+|(any-partition|node-login)(\..+)?)"
    )
    return [node for node in found if named.fullmatch(node.name)]


async def _relay(
    link: web.WebSocketResponse | aiohttp.ClientWebSocketResponse, shell: Shell
) -> None:
    async def outwards() -> None:
        while data := await shell.reader.read(shells.CHUNK_BYTES):
            await link.send_bytes(data)

    async def inwards() -> None:
        while (message := await link.receive()).type is aiohttp.WSMsgType.BINARY:
            shell.writer.write(message.data)
            await shell.writer.drain()

    with contextlib.suppress(OSError, aiohttp.ClientError):
        await tasks.first_of(outwards(), inwards())
