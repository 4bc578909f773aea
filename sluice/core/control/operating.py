"""The kopf operator, which brings the controllers each change of the kinds that people write.

It has only event handlers, for which kopf stores nothing in objects. Kinds that come in thousands,
such as Hosts and pods, are not here: kopf starts a task and makes copies for each event.
"""

import asyncio
import itertools
import logging
from collections.abc import Mapping
from typing import Any

import aiohttp
import kopf

from sluice.core import metrics
from sluice.core.control import tasks
from sluice.core.control.caching import Store
from sluice.core.kube import watching
from sluice.core.kube.credentials import Credentials
from sluice.core.resources.balancers import Balancer
from sluice.core.resources.bridges import SlurmBridge
from sluice.core.resources.controlplane import SlurmControlPlane
from sluice.core.resources.infrastructure import SluiceCluster
from sluice.core.resources.kinds import Json, Key, Kind
from sluice.core.resources.leases import HostLease
from sluice.core.resources.sites import Site

KINDS = {
    model.KIND
    for model in (SluiceCluster, SlurmControlPlane, SlurmBridge, Balancer, Site, HostLease)
}
PAUSE_SECONDS = 1.0
log = logging.getLogger(__name__)


async def run(
    credentials: Credentials, stores: Mapping[Kind, Store], namespace: str, stop: asyncio.Event
) -> None:
    """Run until cancelled. A signal sets `stop`."""
    while True:
        async with aiohttp.TCPConnector(ssl=credentials.ssl_context(), limit=0) as connector:
            registry = kopf.OperatorRegistry()
            kopf.on.login(registry=registry, param=(credentials, connector))(_log_in)
            for kind, store in stores.items():
                where = (kind.api_version, kind.plural)
                kopf.on.event(*where, id=kind.name, param=store, registry=registry)(_observe)
            # Not kopf.operator, which on its way out cancels every task in the process.
            parts = await kopf.spawn_tasks(
                registry=registry,
                settings=_settings(),
                standalone=True,
                clusterwide=not namespace,
                namespaces=[namespace] if namespace else [],
            )
            tasks.set_on_signal(stop)  # kopf has just taken the signals for itself.
            try:
                await tasks.first_of(*parts)
            except Exception as error:
                log.warning("kopf has failed, and starts afresh: %r", error)
        metrics.WATCH_RESTARTS.inc()
        await asyncio.sleep(PAUSE_SECONDS)


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    # It would need the right to watch every CRD and namespace.
    settings.scanning.disabled = True
    settings.process.ultimate_exiting_timeout = None
    settings.watching.server_timeout = watching.WINDOW_SECONDS
    settings.watching.client_timeout = watching.WINDOW_SECONDS + watching.GRACE_SECONDS
    # kopf gives a watch up once its retries are spent; an outage may last much longer.
    settings.networking.error_backoffs = itertools.repeat(PAUSE_SECONDS)
    return settings


async def _log_in(*, memo: Any, param: Any = None, **_: Any) -> kopf.AiohttpSession:
    """kopf asks at its start, and after each 401."""
    credentials, connector = param

    async def authorize(
        request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        if authorization := credentials.authorization():
            request.headers["Authorization"] = authorization
        return await send(request)

    if memo.get("logged_in"):
        await asyncio.sleep(PAUSE_SECONDS)
    memo["logged_in"] = True
    session = aiohttp.ClientSession(
        connector=connector, connector_owner=False, middlewares=[authorize]
    )
    return kopf.AiohttpSession(server=credentials.server, aiohttp_session=session)


async def _observe(*, event: kopf.RawEvent, memo: Any, param: Any = None, **_: Any) -> None:
    store: Store = param
    body: Json = dict(event["object"])
    generation = body["metadata"]["generation"]
    if event["type"] == "DELETED":
        log.info("%s %s is gone", body["kind"], Key.of(body))
        store.remove(body)
        return
    # A list has no type, and tells of what was there already.
    if event["type"] and generation != memo.get("generation"):
        log.info("%s %s is at generation %d", body["kind"], Key.of(body), generation)
    memo["generation"] = generation
    store.put(body)
