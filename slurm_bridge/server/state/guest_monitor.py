"""Polls a site's Slurm: only while somebody waits for news, and as seldom as the site asks."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Callable

from slurm_bridge.server.state.feed import Feed
from slurm_bridge.server.state.monitor import EVERYONES_SECONDS, TICK_SECONDS, Monitor, Observer
from slurm_bridge.slurm import parsing
from slurm_bridge.slurm.backends import direct
from slurm_bridge.slurm.errors import Busy, Outage
from slurm_bridge.slurm.interface import Slurm

_STEP_SECONDS = 0.5
# Whoever still waits says so again within this time.
_WISH_SECONDS = 5
# By then Slurm has given a new job the reason for which it waits.
_SCHEDULING_SECONDS = 2
# Shorter than the pause in submissions that each failure starts.
_PROBE_SECONDS = 15


class GuestMonitor(Monitor):
    def __init__(self, slurm: Slurm, feed: Feed, pods_wait: Callable[[], bool]) -> None:
        super().__init__(slurm, feed, slurm.budget.rate)
        self._pods_wait = pods_wait
        self._pause = max(slurm.budget.list_seconds, TICK_SECONDS * self._slowness)
        self._next_look = self._next_probe = float("-inf")
        self._wanted_until = self._mirrored_until = self._needless_at = float("-inf")

    def want(self) -> None:
        self._wanted_until = time.monotonic() + _WISH_SECONDS

    async def everyones_jobs(self) -> list[parsing.Job]:
        """That list takes the turn of the account's own, which it includes."""
        self._mirrored_until = time.monotonic() + _WISH_SECONDS
        if self.cluster.error:
            raise Outage(self.cluster.error)
        if time.monotonic() - self._everyones[0] > 2 * (self._pause + EVERYONES_SECONDS):
            raise Busy("The site's jobs are listed at the bridge's next turn to run squeue")
        return self._everyones[1]

    async def run(self, on_jobs: Observer) -> None:
        while True:
            await self.step(on_jobs)
            await asyncio.sleep(_STEP_SECONDS)

    async def step(self, on_jobs: Observer) -> None:
        now = time.monotonic()
        if self.cluster.error:
            if not await self._answers_again():
                return
        elif not (now < self._wanted_until or self._is_mirror_due() or self._pods_wait()):
            self._needless_at = now
            return
        elif now < self._needless_at + _SCHEDULING_SECONDS:
            return
        if now >= self._next_look:
            await self._look(on_jobs)
            self._next_look = time.monotonic() + self._pause
            self._next_probe = time.monotonic() + min(self._pause, _PROBE_SECONDS)
        elif self.cluster.error and self.cluster.known:
            self._publish_error("")

    async def _answers_again(self) -> bool:
        """Also with no pods, as Kubernetes sends none to Nodes that are not ready."""
        if time.monotonic() < self._next_probe:
            return False
        try:
            if self.silent_at:  # This lists nothing, and no site keeps it private.
                await self._slurm.min_job_age()
        except Outage as error:
            self._note_outage(error)
            return False
        finally:
            self._next_probe = time.monotonic() + min(self._pause, _PROBE_SECONDS)
        return True

    def _is_mirror_due(self) -> bool:
        now = time.monotonic()
        return now < self._mirrored_until and now - self._everyones[0] > EVERYONES_SECONDS

    async def _list(self) -> list[parsing.Job]:
        if self._is_mirror_due():
            self._everyones = (time.monotonic(), await self._slurm.jobs(everyones=True))
            own = (direct.user_name(os.geteuid()), str(os.geteuid()))
            jobs = [job for job in self._everyones[1] if job.user in own]
        else:
            jobs = await super()._list()
        self._slurm.budget.listed_any = bool(jobs)
        return jobs
