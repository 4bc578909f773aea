"""Hears from the runners at a site, where the bridge opens no port and seldom lists the jobs.

A runner with news leaves a mark in one folder, so a look costs the file system the same however
many pods wait. A slow round of all the spools makes up for a mark that could not be made.
"""

from __future__ import annotations

import asyncio
import collections
import contextlib
import logging
import time

from slurm_bridge.server.jobs import spool_worker
from slurm_bridge.server.jobs.following import Follower
from slurm_bridge.server.jobs.pods import Pods
from slurm_bridge.server.jobs.spools import BATCH, Spools
from slurm_bridge.server.state.ledger import Record
from slurm_bridge.server.state.records import Records
from slurm_bridge.slurm import accounts
from slurm_bridge.slurm.errors import Outage, Refusal

_LISTEN_SECONDS, _ROUND_SECONDS, _REPAIR_SECONDS = 0.25, 3, 600
log = logging.getLogger(__name__)


class Listener:
    def __init__(self, records: Records, pods: Pods, follower: Follower, spool: Spools) -> None:
        self._records, self._pods, self._follower, self._spool = records, pods, follower, spool
        self._next_round = self._next_repair = float("-inf")
        self._rounds = 0

    async def run(self) -> None:
        while True:
            began = time.monotonic()
            try:
                await self.listen()
            except Exception:
                log.exception("Could not follow the runners")
            await asyncio.sleep(max(_LISTEN_SECONDS, time.monotonic() - began))

    async def listen(self) -> None:
        # Until a pod has a job, nothing has shown that its spool is the account's own.
        live = [record for record in self._records.live() if not record.before_job]
        samples = list({(item.account, item.account_folder): item for item in live}.values())
        due = await self._rung(samples)
        if time.monotonic() >= self._next_round:
            self._next_round = time.monotonic() + _ROUND_SECONDS
            due |= {record.uid for record in self._round(live)}
            self._records.catch_up()
            await self._pods.cancel_overdue()
        by_account = collections.defaultdict(list)
        for record in live:
            if record.uid in due:
                by_account[record.account].append(record)
        for name, records in by_account.items():
            with contextlib.suppress(Refusal, Outage):
                await self._follower.catch_up(name, records)
        if time.monotonic() >= self._next_repair:
            self._next_repair = time.monotonic() + _REPAIR_SECONDS
            await self._repair_runners(samples)

    async def _rung(self, samples: list[Record]) -> set[str]:
        uids: set[str] = set()
        for record in samples:
            with contextlib.suppress(Refusal, Outage):
                account, folder = accounts.look_up(record.account), self._pods.bell_folder(record)
                uids.update(await self._spool.call(account, spool_worker.take_rings, folder))
        return uids

    def _round(self, live: list[Record]) -> list[Record]:
        """The next few of the queued, of the started, and of those whose job has ended."""
        self._rounds += 1
        kinds, due = collections.defaultdict(list), []
        for record in live:
            kinds[bool(record.report), bool(record.inquiry)].append(record)
        for records in kinds.values():
            step = -(-len(records) // BATCH)
            due += records[self._rounds % step :: step]
        return due

    async def _repair_runners(self, samples: list[Record]) -> None:
        """A purge takes the runner's files while jobs wait, which would cost them their turn."""
        for record in samples:
            with contextlib.suppress(Refusal, Outage):
                account = accounts.look_up(record.account)
                await self._spool.call(account, spool_worker.runner, record.folder)
