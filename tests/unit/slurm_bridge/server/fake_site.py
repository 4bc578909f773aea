"""Slurm, the spool workers and the clock in memory, around the bridge's real job code."""

import dataclasses
import itertools
import pathlib
import time

from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.runner import formats
from slurm_bridge.server.jobs import spool_worker
from slurm_bridge.server.jobs.following import Follower
from slurm_bridge.server.jobs.listening import Listener
from slurm_bridge.server.jobs.pods import Pods
from slurm_bridge.server.jobs.spools import Spools
from slurm_bridge.server.state import ledger
from slurm_bridge.server.state.feed import Feed
from slurm_bridge.server.state.records import Records
from slurm_bridge.slurm import parsing
from slurm_bridge.slurm.budgets import Budget
from slurm_bridge.slurm.errors import Busy, Outage, Refusal
from slurm_bridge.slurm.interface import Slurm

ACCOUNT = "no-such-user"
UIDS = ["0123-4560", "0123-4561"]
SUCCEEDED = '{"outcome": "Succeeded"}'
ON_A_NODE = {"nodes": ("n1",), "starts_at": 100, "ends_at": 100}
folders = itertools.count()


class FakeSlurm:
    on, listing_lag, details_of = Slurm.on, Slurm.listing_lag, Slurm.details_of

    def __init__(self):
        self.listed, self.submitted, self.fault = [], 0, None
        self.memory = self.alerts = 0
        self.budget = Budget()

    async def jobs(self, everyones=False):
        return list(self.listed)

    async def submit(self, account, options, script):
        if self.fault == "refuse":
            raise Refusal("Invalid partition")
        if self.fault == "full":
            self.fault = None
            raise Busy("QOSMaxSubmitJobPerUserLimit")
        if self.fault != "lose request":
            self.submitted += 1
            job = (str(self.submitted), account.name, "PENDING", "", (), 0, options["job-name"])
            self.listed.append(parsing.Job(*job))
        if self.fault:
            raise Outage("Socket timed out")
        return str(self.submitted)

    async def recorded_states(self, ids):
        return {}

    async def min_job_age(self):
        return self.memory

    async def alert(self, account, job_name, tasks):
        self.alerts += 1

    async def cancel(self, account, job_name, only_if_pending, tasks):
        self.become("CANCELLED")

    def become(self, state):
        self.listed = [j if j.ended else dataclasses.replace(j, state=state) for j in self.listed]


class FakeSpools(Spools):
    """Runs the worker's functions in this process."""

    async def call(self, account, operation, *arguments):
        return operation(*arguments)


class FakeClock:
    def __init__(self):
        self.now = 1000.0

    def monotonic(self):
        return self.now

    strftime, gmtime = time.strftime, time.gmtime
    time = monotonic

    def time_ns(self):
        return int(self.now * 1e9)


class FakeSlurmctld:
    def __init__(self):
        self.held, self.submitted, self.others, self.options = [], 0, {}, {}
        self.hidden, self.lag, self.error, self.lose_answer, self.drain = False, 0, None, False, ""
        self.budget = Budget()

    def on(self, cluster):
        return self.others[cluster] if cluster else self

    def listing_lag(self):
        return self.lag

    async def jobs(self):
        return [] if self.hidden else list(self.held)

    async def details_of(self, job_id):
        for job in self.held:
            if job.id == job_id:
                options = self.options[parsing.job_number(job.id)]
                places = options["chdir"], options["output"]
                return parsing.Details(job.name, job.state, job.user, *places)
        return None

    async def work_dirs(self, user):
        numbers = {parsing.job_number(job.id) for job in self.held if job.user == user}
        return {number: self.options[number]["chdir"] for number in sorted(numbers)}

    async def recorded_states(self, ids):
        return {}

    async def min_job_age(self):
        return 300

    async def max_array_size(self):
        return 1000

    async def nodes(self):
        return [pb.Node(name="n1", reason=self.drain)]

    async def submit(self, account, options, script):
        for cluster, other in self.others.items():
            return f"{await other.submit(account, options, script)};{cluster}"
        if self.error:
            raise self.error
        self.submitted += 1
        id_ = str(self.submitted)
        self.options[id_] = options
        ids = parsing.task_ids(f"{id_}_[{options['array']}]" if "array" in options else id_)
        if any(key.startswith("1.") for key in options):
            ids = [f"{id_}+0", f"{id_}+1"]
        self.held += [
            parsing.Job(task, account.name, "PENDING", "", (), 0, options["job-name"])
            for task in ids
        ]
        if self.lose_answer:
            raise Outage("Unexpected message received")
        return id_

    submit_as_it_is = submit

    async def cancel(self, account, job_name, only_if_pending, tasks):
        if self.error:
            raise self.error
        if any(job.name == job_name for job in self.held):
            self.become("CANCELLED", only=tasks)

    def become(self, state, only=(), **fields):
        self.held = [
            job
            if job.ended or (only and job.id.partition("+")[0] not in only)
            else dataclasses.replace(job, state=state, **fields)
            for job in self.held
        ]

    @property
    def live(self):
        return [job.id for job in self.held if not job.ended]


class FakeMonitor:
    async def address_of(self, name):
        return "10.0.0.1"


class Site:
    def __init__(self, folder, clock, slurm):
        self.slurm, self.state, self.clock = slurm, folder / str(next(folders)), clock
        self.home, self.outages = folder, []
        spool_worker.remove(str(folder / ".sluice/pods"))
        self.restart()

    def restart(self):
        self.records = Records(ledger.Ledger(self.state), Feed())
        self.records.load()
        self.pods = Pods(self.records, self.slurm, FakeSpools(), 0)
        self.follower = Follower(
            self.records, self.pods, self.slurm, FakeSpools(), FakeMonitor(), lambda: self.outages
        )
        self.listener = Listener(self.records, self.pods, self.follower, FakeSpools())

    async def submit(self, shape="pod"):
        for uid in UIDS[:1] if shape == "pod" else UIDS:
            request = pb.SubmitRequest(uid=uid, account="a", workload=b"{}", stage=shape != "pod")
            await self.pods.submit(request)
        if shape != "pod":
            members = [pb.GroupMember(uid=uid) for uid in UIDS]
            gang = {} if shape == "gang" else None
            await self.pods.groups.submit(pb.GroupRequest(members=members, gang=gang))

    async def let_pass(self, seconds):
        for _ in range(seconds // 3):
            self.clock.now += 3
            await self.follower.observe(await self.slurm.jobs(), self.clock.now)

    def write(self, name, text="", uid=UIDS[0]):
        pathlib.Path(self.records.by_uid[uid].file(name)).write_text(text)

    def start(self, report="{}", uid=UIDS[0]):
        self.write(formats.STARTED, uid=uid)
        self.write(formats.JOURNAL, f"{report}\n", uid)

    @property
    def pod(self):
        return self.records.by_uid[UIDS[0]]


def fail_launch(slurm):
    slurm.drain = "Duplicate jobid"
    slurm.become("CANCELLED", **ON_A_NODE)


MISHAPS = {
    "lost": lambda slurm: slurm.held.clear(),
    "node failure": lambda slurm: slurm.become("NODE_FAIL", **ON_A_NODE),
    "preempted": lambda slurm: slurm.become("PREEMPTED", **ON_A_NODE),
    "cancelled by slurmd": fail_launch,
    "held": lambda slurm: slurm.become("PENDING", reason="launch failed requeued held"),
    "no output file": lambda slurm: slurm.become("FAILED", reason="RaisedSignal:53", **ON_A_NODE),
}
