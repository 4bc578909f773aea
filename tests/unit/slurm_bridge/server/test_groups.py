"""The bridge's arrays and gangs, with the real ledger and spools, over a fake Slurm."""

import asyncio
import contextlib
import itertools
import pathlib
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.runner import formats
from slurm_bridge.server.jobs import spool_worker
from slurm_bridge.server.jobs.following import Follower
from slurm_bridge.server.jobs.pods import Pods
from slurm_bridge.server.state.feed import Feed
from slurm_bridge.server.state.ledger import Ledger
from slurm_bridge.server.state.records import Records
from slurm_bridge.slurm import parsing
from slurm_bridge.slurm.errors import Outage, Refusal
from tests.unit.slurm_bridge.server.fake_site import FakeSlurm, FakeSpools

UIDS = [f"0123-456{n}" for n in range(3)]
folders = itertools.count()


class FakeArraySlurm(FakeSlurm):
    def __init__(self):
        super().__init__()
        self.limit, self.asked, self.late, self.cancelled = 1001, [], [], []

    async def max_array_size(self):
        return self.limit

    async def submit(self, account, options, script):
        if self.fault == "refuse":
            raise Refusal("Job violates policy")
        self.asked.append(options)
        id_, tasks = str(len(self.asked)), f"_[{options['array']}]" if "array" in options else ""
        job = parsing.Job(id_ + tasks, account.name, "PENDING", "", (), 0, options["job-name"])
        (self.late if self.fault == "lose request" else self.listed).append(job)
        if self.fault:
            raise Outage("Socket timed out")
        return id_

    async def cancel(self, account, job_name, only_if_pending, tasks):
        self.cancelled.append((job_name, *tasks))


class Site:
    def __init__(self, folder):
        self.slurm, self.state = FakeArraySlurm(), folder / str(next(folders))
        self.groups = folder / ".sluice/groups"
        spool_worker.remove(str(folder / ".sluice/pods"))
        spool_worker.remove(str(self.groups))
        self.restart()

    def restart(self):
        self.records = Records(Ledger(self.state), Feed())
        self.records.load()
        self.pods = Pods(self.records, self.slurm, FakeSpools(), 0)
        self.follower = Follower(self.records, self.pods, self.slurm, FakeSpools(), None)

    async def stage(self, stage=True):
        for uid in UIDS:
            request = pb.SubmitRequest(uid=uid, name=uid, account="a", workload=b"{}", stage=stage)
            await self.pods.submit(request)

    async def submit(self, gang=False, uids=UIDS, **options):
        members = [pb.GroupMember(uid=uid) for uid in uids]
        request = pb.GroupRequest(members=members, options=options, gang={} if gang else None)
        return await self.pods.groups.submit(request)

    async def tick(self):
        await self.follower.observe(self.slurm.listed, time.monotonic())

    def reachable(self, jobs):
        """The pods that these jobs would run."""
        links = (link for job in jobs for link in self.groups.glob(f"{job.name}/[0-9]*"))
        return sorted(link.resolve().name for link in links)

    @property
    def ids(self):
        return [self.records.by_uid[uid].job_id for uid in UIDS]


@pytest.fixture
def site(home):
    return Site(home)


STEPS = st.sampled_from(["stage", "submit", "lose reply", "lose request", "restart", "tick"])


@settings(max_examples=40)
@given(st.lists(STEPS, max_size=8), st.booleans(), st.integers(1, 3))
def test_each_pod_is_in_one_job_whatever_fails_in_between(site, steps, gang, limit):
    async def play(site):
        site.slurm.limit = limit
        for step in ["stage", *steps, "submit", "tick"]:
            site.slurm.fault = step if step.startswith("lose") else None
            if step == "restart":
                site.restart()
            elif step in ("stage", "tick"):
                await getattr(site, step)()
            else:
                with contextlib.suppress(Outage):
                    await site.submit(gang)
        assert site.reachable(site.slurm.listed) == UIDS
        assert site.reachable(site.slurm.late) == []
        listed = sorted(id_ for job in site.slurm.listed for id_ in parsing.task_ids(job.id))
        assert sorted(site.ids) == (listed * 3 if gang else listed)

    asyncio.run(play(Site(site.state.parent)))


async def test_a_gang_goes_whole_or_not_at_all(site):
    await site.stage()
    await site.pods.cancel(pb.CancelRequest(uid=UIDS[1]))
    await site.submit(gang=True)
    assert site.slurm.asked == []
    with pytest.raises(Refusal, match="divisor of 2"):
        await site.submit(True, UIDS[::2], **{"ntasks-per-node": "3"})
    await site.submit(True, UIDS[::2])
    assert [site.slurm.asked[0][name] for name in ("nodes", "ntasks")] == ["2", "2"]


async def test_pods_whose_array_is_refused_can_go_alone(site):
    await site.stage()
    site.slurm.fault = "refuse"
    with pytest.raises(Refusal, match="violates policy"):
        await site.submit()
    site.slurm.fault = None
    await site.stage(stage=False)
    assert [job.name for job in site.slurm.listed] == [f"pod-{uid}" for uid in UIDS]
    assert list(site.groups.iterdir()) == []


async def test_queued_tasks_are_cancelled_together_and_one_that_has_started_is_spared(site):
    await site.stage()
    await site.submit()
    (array,) = site.slurm.listed
    pathlib.Path(site.records.by_uid[UIDS[0]].file(formats.STARTED)).touch()
    await site.pods.cancel_queued([*UIDS, "unknown"])
    assert site.slurm.cancelled == [(array.name, "1_0", "1_1", "1_2")]
    assert [bool(site.records.by_uid[uid].cancel_at) for uid in UIDS] == [False, True, True]


async def test_a_task_is_cancelled_alone_and_its_folder_goes_with_the_last(site):
    await site.stage()
    await site.submit()
    (array,) = site.slurm.listed
    await site.pods.cancel(pb.CancelRequest(uid=UIDS[2]))
    assert site.slurm.cancelled == [(array.name, "1_2")]
    site.slurm.become("CANCELLED")
    await site.tick()
    for uid in UIDS:
        assert len(list(site.groups.iterdir())) == 1
        await site.pods.forget(uid)
    assert list(site.groups.iterdir()) == []


async def test_the_last_rank_to_be_deleted_answers_for_the_job(site):
    await site.stage()
    records = await site.submit(gang=True)
    for record in records:
        pathlib.Path(record.file(formats.STARTED)).touch()
        record.report = '{"outcome": "Succeeded"}'
        await site.pods.cancel(pb.CancelRequest(uid=record.uid))
    assert [record.ended for record in records] == [True, True, False]
    assert site.slurm.cancelled == [] and records[-1].cancel_at
