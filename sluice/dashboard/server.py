"""Joins the doors, the routes and the page, and serves them."""

import asyncio
import contextlib
import gc
from collections.abc import Awaitable, Callable

from aiohttp import web

from sluice.core.control import ports, tasks
from sluice.core.errors import SluiceError
from sluice.core.resources.kinds import Json
from sluice.dashboard import assets, guards, sign_in
from sluice.dashboard.routes import clusters, hosts, leases, logs, rights, simulations, tables
from sluice.dashboard.routes.calls import MAX_FORM_BYTES, Call
from sluice.dashboard.settings import Settings
from sluice.dashboard.simulating.workers import Workers

Handler = Callable[[Call], Awaitable[Json | web.StreamResponse]]

# These end when the browser goes.
READS: dict[str, Handler] = {
    "GET /tables": tables.stream,
    "GET /rights": rights.of,
    "GET /logs": logs.follow,
    "GET /hosts/{name}": hosts.describe,
    "POST /hosts/{name}/prediction": hosts.predict,
    "POST /manifests": clusters.preview,
    "GET /simulations": simulations.choices,
    "POST /simulations": simulations.compare,
}
# These run to their end, so that a closed tab leaves nothing half done.
WRITES: dict[str, Handler] = {
    "POST /hosts/{name}/move": hosts.move,
    "DELETE /hosts/{name}/move": hosts.cancel,
    "PUT /hosts/{name}/fixed": hosts.fix,
    "POST /clusters": clusters.create,
    "PUT /groups/{name}/replicas": clusters.scale,
    "PUT /bridges/{name}/mirror": clusters.mirror,
    "POST /leases/{namespace}": leases.request,
    "PUT /leases/{namespace}/{name}/until": leases.renew,
    "POST /leases/{namespace}/{name}/wake": leases.wake,
    "DELETE /leases/{namespace}/{name}": leases.release,
}
# The tokens of some identity providers are longer than aiohttp's default.
_MAX_HEADER_BYTES = 32 << 10


async def serve(settings: Settings, announce: Callable[[str], None]) -> None:
    """Until it is cancelled."""
    if not settings.bearer and (settings.names or not settings.on_loopback):
        raise SluiceError(
            "With your own identity, the dashboard serves only loopback. Forward its port with "
            "ssh -L, or pass --bearer so that each visitor brings a token."
        )
    context = ports.tls(settings.certificates, settings.known_names) if settings.encrypted else None
    signing_in = (sign_in.BearerDoor if settings.bearer else sign_in.LinkDoor)(settings, announce)
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(signing_in.aclose)
        workers = await stack.enter_async_context(contextlib.aclosing(Workers(settings.in_lab)))
        runner = web.AppRunner(
            _application(settings, signing_in, workers),
            access_log=None,
            shutdown_timeout=0.1,
            handler_cancellation=True,
            max_field_size=_MAX_HEADER_BYTES,
            auto_decompress=False,
        )
        await stack.enter_async_context(ports.serving(runner, settings.address, context))
        if settings.health:
            await stack.enter_async_context(ports.health(settings.health, lambda: True))
        await signing_in.run()


def run(settings: Settings, announce: Callable[[str], None]) -> None:
    """Returns on SIGTERM or SIGINT."""

    async def until_told() -> None:
        tasks.set_on_signal(stop := asyncio.Event())
        await tasks.first_of(stop.wait(), serve(settings, announce))

    # Or searching for cycles takes half the time of reading a page of a list.
    gc.set_threshold(200_000, 2, 2)
    asyncio.run(until_told())


def _application(
    settings: Settings, signing_in: sign_in.SignIn, workers: Workers
) -> web.Application:
    async def way_in(request: web.Request) -> web.Response:
        return web.json_response({"bearer": settings.bearer})

    async def admit(request: web.Request) -> web.Response:
        return web.json_response({"secret": await signing_in.exchange(request)})

    def route(line: str, handler: Handler) -> web.RouteDef:
        async def handle(request: web.Request) -> web.StreamResponse:
            visitor = await signing_in.admit(request)
            with visitor.present():
                work = handler(Call(request, visitor, signing_in, settings, workers))
                answer = await (asyncio.shield(work) if line in WRITES else work)
            return answer if isinstance(answer, web.StreamResponse) else web.json_response(answer)

        method, path = line.split()
        return web.route(method, guards.API + path, handle)

    app = web.Application(
        middlewares=[guards.guard(settings.known_names)], client_max_size=MAX_FORM_BYTES
    )
    app.on_response_prepare.append(guards.add_headers)
    session = f"{guards.API}/session"
    app.add_routes([*assets.routes(), web.get(session, way_in), web.post(session, admit)])
    app.add_routes(route(line, handler) for line, handler in (READS | WRITES).items())
    return app
