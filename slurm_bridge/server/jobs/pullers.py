"""Runs one pull, as one account: in a job of one CPU, or here if it is small or no job can."""

from __future__ import annotations

import asyncio
import contextlib
import json
import logging
import re
import time
from collections.abc import Callable
from typing import NamedTuple

from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.runner import formats, freshness, shapes
from slurm_bridge.runner.errors import TooLarge, Unreachable
from slurm_bridge.runner.images import names
from slurm_bridge.server.jobs import spool_worker, spools
from slurm_bridge.server.state.monitor import Monitor
from slurm_bridge.slurm import parsing, processes
from slurm_bridge.slurm.accounts import Account
from slurm_bridge.slurm.errors import Outage, Refusal
from slurm_bridge.slurm.interface import Slurm
from slurm_bridge.slurm.sbatch import checks

PULLED, FAILED, LEFT_TO_POD, UNWANTED = "Pulled", "PullError", "LeftToPod", "Unwanted"
_TOO_LARGE, _UNREACHABLE = TooLarge.__name__, Unreachable.__name__
LOOK_SECONDS = 0.5
_UNREACHABLE_SECONDS = 3600
# Slurm cuts the time down to a partition's limit. Layers that are done outlast a job.
_JOB = {"cpus-per-task": "1", "mem": "512M", "time": "60", "time-min": "10"}
# With these reasons, a job would wait for ever.
_HOPELESS = re.compile("Min|PerJob|Partition(Config|NodeLimit|TimeLimit)|BadConstraints|Invalid")
_REMEDY = "Ask the admin for spec.pods.images.jobOptions."
_HERE_SECONDS, _RETRY_SECONDS, _ELSEWHERE_SECONDS = 600, 10, 30
_ANY_SIZE, _LARGE_SECONDS = 1 << 60, 3600
log = logging.getLogger(__name__)


class News(NamedTuple):
    """The outcome is one of those above, the name of a PullError, or empty while it goes on."""

    outcome: str = ""
    message: str = ""


class Site(NamedTuple):
    slurm: Slurm
    spool: spools.Spools
    monitor: Monitor
    # A turn to pull on this host.
    here: asyncio.Semaphore
    # Until when each registry is taken to be in reach of jobs alone.
    unreachable: dict[str, float]
    # Likewise, in reach of this host alone.
    only_here: dict[str, float]


class Puller:
    def __init__(
        self,
        site: Site,
        account: Account,
        name: str,
        request: pb.PullRequest,
        tell: Callable[[str], bool],
    ) -> None:
        """`tell` hears how it goes, and answers whether the image is still wanted."""
        self._site, self._account, self._name = site, account, name
        self._request, self._tell = request, tell
        self._parent = f"{spools.own_folder(account, request.spool_dir)}/pulls"
        self._folder = f"{self._parent}/{name}"

    async def run(self, order: shapes.Pull, cache: str) -> News:
        news = await self._run(order, cache)
        await self._site.spool.call(self._account, spool_worker.remove, self._folder)
        return news

    async def _run(self, order: shapes.Pull, cache: str) -> News:
        call, account = self._site.spool.call, self._account

        async def prepare() -> list[str]:
            await call(account, spool_worker.remove, self._folder)
            bell = json.dumps({"variables": processes.for_runners()})
            files = {formats.PULL: json.dumps(order), formats.DOORBELL: bell, formats.JOURNAL: ""}
            runner = await call(account, spool_worker.create, self._folder, files)
            return [*spools.command(runner, self._folder, self._site.slurm.budget), "pull", cache]

        # A bridge that has restarted comes to the same name, and so finds its job again.
        if (job := self._live_job()) and all(
            await call(account, spool_worker.exist, [self._folder])
        ):
            return await self._follow(job.id)
        registry, here = (names.parse(order["image"]) or ("",))[0], News()
        most = self._request.most_bytes
        if most and self._site.unreachable.get(registry, 0) < time.monotonic():
            alone = self._site.only_here.get(registry, 0) > time.monotonic()
            here = await self._pull_here([*await prepare(), str(_ANY_SIZE if alone else most)])
            if here.outcome not in ("", _TOO_LARGE, _UNREACHABLE):
                return here
        news = await self._pull_in_job(await prepare())
        if (here.outcome, news.outcome) == (_UNREACHABLE, PULLED):
            self._site.unreachable[registry] = time.monotonic() + _UNREACHABLE_SECONDS
        if here.outcome != _TOO_LARGE or news.outcome not in (_UNREACHABLE, LEFT_TO_POD):
            return news
        # No job can fetch it, and so perhaps no pod either.
        if news.outcome == _UNREACHABLE:
            self._site.only_here[registry] = time.monotonic() + _UNREACHABLE_SECONDS
        self._tell("on the bridge's host, as no job can")
        here = await self._pull_here([*await prepare(), str(_ANY_SIZE)])
        return here if here.outcome else news

    async def _pull_here(self, argv: list[str]) -> News:
        seconds = _LARGE_SECONDS if argv[-1] == str(_ANY_SIZE) else _HERE_SECONDS
        async with self._site.here:
            with contextlib.suppress(Outage):
                done = await processes.run(*argv, account=self._account, timeout=seconds)
                if done.code:
                    log.warning("A pull has died on this host: %s", done.errors[-500:])
        return await self._news()

    async def _pull_in_job(self, argv: list[str]) -> News:
        place = {"job-name": self._name, "chdir": self._parent}
        place["output"] = spools.output_pattern(self._folder)
        while True:
            try:
                # Or the list of jobs could lack one whose answer was lost.
                if silence := self._site.monitor.cluster.error:
                    raise Outage(silence)
                options = checks.complete(_JOB, self._request.options) | place
                answer = await self._site.slurm.submit(self._account, options, spools.script(argv))
                self._site.monitor.hurry()
                break
            except Refusal as error:
                return News(LEFT_TO_POD, f"Slurm has refused a job to pull it: {error}. {_REMEDY}")
            except Outage as error:
                wanted = self._tell(f"once Slurm takes a job: {error}")
            await self._await_list(time.monotonic())
            if job := self._live_job():  # Only the answer was lost.
                answer = job.id
                break
            if not wanted:
                return News(UNWANTED)
        return await self._follow(*answer.split(";"))

    async def _await_list(self, since: float) -> None:
        """One that would have a job from before then, unless Slurm is silent."""
        monitor = self._site.monitor
        await asyncio.sleep(_RETRY_SECONDS)
        while monitor.listed_at < since and not monitor.cluster.error:
            monitor.want()
            await asyncio.sleep(LOOK_SECONDS)

    async def _follow(self, job_id: str, cluster: str = "") -> News:
        slurm, monitor = self._site.slurm.on(cluster), self._site.monitor
        pause = max(_ELSEWHERE_SECONDS, slurm.budget.list_seconds)
        listed: list[parsing.Job] = []
        asked = began = time.monotonic()
        missed: float | None = None
        while True:
            monitor.want()
            if not cluster:
                listed, asked = monitor.jobs, monitor.listed_at
            elif time.monotonic() - asked > pause:
                asked, listed = time.monotonic(), await slurm.jobs()
            job = next((x for x in listed if (x.id, x.name) == (job_id, self._name)), None)
            if (news := await self._news()).outcome:
                return news
            if (job and not job.ended) or monitor.cluster.error or asked <= began:
                missed = None
            elif missed is None and (job is None or job.state == "COMPLETED"):
                missed = asked
            # By a second list, as a site's squeue may be slow to show a new job.
            elif missed is None or asked - missed > freshness.LATE_SECONDS:
                call, end = self._site.spool.call, job.state if job else "gone"
                (output,) = await call(self._account, spool_worker.outputs, [self._folder])
                return News(FAILED, f"its job {job_id} has ended early ({end}). {output}".strip())
            why = job.reason if job and job.state == "PENDING" and job.reason != "None" else ""
            progress = f"which is queued: {why}" if why else news.message
            wanted = self._tell(", ".join(filter(None, [f"in Slurm job {job_id}", progress])))
            if why and (_HOPELESS.search(why) or not wanted):
                await slurm.cancel(self._account, self._name, False, [job_id])
                never = f"A job to pull it would never start ({why}). {_REMEDY}"
                return News(LEFT_TO_POD, never) if wanted else News(UNWANTED)
            await asyncio.sleep(LOOK_SECONDS)

    def _live_job(self) -> parsing.Job | None:
        ours = (job for job in self._site.monitor.jobs if job.user == self._account.name)
        return next((job for job in ours if job.name == self._name and not job.ended), None)

    async def _news(self) -> News:
        (line,) = await self._site.spool.call(self._account, spool_worker.reports, [self._folder])
        found = json.loads(line or "{}")
        return News(*(str(found.get(field, ""))[:1000] for field in News._fields))
