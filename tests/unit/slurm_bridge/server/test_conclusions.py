"""What becomes of a pod when its job ends, vanishes or stays, over a fake Slurm and clock."""

import dataclasses
import errno
import os

import pytest

from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.runner import formats
from slurm_bridge.slurm.errors import Busy, Outage, Refusal
from tests.unit.slurm_bridge.server.fake_site import (
    MISHAPS,
    ON_A_NODE,
    SUCCEEDED,
    UIDS,
    FakeSlurmctld,
    Site,
)


@pytest.fixture
def site(home, clock):
    return Site(home, clock, FakeSlurmctld())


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
    site.slurm.options["1"] = site.slurm.options["1"] | {"output": "/groups/gang-other/out"}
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
