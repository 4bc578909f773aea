"""What becomes of a pod when its job ends, vanishes or stays, over a fake Slurm and clock."""

import asyncio
import contextlib
import dataclasses
import errno
import itertools
import os
import pathlib
import sys
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.runner import formats
from slurm_bridge.server.jobs import spool_worker
from slurm_bridge.server.jobs.following import Follower
from slurm_bridge.server.jobs.pods import Pods
from slurm_bridge.server.state import ledger
from slurm_bridge.server.state.feed import Feed
from slurm_bridge.server.state.records import Records
from slurm_bridge.slurm import parsing
from slurm_bridge.slurm.errors import Busy, Outage, Refusal
from tests.unit.slurm_bridge.server.test_bridge import FakeSpools, home  # noqa: F401

UIDS = ["0123-4560", "0123-4561"]
SUCCEEDED = '{"outcome": "Succeeded"}'
ON_A_NODE = {"nodes": ("n1",), "starts_at": 100, "ends_at": 100}
folders = itertools.count()


class FakeClock:
    def __init__(self):
        self.now = 1000.0

    def monotonic(self):
        return self.now

    time = monotonic


class FakeSlurmctld:
    def __init__(self):
        self.held, self.submitted, self.others = [], 0, {}
        self.hidden, self.lag, self.error, self.lose_answer, self.drain = False, 0, None, False, ""

    def on(self, cluster):
        return self.others[cluster] if cluster else self

    def listing_lag(self):
        return self.lag

    async def jobs(self):
        return [] if self.hidden else list(self.held)

    async def details_of(self, job_id):
        for job in self.held:
            if job.id == job_id:
                places = self.options["chdir"], self.options["output"]
                return parsing.Details(job.name, job.state, job.user, *places)
        return None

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
        self.submitted, self.options = self.submitted + 1, options
        id_ = str(self.submitted)
        ids = parsing.task_ids(f"{id_}_[{options['array']}]" if "array" in options else id_)
        self.held += [
            parsing.Job(task, account.name, "PENDING", "", (), 0, options["job-name"])
            for task in ids
        ]
        if self.lose_answer:
            raise Outage("Unexpected message received")
        return id_

    async def cancel(self, account, job_name, only_if_pending, tasks):
        if self.error:
            raise self.error
        if any(job.name == job_name for job in self.held):
            self.become("CANCELLED", only=tasks)

    def become(self, state, only=(), **fields):
        self.held = [
            job
            if job.ended or (only and job.id not in only)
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
    def __init__(self, folder, clock):
        self.slurm, self.state, self.clock = FakeSlurmctld(), folder / str(next(folders)), clock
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


@pytest.fixture
def site(home, monkeypatch):  # noqa: F811
    clock = FakeClock()
    for name, module in list(sys.modules.items()):
        if name.startswith("slurm_bridge.") and getattr(module, "time", None) is time:
            monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    return Site(home, clock)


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


@pytest.mark.parametrize("shape", ["pod", "array", "gang"])
@pytest.mark.parametrize("mishap", MISHAPS)
async def test_a_pod_whose_job_never_ran_gets_another_but_not_at_once(site, mishap, shape):
    await site.submit(shape)
    first = site.slurm.live
    MISHAPS[mishap](site.slurm)
    await site.let_pass(15)
    assert site.slurm.submitted == 1 and not site.pod.ended
    await site.let_pass(120)
    assert len(site.slurm.live) == len(first) and not set(first) & set(site.slurm.live)
    assert {record.job_id for record in site.records.live()} == set(site.slurm.live)
    assert {record.state for record in site.records.by_uid.values()} == {"PENDING"}


@pytest.mark.parametrize("shape", ["pod", "gang"])
@pytest.mark.parametrize("mishap", MISHAPS)
async def test_a_pod_or_gang_that_has_started_gets_no_other_job(site, mishap, shape):
    await site.submit(shape)
    site.start()
    MISHAPS[mishap](site.slurm)
    await site.let_pass(120)
    assert (site.slurm.submitted, site.slurm.live, site.records.live()) == (1, [], [])


@pytest.mark.parametrize(
    ("before", "fields", "output"),
    [
        ("PENDING", {}, ""),
        ("CONFIGURING", ON_A_NODE, ""),
        ("RUNNING", ON_A_NODE, ""),
        ("RUNNING", ON_A_NODE | {"ends_at": 160}, ""),
        ("RUNNING", ON_A_NODE, "*** JOB 1 ON n1 CANCELLED AT 2026-01-01T00:00:00 ***"),
    ],
    ids=["queued", "node booting", "no output yet", "long prolog", "just launched"],
)
async def test_a_persons_scancel_stands(site, before, fields, output):
    await site.submit()
    site.slurm.become(before)
    await site.let_pass(3)
    site.write(formats.RUNNER_OUTPUT, output)
    site.slurm.become("CANCELLED", **fields)
    await site.let_pass(3)
    assert (site.pod.ended, site.pod.state) == (True, "CANCELLED")


async def test_a_persons_hold_stands(site):
    await site.submit()
    site.slurm.become("PENDING", reason="JobHeldUser")
    await site.let_pass(120)
    assert site.slurm.live == ["1"]


async def test_a_long_prolog_that_fails_is_told_by_its_nodes_drain(site):
    await site.submit()
    site.slurm.drain = "Prolog error"
    site.slurm.become("CANCELLED", **ON_A_NODE | {"ends_at": 160})
    await site.let_pass(30)
    assert site.slurm.live == ["2"]


async def test_a_job_that_may_have_been_cancelled_unseen_is_not_submitted_again(site):
    await site.submit()
    site.slurm.held.clear()
    site.clock.now += 3600
    site.restart()
    await site.let_pass(30)
    assert (site.pod.state, site.slurm.submitted) == ("GONE", 1)


@pytest.mark.parametrize("bridge_too", [False, True])
async def test_a_lost_job_is_replaced_after_a_long_outage_or_a_reboot(site, bridge_too):
    await site.let_pass(3)
    await site.submit()
    site.slurm.held.clear()
    site.clock.now += 60 if bridge_too else 3600
    if bridge_too:
        site.restart()
    await site.let_pass(30)
    assert site.slurm.live == ["2"]


async def test_a_pod_that_no_node_can_launch_fails_in_the_end(site):
    await site.submit()
    for _ in range(8):
        MISHAPS["cancelled by slurmd"](site.slurm)
        await site.let_pass(30)
    assert (site.pod.ended, site.pod.state, site.slurm.submitted) == (True, "LAUNCH_FAILED", 5)


async def test_the_next_job_waits_out_maintenance_and_a_restart_and_says_so(site):
    await site.submit()
    site.slurm.held.clear()
    site.slurm.error = Busy("System submissions disabled")
    await site.let_pass(600)
    assert "submissions disabled" in site.pod.reason
    site.restart()
    site.slurm.error = None
    await site.let_pass(30)
    assert site.slurm.live == [site.pod.job_id]


async def test_a_refusal_of_the_next_job_ends_the_pod_with_its_words(site):
    await site.submit()
    site.slurm.held.clear()
    site.slurm.error = Refusal("Invalid partition")
    await site.let_pass(30)
    assert site.pod.ended and "Invalid partition" in site.pod.output


@pytest.mark.parametrize("only_if_pending", [False, True])
async def test_a_pod_that_is_cancelled_between_two_jobs_gets_none(site, only_if_pending):
    await site.submit()
    MISHAPS["node failure"](site.slurm)
    await site.let_pass(6)
    await site.pods.cancel(pb.CancelRequest(uid=UIDS[0], only_if_pending=only_if_pending))
    await site.let_pass(60)
    assert (site.pod.ended, site.slurm.submitted) == (True, 1)


async def test_after_an_outage_new_pods_wait_for_slurm_to_settle(site):
    site.pods.let_slurm_recover()
    with pytest.raises(Outage, match="just come back"):
        await site.submit()
    await site.let_pass(30)
    await site.submit()
    assert site.slurm.live == ["1"]


async def test_a_job_that_squeue_does_not_list_is_followed_and_not_submitted_again(site):
    site.slurm.hidden = True
    await site.submit()
    await site.let_pass(600)
    assert (site.slurm.submitted, site.pod.ended) == (1, False)
    site.slurm.become("CANCELLED")
    await site.let_pass(30)
    assert (site.slurm.submitted, site.pod.state) == (1, "CANCELLED")


async def test_a_lost_answer_behind_a_caching_squeue_gives_one_job(site):
    site.slurm.hidden, site.slurm.lag, site.slurm.lose_answer = True, 120, True
    for _ in range(3):
        with pytest.raises(Outage):
            await site.submit()
        await site.let_pass(30)
    site.slurm.hidden = False
    await site.submit()
    assert site.slurm.live == [site.pod.job_id] == ["1"]


async def test_a_twin_that_turns_up_late_is_cancelled(site):
    await site.submit()
    site.slurm.held.append(dataclasses.replace(site.slurm.held[0], id="9"))
    await site.let_pass(3)
    assert site.slurm.live == ["1"]
    MISHAPS["node failure"](site.slurm)
    await site.let_pass(30)
    assert site.slurm.live == ["2"]


async def test_a_job_on_another_cluster_is_followed_and_cancelled_there(site):
    other = site.slurm.others["west"] = FakeSlurmctld()
    await site.submit()
    site.restart()
    await site.let_pass(600)
    assert (other.live, site.pod.job_id) == (["1"], "1")
    await site.pods.cancel(pb.CancelRequest(uid=UIDS[0]))
    await site.let_pass(3)
    assert (other.live, site.pod.state) == ([], "CANCELLED")


async def test_a_job_whose_user_slurm_cannot_name_is_still_its_pods(site):
    await site.submit()
    site.slurm.become("RUNNING", user="1876543210")
    await site.let_pass(3)
    assert (site.pod.state, site.slurm.submitted) == ("RUNNING", 1)


@pytest.mark.parametrize("seen_to_start", [False, True])
@pytest.mark.parametrize("state", ["COMPLETED", "FAILED"])
async def test_a_journal_that_shows_late_still_gives_the_outcome(site, state, seen_to_start):
    await site.submit()
    if seen_to_start:
        site.start()
    site.slurm.become(state, **ON_A_NODE)
    await site.let_pass(57)
    site.start(SUCCEEDED)
    await site.let_pass(3)
    assert (site.pod.ended, site.pod.report, site.slurm.submitted) == (True, SUCCEEDED, 1)


@pytest.mark.parametrize(("reason", "seconds"), [("None", 72), ("RaisedSignal:9(Killed)", 3)])
async def test_a_journal_that_never_shows_the_outcome_ends_the_pod(site, reason, seconds):
    await site.submit()
    site.start()
    site.slurm.become("FAILED", reason=reason)
    await site.let_pass(seconds)
    assert (site.pod.ended, site.pod.state) == (True, "FAILED")


@pytest.mark.parametrize("shape", ["pod", "gang"])
@pytest.mark.parametrize(("left", "seconds"), [(True, 18), (False, 132)])
async def test_a_job_that_outlasts_its_pods_is_cancelled(site, shape, left, seconds):
    await site.submit(shape)
    site.slurm.become("RUNNING")
    site.start(SUCCEEDED if shape == "gang" else "{}")
    await site.let_pass(150)
    for uid in site.records.by_uid:
        site.start(SUCCEEDED, uid)
        if left:
            site.write("left", uid=uid)
    await site.let_pass(0 if left else 90)
    assert site.slurm.live == ["1"]
    await site.let_pass(seconds)
    assert (site.slurm.live, site.pod.report) == ([], SUCCEEDED)


async def test_over_quota_pods_still_end_and_are_forgotten(site, monkeypatch):
    await site.submit("array")
    for uid in UIDS:
        site.start(SUCCEEDED, uid)
    site.slurm.become("COMPLETED")

    def refuse(descriptor):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    with monkeypatch.context() as quota:
        quota.setattr(os, "fsync", refuse)
        await site.let_pass(3)
        await site.pods.forget(UIDS[1])
        with pytest.raises(Outage, match="quota exceeded"):
            await site.pods.submit(pb.SubmitRequest(uid="0123-4569"))
    assert [path.name for path in site.home.glob(".sluice/pods/*")] == UIDS[:1]
    await site.let_pass(3)
    site.restart()
    assert [(record.uid, record.ended) for record in site.records.by_uid.values()] == [
        (UIDS[0], True)
    ]


@pytest.mark.parametrize(("outage", "live"), [(95, ["2"]), (-100, []), (200, [])])
async def test_a_job_cancelled_at_its_launch_is_replaced_just_after_an_outage(site, outage, live):
    await site.submit()
    site.outages.append(outage)
    site.slurm.become("CANCELLED", **ON_A_NODE)
    await site.let_pass(30)
    assert site.slurm.live == live


@pytest.mark.parametrize(("crashes", "state", "jobs"), [(False, "GONE", 5), (True, "PENDING", 9)])
async def test_only_losses_that_no_outage_explains_end_a_pod(site, crashes, state, jobs):
    await site.submit()
    for _ in range(8):
        site.slurm.held.clear()
        site.outages += [site.clock.now] * crashes
        await site.let_pass(60)
    assert (site.pod.state, site.slurm.submitted) == (state, jobs)


@pytest.mark.parametrize("shape", ["pod", "array", "gang"])
async def test_a_job_that_the_site_renames_is_followed_and_cancelled_by_its_id(site, shape):
    await site.submit(shape)
    site.slurm.become("PENDING", name="renamed")
    site.slurm.held.append(dataclasses.replace(site.slurm.held[0], id="99"))
    await site.let_pass(300)
    for uid in site.records.by_uid:
        await site.pods.cancel(pb.CancelRequest(uid=uid))
    await site.let_pass(6)
    assert (site.slurm.submitted, site.slurm.live, site.pod.state) == (1, ["99"], "CANCELLED")


async def test_another_job_that_has_got_a_lost_jobs_id_is_not_taken_for_it(site):
    await site.submit("gang")
    site.slurm.become("RUNNING", name="gang-other")
    site.slurm.options = site.slurm.options | {"output": "/groups/gang-other/out"}
    await site.let_pass(60)
    assert site.pod.job_id == "2"


async def test_a_gangs_lost_answer_makes_no_other_rank_submit(site):
    await site.submit("gang")
    site.slurm.held.clear()
    site.slurm.lose_answer = True
    await site.let_pass(120)
    assert (site.slurm.submitted, site.pod.job_id) == (2, "2")


async def test_a_staged_pod_goes_by_its_latest_request(site):
    for folder in ("old", "new"):
        spool = str(site.home / folder)
        request = pb.SubmitRequest(uid=UIDS[0], account="a", stage=True, spool_dir=spool)
        await site.pods.submit(request)
    assert site.pod.folder.startswith(spool) and not list(site.home.glob("old/*/pods/*"))


async def test_a_held_job_is_cancelled_although_someone_releases_it(site):
    await site.submit()
    MISHAPS["held"](site.slurm)
    site.slurm.error = Refusal("Not now")
    await site.let_pass(3)
    site.slurm.error = None
    site.slurm.become("PENDING", reason="BeginTime")
    await site.let_pass(3)
    assert site.slurm.live == []


async def test_a_silent_cluster_holds_up_no_other_cancellation(site):
    west = site.slurm.others["west"] = FakeSlurmctld()
    await site.submit("array")
    site.slurm.others = {}
    late = await site.pods.submit(pb.SubmitRequest(uid="0123-4569", account="a"))
    site.slurm.others["west"], west.error = west, Outage("Unable to contact")
    site.pod.cancel_at = late.cancel_at = 1
    await site.pods.cancel_overdue()
    assert site.slurm.live == []


@pytest.mark.parametrize("seconds_until_deleted", [0, 60])
async def test_a_task_that_starts_as_the_queued_are_cancelled_keeps_its_grace(
    site, seconds_until_deleted
):
    async def ignore(*request):
        pass

    await site.submit("array")
    site.slurm.cancel = site.slurm.alert = ignore
    await site.pods.cancel_queued(UIDS[:1])
    del site.slurm.cancel
    site.slurm.become("RUNNING")
    site.start()
    await site.let_pass(seconds_until_deleted)
    await site.pods.cancel(pb.CancelRequest(uid=UIDS[0], grace_seconds=600))
    await site.let_pass(600)
    assert not site.pod.ended
    await site.let_pass(21)
    assert site.pod.ended


STEPS = st.sampled_from([*MISHAPS, "restart", "lose answer", "start", "tick", "wait"])


@settings(max_examples=80)
@given(st.lists(STEPS, max_size=7))
def test_a_pod_never_has_two_live_jobs_nor_a_new_one_once_started(site, steps):
    async def play(site):
        await site.submit()
        started_after = 0
        for step in [*steps, "wait"]:
            if step in MISHAPS:
                MISHAPS[step](site.slurm)
            elif step == "restart":
                site.restart()
            elif step == "lose answer":
                site.slurm.lose_answer = True
            elif step == "start" and site.slurm.live:
                site.start()
                started_after = site.slurm.submitted
            with contextlib.suppress(Outage):
                await site.let_pass({"tick": 3, "wait": 48}.get(step, 0))
            assert len(site.slurm.live) <= 1
            assert started_after in (0, site.slurm.submitted)
        assert started_after or site.slurm.live

    asyncio.run(play(Site(site.home, site.clock)))
