"""`kubectl logs`."""

import contextlib
import time
from collections.abc import AsyncIterator, Mapping

from aiohttp import web

from sluice.core import clock
from sluice.core.resources.kinds import Json
from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.protocol.client import BridgeError
from vkubelet.bridges.links import Link
from vkubelet.pods import container_statuses, requeueing
from vkubelet.pods.reports import Report


async def serve(request: web.Request, pod: Json, link: Link) -> web.StreamResponse:
    try:
        wanted = _logs_request(pod, link, request.match_info["container"], request.query)
        limit = int(request.query.get("limitBytes", 2**63))
    except ValueError as error:
        raise web.HTTPBadRequest(text=f"A log option is not valid: {error}") from None
    async with contextlib.aclosing(link.client.logs(wanted)) as chunks:
        return await _relay(request, chunks, limit)


def _logs_request(pod: Json, link: Link, name: str, query: Mapping[str, str]) -> pb.LogsRequest:
    uid, where = pod["metadata"]["uid"], f'container "{name}" in pod "{pod["metadata"]["name"]}"'
    record = link.pods.get(uid, pb.Pod())
    container = requeueing.settle(record.job, Report.of(record)).containers.get(name)
    if container is None or ("waiting" in container.state and not container.last_state):
        raise web.HTTPBadRequest(text=f"{where} {_why_no_log(pod, name)}")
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


def _why_no_log(pod: Json, name: str) -> str:
    status = pod["status"]
    for item in container_statuses.declared(status):
        if item["name"] == name and "waiting" in item["state"]:
            return f"is waiting to start: {item['state']['waiting'].get('reason')}"
    return f"is not available: {status.get('message') or 'it has not started'}"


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
