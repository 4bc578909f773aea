"""Has each image pulled once, before its pods hold an allocation.

What is small is pulled on this host, as the account. The rest gets a job of one CPU. An image that
needs no login goes into the shared cache, as that cache's own account, so no pod can write there.
"""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import hashlib
import json
import logging
import os
import pathlib
import re
import time
import weakref
from typing import NamedTuple

from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.runner import formats, shapes
from slurm_bridge.runner.images import fetching
from slurm_bridge.runner.lifecycle.policies import BackOff
from slurm_bridge.server.jobs import spool_worker, spools
from slurm_bridge.server.state.monitor import Monitor
from slurm_bridge.slurm import accounts, parsing, processes
from slurm_bridge.slurm.accounts import Account
from slurm_bridge.slurm.errors import Outage, Refusal
from slurm_bridge.slurm.interface import Slurm
from slurm_bridge.slurm.sbatch import checks

JOB_PREFIX = "pull-"
# Slurm cuts the time down to a partition's limit. Layers that are done outlast a job.
_JOB = {"cpus-per-task": "1", "mem": "512M", "time": "60", "time-min": "10"}
# With these reasons, a job would wait for ever.
_HOPELESS = re.compile("Min|PerJob|Partition(Config|NodeLimit|TimeLimit)|BadConstraints|Invalid")
_AT_ONCE_HERE = 2
_LOOK_SECONDS, _UNWANTED_SECONDS, _HERE_SECONDS = 0.5, 60, 600
# NFS may show another node's writes a minute late, and squeue a new job.
_LATE_SECONDS = 65
_FAILED_SECONDS = 5
_Stage = pb.PullState
log = logging.getLogger(__name__)


class _News(NamedTuple):
    """The outcome is empty, Pulled, LeftToPod, or the name of the error."""

    outcome: str = ""
    message: str = ""


@dataclasses.dataclass
class _Pull:
    asked_at: float = 0
    task: asyncio.Task[None] | None = None
    state: pb.PullState = dataclasses.field(default_factory=pb.PullState)
    ended_at: float = 0
    pause: float = 0
    back_off: BackOff = dataclasses.field(default_factory=BackOff)

    @property
    def running(self) -> bool:
        return self.task is not None and not self.task.done()

    def tell(self, *parts: str) -> None:
        self.state = pb.PullState(stage=_Stage.PULLING, message=", ".join(filter(None, parts)))


class Pulls:
    def __init__(self, slurm: Slurm, spool: spools.Spools, monitor: Monitor) -> None:
        self._slurm, self._spool, self._monitor = slurm, spool, monitor
        self._pulls: dict[str, _Pull] = {}
        self._here = asyncio.Semaphore(_AT_ONCE_HERE)
        self._turns: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    async def ask(self, request: pb.PullRequest) -> pb.PullState:
        account, order = accounts.look_up(request.account), json.loads(request.order)
        order["machines"] = order["machines"] or [os.uname().machine]
        key = _digest([account.name, request.spool_dir, {**order, "freshSince": 0}])
        if (known := self._pulls.get(key)) and known.task and request.patient:
            await asyncio.wait([known.task], timeout=2 * _LOOK_SECONDS)
        presence = await self._presence(account, request, order)
        if presence == "Ready" or order["never"]:
            return pb.PullState(stage=_Stage.ABSENT if presence == "Absent" else _Stage.READY)
        self._forget_old()
        pull = self._pulls.setdefault(key, _Pull())
        pull.asked_at = time.monotonic()
        waited = pull.asked_at - pull.ended_at
        if not pull.running and waited >= pull.pause:
            pull.tell()
            pull.task = asyncio.create_task(self._pull(pull, account, request, order))
        # The SIF serves meanwhile. Its files that their owner may not read are empty.
        if presence == "Outdated":
            return pb.PullState(stage=_Stage.READY)
        if pull.state.stage == _Stage.FAILED and waited > _FAILED_SECONDS:
            pull.state.stage = _Stage.BACKING_OFF
        return pull.state

    def _forget_old(self) -> None:
        for key, pull in list(self._pulls.items()):
            if not pull.running and time.monotonic() - pull.asked_at > _HERE_SECONDS:
                del self._pulls[key]

    async def _presence(self, account: Account, request: pb.PullRequest, order: shapes.Pull) -> str:
        folder = spools.own_folder(account, request.spool_dir)
        return await self._spool.call(account, fetching.presence, folder, order)

    async def _pull(
        self, pull: _Pull, account: Account, request: pb.PullRequest, order: shapes.Pull
    ) -> None:
        try:
            news = await self._into_any(pull, account, request, order)
        except (Refusal, Outage) as error:
            news = _News("PullError", str(error))
        pull.ended_at, pull.pause = time.monotonic(), 0
        if news.outcome == "LeftToPod":
            pull.pause = _HERE_SECONDS
            pull.state = pb.PullState(stage=_Stage.LEFT_TO_POD, message=news.message)
        elif news.outcome not in ("Pulled", ""):
            pull.pause = pull.back_off.after() or pull.back_off.after()
            pull.state = pb.PullState(stage=_Stage.FAILED, message=news.message)

    async def _into_any(
        self, pull: _Pull, account: Account, request: pb.PullRequest, order: shapes.Pull
    ) -> _News:
        async def shows() -> bool:
            give_up = time.monotonic() + _LATE_SECONDS
            while await self._presence(account, request, order) != "Ready":
                if time.monotonic() > give_up:
                    return False
                await asyncio.sleep(_LOOK_SECONDS)
            return True

        if request.spool_dir:
            await asyncio.to_thread(spools.make_shared_folder, request.spool_dir)
        if (shared := order["settings"].get("shared")) and not os.geteuid():
            keeper = accounts.look_up(shared["account"])
            await asyncio.to_thread(_make_folder, shared["path"], keeper)
            public: shapes.Pull = {**order, "logins": []}
            news = await self._into(pull, keeper, "shared", request, public)
            if not news.outcome or (news.outcome == "Pulled" and await shows()):
                return news
            log.info("%s stays out of the shared cache: %s", order["image"], news.message)
        news = await self._into(pull, account, "own", request, order)
        if news.outcome == "Pulled" and not await shows():
            return _News("PullError", "the bridge's host does not see it in the cache")
        return news

    async def _into(
        self, pull: _Pull, account: Account, cache: str, request: pb.PullRequest, order: shapes.Pull
    ) -> _News:
        # A bridge that has restarted comes to the same name, and so finds its job again.
        name = JOB_PREFIX + _digest([account.name, cache, {**order, "freshSince": 0}])
        folder = f"{spools.own_folder(account, request.spool_dir)}/pulls/{name}"
        files = {formats.PULL: json.dumps(order), formats.JOURNAL: ""}

        async def prepare() -> list[str]:
            await self._spool.call(account, spool_worker.remove, folder)
            runner = await self._spool.call(account, spool_worker.create, folder, files)
            return [*spools.PYTHON, runner, folder, "pull", cache]

        async with self._turns.setdefault(account.name + name, asyncio.Lock()):
            try:
                job = await self._job_named(name, account, "")
                if request.most_bytes and not job:
                    argv = [*await prepare(), str(request.most_bytes)]
                    news = await self._pull_here(account, folder, argv)
                    if news.outcome not in ("TooLarge", "Unreachable"):
                        return news
                answer = job.id if job else await self._submit(account, request, await prepare())
                return await self._follow(pull, account, folder, answer)
            except _NoJob as error:
                return _News("LeftToPod", str(error))
            finally:
                with contextlib.suppress(Refusal, Outage):
                    await self._spool.call(account, spool_worker.remove, folder)

    async def _pull_here(self, account: Account, folder: str, argv: list[str]) -> _News:
        with contextlib.suppress(Outage):
            async with self._here:
                done = await processes.run(*argv, account=account, timeout=_HERE_SECONDS)
            if (news := await self._news(account, folder)).outcome:
                return news
            log.warning("A pull has died on this host: %s", done.errors[-500:])
        return _News("Unreachable")

    async def _submit(self, account: Account, request: pb.PullRequest, argv: list[str]) -> str:
        pulls, _, name = (folder := argv[-3]).rpartition("/")
        own = {"job-name": name, "chdir": pulls}
        try:
            options = checks.complete(_JOB, request.options) | own
            options["output"] = spools.output_pattern(folder)
            answer = await self._slurm.submit(account, options, spools.script(argv))
        except Refusal as error:
            raise _NoJob(f"Slurm has refused a job to pull it: {error}") from None
        self._monitor.hurry()
        return answer

    async def _follow(self, pull: _Pull, account: Account, folder: str, answer: str) -> _News:
        (job_id, _, cluster), name = answer.partition(";"), folder.rpartition("/")[2]
        seen, due, job = time.monotonic(), 0.0, None
        while not (news := await self._news(account, folder)).outcome:
            if not cluster or time.monotonic() > due:
                job, due = await self._job_named(name, account, cluster), time.monotonic() + 30
            if job or self._monitor.cluster.error:
                seen = time.monotonic()
            elif time.monotonic() - seen > _LATE_SECONDS:
                (output,) = await self._spool.call(account, spool_worker.outputs, [folder])
                return _News("PullError", f"Slurm job {job_id} ended before its pull. {output}")
            why = job.reason if job and job.state == "PENDING" else "None"
            hopeless = _HOPELESS.search(why)
            if why != "None" and (hopeless or seen - pull.asked_at > _UNWANTED_SECONDS):
                await self._slurm.on(cluster).cancel(account, name, False)
                if hopeless:
                    raise _NoJob(f"A job to pull it would never start ({why})")
                return _News()
            queued = f"which is queued: {why}" if why != "None" else news.message
            pull.tell(f"in Slurm job {job_id}", queued)
            await asyncio.sleep(_LOOK_SECONDS)
        return news

    async def _job_named(self, name: str, account: Account, cluster: str) -> parsing.Job | None:
        jobs = await self._slurm.on(cluster).jobs() if cluster else self._monitor.jobs
        ours = (job for job in jobs if job.name == name and job.user == account.name)
        return next((job for job in ours if not job.ended), None)

    async def _news(self, account: Account, folder: str) -> _News:
        (line,) = await self._spool.call(account, spool_worker.reports, [folder])
        found = json.loads(line or "{}")
        return _News(*(str(found.get(field, ""))[:1000] for field in _News._fields))


class _NoJob(Exception):
    pass


def _make_folder(path: str, keeper: Account) -> None:
    """Where root may not write, the admin makes it."""
    with contextlib.suppress(OSError):
        pathlib.Path(path).mkdir(0o700)
        folder = os.open(path, os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            os.fchmod(folder, 0o755)
            os.fchown(folder, keeper.uid, keeper.gid)
        finally:
            os.close(folder)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]
