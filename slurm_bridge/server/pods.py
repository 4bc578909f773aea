"""One pod, one job: submits, follows, cancels and forgets."""

from __future__ import annotations

import asyncio
import collections
import contextlib
import dataclasses
import hmac
import json
import logging
import re
import secrets
import shlex
import time
import weakref
from collections.abc import Awaitable, Callable

from slurm_bridge.runner import formats
from slurm_bridge.server import accounts, parsing, spool_worker, spools
from slurm_bridge.server.errors import Outage, Refusal
from slurm_bridge.server.feed import Feed
from slurm_bridge.server.ledger import Ledger, Record
from slurm_bridge.server.slurm import Slurm
from slurm_bridge.v1 import bridge_pb2 as pb

# A job that Slurm has dropped from its list. This says nothing of how it ended.
GONE = "GONE"
REQUEUED = "REQUEUED"
EVICTED = "EVICTED"
# What a runner may take beyond the grace period, before its job is cancelled under it.
_STOPPING_SECONDS = 15
# The other fields can be learnt again after a restart.
_DURABLE = ("job_id", "ended", "fate", "cancel_at")
_UID = re.compile(r"[0-9a-f][-0-9a-f]{7,63}")
_CONCURRENT_SUBMITS = 8
_LOST_ACCOUNT_SECONDS = 3600
log = logging.getLogger(__name__)


class Pods:
    def __init__(
        self,
        slurm: Slurm,
        spool: spools.Spools,
        ledger: Ledger,
        feed: Feed,
        doorbell_port: int,
        address_of: Callable[[str], Awaitable[str]],
    ) -> None:
        self.records: dict[str, Record] = {}
        self._slurm = slurm
        self._spool = spool
        self._ledger = ledger
        self._feed = feed
        self._doorbell_port = doorbell_port
        self._address_of = address_of
        self._submits = asyncio.Semaphore(_CONCURRENT_SUBMITS)
        self._locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()
        # A list of jobs that was asked for before this time may rightly lack the pod's job.
        self._listed_from: dict[str, float] = {}
        self._refused_since: dict[str, float] = {}

    def load(self) -> None:
        self.records.update(self._ledger.load())

    async def submit(self, request: pb.SubmitRequest) -> Record:
        if not _UID.fullmatch(request.uid):
            raise Refusal(f"{request.uid!r} is not a pod's UID.")
        async with self._lock(request.uid), self._submits:
            record = self.records.get(request.uid)
            if record is None and request.must_exist:
                raise Refusal("The bridge has lost its record of this pod's job.")
            if record is None:
                record = self._open(request)
            elif record.state or await self._recover(record):
                return record
            try:
                await self._start(record, request)
            except Refusal:
                with contextlib.suppress(Refusal, Outage):
                    await self._remove_spool(record)
                self._drop(record)
                raise
            return record

    async def revise(self, uid: str, workload: bytes) -> None:
        async with self._lock(uid):
            record = self.records.get(uid)
            if record and not record.ended:
                account, path = accounts.look_up(record.account), record.file(formats.WORKLOAD)
                await self._spool.call(account, spool_worker.replace, path, workload.decode())

    async def cancel(self, request: pb.CancelRequest) -> None:
        """A pod that has started stops itself: Slurm's way has no hooks, and its own grace."""
        async with self._lock(request.uid):
            record = self.records.get(request.uid)
            if record is None or record.ended:
                return
            if not record.state and not await self._recover(record):
                self._change(record, state=GONE, ended=True)
                return
            account = accounts.look_up(record.account)
            if not request.only_if_pending and await self._ask_to_stop(record, request):
                deadline = time.time() + request.grace_seconds + _STOPPING_SECONDS
                self._change(record, cancel_at=min(deadline, record.cancel_at or deadline))
                with contextlib.suppress(Refusal):
                    await self._slurm.alert(account, record.job_name)
            else:
                await self._slurm.cancel(account, record.job_name, request.only_if_pending)

    def evicting(self, job_id: str) -> None:
        for record in self.records.values():
            if record.job_id == job_id:
                self._change(record, fate=EVICTED)

    async def forget(self, uid: str) -> None:
        async with self._lock(uid):
            record = self.records.get(uid)
            if record is None:
                return
            if not record.ended:
                raise Refusal(f"Job {record.job_id} has not ended. Cancel it first.")
            try:
                await self._remove_spool(record)
            except Refusal as error:
                log.warning("Leaving %s behind: %s", record.folder, error)
            self._drop(record)

    async def observe(self, jobs: list[parsing.Job], asked: float) -> None:
        """Bring the records up to date with a list of all Slurm's jobs."""
        listed = {(job.id, job.user, job.name): job for job in jobs}
        by_account = collections.defaultdict(list)
        for record in self.records.values():
            if record.state and not record.ended and self._listed_from.get(record.uid, 0) <= asked:
                job = listed.get((record.job_id, record.account, record.job_name))
                by_account[record.account].append((record, job))
        await asyncio.gather(*(self._follow(name, pairs) for name, pairs in by_account.items()))
        for record in list(self.records.values()):
            if 0 < record.cancel_at <= time.time() and not record.ended:
                with contextlib.suppress(Refusal):
                    await self._slurm.cancel(
                        accounts.look_up(record.account), record.job_name, False
                    )
                self._change(record, cancel_at=time.time() + _STOPPING_SECONDS)

    async def ring(self, datagram: bytes) -> None:
        """Read a runner's journal now, if the datagram is really from that runner."""
        uid, _, token = datagram.partition(b" ")
        record = self.records.get(uid.decode(errors="replace"))
        if record is None or not hmac.compare_digest(token, record.token.encode()):
            return
        with contextlib.suppress(Refusal, Outage):
            account = accounts.look_up(record.account)
            (report,) = await self._spool.call(account, spool_worker.reports, [record.folder])
            self._change(record, report=report or record.report)
            if not record.node:  # The next list of jobs has the last word.
                await self._place(record, record.reported("node", str)[:253])

    async def _follow(self, name: str, pairs: list[tuple[Record, parsing.Job | None]]) -> None:
        # Journals are read after the list was made, so an ended job's is complete.
        started = [r for r, job in pairs if job is None or job.state != "PENDING" or job.requeues]
        ended = [record for record, job in pairs if job is None or job.ended]
        try:
            account = accounts.look_up(name)
            outputs = await self._spool.each(account, spool_worker.outputs, ended)
            reports = await self._spool.each(account, spool_worker.reports, started)
        except Outage as error:
            log.warning("%s", error)
            return
        except Refusal as error:
            # An account is also unknown while its directory server is down.
            since = self._refused_since.setdefault(name, time.monotonic())
            if time.monotonic() - since < _LOST_ACCOUNT_SECONDS:
                return
            reports, outputs = {}, {record.uid: str(error) for record in ended}
        else:
            self._refused_since.pop(name, None)
        # At once: after any wait, a ring may have brought a newer one.
        for record in started:
            self._change(record, report=reports.get(record.uid) or record.report)
        lost = [record.job_id for record, job in pairs if job is None and record.job_id]
        recorded = await self._slurm.recorded_states(lost) if lost else {}
        for record, job in pairs:
            output = outputs.get(record.uid, "")
            if job is None:
                state = recorded.get((record.job_id, record.job_name))
                self._end(record, state or parsing.state_in_output(output) or GONE, output)
            else:
                await self._take(record, job, output)

    async def _take(self, record: Record, job: parsing.Job, output: str) -> None:
        # Another run would have a new address and empty volumes, so it would be another pod.
        if record.report and job.requeues > record.reported("requeues", int) and not record.fate:
            self._change(record, fate=REQUEUED, cancel_at=time.time())
        if job.nodes and not record.fate:
            await self._place(record, job.nodes[0])
        if job.ended:
            self._end(record, job.state, output)
        else:
            starts_at = job.starts_at if job.state == "PENDING" else 0
            self._change(record, state=job.state, reason=job.reason, starts_at=starts_at)

    def _end(self, record: Record, state: str, output: str) -> None:
        state = record.fate or state
        self._change(record, state=state, ended=True, reason="", output=output, starts_at=0)

    async def _place(self, record: Record, node: str) -> None:
        if node and (node != record.node or not record.address):
            self._change(record, node=node, address=await self._address_of(node))

    async def _ask_to_stop(self, record: Record, request: pb.CancelRequest) -> bool:
        """Return whether a runner is there to hear it."""
        account, grace = accounts.look_up(record.account), str(request.grace_seconds)
        with contextlib.suppress(Refusal, Outage):
            await self._spool.call(
                account, spool_worker.overwrite, record.file(formats.STOP), grace
            )
            started = await self._spool.call(
                account, spool_worker.exists, record.file(formats.STARTED)
            )
            return started and record.state in ("PENDING", "RUNNING") and not record.fate
        return False

    def _open(self, request: pb.SubmitRequest) -> Record:
        account = accounts.look_up(request.account)
        accounts.require_ids(account, request.user_ids, request.group_ids)
        folder = spools.pod_folder(account, request.spool_dir, request.uid)
        identity = (request.uid, request.namespace, request.name, request.owner, account.name)
        record = Record(*identity, folder=folder, token=secrets.token_hex(16))
        self._ledger.save(record)
        self.records[record.uid] = record
        self._feed.pod_changed(record)
        return record

    async def _start(self, record: Record, request: pb.SubmitRequest) -> None:
        account = accounts.look_up(record.account)
        bell = {"host": request.bridge_address, "port": self._doorbell_port, "token": record.token}
        files = {
            formats.WORKLOAD: request.workload.decode(),
            formats.DOORBELL: json.dumps(bell),
            # Made now, as NFS remembers for a while that a file was missing.
            **dict.fromkeys((formats.JOURNAL, formats.STOP, formats.USAGE), ""),
        }
        runner = await self._spool.call(account, spool_worker.create, record.folder, files)
        script = f"#!/bin/sh\nexec {shlex.join([*spools.PYTHON, runner, record.folder])}\n"
        try:
            job_id = await self._slurm.submit(account, sbatch_options(record, request), script)
        except Refusal as error:
            raise Refusal(f"Slurm refused the job: {error}") from error
        self._accept(record, job_id, "PENDING")

    async def _recover(self, record: Record) -> bool:
        """Find out whether an earlier sbatch went through, although its answer was lost."""
        for job in await self._slurm.jobs():
            if (job.name, job.user) == (record.job_name, record.account):
                self._accept(record, job.id, job.state)
                return True
        account, marker = accounts.look_up(record.account), record.file(formats.STARTED)
        if await self._spool.call(account, spool_worker.exists, marker):
            self._accept(record, "", GONE)
            return True
        return False

    def _accept(self, record: Record, job_id: str, state: str) -> None:
        self._listed_from[record.uid] = time.monotonic()
        self._change(record, job_id=job_id, state=state)

    def _change(self, record: Record, **fields: object) -> None:
        before = dataclasses.replace(record)
        if before.ended or record.uid not in self.records:
            return
        vars(record).update(fields)
        if any(getattr(record, name) != getattr(before, name) for name in _DURABLE):
            self._ledger.save(record)
        if record != before:
            self._feed.pod_changed(record)

    async def _remove_spool(self, record: Record) -> None:
        await self._spool.call(accounts.look_up(record.account), spool_worker.remove, record.folder)

    def _drop(self, record: Record) -> None:
        self._ledger.remove(record.uid)
        del self.records[record.uid]
        self._listed_from.pop(record.uid, None)
        self._feed.pod_changed(record)

    def _lock(self, uid: str) -> asyncio.Lock:
        return self._locks.setdefault(uid, asyncio.Lock())


def sbatch_options(record: Record, request: pb.SubmitRequest) -> dict[str, str]:
    options = {
        # Unlike the comment, the name reaches accounting on every site.
        "job-name": record.job_name,
        "comment": f"{record.namespace}/{record.name}",
        "partition": request.partition,
        "nodes": "1",
        "ntasks": "1",
        "chdir": record.folder,
        "output": f"{record.folder.replace('%', '%%')}/{formats.RUNNER_OUTPUT}",
    }
    if request.cpus:
        options["cpus-per-task"] = str(request.cpus)
    if request.memory_mib:
        options["mem"] = f"{request.memory_mib}M"
    return options
