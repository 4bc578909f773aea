"""The table of phases, and what holds in any history of a Host, on metal and at a Site.

The fakes fail a test that ends a job, or that makes a transition which the table lacks.
"""

import asyncio
import pathlib
import random
import re
import time

import pytest

from capi_provider.hosts import lifecycle, phases
from capi_provider.infrastructure import choosing
from sluice.core.resources.hosts import HostPhase
from tests.unit.capi_provider.hosts.fake_rack import CLAIM, Crash, FakeRack
from tests.unit.sluice.sites.fake_site import CLOUD, LIBVIRT, FakeSite


def test_every_phase_has_a_handler_and_leads_back_to_available():
    assert set(lifecycle.HANDLERS) == set(phases.TRANSITIONS) == set(HostPhase)
    returning = {HostPhase.AVAILABLE}
    for _ in HostPhase:
        returning |= {old for old, new in phases.TRANSITIONS.items() if returning & new.keys()}
    assert returning == set(HostPhase) and HostPhase.AVAILABLE not in phases.FOUND


def test_only_one_place_assigns_a_hosts_phase():
    root = pathlib.Path(phases.__file__).parents[2]
    packages = ("capi_provider", "sluice", "balancer", "vkubelet")
    files = (path for name in packages for path in (root / name).rglob("*.py"))
    texts = {path: path.read_text() for path in files}
    assignment = re.compile(r"status\.phase(, [\w.]+)* = ")
    writers = [p.name for p, t in texts.items() if "HostPhase" in t for _ in assignment.findall(t)]
    assert writers == ["phases.py"]


async def test_a_transition_that_the_table_lacks_is_logged_and_made(monkeypatch):
    rack, logged = FakeRack(monkeypatch), []
    monkeypatch.setitem(phases.TRANSITIONS, HostPhase.UNAVAILABLE, {})
    with pytest.raises(AssertionError, match="from Unavailable to Available"):
        await rack.reconcile()
    monkeypatch.setattr(phases.log, "warning", lambda *words: logged.append(words))
    assert await rack.settle(1) == "Available" and len(logged) == 1


async def test_the_status_has_the_last_stay_in_each_phase(monkeypatch):
    rack = FakeRack(monkeypatch)
    for hour, online in enumerate([True, False, True]):
        monkeypatch.setattr(time, "time", lambda hour=hour: 3600 * hour)
        rack.power(online=online)
        await rack.settle()
    stays = rack.host().status.phase_times
    assert [(s.phase, s.start[11:16], s.end and s.end[11:16]) for s in stays] == [
        ("PoweringOff", "01:00", "01:00"),
        ("Off", "01:00", "02:00"),
        ("PoweringOn", "02:00", "02:00"),
        ("Unavailable", "02:00", "02:00"),
        ("Available", "02:00", None),
    ]


class Metal:
    def __init__(self, monkeypatch, reset):
        self.world, self.name = FakeRack(monkeypatch), "a"
        self.machine, self.offset, wall = self.world.machines["a"], 0, time.time
        self.world.change(spec={"reset": reset})
        monkeypatch.setattr(time, "time", lambda: wall() + self.offset)

    @property
    def up(self):
        return self.machine.up and not self.machine.stopping

    def work(self, busy):
        self.machine.busy = busy
        # Every job leaves something that cleaning cannot remove, until the machine is mended.
        self.machine.dirty |= busy

    def fault(self, chance):
        fault = chance.choice(["hangs", "refuses_login", "drops_requests"])
        setattr(self.machine, fault, True)

    def crash(self, chance):
        def die(*_):
            self.world.api.fault = lambda *_: None
            raise Crash

        self.world.api.fault = die

    def mend(self):
        self.world.api.fault = lambda *_: None
        faults = ("hangs", "refuses_login", "drops_requests", "dirty")
        vars(self.machine).update(dict.fromkeys(faults, False))

    async def step(self, seconds):
        self.offset += seconds
        await self.world.settle(1)


class Virtual:
    def __init__(self, monkeypatch, driver):
        self.world, self.name = FakeSite(monkeypatch, driver), "h"
        self.world.order()

    @property
    def machine(self):
        return self.world.guest()

    @property
    def up(self):
        return self.machine.state == "Running"

    def work(self, busy):
        self.machine.job = busy

    def fault(self, chance):
        call, reason = chance.choice(["guests", "suspend", "resume"]), "ProviderFailed"
        self.world.provider.faults[call] = reason, chance.random() < 0.5

    def crash(self, chance):
        self.world.fuse = chance.randrange(6)

    def mend(self):
        self.world.provider.faults, self.world.fuse = {}, None

    async def step(self, seconds):
        await self.world.settle(1, seconds)


KINDS = pytest.mark.parametrize(
    ("kind", "setting"),
    [(Metal, None), (Metal, "Reboot"), (Virtual, CLOUD), (Virtual, LIBVIRT)],
    ids=["metal", "rebooted", "cloud", "libvirt"],
)
ACTS = ["on", "off", "claim", "release", "end job", "retry", "fault", "mend", "crash", "restart"]


async def settle(pool, rounds=8):
    for _ in range(rounds):
        await pool.step(70)
    return pool.world.host().status.phase


def act(pool, what, chance):
    world, host = pool.world, pool.world.host()
    if what in ("on", "off"):
        world.change(spec=host.wish(online=what == "on"))
    elif what == "claim" and choosing.is_free(host):
        assert pool.up and not pool.machine.claim, "a Host is offered that is not fit"
        world.change(spec={"claim": CLAIM})
        pool.machine.claim = CLAIM["id"]
        pool.work(True)
    elif what == "release" and host.spec.claim:
        world.change(spec={"claim": {"released": True}})
    elif what == "end job":
        pool.work(False)
    elif what == "retry" and host.spec.claim:
        world.change(spec={"claim": {"quarantine": None}})
    elif what == "retry":
        world.change(metadata={"annotations": {"sluice.dev/retry-boot": ""}})
    elif what in ("fault", "crash"):
        getattr(pool, what)(chance)
    elif what == "mend":
        pool.mend()
    elif what == "restart":
        world.restart()


@KINDS
@pytest.mark.parametrize("seed", range(8))
def test_no_history_ends_a_job_or_frees_a_host_that_is_not_clean(monkeypatch, kind, setting, seed):
    async def live(chance):
        pool = kind(monkeypatch, setting)
        assert await settle(pool, 4) == "Available"
        for what in chance.choices(ACTS, [3, 2, 4, 3, 3, 1, 1, 2, 1, 1], k=40):
            act(pool, what, chance)
            await pool.step(chance.choice([2, 2, 2, 400]))
            host = pool.world.host()
            assert host.spec.claim or not pool.machine.claim, "a claim ended on a dirty machine"
            stays = host.status.phase_times
            assert [stay.phase for stay in stays if stay.end is None] == [host.status.phase]
        for what in ("mend", "on", "end job", "release", "retry"):
            act(pool, what, chance)
        assert await settle(pool) == "Available"

    asyncio.run(live(random.Random(seed)))


@KINDS
@pytest.mark.parametrize("phase", [None, *HostPhase])
async def test_a_host_that_was_stored_in_any_phase_carries_on(monkeypatch, kind, setting, phase):
    pool = kind(monkeypatch, setting)
    await settle(pool, 4)
    pool.world.change(status={"phase": phase, "phaseTimes": None})
    pool.world.restart()
    assert await settle(pool) == "Available"


@KINDS
@pytest.mark.parametrize(
    ("acts", "phase"),
    [
        ([], "Available"),
        (["off"], "Off"),
        (["claim"], "Claimed"),
        (["claim", "release"], "Cleaning"),
    ],
)
async def test_a_steady_host_causes_no_write(monkeypatch, kind, setting, acts, phase):
    pool = kind(monkeypatch, setting)
    await settle(pool, 4)
    for what in acts:
        act(pool, what, None)
    assert await settle(pool, 4) == phase
    writes = pool.world.api.writes
    await settle(pool, 3)
    assert pool.world.api.writes == writes
