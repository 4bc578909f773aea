"""Relays a container's log."""

import asyncio
import contextlib

from aiohttp import web

from sluice.core.kube import workloads
from sluice.core.kube.client import ApiError
from sluice.core.resources import base, kinds
from sluice.core.resources.kinds import Key
from sluice.dashboard.routes.calls import Call, Form, parsed

TAIL_LINES = 1000
# The API server checks rights only when a log is opened.
LONGEST_SECONDS = 3600


class Wanted(Form):
    namespace: base.ObjectName
    pod: base.ObjectName
    container: base.ObjectName
    cluster: base.ObjectName | None = None
    previous: bool = False


async def follow(call: Call) -> web.StreamResponse:
    wanted, api = parsed(Wanted, dict(call.request.query)), call.api
    query = {"container": wanted.container, "tailLines": str(TAIL_LINES)}
    query["previous" if wanted.previous else "follow"] = "true"
    async with contextlib.AsyncExitStack() as stack:
        stack.enter_context(call.visitor.streaming())
        if wanted.cluster:
            cluster = Key(call.settings.namespace, wanted.cluster)
            api = await stack.enter_async_context(workloads.connect(api, cluster, reuse=True))
        path = kinds.POD.path(wanted.namespace, wanted.pod, "log")
        pieces = await stack.enter_async_context(api.stream(path, query))
        headers = {"Content-Type": "application/octet-stream", "X-Accel-Buffering": "no"}
        await (response := web.StreamResponse(headers=headers)).prepare(call.request)
        try:
            async with asyncio.timeout(LONGEST_SECONDS):
                async for piece in pieces:
                    await response.write(piece)
        except (ApiError, TimeoutError):
            # So that the page does not take part of a log for all of it.
            if call.request.transport:
                call.request.transport.abort()
    return response
