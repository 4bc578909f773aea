"""The kubelet port, which the API server calls for `kubectl logs`."""

import asyncio
import contextlib
import dataclasses
import pathlib
import ssl
import tempfile
import time
from collections.abc import AsyncIterator, Mapping

from aiohttp import web

from sluice import clock, pki
from sluice.control.runtime import Runtime
from sluice.resources import kinds
from sluice.resources.kinds import Json, Key
from slurm_bridge.client import BridgeError
from slurm_bridge.v1 import bridge_pb2 as pb
from vkubelet import access, nodes, statuses
from vkubelet.links import Link

_CLIENT_AUTHORITY = Key("kube-system", "extension-apiserver-authentication")


@dataclasses.dataclass(frozen=True)
class Listener:
    address: str
    port: int
    certificate: pathlib.Path | None
    key: pathlib.Path | None


class KubeletApi:
    def __init__(self, runtime: Runtime, links: Mapping[Key, Link]) -> None:
        self._api = runtime.api
        self._links = links
        self._pods = runtime.store(kinds.POD)
        self._nodes = runtime.store(kinds.NODE)

    async def serve(self, listener: Listener) -> None:
        app = web.Application()
        app.router.add_get("/containerLogs/{namespace}/{pod}/{container}", self._logs)
        app.router.add_route("*", "/{rest:.*}", self._unsupported)
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=1)
        await runner.setup()
        try:
            context = await self._context(listener)
            await web.TCPSite(runner, listener.address, listener.port, ssl_context=context).start()
            await asyncio.Event().wait()
        finally:
            await runner.cleanup()

    async def _context(self, listener: Listener) -> ssl.SSLContext:
        authority = (await self._api.get(kinds.CONFIG_MAP, _CLIENT_AUTHORITY))["data"]
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        if "client-ca-file" in authority:
            context.load_verify_locations(cadata=authority["client-ca-file"])
            context.verify_mode = ssl.CERT_OPTIONAL
        if listener.certificate:
            context.load_cert_chain(listener.certificate, listener.key)
            return context
        # Self-signed, like a kubelet that was given no certificate.
        pair = pki.issue(pki.new_authority("vkubelet"), "vkubelet", serves=[listener.address])
        with tempfile.NamedTemporaryFile("w") as file:
            file.write(pair.certificate + pair.key)
            file.flush()
            context.load_cert_chain(file.name)
        return context

    async def _unsupported(self, request: web.Request) -> web.Response:
        await access.require(self._api, request, "")
        raise web.HTTPNotImplemented(text="Pods on Slurm support `kubectl logs` only.")

    async def _logs(self, request: web.Request) -> web.StreamResponse:
        key = Key(request.match_info["namespace"], request.match_info["pod"])
        pod = self._pods.get(key)
        node_name = pod["spec"].get("nodeName", "") if pod else ""
        await access.require(self._api, request, node_name)
        node = self._nodes.get(Key("", node_name))
        bridge = nodes.bridge_of(node) if node else None
        if pod is None or bridge is None:
            raise web.HTTPNotFound(text=f"Pod {key} is not on a virtual Node.")
        link = self._links.get(bridge)
        if link is None or not link.connected:
            raise web.HTTPInternalServerError(text=f"SlurmBridge {bridge} is not connected.")
        try:
            wanted = _logs_request(pod, link, request.match_info["container"], request.query)
            limit = int(request.query.get("limitBytes", 2**63))
        except ValueError as error:
            raise web.HTTPBadRequest(text=f"A log option is not valid: {error}") from None
        async with contextlib.aclosing(link.client.logs(wanted)) as chunks:
            return await _relay(request, chunks, limit)


def _logs_request(pod: Json, link: Link, name: str, query: Mapping[str, str]) -> pb.LogsRequest:
    uid, where = pod["metadata"]["uid"], f'container "{name}" in pod "{pod["metadata"]["name"]}"'
    container = statuses.Report.of(link.pods.get(uid, pb.Pod())).containers.get(name)
    if container is None or ("waiting" in container.state and not container.last_state):
        cause = pod["status"].get("message") or "it has not started yet"
        raise web.HTTPBadRequest(text=f"{where} has no log: {cause}")
    attempt = container.restart_count
    # During a back-off, the run that has just ended is both the latest and the previous one.
    if query.get("previous") == "true" and "waiting" not in container.state:
        attempt -= 1
    if attempt < 0:
        raise web.HTTPBadRequest(text=f"previous terminated {where} not found")
    since = ""
    if "sinceSeconds" in query:
        since = clock.format_time(max(0, time.time() - int(query["sinceSeconds"])))
    elif "sinceTime" in query:
        since = clock.format_time(clock.parse_time(query["sinceTime"]))
    return pb.LogsRequest(
        uid=uid,
        container=name,
        attempt=attempt,
        follow=query.get("follow") == "true",
        timestamps=query.get("timestamps") == "true",
        tail_lines=int(query["tailLines"]) if "tailLines" in query else None,
        since=since,
    )


async def _relay(
    request: web.Request, chunks: AsyncIterator[pb.LogChunk], limit: int
) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": "text/plain"})
    try:
        async for chunk in chunks:
            await response.prepare(request)
            await response.write(chunk.data[:limit])
            limit -= len(chunk.data)
            if limit <= 0:
                break
    except BridgeError as error:
        if not response.prepared:
            raise web.HTTPInternalServerError(text=str(error)) from None
        # Cut the connection, so that the client does not take part of a log for all of it.
        if request.transport:
            request.transport.abort()
    return response
