"""Elections on a fake API server and a fake clock, and the fence on the real kernel."""

import asyncio
import pathlib
import signal
import subprocess
import sys
import types
from unittest import mock

from hypothesis import given, settings
from hypothesis import strategies as st

from sluice.core.control import electing, identities
from sluice.core.kube.client import ApiError
from sluice.core.resources.kinds import Key
from sluice.lab import commands
from tests.unit.fake_api import FakeApi

LEASE = Key("default", "lease")


class World:
    def __init__(self):
        self.api, self.now, self.terms = FakeApi(), 0.0, {}
        self.clock = mock.patch.object(
            electing, "time", types.SimpleNamespace(monotonic=lambda: self.now)
        )

    def candidate(self, name, seconds=20):
        def fence(left):
            self.terms[name] = self.now + left

        return electing.Election(LEASE, name, seconds, fence)

    def acting(self):
        return [name for name, end in self.terms.items() if end > self.now]


STEPS = st.tuples(
    st.sampled_from("abc"),
    st.sampled_from([0, 1, 4, 14, 16, 21]),
    st.sampled_from(["none", "none", "refused", "lost", "slow"]),
)


@settings(max_examples=60)
@given(st.lists(STEPS, min_size=5, max_size=25))
def test_two_never_act_at_once(steps):
    async def play():
        world = World()
        candidates = {"a": world.candidate("a"), "b": world.candidate("b", 2)}
        candidates["c"] = world.candidate("c", 60)
        with world.clock:
            for name, pause, fault in steps:

                def disturb(*_, fault=fault):
                    if fault == "refused":
                        raise ApiError(0, "no answer")
                    world.now += 18 * (fault == "slow")
                    return fault == "lost"

                world.now, world.api.fault = world.now + pause, disturb
                await candidates[name].attempt(world.api)
                assert len(world.acting()) <= 1

    asyncio.run(play())


async def test_a_standby_waits_out_a_silent_leader_but_not_one_that_resigned():
    world = World()
    a, b = world.candidate("a"), world.candidate("b")
    with world.clock:
        await a.win(world.api)
        for world.now, taken in ((100, False), (119, False), (120, True)):
            assert await b.attempt(world.api) is taken
        await a.resign(world.api)
        assert not await a.attempt(world.api) and world.acting() == ["b"]
        await b.resign(world.api)
        assert await a.attempt(world.api)


async def test_deleting_the_lease_lets_no_standby_in():
    world = World()
    a, b = world.candidate("a"), world.candidate("b")
    with world.clock:
        await a.win(world.api)
        assert not await b.attempt(world.api)
        world.api.objects.clear()
        assert not await b.attempt(world.api) and await a.attempt(world.api)


async def test_the_lease_of_a_process_that_has_ended_here_is_free_at_once():
    world = World()
    second = world.candidate("second")
    with world.clock:
        with identities.held() as name:
            await world.candidate(name).win(world.api)
            assert not await second.attempt(world.api)
        assert await second.attempt(world.api)
    assert not identities.has_ended("elsewhere_0123456789ab_0123456789ab")


FROZEN = """
import os, signal, subprocess, sys
from sluice.core.control import fencing
if "AGAIN" in os.environ:
    sys.exit(print("standby"))
os.environ["AGAIN"] = "1"
subprocess.Popen(["sh", "-c", "sleep 20; echo child acted"], process_group=0)
fencing.allow(0.2)
os.kill(os.getpid(), signal.SIGSTOP)
print("acted", flush=True)
"""


def test_a_leader_that_was_frozen_past_its_term_does_nothing_more():
    with subprocess.Popen([sys.executable, "-c", FROZEN], stdout=subprocess.PIPE) as process:
        alarm = 1 << signal.SIGALRM - 1

        def is_overdue():
            status = pathlib.Path(f"/proc/{process.pid}/status").read_text()
            fields = dict(line.split(":", 1) for line in status.splitlines())
            return int(fields["ShdPnd"], 16) & alarm

        commands.wait_for("its term to end", lambda: process.poll() is not None or is_overdue(), 30)
        process.send_signal(signal.SIGCONT)
        assert process.stdout.read() == b"standby\n"
