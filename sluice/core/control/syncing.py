"""Keeps a controller's stores in step through every outage, and knows when they may not be."""

import asyncio
import logging
import time
from collections.abc import Mapping

from sluice.core import metrics
from sluice.core.control import operating, tasks
from sluice.core.control.caching import Store
from sluice.core.kube import watching
from sluice.core.kube.client import ApiError, Client, NotFound
from sluice.core.resources.kinds import Json, Kind

# A watch that has been silent for this long starts again from a list.
RESTART_SECONDS = 60.0
PAUSE_SECONDS = 1.0
log = logging.getLogger(__name__)


class Syncer:
    def __init__(self, api: Client, stores: Mapping[Kind, Store], namespace: str) -> None:
        self._api, self._namespace = api, namespace
        self._watches = [watching.Watch(kind, store, namespace) for kind, store in stores.items()]
        self._operated = {kind: store for kind, store in stores.items() if kind in operating.KINDS}
        self._began = time.monotonic()

    async def fill(self) -> None:
        for watch in self._watches:
            try:
                await watch.fill(self._api)
            except NotFound as error:
                remedy = "Install Cluster API 1.11 or later, and apply config/crd."
                message = f"The cluster has no {watch.kind.name} kind. {remedy}"
                raise ApiError(404, message) from error
        self._began = time.monotonic()

    def staleness(self) -> float:
        age = max(map(self._silence, self._watches), default=0.0)
        return age if age > watching.WINDOW_SECONDS + watching.GRACE_SECONDS else 0.0

    async def run(self, stop: asyncio.Event) -> None:
        """Go on from `fill`. A signal sets `stop`."""
        credentials = self._api.credentials
        # Connections of its own, so that a list never queues behind the work.
        async with Client(credentials) as api:
            operator = operating.run(credentials, self._operated, self._namespace, stop)
            keepers = (
                self._relist(api, watch)
                if watch.kind in self._operated
                else self._follow(api, watch)
                for watch in self._watches
            )
            await tasks.first_of(operator, self._report(), *keepers)

    def _silence(self, watch: watching.Watch[Json]) -> float:
        return time.monotonic() - max(watch.in_step_at, self._began)

    async def _follow(self, api: Client, watch: watching.Watch[Json]) -> None:
        while True:
            version, gone = watch.version, False
            try:
                await tasks.first_of(watch.follow(api), self._until_stuck(watch))
            except ApiError as error:
                gone = error.status == watching.GONE
                log.warning("%s: %s", error, error.__cause__ or "starting again")
            except Exception:
                log.exception("A change of %s could not be handled", watch.kind.plural)
            if watch.version == version:
                await asyncio.sleep(PAUSE_SECONDS)
            if stuck := self._silence(watch) > RESTART_SECONDS:
                log.warning("Starting the watch of %s afresh", watch.kind.plural)
                metrics.WATCH_RESTARTS.inc()
            if gone or stuck:
                await _list(api, watch)

    async def _until_stuck(self, watch: watching.Watch[Json]) -> None:
        """A watch that a proxy always ends early brings no error, and proves nothing."""
        # The whole time first, as the list before may itself have taken that long.
        await asyncio.sleep(RESTART_SECONDS)
        while self._silence(watch) <= RESTART_SECONDS:  # noqa: ASYNC110
            await asyncio.sleep(PAUSE_SECONDS)

    async def _relist(self, api: Client, watch: watching.Watch[Json]) -> None:
        """kopf tells neither that its watch is silent, nor what was deleted during a gap."""
        while True:
            await asyncio.sleep(watching.WINDOW_SECONDS - self._silence(watch))
            await _list(api, watch)

    async def _report(self) -> None:
        was_stale = False
        while True:
            await asyncio.sleep(PAUSE_SECONDS)
            if (stale := self.staleness() > 0) and not was_stale:
                oldest = max(self._watches, key=self._silence)
                log.warning("The watch of %s has gone silent", oldest.kind.plural)
            elif was_stale and not stale:
                log.info("The watches are in step again")
            was_stale = stale


async def _list(api: Client, watch: watching.Watch[Json]) -> None:
    while True:
        try:
            return await watch.fill(api)
        except ApiError as error:
            log.warning("Could not list %s: %s", watch.kind.plural, error)
        except Exception:
            log.exception("A list of %s could not be handled", watch.kind.plural)
        await asyncio.sleep(PAUSE_SECONDS)
