"""A site whose bridge can die before or after each write and call, and which knows the truth."""

import asyncio
import collections
import contextlib
import inspect
import json
import pathlib

from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.runner import formats
from slurm_bridge.server.jobs import spool_worker
from slurm_bridge.server.jobs.following import Follower
from slurm_bridge.server.jobs.listening import Listener
from slurm_bridge.server.jobs.pods import Pods
from slurm_bridge.server.state.feed import Feed
from slurm_bridge.server.state.ledger import Ledger
from slurm_bridge.server.state.records import Records
from slurm_bridge.slurm.errors import Outage
from tests.unit.slurm_bridge.server import fake_site
from tests.unit.slurm_bridge.server.fake_site import MISHAPS, ON_A_NODE, UIDS


class Crash(asyncio.CancelledError):
    """Like the death of a process, it passes every `except Exception`."""


class Fuse:
    """Counts down the bridge's steps. Once it has blown, every further step fails too."""

    def __init__(self):
        self.steps_left, self.blown = None, False

    def step(self):
        if self.steps_left is not None:
            self.blown |= self.steps_left == 0
            self.steps_left -= 1
        if self.blown:
            raise Crash

    def fit(self, target, *names):
        for name in names:
            setattr(target, name, self._around(getattr(target, name)))
        return target

    def _around(self, method):
        def call(*arguments):
            self.step()
            result = method(*arguments)
            self.step()
            return result

        async def wait(*arguments):
            self.step()
            result = await method(*arguments)
            self.step()
            return result

        return wait if inspect.iscoroutinefunction(method) else call


class FakeSlurmWithRunners(fake_site.FakeSlurmctld):
    """Its jobs find their pods and mark them as started, as the real runner does."""

    def __init__(self):
        super().__init__()
        self.runs, self.outcomes, self.running = collections.Counter(), {}, {}

    async def submit(self, account, options, script):
        try:
            return await super().submit(account, options, script)
        finally:
            self.lose_answer, self.error = False, None

    async def cancel(self, account, job_name, only_if_pending, tasks):
        for job in self.held:
            meant = job.name == job_name and (not tasks or job.id in tasks)
            if meant and (job.state == "PENDING" or not only_if_pending):
                self.become("CANCELLED", only=[job.id])

    async def alert(self, account, job_name, tasks):
        """These runners ignore it, so their jobs have to be cancelled."""

    def spools_of(self, job_id):
        number, _, task = job_id.partition("_")
        name, folder = (self.options[number][key] for key in ("job-name", "chdir"))
        if name.startswith("pod-"):
            return [pathlib.Path(folder)]
        return [link.resolve() for link in pathlib.Path(folder, name).glob(task or "[0-9]")]

    def start(self, job_id):
        self.become("RUNNING", only=[job_id], reason="None", **ON_A_NODE)
        self.running[job_id] = [spool for spool in self.spools_of(job_id) if spool.exists()]
        for spool in self.running[job_id]:
            # A second run would be stopped by the mark, but it must not come to that.
            self.runs[spool.name] += 1
            (spool / formats.STARTED).touch()
            (spool / formats.JOURNAL).write_text("{}\n")

    def finish(self, job_id, outcome):
        for spool in filter(pathlib.Path.exists, self.running[job_id]):
            self.outcomes[spool.name] = outcome
            (spool / formats.JOURNAL).write_text(json.dumps({"outcome": outcome}) + "\n")
            (spool / formats.LEFT).touch()
        self.become("COMPLETED" if outcome == "Succeeded" else "FAILED", only=[job_id])

    def ids(self, state):
        return [job.id for job in self.held if job.state == state and not job.held_after_launch]


class CrashingSite(fake_site.Site):
    """Its methods are what the virtual kubelet, Slurm and time can do to the bridge."""

    def __init__(self, folder, clock, shape, pace=0):
        """With a `pace`, it is attached, and lists the jobs only that often."""
        self.shape, self.fuse = shape, Fuse()
        self.uids = UIDS[:1] if shape == "pod" else UIDS
        self.deleted, self.ends, self.unharmed = set(), {}, True
        spool_worker.remove(str(folder / ".sluice/groups"))
        calls = ("submit", "cancel", "alert", "jobs", "details_of", "recorded_states", "nodes")
        super().__init__(folder, clock, self.fuse.fit(FakeSlurmWithRunners(), *calls))
        self.slurm.budget.list_seconds = self.pace = pace

    def restart(self):
        writes = ("save", "settle", "remove", "retire", "remove_retired")
        self.records = Records(self.fuse.fit(Ledger(self.state), *writes), Feed())
        self.records.load()
        spools = self.fuse.fit(fake_site.FakeSpools(), "call")
        self.pods = Pods(self.records, self.slurm, spools, 0)
        monitor = fake_site.FakeMonitor()
        self.follower = Follower(self.records, self.pods, self.slurm, spools, monitor)
        self.listener = Listener(self.records, self.pods, self.follower, spools)

    async def do(self, action, *arguments):
        with contextlib.suppress(Crash, Outage):
            await getattr(self, action)(*arguments)
        if self.fuse.blown:
            self.fuse.steps_left, self.fuse.blown = None, False
            self.restart()
        self.check()

    async def ask(self):
        """For the pods that have no job yet, as the virtual kubelet does until they have one."""
        alone = self.shape == "pod"
        uids = [uid for uid in self.uids if uid not in self.deleted]
        for uid in uids:
            request = pb.SubmitRequest(uid=uid, account="a", workload=b"{}", stage=not alone)
            await self.pods.submit(request)
        if uids and not alone:
            members = [pb.GroupMember(uid=uid) for uid in uids]
            gang = {} if self.shape == "gang" else None
            await self.pods.groups.submit(pb.GroupRequest(members=members, gang=gang))

    async def delete(self, uid):
        self.deleted.add(uid)
        self.unharmed = False
        await self.pods.cancel(pb.CancelRequest(uid=uid))
        if uid in self.records.by_uid and self.records.by_uid[uid].ended:
            self.check()
            await self.pods.forget(uid)

    async def lose(self, what):
        """Of the next sbatch."""
        self.slurm.lose_answer = what == "answer"
        self.slurm.error = Outage("Socket timed out") if what == "request" else None

    async def start_jobs(self, most=None):
        for job_id in self.slurm.ids("PENDING")[:most]:
            self.slurm.start(job_id)

    async def finish_jobs(self, outcome="Succeeded"):
        for job_id in self.slurm.ids("RUNNING"):
            self.slurm.finish(job_id, outcome)

    async def suffer(self, mishap):
        self.unharmed = False
        MISHAPS[mishap](self.slurm)

    async def purge(self):
        """Slurm drops the jobs that have ended, while the bridge is not looking."""
        self.clock.now += await self.slurm.min_job_age()
        self.slurm.held = [job for job in self.slurm.held if not job.ended]

    async def tick(self, times=1, seconds=3):
        for _ in range(times):
            if self.pace:
                await self.listen()
            self.clock.now += max(seconds, self.pace)
            await self.follower.observe(await self.slurm.jobs(), self.clock.now)
            self.check()

    async def listen(self):
        self.clock.now += 3
        await self.listener.listen()
        self.check()

    def check(self):
        """What must hold at every moment."""
        spools = [spool for job_id in self.slurm.live for spool in self.slurm.spools_of(job_id)]
        jobs = collections.Counter(spool.name for spool in spools)
        for uid in self.uids:
            record = self.records.by_uid.get(uid)
            assert jobs[uid] <= 1, "two live jobs"
            assert self.slurm.runs[uid] <= 1, "two runs"
            assert record or not jobs[uid], "a job without a record"
            if record and record.ended and not self.fuse.blown:
                assert record.in_gang or not jobs[uid], "an end before the job's"
                assert record.reported("outcome", str) == self.slurm.outcomes.get(uid, "")
                assert record.state != "COMPLETED" or uid in self.slurm.outcomes, "a guess"
                self.ends.setdefault(uid, record.message())
            if record and uid in self.ends:
                assert record.message() == self.ends[uid], "an end that has changed"

    async def settle(self):
        """Once nothing more goes wrong, each pod ends, and leaves nothing when it is deleted."""
        self.fuse.steps_left = None
        await self.lose("nothing")
        # A pod whose sbatch is in doubt can be deleted only after a list.
        await self.tick(bool(self.pace))
        for uid in sorted(self.deleted):
            await self.do("delete", uid)
        if self.deleted >= set(self.uids):
            await self.tick(2, 25)
            assert not self.slurm.live, "a job that outlasts its deleted pods"
        for _ in range(6):
            for action in ("ask", "start_jobs", "finish_jobs"):
                await self.do(action)
            await self.tick(2, 25)
        if self.unharmed:
            assert sorted(self.slurm.outcomes) == self.uids, "a pod that never ran"
        assert all(record.before_job for record in self.records.live()), "a pod that never ends"
        assert not self.slurm.live
        self.restart()
        self.check()
        for uid in self.uids:
            await self.do("delete", uid)
        await self.tick(1, 90)
        assert not [*self.state.iterdir(), *self.home.glob(".sluice/pods/*")]
        assert not list(self.home.glob(".sluice/groups/*"))
