"""The bridge's side of a pull, with a fake Slurm whose jobs the tests play."""

import asyncio
import dataclasses
import json
import pathlib

import pytest

from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.runner import formats
from slurm_bridge.runner.images import fetching
from slurm_bridge.server.jobs import pullers, pulls
from slurm_bridge.slurm.errors import Outage, Refusal
from tests.unit.slurm_bridge.server.fake_site import ACCOUNT, FakeSlurmctld, FakeSpools

Stage = pb.PullState


class Site:
    def __init__(self, monkeypatch):
        self.slurm, self.presence = FakeSlurmctld(), "Absent"
        monkeypatch.setattr(fetching, "presence", lambda *_: self.presence)
        monkeypatch.setattr(pullers, "LOOK_SECONDS", 0)
        monkeypatch.setattr(pullers, "_RETRY_SECONDS", 0)
        # It stands for the monitor too.
        self.cluster, self.hurry, self.want = pb.Cluster(known=True), bool, bool
        self.restart()

    def restart(self):
        for pull in self.pulls._pulls.values() if hasattr(self, "pulls") else ():
            pull.task.cancel()
        self.pulls = pulls.Pulls(self.slurm, FakeSpools(), self)

    async def settle(self):
        await asyncio.to_thread(bool)
        for _ in range(30):
            await asyncio.sleep(0)

    async def ask(self, never=False, most_bytes=0):
        order = {"image": "i", "machines": [], "settings": {}, "never": never, "logins": []}
        request = pb.PullRequest(account=ACCOUNT, order=json.dumps(order).encode())
        request.most_bytes = most_bytes
        await self.pulls.ask(request)
        await self.settle()
        return await self.pulls.ask(request)

    async def job(self, outcome="", message="", **fields):
        self.slurm.held[-1] = dataclasses.replace(self.slurm.held[-1], **fields)
        with (self.folder / formats.JOURNAL).open("a") as journal:
            print(json.dumps({"outcome": outcome, "message": message}), file=journal)
        await self.settle()

    @property
    def jobs(self):
        return self.slurm.held

    @property
    def listed_at(self):
        return pullers.time.monotonic() + 1

    @property
    def folder(self):
        return pathlib.Path(self.slurm.options[str(self.slurm.submitted)]["output"]).parent


@pytest.fixture
async def site(home, clock, monkeypatch):
    yield (found := Site(monkeypatch))
    found.restart()


async def test_one_job_pulls_also_after_a_lost_answer_and_a_restart(site):
    site.slurm.lose_answer = True
    await site.ask()
    site.restart()
    await site.ask()
    await site.job(message="25% of 9 MB", state="RUNNING")
    assert await site.ask() == Stage(stage=Stage.PULLING, message="in Slurm job 1, 25% of 9 MB")
    site.presence = "Ready"
    await site.job("Pulled", state="COMPLETED")
    assert ((await site.ask()).stage, site.slurm.submitted) == (Stage.READY, 1)
    assert not site.folder.exists()


@pytest.mark.parametrize(
    ("end", "words"),
    [({"outcome": "PullError", "message": "404"}, "404"), ({"state": "TIMEOUT"}, "TIMEOUT")],
)
async def test_a_failure_is_told_and_tried_again_after_a_pause(site, clock, end, words):
    await site.ask()
    await site.job(**end)
    state = await site.ask()
    assert state.stage == Stage.FAILED and words in state.message
    clock.now += 6
    assert ((await site.ask()).stage, site.slurm.submitted) == (Stage.BACKING_OFF, 1)
    clock.now += 5
    assert ((await site.ask()).stage, site.slurm.submitted) == (Stage.PULLING, 2)


async def test_a_job_that_slurm_would_never_start_leaves_the_pull_to_the_pod(site, clock):
    await site.ask()
    await site.job(reason="QOSMinGRES")
    assert ((await site.ask()).stage, site.slurm.held[0].state) == (Stage.LEFT_TO_POD, "CANCELLED")
    site.slurm.error, clock.now = Refusal("no --mem here"), clock.now + 11
    state = await site.ask()
    assert state.stage == Stage.LEFT_TO_POD and "no --mem here" in state.message


async def test_an_outage_is_waited_out_and_a_job_that_nobody_wants_is_cancelled(site, clock):
    site.slurm.error = Outage("down")
    assert await site.ask() == Stage(stage=Stage.PULLING, message="once Slurm takes a job: down")
    site.slurm.error = None
    await site.settle()
    await site.job(reason="Priority")
    clock.now += 61
    await site.settle()
    assert [job.state for job in site.slurm.held] == ["CANCELLED"]


async def test_an_outdated_image_serves_while_it_is_replaced_unless_pulls_are_forbidden(site):
    assert (await site.ask(never=True)).stage == Stage.ABSENT
    site.presence = "Outdated"
    assert ((await site.ask(never=True)).stage, site.slurm.submitted) == (Stage.READY, 0)
    assert ((await site.ask()).stage, site.slurm.submitted) == (Stage.READY, 1)


async def test_a_large_image_that_no_job_can_reach_is_fetched_on_the_bridges_host(
    site, monkeypatch
):
    async def pull_here(self, argv):
        if int(argv[-1]) < 2**30:
            return pullers.News("TooLarge")
        site.presence = "Ready"
        return pullers.News("Pulled")

    monkeypatch.setattr(pullers.Puller, "_pull_here", pull_here)
    assert (await site.ask(most_bytes=1)).stage == Stage.PULLING
    await site.job("Unreachable")
    assert (await site.ask(most_bytes=1)).stage == Stage.READY
    site.presence = "Absent"
    assert ((await site.ask(most_bytes=1)).stage, site.slurm.submitted) == (Stage.READY, 1)
