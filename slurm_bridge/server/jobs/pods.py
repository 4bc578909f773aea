"""One pod, one job: submits, cancels and forgets."""

from __future__ import annotations

import asyncio
import collections
import contextlib
import json
import logging
import re
import secrets
import time
from collections.abc import Iterable, Sequence

from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.runner import formats
from slurm_bridge.server.jobs import spool_worker, spools
from slurm_bridge.server.jobs.groups import Groups
from slurm_bridge.server.state import lifecycle
from slurm_bridge.server.state.ledger import Record
from slurm_bridge.server.state.lifecycle import GONE, Stage
from slurm_bridge.server.state.records import Records
from slurm_bridge.slurm import accounts, processes
from slurm_bridge.slurm.budgets import Pauses
from slurm_bridge.slurm.errors import Busy, Outage, Refusal
from slurm_bridge.slurm.interface import Slurm
from slurm_bridge.slurm.sbatch import checks, scripts

# What a runner may take beyond the grace period, before its job is cancelled under it.
_STOPPING_SECONDS = 15
_UID = re.compile(r"[0-9a-f][-0-9a-f]{7,63}")
_CONCURRENT_SUBMITS = 8
_BUSY_SECONDS = 5
_RECOVERY_SECONDS = 20
_FRESH_SECONDS = 10
log = logging.getLogger(__name__)


class Pods:
    def __init__(
        self, records: Records, slurm: Slurm, spool: spools.Spools, port: int, name: str = ""
    ) -> None:
        """Runners ring at the `port` or, where there is none, in a folder with the `name`."""
        self._records = records
        self._slurm = slurm
        self._spool = spool
        self._port, self._name = port, name
        self._submits = asyncio.Semaphore(_CONCURRENT_SUBMITS)
        self._pauses = Pauses()
        self.groups = Groups(records, slurm, spool, self._pauses)
        self._made: set[str] = set()

    async def submit(self, request: pb.SubmitRequest) -> Record:
        if not _UID.fullmatch(request.uid):
            raise Refusal(f"{request.uid!r} is not a pod's UID.")
        whose = (request.account, request.partition)
        async with self._records.lock(request.uid):
            record = self._records.by_uid.get(request.uid)
            if record is None and request.must_exist:
                raise Refusal("The bridge has lost its record of this pod's job.")
            if record is None:
                self._pauses.require_none(*whose)
                self._records.add(record := _new_record(request))
            elif not record.before_job or await self._recover(record):
                return record
            elif request.must_exist:  # A power cut has taken the job's id from the ledger.
                self._records.apply(record, lifecycle.Accepted("", GONE))
                return record
            else:
                self._pauses.require_none()
                if record.stage is Stage.STAGED:
                    record = await self._renewed(record, request)
            try:
                await self._start(record, request)
            except (Refusal, Busy) as error:
                if isinstance(error, Busy):
                    self._pauses.start(_BUSY_SECONDS, error, *whose)
                await self._discard(record)
                raise
            return record

    def bell_folder(self, record: Record) -> str:
        return f"{record.account_folder}/bells/{self._name}"

    def let_slurm_recover(self) -> None:
        """After a crash, a new job may get the id of one that still runs, and drain its node."""
        why = Outage("Slurm does not answer, or has only just come back")
        self._pauses.start(_RECOVERY_SECONDS, why)

    async def may_run_again(self, record: Record) -> bool:
        """Whether neither the pod nor another of its gang has started, or is to stop."""
        ranks = [record, *self.groups.peers(record)]
        if record.in_gang and str(len(ranks)) != record.gang_options.get("ntasks"):
            return False
        # Other jobs may depend on a script's by its id, and Slurm requeues that job itself.
        if record.script or any(rank.cancel_at or rank.report for rank in ranks):
            return False
        return all(await self._spool.ask(spool_worker.unstarted, ranks))

    async def is_purged(self, record: Record) -> bool:
        with contextlib.suppress(Refusal):
            return not all(await self._spool.ask(spool_worker.whole, [record]))
        return False

    async def submit_again(self, record: Record) -> bool:
        """For a pod whose job never ran. Return False if it has started, or is to stop."""
        self._pauses.require_none()
        self.groups.require_listed(record)
        async with self._records.lock(record.uid):
            if not await self.may_run_again(record):
                return False
            # The last job's words and its time limit must not be taken for the next one's.
            stale = [rank.file(formats.ENDS) for rank in (record, *self.groups.peers(record))]
            stale.append(f"{record.output_folder}/{formats.RUNNER_OUTPUT}")
            await self._spool.call(accounts.look_up(record.account), spool_worker.discard, stale)
            if record.in_gang:
                return await self.groups.submit_gang_again(record)
            await self.groups.withdraw(record)
            await self._sbatch(record)
            return True

    async def revise(self, uid: str, workload: bytes, stamp: str = "") -> None:
        async with self._records.lock(uid):
            record = self._records.by_uid.get(uid)
            if record and not record.ended:
                account, path = accounts.look_up(record.account), record.file(formats.WORKLOAD)
                record.stamp = ""
                await self._spool.call(account, spool_worker.replace, path, workload.decode())
                record.stamp = stamp

    async def cancel(self, request: pb.CancelRequest) -> None:
        """A pod that has started stops itself: Slurm's way has no hooks, and its own grace."""
        async with self._records.lock(request.uid):
            record = self._records.by_uid.get(request.uid)
            if record is None or record.ended:
                return
            if record.before_job and not await self._recover(record):
                self._records.apply(record, lifecycle.Concluded(GONE))
                return
            if self.groups.let_go(record):
                return
            account = accounts.look_up(record.account)
            gently = not (request.only_if_pending or record.script)
            if record.stage is Stage.UNRUN:
                self.cancel_in(0, record)
            elif gently and await self._ask_to_stop(record, request):
                deadline = time.time() + request.grace_seconds + _STOPPING_SECONDS
                if record.cancel_at and not record.if_queued:
                    deadline = min(deadline, record.cancel_at)
                self._records.apply(record, lifecycle.CancelDue(deadline, if_queued=False))
                # A signal would reach only a gang's srun. Its ranks look every few seconds.
                with contextlib.suppress(Refusal):
                    if not record.in_gang:
                        slurm = self._slurm.on(record.cluster)
                        await slurm.alert(account, record.listed_name, record.tasks)
            else:
                if not any(peer.cancel_at for peer in self.groups.peers(record)):
                    await self._revoke([record], request.only_if_pending)
                if not request.only_if_pending:
                    deadline = time.time() + _STOPPING_SECONDS
                    self._records.apply(record, lifecycle.CancelDue(deadline, if_queued=False))

    async def cancel_queued(self, uids: Iterable[str]) -> None:
        """With one request for each array. One for each task is slower than Slurm starts them."""
        known = filter(None, map(self._records.by_uid.get, uids))
        for namesakes in _by_job(r for r in known if r.state == "PENDING" and not r.cancel_at):
            await self._revoke(namesakes, True)
            started = await self._spool.have(namesakes, formats.STARTED)
            for record, has_started in zip(namesakes, started):
                if not has_started and not record.cancel_at:
                    deadline = time.time() + _STOPPING_SECONDS
                    self._records.apply(record, lifecycle.CancelDue(deadline, if_queued=True))

    def cancel_in(self, seconds: float, record: Record) -> None:
        self._records.apply(record, lifecycle.CancelDue(time.time() + seconds, record.if_queued))

    async def cancel_overdue(self) -> None:
        """Again and again: a crash of slurmctld can undo a cancellation."""
        overdue = (item for item in self._records.live() if 0 < item.cancel_at <= time.time())
        for namesakes in _by_job(overdue):
            with contextlib.suppress(Refusal, Outage):
                await self._revoke(namesakes, False)
            for record in namesakes:
                self.cancel_in(max(_STOPPING_SECONDS, self._slurm.budget.list_seconds), record)

    async def cancel_held(self, record: Record) -> None:
        with contextlib.suppress(Refusal):
            await self._scancel([record], False)

    async def cancel_twins(self, record: Record, ids: Sequence[str]) -> None:
        # So that their end is never taken for a person's scancel.
        former = list(dict.fromkeys([*record.former, *ids]))
        self._records.apply(record, lifecycle.Superseded(former, record.fate))
        with contextlib.suppress(Refusal):
            account = accounts.look_up(record.account)
            await self._slurm.on(record.cluster).cancel(account, record.job_name, True, ids)

    async def forget(self, uid: str) -> None:
        async with self._records.lock(uid):
            record = self._records.by_uid.get(uid)
            if record is None:
                return
            if not record.ended:
                raise Refusal(f"Job {record.job_id} has not ended. Cancel it first.")
            try:
                await self._remove_spool(record)
            except Refusal as error:
                log.warning("Leaving %s behind: %s", record.folder, error)
            self._records.drop(record)

    async def _revoke(self, namesakes: Sequence[Record], only_if_pending: bool) -> None:
        """Cancel jobs for good. A pod that can no longer start need not wait for the next list."""
        await self._scancel(namesakes, only_if_pending)
        if not self._slurm.budget.list_seconds:
            return
        first = namesakes[0]
        pods = [first, *self.groups.peers(first)] if first.in_gang else namesakes
        with contextlib.suppress(Refusal, Outage):
            if first.in_gang and await self._spool.any_started(pods):
                return
            for record, barred in zip(pods, await self._spool.ask(spool_worker.bar, pods)):
                if barred:
                    self._records.apply(record, lifecycle.Concluded("CANCELLED"))

    async def _scancel(self, namesakes: Sequence[Record], only_if_pending: bool) -> None:
        first = namesakes[0]
        tasks = list(dict.fromkeys(task for record in namesakes for task in record.tasks if task))
        # With no id, the name would hit other jobs.
        if tasks or not first.tasks:
            account = accounts.look_up(first.account)
            await self._slurm.on(first.cluster).cancel(
                account, first.listed_name, only_if_pending, tasks
            )

    async def _ask_to_stop(self, record: Record, request: pb.CancelRequest) -> bool:
        """Return whether a runner is there to hear it."""
        account, grace = accounts.look_up(record.account), str(request.grace_seconds)
        with contextlib.suppress(Refusal, Outage):
            await self._spool.call(
                account, spool_worker.overwrite, record.file(formats.STOP), grace
            )
            listening = record.state in ("PENDING", "RUNNING") and not record.fate
            return listening and await self._spool.any_started([record])
        return False

    async def _renewed(self, staged: Record, request: pb.SubmitRequest) -> Record:
        """The policy may have changed since, as while the pod's gang was being refused."""
        new = _new_record(request)
        if (new.account, new.options) == (staged.account, staged.options):
            return staged
        await self._discard(staged)
        self._records.add(new)
        return new

    async def _discard(self, record: Record) -> None:
        with contextlib.suppress(Refusal, Outage):
            await self._remove_spool(record)
        self._records.drop(record)

    async def _start(self, record: Record, request: pb.SubmitRequest) -> None:
        account = accounts.look_up(record.account)
        bell = {"host": request.bridge_address, "port": self._port, "token": record.token}
        if self._name:
            bell |= {"folder": self.bell_folder(record), "variables": processes.for_runners()}
        files = {
            formats.WORKLOAD: request.workload.decode(),
            formats.DOORBELL: json.dumps(bell),
            # Made now, as NFS remembers for a while that a file was missing.
            **dict.fromkeys((formats.JOURNAL, formats.STOP, formats.USAGE), ""),
        }
        if request.spool_dir and request.spool_dir not in self._made:
            await asyncio.to_thread(spools.make_shared_folder, request.spool_dir)
            self._made.add(request.spool_dir)
        record.stamp = ""
        contents = (record.folder, files, record.namespace_link)
        runner = await self._spool.call(account, spool_worker.create, *contents)
        record.stamp = request.stamp
        if request.stage:
            self._records.apply(record, lifecycle.Withdrawn())
        else:
            await self._sbatch(record, runner)

    async def _sbatch(self, record: Record, runner: str = "") -> None:
        account = accounts.look_up(record.account)
        runner = runner or await self._spool.call(account, spool_worker.runner, record.folder)
        argv = spools.command(runner, record.folder, self._slurm.budget)
        script = spools.script(spools.only_on(record.machines, argv))
        # A new record has just been saved with the time, and a second save would slow each pod.
        stale = time.time() - record.submitted_at > _FRESH_SECONDS
        if stale or record.stage is not Stage.SUBMITTING:
            self._records.apply(record, lifecycle.SbatchDue(time.time()))
            self._records.settle()
        try:
            async with self._submits:
                job_id, cluster = await self.groups.send([record], record.options, script)
        except Refusal as error:
            raise Refusal(f"Slurm refused the job: {error}") from error
        self._records.apply(record, lifecycle.Accepted(job_id, "PENDING", cluster))

    async def _recover(self, record: Record) -> bool:
        """Find out whether an earlier sbatch went through, although its answer was lost."""
        if record.stage is Stage.STAGED:
            return False
        async with self._submits:
            queues = await self.groups.queues([record])
        return await self.groups.recover(record, queues)

    async def _remove_spool(self, record: Record) -> None:
        await self.groups.unlink(record)
        await self._spool.call(accounts.look_up(record.account), spool_worker.remove, record.folder)


def _new_record(request: pb.SubmitRequest) -> Record:
    account = accounts.look_up(request.account)
    folder = spools.pod_folder(account, request.spool_dir, request.uid)
    identity = (request.uid, request.namespace, request.name, request.owner, account.name)
    stage = Stage.STAGED if request.stage else Stage.SUBMITTING
    record = Record(*identity, folder=folder, token=secrets.token_hex(16), stage=stage)
    record.script = request.script
    record.options = (_script_options if record.script else sbatch_options)(record, request)
    record.machines = list(request.machines)
    record.submitted_at = time.time()
    return record


def _by_job(records: Iterable[Record]) -> list[list[Record]]:
    found = collections.defaultdict(list)
    for record in records:
        found[record.account, record.job_name, record.alias].append(record)
    return list(found.values())


def sbatch_options(record: Record, request: pb.SubmitRequest) -> dict[str, str]:
    usual = {
        "comment": f"{record.namespace}/{record.name}",
        "partition": request.partition,
        "cpus-per-task": str(request.cpus) if request.cpus else "",
        "mem": f"{request.memory_mib}M" if request.memory_mib else "",
    }
    return {
        **checks.complete(usual, dict(sorted(request.options.items()))),
        # Unlike the comment, the name reaches accounting on every site.
        "job-name": record.job_name,
        "chdir": record.work_dir,
        "output": spools.output_pattern(record.folder),
    }


def _script_options(record: Record, request: pb.SubmitRequest) -> dict[str, str]:
    asked = {"job-name": "sbatch", **scripts.checked(request.options)}
    asked[scripts.UMASK] = f"{request.umask:04o}"
    if ("array" in asked) != request.stage:
        raise Refusal("A script's pod is staged if it has the option array, and only then.")
    place = {"output": spools.output_pattern(record.folder), "chdir": record.work_dir}
    return asked if request.stage else place | asked
