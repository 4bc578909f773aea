"""The health port, which tells nothing, and the metrics port, which checks its callers."""

import contextlib
import os
import pathlib
import re
import ssl
import tempfile
from collections.abc import AsyncIterator, Callable, Sequence
from typing import NamedTuple, Self

import prometheus_client
from aiohttp import web

from sluice.core import pki
from sluice.core.errors import SluiceError
from sluice.core.kube.client import Client
from sluice.core.kube.reviews import Reviewer

_SCRAPE = {"nonResourceAttributes": {"verb": "get", "path": "/metrics"}}


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, flag: str, text: str) -> Self | None:
        """None for a port that is off, which controller-runtime spells 0."""
        if text.strip() in ("", "0"):
            return None
        match = re.fullmatch(r"(?:\[([\w:.%]+)\]|([-\w.]*)):(\d{1,5})", text.strip(), re.ASCII)
        if not match or not 0 < int(match[3]) < 65536:
            raise SluiceError(f"{flag} is {text!r}. Give :PORT, HOST:PORT or [IPV6]:PORT.")
        return cls(match[1] or match[2], int(match[3]))


def health(
    address: Address, ready: Callable[[], bool]
) -> contextlib.AbstractAsyncContextManager[None]:
    async def answer(request: web.Request) -> web.Response:
        well = request.path == "/healthz" or ready()
        return web.Response(text="ok") if well else web.Response(status=503)

    return _serve(address, [web.get("/healthz", answer), web.get("/readyz", answer)], None)


def metrics(
    address: Address, api: Client, folder: pathlib.Path | None
) -> contextlib.AbstractAsyncContextManager[None]:
    reviewer = Reviewer(api)

    async def scrape(request: web.Request) -> web.Response:
        caller = await reviewer.bearer(request)
        if not await reviewer.allows(caller, _SCRAPE):
            remedy = "Bind it to the ClusterRole sluice-metrics-reader."
            raise web.HTTPForbidden(text=f"{caller['user']} may not get /metrics. {remedy}")
        headers = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        return web.Response(body=prometheus_client.generate_latest(), headers=headers)

    context = tls(folder, [address.host or "localhost"])
    return _serve(address, [web.get("/metrics", scrape)], context)


def tls(folder: pathlib.Path | None, hosts: Sequence[str]) -> ssl.SSLContext:
    """From the folder's tls.crt and tls.key, or else self-signed for these names."""
    return _from_folder(folder) if folder else _self_signed(hosts)


def _serve(
    address: Address, routes: list[web.RouteDef], context: ssl.SSLContext | None
) -> contextlib.AbstractAsyncContextManager[None]:
    app = web.Application()
    app.add_routes(routes)
    return serving(web.AppRunner(app, access_log=None, shutdown_timeout=0.1), address, context)


@contextlib.asynccontextmanager
async def serving(
    runner: web.AppRunner, address: Address, context: ssl.SSLContext | None
) -> AsyncIterator[None]:
    await runner.setup()
    try:
        try:
            await web.TCPSite(
                runner, address.host or None, address.port, ssl_context=context
            ).start()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
            where = f"{address.host}:{address.port}"
            raise SluiceError(f"Cannot listen on {where}: {cause}. Choose another.") from None
        yield
    finally:
        await runner.cleanup()


def _self_signed(hosts: Sequence[str]) -> ssl.SSLContext:
    pair = pki.issue(pki.new_authority("sluice"), "sluice", serves=hosts, lifetime=10 * pki.YEAR)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(pair.certificate + pair.key)
        file.flush()
        context.load_cert_chain(file.name)
    return context


def _from_folder(folder: pathlib.Path) -> ssl.SSLContext:
    def load() -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(folder / "tls.crt", folder / "tls.key", password="")
        return context

    try:
        first = latest = load()
    except OSError as error:
        raise SluiceError(f"{folder} needs a matching tls.crt and tls.key: {error}") from None

    def refresh(connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
        """Read for each connection, as scrapes are few. A half-replaced pair is passed over."""
        nonlocal latest
        with contextlib.suppress(OSError):
            latest = load()
        connection.context = latest

    first.sni_callback = refresh
    return first
