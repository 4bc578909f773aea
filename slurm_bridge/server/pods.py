"""One pod, one job: submits, follows, cancels and forgets."""

from __future__ import annotations

import asyncio
import base64
import collections
import contextlib
import dataclasses
import functools
import hmac
import json
import logging
import re
import secrets
import shlex
import time
import weakref

from slurm_bridge import archives
from slurm_bridge.runner import formats
from slurm_bridge.server import accounts, parsing, spool_worker, spools
from slurm_bridge.server.errors import Outage, Refusal
from slurm_bridge.server.feed import Feed
from slurm_bridge.server.ledger import Ledger, Record
from slurm_bridge.server.slurm import Slurm
from slurm_bridge.v1 import bridge_pb2 as pb

# A job that Slurm has dropped from its list. This says nothing of how it ended.
GONE = "GONE"
_UID = re.compile(r"[0-9a-f][-0-9a-f]{7,63}")
_CONCURRENT_SUBMITS = 8
_LOST_ACCOUNT_SECONDS = 3600
log = logging.getLogger(__name__)


class Pods:
    def __init__(
        self, slurm: Slurm, spool: spools.Spools, ledger: Ledger, feed: Feed, doorbell_port: int
    ) -> None:
        self.records: dict[str, Record] = {}
        self._slurm = slurm
        self._spool = spool
        self._ledger = ledger
        self._feed = feed
        self._doorbell_port = doorbell_port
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

    async def cancel(self, request: pb.CancelRequest) -> None:
        async with self._lock(request.uid):
            record = self.records.get(request.uid)
            if record is None or record.ended:
                return
            if not record.state and not await self._recover(record):
                self._change(record, state=GONE, ended=True)
                return
            account = accounts.look_up(record.account)
            with contextlib.suppress(Refusal, Outage):
                stop, grace = f"{record.folder}/{formats.STOP}", _encode(str(request.grace_seconds))
                await self._spool.call(account, spool_worker.write, stop, grace)
            await self._slurm.cancel(account, record.job_name, request.only_if_pending)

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

    async def _follow(self, name: str, pairs: list[tuple[Record, parsing.Job | None]]) -> None:
        # Journals are read after the list was made, so an ended job's is complete.
        started = [record for record, job in pairs if job is None or job.state != "PENDING"]
        folders = [record.folder for record in started]
        reports, outputs = {}, {}
        try:
            account = accounts.look_up(name)
            found = await self._spool.call(account, spool_worker.reports, folders)
            reports = dict(zip(folders, found))
            for record, job in pairs:
                if job is None or job.ended:
                    output = await self._spool.call(account, spool_worker.output, record.folder)
                    outputs[record.uid] = output
        except Outage as error:
            log.warning("%s", error)
            return
        except Refusal as error:
            # An account is also unknown while its directory server is down.
            since = self._refused_since.setdefault(name, time.monotonic())
            if time.monotonic() - since < _LOST_ACCOUNT_SECONDS:
                return
            outputs = {record.uid: str(error) for record, _ in pairs}
        else:
            self._refused_since.pop(name, None)
        for record, job in pairs:
            self._change(
                record,
                state=job.state if job else GONE,
                ended=job.ended if job else True,
                reason=job.reason if job else "",
                node=job.nodes[0] if job and job.nodes else record.node,
                report=reports.get(record.folder) or record.report,
                output=outputs.get(record.uid, ""),
            )

    def _open(self, request: pb.SubmitRequest) -> Record:
        account = accounts.look_up(request.account)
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
            formats.WORKLOAD: _encode(request.workload),
            formats.DOORBELL: _encode(json.dumps(bell)),
            formats.JOURNAL: "",
            formats.RUNNER: _runner(),
        }
        await self._spool.call(account, spool_worker.create, record.folder, files)
        runner = shlex.join(["python3", "-I", f"{record.folder}/{formats.RUNNER}", record.folder])
        script = f"#!/bin/sh\nexec {runner}\n"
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
        account, marker = accounts.look_up(record.account), f"{record.folder}/{formats.STARTED}"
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
        if (record.job_id, record.ended) != (before.job_id, before.ended):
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


@functools.cache
def _runner() -> str:
    """Each pod gets its own copy, so that an upgrade never changes a queued or running job."""
    return _encode(archives.pack(["slurm_bridge.runner"], "slurm_bridge.runner.main"))


def _encode(data: str | bytes) -> str:
    return base64.b64encode(data.encode() if isinstance(data, str) else data).decode()
