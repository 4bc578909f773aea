"""The job of a user's sbatch script, whose name other jobs share, over a fake Slurm and clock."""

import dataclasses
import json

import pytest

from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.runner import formats
from slurm_bridge.slurm import accounts
from slurm_bridge.slurm.errors import Outage, Refusal
from tests.unit.slurm_bridge.server.fake_site import (
    MISHAPS,
    ON_A_NODE,
    SUCCEEDED,
    UIDS,
    FakeSlurmctld,
    Site,
)

SHAPES = {"plain": {}, "array": {"array": "3,7"}, "heterogeneous": {"1.ntasks": "2"}}
shapes = pytest.mark.parametrize("shape", SHAPES)


@pytest.fixture
def site(home, clock):
    return Site(home, clock, FakeSlurmctld())


async def submit(site, shape="plain", uids=UIDS):
    options, staged = {"job-name": "fit", **SHAPES[shape]}, shape == "array"
    for uid in uids if staged else uids[:1]:
        fields = {"namespace": "lab", "account": "a", "workload": b"{}", "options": options}
        await site.pods.submit(pb.SubmitRequest(uid=uid, script=True, stage=staged, **fields))
    if staged:
        members = [pb.GroupMember(uid=uid) for uid in uids]
        await site.pods.groups.submit(pb.GroupRequest(members=members, options=options))


async def submit_by_hand(site):
    await site.slurm.submit(accounts.look_up("a"), {"job-name": "fit", "chdir": "/home"}, "")


async def lose_answer(site, shape):
    site.slurm.lose_answer = True
    with pytest.raises(Outage):
        await submit(site, shape)
    site.slurm.lose_answer = False


def ids(site):
    return sorted(record.job_id for record in site.records.by_uid.values())


def own_ids(shape, number):
    return [f"{number}_3", f"{number}_7"] if shape == "array" else [str(number)]


@shapes
@pytest.mark.parametrize("name", ["fit", "renamed by the site"])
async def test_after_a_lost_answer_the_job_is_told_from_others_of_its_name(site, shape, name):
    await submit_by_hand(site)
    await lose_answer(site, shape)
    site.slurm.become("PENDING", name=name)
    await submit_by_hand(site)
    site.restart()
    await submit(site, shape)
    await site.let_pass(300)
    assert ids(site) == own_ids(shape, 2) and site.slurm.submitted == 3 and not site.pod.ended


@shapes
async def test_an_sbatch_that_goes_through_late_is_waited_for(site, shape):
    await lose_answer(site, shape)
    late, site.slurm.held = site.slurm.held, []
    await site.let_pass(90)
    with pytest.raises(Outage, match="slow to show"):
        await submit(site, shape)
    site.slurm.held = late
    await submit(site, shape)
    assert ids(site) == own_ids(shape, 1) and site.slurm.submitted == 1


@shapes
async def test_an_sbatch_that_never_went_through_is_repeated_in_the_end(site, shape):
    await lose_answer(site, shape)
    site.slurm.held = []
    await site.let_pass(123)
    await submit(site, shape)
    assert ids(site) == own_ids(shape, 2)


async def test_a_script_that_has_run_and_been_forgotten_is_not_repeated(site):
    await lose_answer(site, "plain")
    site.start(SUCCEEDED)
    site.slurm.held = []
    await site.let_pass(600)
    await submit(site)
    await site.let_pass(3)
    assert site.slurm.submitted == 1 and site.pod.ended and site.pod.finished


@shapes
@pytest.mark.parametrize("answered", [True, False])
async def test_deleting_the_pods_cancels_their_job_and_no_namesake(site, shape, answered):
    await submit_by_hand(site)
    await (submit if answered else lose_answer)(site, shape)
    for uid in UIDS:
        await site.pods.cancel(pb.CancelRequest(uid=uid))
    await site.let_pass(90)
    assert site.slurm.live == ["1"] and not site.records.live()


@shapes
@pytest.mark.parametrize("mishap", MISHAPS)
async def test_a_job_that_never_ran_is_not_replaced(site, shape, mishap):
    await submit(site, shape)
    MISHAPS[mishap](site.slurm)
    await site.let_pass(150)
    assert site.slurm.submitted == 1 and not site.records.live() and not site.slurm.live


@shapes
async def test_a_script_that_renames_its_job_is_still_followed(site, shape):
    await submit(site, shape)
    site.start()
    site.slurm.become("RUNNING", only=[site.pod.job_id], name="sample 3", **ON_A_NODE)
    await site.let_pass(60)
    assert (site.pod.state, site.pod.ended) == ("RUNNING", False)
    site.start(SUCCEEDED)
    site.slurm.become("COMPLETED", only=[site.pod.job_id], name="done")
    await site.let_pass(3)
    assert (site.pod.state, site.pod.ended) == ("COMPLETED", True)


async def test_a_task_that_is_cancelled_in_the_queue_ends_alone(site):
    await submit(site, "array")
    del site.slurm.held[0]
    await site.let_pass(6)
    assert site.pod.state == "CANCELLED"
    assert [record.job_id for record in site.records.live()] == ["1_7"]


@shapes
@pytest.mark.parametrize("restart", [False, True])
async def test_a_requeued_job_keeps_its_pod_through_its_next_run(site, shape, restart):
    await submit(site, shape)
    site.start('{"outcome": "Failed"}')
    site.write(formats.LEFT)
    site.slurm.become("PENDING", requeues=1)
    if restart:
        site.restart()
    await site.let_pass(600)
    assert site.pod.requeued and not site.pod.ended and site.slurm.live
    site.start(json.dumps({"requeues": 1, "outcome": "Succeeded"}))
    site.slurm.become("COMPLETED", **ON_A_NODE)
    await site.let_pass(3)
    assert (site.pod.state, site.pod.requeued, site.slurm.submitted) == ("COMPLETED", False, 1)


async def test_a_lost_jobs_id_is_left_to_the_script_that_gets_it_next(site):
    await submit(site)
    site.slurm.held, site.slurm.submitted = [], 0
    await submit(site, uids=UIDS[1:])
    await site.pods.cancel(pb.CancelRequest(uid=UIDS[0]))
    await site.let_pass(90)
    assert site.pod.ended and site.slurm.live == ["1"]


@pytest.mark.parametrize("own", [True, False])
async def test_only_the_pods_own_job_is_cancelled_for_being_back(site, own):
    await submit(site)
    site.slurm.become("CANCELLED")
    await site.let_pass(3)
    site.slurm.held = [dataclasses.replace(site.slurm.held[0], state="PENDING")]
    if not own:
        site.slurm.options["1"] = {"chdir": "/home"}
    await site.let_pass(6)
    assert site.slurm.live == ([] if own else ["1"])


async def test_an_array_needs_a_pod_for_each_task(site):
    with pytest.raises(Refusal, match="2 tasks, and not 1"):
        await submit(site, "array", UIDS[:1])
    assert not site.slurm.submitted
