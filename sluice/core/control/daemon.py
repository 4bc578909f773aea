"""What surrounds a long-running process's work: its ports, its election and its exit."""

import asyncio
import contextlib
import dataclasses
import pathlib
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from sluice.core import metrics
from sluice.core.control import electing, fencing, identities, ports, tasks
from sluice.core.kube.client import Client
from sluice.core.kube.credentials import Credentials
from sluice.core.resources.kinds import Key

# It may prepare, but must await its argument before it acts.
Work = Callable[[Awaitable[object]], Coroutine[Any, Any, None]]


@dataclasses.dataclass(frozen=True)
class Settings:
    component: str
    lease: Key | None
    lease_seconds: int
    health: ports.Address | None
    metrics: ports.Address | None
    metrics_certificates: pathlib.Path | None


def run(credentials: Credentials, settings: Settings, work: Work) -> None:
    """Returns on SIGTERM or SIGINT, or when the work ends."""
    if settings.lease is None:
        return asyncio.run(_serve(credentials, settings, None, work))
    with identities.held() as me:
        election = electing.Election(settings.lease, me, settings.lease_seconds, fencing.allow)
        try:
            asyncio.run(_serve(credentials, settings, election, work))
        finally:
            # Only now has every task of that loop ended.
            fencing.lift()
            if election.leading:
                asyncio.run(_resign(credentials, election))


async def _serve(
    credentials: Credentials, settings: Settings, election: electing.Election | None, work: Work
) -> None:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    tasks.set_on_signal(stop)
    elected, leader = loop.create_future(), metrics.LEADER.labels(settings.component)

    async def lead(api: Client) -> None:
        if election:
            await election.win(api)
        leader.set(1)
        elected.set_result(None)
        await (election.keep(api) if election else loop.create_future())

    # Connections of its own, so that a renewal never queues behind the work.
    async with Client(credentials) as api, contextlib.AsyncExitStack() as stack:
        if settings.health:
            port = ports.health(settings.health, lambda: election is None or election.heard)
            await stack.enter_async_context(port)
        if settings.metrics:
            scrapers = await stack.enter_async_context(Client(credentials))
            port = ports.metrics(settings.metrics, scrapers, settings.metrics_certificates)
            await stack.enter_async_context(port)
        await tasks.first_of(stop.wait(), lead(api), work(elected))


async def _resign(credentials: Credentials, election: electing.Election) -> None:
    async with Client(credentials) as api:
        await election.resign(api)
