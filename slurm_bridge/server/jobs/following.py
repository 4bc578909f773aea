"""Keeps each pod's record true to Slurm's list of jobs, and to its runner's journal."""

from __future__ import annotations

import asyncio
import collections
import contextlib
import hmac
import itertools
import logging
import time
from collections.abc import Callable, Sequence
from typing import Optional

from slurm_bridge.runner import formats
from slurm_bridge.server.jobs import returned_jobs, spool_worker
from slurm_bridge.server.jobs.conclusions import Conclusions
from slurm_bridge.server.jobs.pods import Pods
from slurm_bridge.server.jobs.queues import Queue
from slurm_bridge.server.jobs.spools import BATCH, Spools
from slurm_bridge.server.state import lifecycle
from slurm_bridge.server.state.ledger import Record
from slurm_bridge.server.state.lifecycle import EVICTED, LAUNCH_FAILED, REQUEUED, Stage
from slurm_bridge.server.state.monitor import Monitor
from slurm_bridge.server.state.records import Records
from slurm_bridge.slurm import accounts, parsing
from slurm_bridge.slurm.errors import Outage, Refusal
from slurm_bridge.slurm.interface import Slurm

Pair = tuple[Record, Optional[parsing.Job]]

_PATIENCE_SECONDS = 2
_LOST_ACCOUNT_SECONDS = 3600
# How long a runner may tidy up after its last report, and Slurm take to hear that it has exited.
_LINGER_SECONDS, _EXIT_SECONDS = 120, 10
# slurmctld saves its jobs every 5 s, or later when it is busy.
_UNSAVED_SECONDS = 15
log = logging.getLogger(__name__)


class Follower:
    def __init__(
        self,
        records: Records,
        pods: Pods,
        slurm: Slurm,
        spool: Spools,
        monitor: Monitor,
        outages: Callable[[], Sequence[float]] = tuple,
    ) -> None:
        self._records, self._pods, self._slurm, self._spool = records, pods, slurm, spool
        self._monitor = monitor
        self._busy: dict[str, asyncio.Task[None]] = {}
        self._turns: dict[str, asyncio.Lock] = collections.defaultdict(asyncio.Lock)
        self._refused_since: dict[str, float] = {}
        self._conclusions = Conclusions(records, pods, slurm, outages)
        self._listed_at = float("inf")

    async def observe(self, jobs: list[parsing.Job], asked: float) -> None:
        """Take a list of all Slurm's jobs, with the time at which it was asked for."""
        elsewhere, silent = await self._jobs_elsewhere()
        lists = {"": jobs, **elsewhere}
        if self._slurm.budget.list_seconds:
            self._pods.groups.listed = {name: Queue(lists[name]) for name in lists}, asked
        queue = Queue(itertools.chain.from_iterable(lists.values()))
        by_account = collections.defaultdict(list)
        self._records.catch_up()
        self._discount_silence(asked)
        for record in self._records.live():
            if record.cluster in silent:
                reason = silent[record.cluster]
                self._records.apply(record, lifecycle.Described(record.state, reason))
            elif not record.before_job and record.alive_at <= asked:
                job = queue.job_of(record)
                by_account[record.account].append((record, job))
                if job and not job.ended:
                    record.alive_at = asked
        # Each account on its own, so that one hung home directory holds up no other.
        self._busy = {name: task for name, task in self._busy.items() if not task.done()}
        tasks = {
            name: asyncio.create_task(self._follow_safely(name, pairs, queue, asked))
            for name, pairs in by_account.items()
            if name not in self._busy
        }
        self._busy |= tasks
        if tasks:
            await asyncio.wait(tasks.values(), timeout=_PATIENCE_SECONDS)
        await self._pods.cancel_overdue()
        await returned_jobs.cancel(self._records, self._slurm, queue, asked)

    async def ring(self, datagram: bytes) -> None:
        """Read a runner's journal now, if the datagram is really from that runner."""
        uid, _, token = datagram.partition(b" ")
        record = self._records.by_uid.get(uid.decode(errors="replace"))
        if record and hmac.compare_digest(token, record.token.encode()):
            await self._look_at(record)

    def needs_list(self) -> bool:
        settled = (Stage.STAGED, Stage.ENDED)
        waiting = any(record.stage not in settled for record in self._records.by_uid.values())
        return waiting or returned_jobs.need_list(self._records)

    async def catch_up(self, name: str, records: list[Record]) -> None:
        """Take all that the spools of an account's pods can tell without a list of jobs."""
        account = accounts.look_up(name)
        await self._read_journals(account, records)
        for record in records:
            await self._place_by_report(record)
            if record.report and record.state == "PENDING" and not (record.fate or record.requeued):
                self._records.apply(record, lifecycle.Described("RUNNING", ""))
        submitted = [record for record in records if record.stage is Stage.SUBMITTED]
        over = [record for record in submitted if record.reported("outcome", str)]
        for record in over:
            if record.cancel_at:
                self._pods.groups.let_go(record)
        over = [record for record in over if not (record.ended or record.script)]
        for record in {item.group if item.in_gang else item.uid: item for item in over}.values():
            await self._end_if_left(account, [record, *self._pods.groups.peers(record)])
        if not self._turns[name].locked():
            async with self._turns[name]:
                known = [record for record in submitted if record.inquiry and not record.ended]
                outputs = await self._spool.each(account, spool_worker.outputs, known)
                for record in known:
                    await self._conclusions.review(record, outputs[record.uid])

    async def _end_if_left(self, account: accounts.Account, ranks: list[Record]) -> None:
        if not all(rank.reported("outcome", str) for rank in ranks):
            return
        if all(await self._spool.have(ranks, formats.LEFT)):
            (output,) = (await self._spool.each(account, spool_worker.outputs, ranks[:1])).values()
            for rank in ranks:
                if self._conclusions.runner_left(rank, output):
                    # Or a list would take the job's last moments for its return.
                    self._records.unconfirmed[rank.uid] = rank, time.monotonic() + _EXIT_SECONDS

    async def _look_at(self, record: Record) -> None:
        before = record.report
        with contextlib.suppress(Refusal, Outage):
            await self._read_journals(accounts.look_up(record.account), [record])
        if record.report == before:
            return
        # The pod's end now waits for Slurm's word.
        outcome = record.reported("outcome", str)
        if outcome == "Stopped" or (outcome and (record.cancel_at or record.script)):
            self._monitor.hurry()
        await self._place_by_report(record)

    async def _place_by_report(self, record: Record) -> None:
        """Any name that Slurm knows will do, until the next list of jobs has the last word."""
        node = "" if record.node else record.reported("node", str)
        if node and (address := await self._monitor.address_of(node)) and not record.node:
            self._records.apply(record, lifecycle.Placed(node, address))

    def evicting(self, job_id: str) -> None:
        for record in self._records.live():
            if record.job_id == job_id and not record.script:
                self._records.apply(record, lifecycle.Fated(EVICTED, record.cancel_at))

    async def _jobs_elsewhere(self) -> tuple[dict[str, list[parsing.Job]], dict[str, str]]:
        """Those of the other clusters that sbatch has sent pods to, and why any is silent."""
        jobs, silent = {}, {}
        for cluster in self._records.clusters():
            try:
                jobs[cluster] = await self._slurm.on(cluster).jobs()
            except Outage as error:
                silent[cluster] = f"it went to the cluster {cluster}, where {error}"
        return jobs, silent

    def _discount_silence(self, asked: float) -> None:
        """A job that was too new to be saved when Slurm fell silent is lost, and not grown old."""
        before, self._listed_at = self._listed_at, asked
        # With seldom lists, nothing shows when the silence began, or that there was one.
        watchful = self._slurm.budget.list_seconds <= _UNSAVED_SECONDS
        if watchful and (silence := asked - before) > _LINGER_SECONDS:
            for record in self._records.live():
                if time.time() - record.submitted_at < silence + _UNSAVED_SECONDS:
                    record.alive_at = max(record.alive_at, asked)

    async def _follow_safely(
        self, name: str, pairs: list[Pair], queue: Queue, asked: float
    ) -> None:
        try:
            async with self._turns[name]:
                await self._follow(name, pairs, queue, asked)
        except Outage as error:
            log.warning("%s", error)
        except Exception:
            log.exception("Could not follow the jobs of %s", name)

    async def _follow(self, name: str, pairs: list[Pair], queue: Queue, asked: float) -> None:
        for index, (record, job) in enumerate(pairs):
            if record.script and record.job_id and not job:  # It may have renamed its job.
                job = await queue.job_of_script(self._slurm, record, record.cluster)
                pairs[index] = record, job
        started = [
            record
            for record, job in pairs
            if job is None or job.state != "PENDING" or job.requeues or record.report
        ]
        ended = [record for record, job in pairs if job is None or job.ended]
        try:
            account = accounts.look_up(name)
            outputs = await self._spool.each(account, spool_worker.outputs, ended)
            # After the list was made, so an ended job's is complete.
            await self._read_journals(account, started)
        except Refusal as error:
            # A home folder may be unmounted for a while.
            since = self._refused_since.setdefault(name, time.monotonic())
            if time.monotonic() - since < _LOST_ACCOUNT_SECONDS:
                pairs = [(record, job) for record, job in pairs if record.cancel_at]
            outputs = {record.uid: str(error) for record in ended}
        else:
            self._refused_since.pop(name, None)
        # Its runner's word may have ended a pod meanwhile.
        pairs = [(record, job) for record, job in pairs if not record.ended]
        for record, job in pairs:
            if job:
                await self._take(record, job, outputs.get(record.uid, ""))
            if twins := queue.waiting_twins(record):
                await self._pods.cancel_twins(record, twins)
        if missing := [record for record, job in pairs if job is None]:
            await self._conclusions.missing(missing, outputs, queue, asked)

    async def _read_journals(self, account: accounts.Account, records: list[Record]) -> None:
        for start in range(0, len(records), BATCH):
            batch = records[start : start + BATCH]
            reports = await self._spool.each(account, spool_worker.reports, batch)
            # At once, as after any wait a ring may have brought a newer one.
            for record in batch:
                if report := reports[record.uid]:
                    self._records.apply(record, lifecycle.Reported(report))

    async def _take(self, record: Record, job: parsing.Job, output: str) -> None:
        if record.if_queued and record.report and job.state == "RUNNING":
            self._records.apply(record, lifecycle.CancelDue(0, if_queued=False))
        self._records.apply(record, lifecycle.Counted(job.requeues))
        # Another run would have a new address and empty volumes, so it would be another pod.
        if record.requeued and not (record.fate or record.script):
            self._records.apply(record, lifecycle.Fated(REQUEUED, cancel_at=time.time()))
        if job.nodes and not record.fate:
            own = record.reported("node", str) if record.in_gang else job.nodes[0]
            await self._place(record, own if own in job.nodes else "")
        if job.ended:
            record.over_since = None
            await self._conclusions.ended(record, job, output)
            return
        record.inquiry = None
        starts_at = job.starts_at if job.state == "PENDING" else 0
        alias = "" if job.name == record.job_name else job.name
        listed = lifecycle.Listed(job.id, job.state, job.reason, starts_at, alias)
        self._records.apply(record, listed)
        if self._slurm.budget.list_seconds and job.state == "RUNNING":
            await self._tell_time_limit(record, job.ends_at)
        if record.cancel_at:
            self._pods.groups.let_go(record)
        # Until it ends, as a crash or a release can undo the cancellation.
        elif job.held_after_launch or (record.fate == LAUNCH_FAILED and job.state != "COMPLETING"):
            self._records.apply(record, lifecycle.Fated(record.fate or LAUNCH_FAILED, cancel_at=0))
            await self._pods.cancel_held(record)
        elif record.reported("outcome", str) and job.state != "COMPLETING" and not record.requeued:
            await self._end_if_lingering(record)

    async def _tell_time_limit(self, record: Record, ends_at: int) -> None:
        """So that no runner has to ask Slurm whether its job has been extended."""
        if ends_at != record.ends_at and not record.ended:
            with contextlib.suppress(Refusal, Outage):
                account, path = accounts.look_up(record.account), record.file(formats.ENDS)
                await self._spool.call(account, spool_worker.overwrite, path, f"{ends_at}\n")
                record.ends_at = ends_at

    async def _end_if_lingering(self, record: Record) -> None:
        """A crash of slurmctld can lose a job's end, or its start too, and the job then stays."""
        if record.over_since is None:
            record.over_since = time.monotonic()
        waited = time.monotonic() - record.over_since
        if waited <= _EXIT_SECONDS:
            return
        ranks = [record, *self._pods.groups.peers(record)]
        if not all(rank.reported("outcome", str) for rank in ranks):
            record.over_since = None
        elif waited > _LINGER_SECONDS or all(await self._spool.have(ranks, formats.LEFT)):
            log.warning("Cancelling job %s, whose pod has ended", record.job_id)
            record.over_since = None
            self._pods.cancel_in(0, record)

    async def _place(self, record: Record, node: str) -> None:
        if node and (node != record.node or not record.address):
            address = await self._monitor.address_of(node)
            self._records.apply(record, lifecycle.Placed(node, address))
