"""Keeps each pod's record true to Slurm's list of jobs, and to its runner's journal."""

from __future__ import annotations

import asyncio
import collections
import contextlib
import hmac
import logging
import time
from typing import Optional

from slurm_bridge.server import accounts, parsing, revenants, spool_worker
from slurm_bridge.server.errors import Outage, Refusal
from slurm_bridge.server.ledger import Record
from slurm_bridge.server.monitor import Monitor
from slurm_bridge.server.pods import Pods
from slurm_bridge.server.queues import Queue
from slurm_bridge.server.records import EVICTED, GONE, REQUEUED, Records
from slurm_bridge.server.slurm import Slurm
from slurm_bridge.server.spools import BATCH, Spools

Pair = tuple[Record, Optional[parsing.Job]]

_PATIENCE_SECONDS = 2
_LISTEN_SECONDS = 0.3
_LOST_ACCOUNT_SECONDS = 3600
# A runner that slurmctld has forgotten in a crash runs on until its node hears of that.
_FORGOTTEN_SECONDS = 30
# How long a runner may tidy up after its last report.
_LINGER_SECONDS = 120
log = logging.getLogger(__name__)


class Follower:
    def __init__(
        self,
        records: Records,
        pods: Pods,
        slurm: Slurm,
        spool: Spools,
        monitor: Monitor,
    ) -> None:
        self._records, self._pods, self._slurm, self._spool = records, pods, slurm, spool
        self._monitor = monitor
        self._busy: dict[str, asyncio.Task[None]] = {}
        self._refused_since: dict[str, float] = {}
        self._missing_since: dict[str, float] = {}
        self._over_since: dict[str, float] = {}

    async def observe(self, jobs: list[parsing.Job], asked: float) -> None:
        """Take a list of all Slurm's jobs, with the time at which it was asked for."""
        queue, by_account = Queue(jobs), collections.defaultdict(list)
        for record in self._records.live():
            if record.state and self._records.alive_at.get(record.uid, 0) <= asked:
                job = queue.job_of(record)
                by_account[record.account].append((record, job))
                if job and not job.ended:
                    self._records.alive_at[record.uid] = asked
        # Each account on its own, so that one hung home directory holds up no other.
        self._busy = {name: task for name, task in self._busy.items() if not task.done()}
        tasks = {
            name: asyncio.create_task(self._follow_safely(name, pairs, queue))
            for name, pairs in by_account.items()
            if name not in self._busy
        }
        self._busy |= tasks
        if tasks:
            await asyncio.wait(tasks.values(), timeout=_PATIENCE_SECONDS)
        await self._pods.cancel_overdue()
        await revenants.lay_to_rest(self._records, self._slurm, queue, asked)

    async def ring(self, datagram: bytes) -> None:
        """Read a runner's journal now, if the datagram is really from that runner."""
        uid, _, token = datagram.partition(b" ")
        record = self._records.by_uid.get(uid.decode(errors="replace"))
        if record is None or not hmac.compare_digest(token, record.token.encode()):
            return
        await self._look_at(record)

    async def listen_without_doorbell(self) -> None:
        """Reads the journals that are likely to change, for a small share of the time."""
        while True:
            began = time.monotonic()
            for record in self._records.live():
                if record.report or (record.state and record.reason in ("", "None")):
                    await self._look_at(record)
            await asyncio.sleep(_LISTEN_SECONDS + 10 * (time.monotonic() - began))

    async def _look_at(self, record: Record) -> None:
        before = record.report
        with contextlib.suppress(Refusal, Outage):
            await self._read_journals(accounts.look_up(record.account), [record])
        if record.report == before:
            return
        # The pod's end now waits for Slurm's word.
        if (outcome := record.reported("outcome", str)) == "Stopped" or (
            outcome and record.cancel_at
        ):
            self._monitor.hurry()
        # Any name that Slurm knows will do, until the next list of jobs has the last word.
        node = "" if record.node else record.reported("node", str)
        if node and (address := await self._monitor.address_of(node)) and not record.node:
            self._records.change(record, node=node, address=address)

    def evicting(self, job_id: str) -> None:
        for record in self._records.live():
            if record.job_id == job_id:
                self._records.change(record, fate=EVICTED)

    async def _follow_safely(self, name: str, pairs: list[Pair], queue: Queue) -> None:
        try:
            await self._follow(name, pairs, queue)
        except Outage as error:
            log.warning("%s", error)
        except Exception:
            log.exception("Could not follow the jobs of %s", name)

    async def _follow(self, name: str, pairs: list[Pair], queue: Queue) -> None:
        started = [r for r, job in pairs if job is None or job.state != "PENDING" or job.requeues]
        ended = [record for record, job in pairs if job is None or job.ended]
        try:
            account = accounts.look_up(name)
            outputs = await self._spool.each(account, spool_worker.outputs, ended)
            # After the list was made, so an ended job's is complete.
            await self._read_journals(account, started)
        except Refusal as error:
            # An account is also unknown while its directory server is down.
            since = self._refused_since.setdefault(name, time.monotonic())
            if time.monotonic() - since < _LOST_ACCOUNT_SECONDS:
                pairs = [(record, job) for record, job in pairs if record.cancel_at]
            outputs = {record.uid: str(error) for record in ended}
        else:
            self._refused_since.pop(name, None)
        for record, job in pairs:
            if job:
                await self._take(record, job, outputs.get(record.uid, ""))
        if missing := [record for record, job in pairs if job is None]:
            await self._account_for(missing, outputs, queue)

    async def _read_journals(self, account: accounts.Account, records: list[Record]) -> None:
        for start in range(0, len(records), BATCH):
            batch = records[start : start + BATCH]
            reports = await self._spool.each(account, spool_worker.reports, batch)
            # At once, as after any wait a ring may have brought a newer one.
            for record in batch:
                self._records.change(record, report=reports[record.uid] or record.report)

    async def _take(self, record: Record, job: parsing.Job, output: str) -> None:
        self._missing_since.pop(record.uid, None)
        # Another run would have a new address and empty volumes, so it would be another pod.
        moved = job.requeues and record.report and job.requeues > record.reported("requeues", int)
        if moved and not record.fate:
            self._records.change(record, fate=REQUEUED, cancel_at=time.time())
        if job.nodes and not record.fate:
            own = record.reported("node", str) if record.in_gang else job.nodes[0]
            await self._place(record, own if own in job.nodes else "")
        if job.ended:
            self._end(record, job.state, output)
        else:
            starts_at = job.starts_at if job.state == "PENDING" else 0
            news = {"state": job.state, "reason": job.reason, "starts_at": starts_at}
            self._records.change(record, job_id=job.id, **news)
            if record.cancel_at:
                self._pods.groups.let_go(record)
            elif job.state == "RUNNING" and not record.in_gang and record.reported("outcome", str):
                self._end_if_lingering(record)

    def _end_if_lingering(self, record: Record) -> None:
        """A crash of slurmctld can lose a job's end, and the job then holds its node."""
        now = time.monotonic()
        if now - self._over_since.setdefault(record.uid, now) > _LINGER_SECONDS:
            log.warning("Cancelling job %s, whose pod has long ended", record.job_id)
            self._records.change(record, cancel_at=time.time())

    async def _account_for(
        self, missing: list[Record], outputs: dict[str, str], queue: Queue
    ) -> None:
        """A job leaves the list by growing old, or when slurmctld crashes before saving it."""
        ids = [record.job_id for record in missing if record.job_id]
        recorded = await self._slurm.recorded_states(ids) if ids else {}
        memory = await self._slurm.min_job_age()
        for record in missing:
            now, output = time.monotonic(), outputs.get(record.uid, "")
            state = recorded.get((record.job_id, record.job_name)) or parsing.state_in_output(
                output
            )
            unseen = now - self._records.alive_at.get(record.uid, float("-inf"))
            if state or record.cancel_at or record.reported("outcome", str):
                self._end(record, state or GONE, output)
            # A task that is cancelled as it waits just drops out of its array.
            elif unseen < memory - 1 and record.in_array and queue.has_namesake(record):
                self._end(record, "CANCELLED", output)
            # Too soon to have ended and aged out, so this is a job that Slurm no longer has.
            elif unseen < memory - 1 and await self._pods.submit_again(record):
                log.warning("Slurm lost the job of pod %s, so it was submitted again", record.uid)
            elif (
                not record.report
                or now - self._missing_since.setdefault(record.uid, now) > _FORGOTTEN_SECONDS
            ):
                self._end(record, GONE, output)

    def _end(self, record: Record, state: str, output: str) -> None:
        self._missing_since.pop(record.uid, None)
        self._over_since.pop(record.uid, None)
        last = {"state": record.fate or state, "reason": "", "output": output, "starts_at": 0}
        self._records.change(record, ended=True, **last)

    async def _place(self, record: Record, node: str) -> None:
        if node and (node != record.node or not record.address):
            self._records.change(record, node=node, address=await self._monitor.address_of(node))
