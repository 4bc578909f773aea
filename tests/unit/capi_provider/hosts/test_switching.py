"""A Host's way down and up again, on fake machines, with faults at every step."""

import asyncio

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from sluice.core.errors import SluiceError
from sluice.core.resources.hosts import HostPhase
from sluice.core.resources.kinds import Key
from sluice.moves import requests
from tests.unit.capi_provider.hosts.fake_rack import CLAIM, Crash, FakeRack

A = Key("default", "a")
WAKE_ON_LAN = "wol://a?mac=00:00:5e:00:53:01"


@pytest.fixture
async def rack(monkeypatch):
    rack = FakeRack(monkeypatch, "ab")
    assert await rack.settle(1) == "Available"
    return rack


async def switch_off(rack):
    await requests.switch(rack.api, A, online=False)
    assert await rack.settle() == "Off"


def reason(rack):
    return rack.host().status.condition("PowerManaged").reason


@pytest.mark.parametrize("address", ["redfish://a", WAKE_ON_LAN])
async def test_a_host_goes_off_quietly_and_comes_back_with_its_boot_time(rack, address):
    rack.power(address=address)
    await switch_off(rack)
    host = rack.host()
    assert host.wakeable and host.status.facts and host.status.power.planned_boots == ["first"]
    rack.restart()
    await requests.switch(rack.api, A, online=True)
    assert await rack.settle() == "Available"
    status = rack.host().status.power
    assert (status.state, status.attempts) == ("On", 0) and status.boot_seconds is not None
    assert rack.machines["a"].log == ["poweroff", "on"] and rack.events() == []


async def test_a_host_that_is_off_is_not_polled_by_ssh(rack, monkeypatch):
    await switch_off(rack)
    monkeypatch.setattr(rack, "_reach", None)
    monkeypatch.setattr(rack.shells, "answers", None)
    await rack.reconcile()
    assert rack.host().status.condition("Ready").reason == "Off"


async def test_a_claim_that_lands_during_the_check_wins(rack, monkeypatch):
    look = rack.bmcs.look

    async def claim_meanwhile(host):
        rack.change(spec={"claim": CLAIM})
        return await look(host)

    rack.power(online=False)
    monkeypatch.setattr(rack.bmcs, "look", claim_meanwhile)
    await rack.reconcile()
    assert await rack.settle() == "Claimed"
    assert reason(rack) == "Claimed" and rack.machines["a"].log == []
    with pytest.raises(SluiceError, match="in use by m"):
        await requests.switch(rack.api, A, online=False)


async def test_a_silent_machine_with_power_stays_on_and_is_complained_of_once(rack):
    rack.machines["a"].up = rack.machines["a"].boots = False
    rack.power(online=False)
    for _ in range(3):
        rack.restart()
        assert await rack.settle(1) == "Unavailable"
    assert rack.events().count("NotVerifiedFree") == 1 and rack.machines["a"].log == []


async def test_a_machine_that_serves_someone_else_stays_on(rack):
    rack.machines["a"].busy = True
    rack.power(online=False)
    assert await rack.settle(slowly=True) == "Unavailable"
    assert reason(rack) == "NotVerifiedFree" and rack.machines["a"].log == []


@pytest.mark.parametrize(
    ("uuid", "wanted"),
    [
        ("own", "WrongMachine"),
        (None, "AddressShared"),
        ("03000200-0400-0500-0006-000700080009", "AddressShared"),
        ("4c4c4544-0000-1000-8000-123456789abc", "AddressShared"),
    ],
)
async def test_a_neighbours_address_is_refused_before_anything_is_switched(rack, uuid, wanted):
    for machine in rack.machines.values():
        machine.uuid = machine.uuid if uuid == "own" else uuid
    await rack.settle(1)
    rack.power(address="redfish://b", online=False)
    assert await rack.settle(slowly=True) == "Available"
    assert reason(rack) == wanted and not any(m.log for m in rack.machines.values())


async def test_a_hung_shutdown_is_cut_only_by_a_bmc_that_is_proven(rack):
    machine = rack.machines["a"]
    machine.hangs, known, machine.uuid = True, machine.uuid, None
    rack.power(online=False)
    assert await rack.settle(slowly=True) == "PoweringOff"
    assert rack.host().status.condition("Ready").reason == "ShutdownStuck"
    machine.uuid = known
    rack.power(uuid=known)
    assert await rack.settle(slowly=True) == "Off" and machine.log == ["poweroff", "cut"]


async def test_attempts_are_counted_across_restarts_and_a_retry_clears_the_verdict(rack):
    await switch_off(rack)
    machine = rack.machines["a"]
    machine.boots = False
    rack.power(online=True)
    for _ in range(8):
        rack.restart()
        await rack.settle(1, slowly=True)
    assert rack.host().status.phase == "SetAside" and not rack.host().wakeable
    assert machine.log == ["poweroff", "on", "cycle", "cycle"]
    assert rack.events().count("SetAside") == 1
    assert await requests.retry(rack.api, A) == "booted"
    await rack.reconcile()
    machine.boots = True
    assert await rack.settle() == "Available" and not rack.host().metadata.annotations


async def test_a_dead_bmc_sets_the_host_aside_and_says_why(rack):
    await switch_off(rack)
    rack.machines["a"].bmc_answers = False
    rack.power(online=True)
    assert await rack.settle(slowly=True) == "SetAside"
    assert "Cannot reach redfish://a" in rack.host().status.condition("Ready").message


async def test_a_machine_that_someone_else_has_switched_on_is_never_cycled(rack):
    await switch_off(rack)
    machine = rack.machines["a"]
    machine.on, machine.boots, machine.busy = True, False, True
    rack.power(online=True)
    assert await rack.settle(slowly=True) == "SetAside" and machine.log == ["poweroff"]


async def test_one_that_goes_dark_is_left_alone_but_a_new_one_is_woken(rack):
    machine = rack.machines["a"]
    machine.on = machine.up = False
    assert await rack.settle() == "Unavailable" and machine.log == []
    rack.change(status=None)
    assert await rack.settle() == "Available" and machine.log == ["on"]


async def test_a_machine_that_might_not_wake_stays_on_until_it_would(rack):
    machine = rack.machines["a"]
    machine.wake_obstacle = "eth0 ignores magic packets"
    rack.power(address=WAKE_ON_LAN, online=False)
    assert await rack.settle() == "Available" and machine.log == []
    assert reason(rack) == "CannotWake" and rack.events() == ["CannotWake"]
    machine.wake_obstacle = ""
    assert await rack.settle() == "Off"


async def test_a_machine_that_someone_has_switched_on_stays_on(rack):
    await switch_off(rack)
    machine = rack.machines["a"]
    machine.on = True
    machine.tick()
    assert await rack.settle() == "Available"
    assert rack.host().online and machine.log == ["poweroff"]


@pytest.mark.parametrize("fault", [{"up": False, "boots": False}, {"drops_requests": True}])
async def test_no_power_is_cut_if_the_machine_never_accepted_the_shutdown(rack, fault):
    rack.power(online=False)
    await rack.reconcile()
    vars(rack.machines["a"]).update(fault)
    assert await rack.settle(slowly=True) == "PoweringOff" and rack.machines["a"].log == []
    assert "never confirmed" in rack.host().status.condition("Ready").message


async def hang_in_shutdown(rack):
    rack.machines["a"].hangs = True
    rack.power(online=False)
    assert await rack.settle() == "PoweringOff"
    return rack.machines["a"]


async def test_no_power_is_cut_under_a_system_that_refuses_the_login(rack):
    machine = await hang_in_shutdown(rack)
    machine.stopping, machine.up, machine.refuses_login = False, True, True
    assert await rack.settle(slowly=True) == "PoweringOff" and machine.log == ["poweroff"]


async def test_no_power_is_cut_on_what_was_known_a_day_ago(rack):
    machine = await hang_in_shutdown(rack)
    rack.let_time_run_out(ago=86400)
    assert await rack.settle() == "PoweringOff" and machine.log == ["poweroff"]


async def test_no_power_is_cycled_on_what_was_known_a_day_ago(rack):
    await switch_off(rack)
    rack.machines["a"].boots = False
    rack.power(online=True)
    assert await rack.settle() == "PoweringOn"
    rack.let_time_run_out(ago=86400)
    assert await rack.settle(slowly=True) == "SetAside"
    assert rack.machines["a"].log == ["poweroff", "on"]


async def test_a_machine_that_sluice_did_not_shut_down_is_never_cycled(rack):
    machine = rack.machines["a"]
    machine.on = machine.up = machine.boots = False
    rack.change(status={"power": None})
    assert await rack.settle(10, slowly=True) == "SetAside" and machine.log == ["on"]


ACTS = ("on", "off", "claim", "release", "time", "tick", "hang", "break", "bmc", "crash")
STEPS = st.lists(st.tuples(st.sampled_from("ab"), st.sampled_from(ACTS)), min_size=15, max_size=50)


@settings(max_examples=40, phases=[Phase.generate])
@given(STEPS, st.sampled_from(["ab", "ba", "bb"]), st.sampled_from(["own", "none", "same"]))
def test_no_history_ends_a_job_and_every_host_can_be_had_back(steps, wiring, uuids):
    """The fake machines fail the test if one is cut, cycled or shut down while it is busy."""

    def act(rack, name, what):
        host, machine = rack.host(name), rack.machines[name]
        if what in ("on", "off"):
            rack.power(name, online=what == "on")
        elif what == "claim" and host.online and host.status.phase is HostPhase.AVAILABLE:
            assert machine.up and not machine.stopping
            rack.change(name, spec={"claim": CLAIM})
            machine.busy = True
        elif what == "release":
            rack.change(name, spec={"claim": None})
            machine.busy = False
        elif what == "time":
            rack.let_time_run_out(name)
        elif what == "crash":
            rack.api.fault = lambda *_: crash(rack)
        elif what == "tick":
            machine.tick()
        machine.hangs ^= what == "hang"
        machine.boots ^= what == "break"
        machine.bmc_answers ^= what == "bmc"

    def crash(rack):
        rack.api.fault = lambda *_: None
        raise Crash

    async def run(rack):
        for name, bmc in zip("ab", wiring, strict=True):
            rack.power(name, address=f"redfish://{bmc}")
            rack.machines[name].uuid = {"none": None, "same": "1234" * 8}.get(
                uuids, rack.machines[name].uuid
            )
        await rack.settle(1)
        for name, what in steps:
            act(rack, name, what)
            await rack.reconcile(name)
        rack.api.fault = lambda *_: None
        for name, machine in rack.machines.items():
            machine.boots, machine.hangs, machine.bmc_answers = True, False, True
            machine.tick()
            rack.power(name, online=True, address=f"redfish://{name}")
            rack.change(name, metadata={"annotations": {"sluice.dev/retry-boot": ""}})
        await rack.settle(slowly=True)
        assert {rack.host(name).status.phase for name in "ab"} <= {"Available", "Claimed"}

    with pytest.MonkeyPatch.context() as monkeypatch:
        asyncio.run(_with_rack(monkeypatch, run))


async def _with_rack(monkeypatch, run):
    await run(FakeRack(monkeypatch, "ab"))
