"""The kubelet port's routes. One port serves every virtual Node."""

import asyncio
import dataclasses

from aiohttp import web

from sluice.core.kube.client import Client
from sluice.core.kube.reviews import Reviewer
from sluice.core.resources.kinds import Json, Key
from vkubelet.api import access, logs, metrics
from vkubelet.api.certificates import Certificates, Listener
from vkubelet.api.streaming import commands, forwarding
from vkubelet.api.tunnels import Tunnels
from vkubelet.api.webhooks import Webhooks
from vkubelet.attaching import carrying
from vkubelet.bridges import usage
from vkubelet.bridges.links import Link
from vkubelet.bridges.placements import Placements
from vkubelet.pods import statuses

_POD = "{namespace}/{pod}"
# A command is in the URL, and may be a whole script.
_MAX_URL_BYTES = 1 << 20
# More than the API server takes of a pod.
_MAX_BODY_BYTES = 4 << 20


class KubeletApi:
    def __init__(
        self, api: Client, placements: Placements, tunnels: Tunnels, arrivals: carrying.Arrivals
    ) -> None:
        self._api, self._arrivals = api, arrivals
        self._placements = placements
        self._reviewer = Reviewer(api)
        self._meters = metrics.Meters(placements)
        self._tunnels = tunnels

    async def serve(
        self, listener: Listener, certificates: Certificates, webhooks: Webhooks | None
    ) -> None:
        app = web.Application(client_max_size=_MAX_BODY_BYTES)
        app.router.add_get(f"/containerLogs/{_POD}/{{container}}", self._logs)
        for method in ("GET", "POST"):
            app.router.add_route(
                method, f"/{{type:exec|attach}}/{_POD}/{{container}}", self._command
            )
            app.router.add_route(method, f"/portForward/{_POD}", self._forward)
        for prefix in ("", "/nodes/{node}"):
            app.router.add_get(f"{prefix}/metrics/resource", self._resource_metrics)
            app.router.add_get(f"{prefix}/stats/summary", self._summary)
            app.router.add_get(f"{prefix}/pods", self._pods)
        if webhooks:
            app.router.add_post(webhooks.path, webhooks.review)
        app.router.add_get(carrying.PATH, self._session)
        app.router.add_get("/nodes/{node}/usage", self._usage)
        app.router.add_get("/healthz", self._health)
        app.router.add_route("*", "/{rest:.*}", self._unknown)
        options: Json = {"access_log": None, "max_line_size": _MAX_URL_BYTES}
        runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=1, **options)
        await runner.setup()
        try:
            await certificates.trust_clients()
            context = certificates.context
            await web.TCPSite(runner, listener.address, listener.port, ssl_context=context).start()
            await (webhooks.stay_registered() if webhooks else asyncio.Event().wait())
        finally:
            await runner.cleanup()

    async def _logs(self, request: web.Request) -> web.StreamResponse:
        return await logs.serve(request, *await self._admit(request, "get"))

    async def _command(self, request: web.Request) -> web.StreamResponse:
        # A WebSocket opens with GET, and the right to read must not be enough to run commands.
        pod, link = await self._admit(request, "create")
        options = commands.Options.of(request.query)
        session: Json = {field: request.match_info[field] for field in ("type", "container")}
        session |= dataclasses.asdict(options) | {"command": request.query.getall("command", [])}
        return await commands.serve(
            request, options, lambda: self._tunnels.open(pod, link, session)
        )

    async def _forward(self, request: web.Request) -> web.StreamResponse:
        pod, link = await self._admit(request, "create")
        return await forwarding.serve(
            request, lambda port: self._tunnels.open(pod, link, {"type": "forward", "port": port})
        )

    async def _resource_metrics(self, request: web.Request) -> web.Response:
        snapshot = await self._meters.snapshot(await self._node(request, "metrics"))
        headers = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        return web.Response(body=metrics.resource_text(snapshot).encode(), headers=headers)

    async def _summary(self, request: web.Request) -> web.Response:
        snapshot = await self._meters.snapshot(await self._node(request, "stats"))
        return web.json_response(metrics.summary(snapshot))

    async def _pods(self, request: web.Request) -> web.Response:
        node = await self._node(request, "pods", "proxy")
        ours = (pod for pod in self._placements.pods.all() if self._placements.find(Key.of(pod)))
        items = [p for p in ours if node in ("", p["spec"]["nodeName"]) and statuses.goes_on(p, p)]
        return web.json_response({"apiVersion": "v1", "kind": "PodList", "items": items})

    async def _usage(self, request: web.Request) -> web.StreamResponse:
        node = await self._node(request, "stats", "proxy")
        return await usage.serve(request, self._placements, node)

    async def _session(self, request: web.Request) -> web.StreamResponse:
        await self._node(request, "proxy")
        return await carrying.receive(request, self._api, self._arrivals)

    async def _health(self, request: web.Request) -> web.Response:
        await self._node(request, "healthz", "proxy")
        return web.Response(text="ok")

    async def _unknown(self, request: web.Request) -> web.Response:
        await self._node(request, "proxy")
        raise web.HTTPNotFound(text="404 page not found")

    async def _node(self, request: web.Request, *subresources: str) -> str:
        node = request.match_info.get("node", "")
        await access.require(self._reviewer, request, node, subresources)
        return node

    async def _admit(self, request: web.Request, verb: str) -> tuple[Json, Link]:
        key = Key(request.match_info["namespace"], request.match_info["pod"])
        found = self._placements.find(key)
        node = found[1]["metadata"]["name"] if found else ""
        await access.require(self._reviewer, request, node, ["proxy"], verb)
        if found is None:
            raise web.HTTPNotFound(text=f"Pod {key} is not on a virtual Node.")
        pod, _, bridge = found
        link = self._placements.links.get(bridge)
        if link is None or not link.connected:
            raise web.HTTPInternalServerError(text=f"SlurmBridge {bridge} is not connected.")
        return pod, link
