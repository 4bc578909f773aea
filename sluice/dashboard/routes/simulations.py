"""Compares policies on a workload that is picked or uploaded."""

import asyncio
import pathlib
import tempfile

from aiohttp import web

from sluice.core import shipped
from sluice.core.resources.kinds import Json
from sluice.dashboard.guards import Refusal
from sluice.dashboard.routes.calls import Call, parsed
from sluice.dashboard.simulating import tasks, workers

MAX_UPLOAD_BYTES, UPLOAD_SECONDS = 16 << 20, 120
_EXAMPLES = shipped.EXAMPLES / "simulator"


async def choices(call: Call) -> Json:
    """Whoever asks is about to simulate, so this also readies a worker."""
    await call.workers.warm()
    limits = {"uploadBytes": MAX_UPLOAD_BYTES, "seconds": workers.LONGEST_SECONDS}
    limits["policies"] = tasks.MAX_POLICIES
    return {"workloads": tasks.WORKLOADS, "policies": tasks.POLICIES, "limits": limits}


async def compare(call: Call) -> Json:
    """The question is in the query, and an upload is the body."""
    question = parsed(tasks.Question, call.request.query.get("question", ""))
    async with call.workers.turn(call.visitor.name):
        with tempfile.TemporaryDirectory() as folder:
            task = tasks.Comparison(
                question=question, examples=_EXAMPLES, folder=pathlib.Path(folder)
            )
            if question.workload == tasks.UPLOAD:
                await _receive(call.request, task.trace)
            return await call.workers.run(task, call.api.credentials, call.settings.namespace)


async def _receive(request: web.Request, path: pathlib.Path) -> None:
    remedy = "Compress it with gzip, or use `sluice sim compare`."
    too_large = Refusal(413, f"An upload holds up to {MAX_UPLOAD_BYTES >> 20} MiB. {remedy}")
    if (request.content_length or 0) > MAX_UPLOAD_BYTES:
        raise too_large
    try:
        with path.open("wb") as file:
            async with asyncio.timeout(UPLOAD_SECONDS):
                async for piece in request.content.iter_any():
                    if file.tell() + len(piece) > MAX_UPLOAD_BYTES:
                        raise too_large
                    file.write(piece)
    except TimeoutError:
        raise Refusal(408, f"The upload took over {UPLOAD_SECONDS} s. {remedy}") from None
