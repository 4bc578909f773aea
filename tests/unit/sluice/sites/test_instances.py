"""The life of a Host that a Site makes, against a fake provider."""

import asyncio
import copy

import pytest

from capi_provider.hosts import ordering
from capi_provider.hosts.profiling import flavors
from capi_provider.infrastructure import choosing
from sluice.core import names
from sluice.core.resources.instances import CONDITION
from sluice.core.resources.profiles import Profile, Requirements
from sluice.sites.drivers import interface
from tests.unit.sluice.sites.fake_site import CLAIM, CLOUD, LIBVIRT, LOAN, FakeSite


@pytest.fixture
async def world(monkeypatch):
    return await _with_machine(FakeSite(monkeypatch))


@pytest.fixture
async def rack(monkeypatch):
    return await _with_machine(FakeSite(monkeypatch, LIBVIRT))


async def _with_machine(world):
    world.order()
    await world.settle()
    assert world.host().status.phase == "Available"
    return world


async def test_a_host_makes_a_machine_and_its_deletion_destroys_it(world):
    guest, host = world.guest(), world.host()
    assert choosing.is_free(host)
    assert (host.spec.address, host.spec.user) == (guest.address, "sluice")
    assert guest.host_keys == {host.spec.host_key}
    assert host.spec.host_key != guest.user_data["ssh_keys"]["ecdsa_public"]
    assert world.site().status.used.cpus == 2
    world.delete()
    await world.settle(2)
    assert (world.names(), world.provider.guests) == ([], [])
    assert world.site().status.used.instances == 0


async def test_at_rest_nothing_is_written_and_one_listing_serves_all(world):
    world.order("i")
    world.order("j", instance={"suspended": True})
    await world.settle(8)
    assert [world.host(name).status.phase for name in "hij"] == ["Available", "Available", "Off"]
    writes, world.provider.calls = world.api.writes, []
    await world.settle(3, seconds=60)
    assert world.api.writes == writes
    assert world.provider.calls == ["guests"] * 3


async def test_its_profile_and_price_come_from_its_flavor(world):
    profile = Profile.model_validate(flavors.profile(world.host()))
    assert profile.number("price") == 0.5
    assert Requirements(min_cores=2, min_memory_mib=1024).shortfall(profile) is None
    assert Requirements(min_gpus=1).shortfall(profile) == "gpus is under 1"


async def test_hosts_that_come_together_cannot_overrun_the_quota(monkeypatch):
    world = FakeSite(monkeypatch, quota={"cpus": 5})
    await world.settle(1)
    real = world.api.request

    async def slowly(*arguments, **keywords):
        await asyncio.sleep(0)
        return await real(*arguments, **keywords)

    world.api.request = slowly
    for name in "abcdef":
        world.order(name)
    await asyncio.gather(*map(world.reconcile, "abcdef"))
    await world.settle()
    reasons = sorted(world.reason(name) for name in "abcdef")
    assert reasons == ["QuotaExceeded"] * 4 + ["Reachable"] * 2
    assert len(world.provider.guests) == world.site().status.used.instances == 2
    assert world.reason("s", "Provisioning") == "QuotaExceeded"
    assert world.reason("s", "QuotaAvailable") == "QuotaFull"


async def test_an_admission_whose_answer_is_lost_still_counts(monkeypatch):
    world = FakeSite(monkeypatch, quota={"instances": 1})
    world.order("a")
    world.order("b")
    await world.reconcile("s", "sites")
    world.change("a", metadata={"finalizers": [names.FINALIZER]})
    world.watch()
    world.watch = lambda: None
    world.api.fault = lambda method, path: path.endswith("/a")
    world.api.on_write = lambda kind, body: None
    await world.reconcile("a")
    await world.reconcile("b")
    assert world.host("a").spec.instance.record
    assert world.reason("b") == "QuotaExceeded"


def _wrong_credentials(world):
    world.secret("login", password=b"wrong")


def _no_credentials(world):
    del world.api.objects["secrets", "login"]


def _no_key(world):
    world.secret("key", **{"ssh-privatekey": b"not a key"})


def _full(world):
    world.provider.faults["create"] = interface.NO_CAPACITY, False


def _fails_after_making(world):
    world.provider.lag, world.provider.faults["create"] = 100, (interface.FAILED, True)


def _never_boots(world):
    world.provider.boots = False


def _no_such_package(world):
    world.provider.errors = ("('package_update_upgrade_install', ProcessExecutionError())",)


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (_wrong_credentials, "LoginRefused"),
        (_no_credentials, "CredentialsMissing"),
        (_no_key, "InvalidKey"),
        (_full, "NoCapacity"),
        (_fails_after_making, "ProviderFailed"),
        (_never_boots, "BootTimedOut"),
        (_no_such_package, "ConfigurationFailed"),
    ],
)
async def test_a_machine_that_cannot_be_made_says_why_and_leaves_nothing(
    monkeypatch, spoil, reason
):
    world = FakeSite(monkeypatch, bootTimeoutSeconds=30, packages=["slurmd"])
    spoil(world)
    world.order()
    while not world.host().spec.instance.failure and world.offset < 60:
        await world.settle(1, seconds=10)
    assert (world.host().status.phase, world.reason()) == ("SetAside", reason)
    assert world.reason("s", "Provisioning") == reason
    assert world.site().status.resting_until
    assert not ordering.is_open(world.site())
    await world.settle(4, seconds=60)
    assert (world.provider.guests, world.reason()) == ([], reason)
    assert world.site().status.used.instances == 0
    world.delete()
    await world.settle(1)
    assert world.names() == []


async def test_a_deleted_host_outlasts_the_time_in_which_its_machine_may_show(monkeypatch):
    world = FakeSite(monkeypatch)
    _fails_after_making(world)
    world.order()
    await world.settle(1)
    world.delete()
    await world.settle(3, seconds=20)
    assert world.reason() == "Destroying"
    world.restart()
    await world.settle(4, seconds=50)
    assert (world.names(), world.provider.guests) == ([], [])


async def test_it_sleeps_and_wakes_at_a_new_address_with_its_clock_set(world):
    before = world.host().spec.address
    world.wish(suspended=True)
    await world.settle(3)
    assert (world.host().status.phase, world.guest().state) == ("Off", "Suspended")
    assert world.host().wakeable
    world.change(spec=world.host().wish(online=True))
    await world.reconcile()
    assert choosing.is_waking(world.host())
    await world.settle(3)
    assert choosing.is_free(world.host())
    assert before != world.host().spec.address == world.guest().address
    assert not world.guest().clock_behind


async def test_a_cluster_keeps_it_awake_and_in_place_until_it_is_clean(rack):
    rack.serve()
    rack.wish(suspended=True, hypervisor="b")
    await rack.settle()
    assert (rack.reason(), rack.reason(type_=CONDITION)) == ("Reachable", "Claimed")
    assert (rack.guest().state, rack.guest().hypervisor) == ("Running", "a")
    rack.guest().job = False
    rack.change(spec={"claim": {"released": True}})
    await rack.settle()
    assert (rack.guest().state, rack.guest().hypervisor) == ("Suspended", "b")


async def test_a_borrowed_machine_migrates_sleeps_and_goes_without_cleaning(monkeypatch):
    world = FakeSite(monkeypatch, LIBVIRT)
    world.order(claim=LOAN)
    await world.settle()
    assert (world.host().status.phase, world.reason()) == ("Claimed", "Reachable")
    world.wish(hypervisor="b", migration="Offline")
    await world.settle(2)
    assert (world.host().status.instance.hypervisor, world.reason()) == ("b", "Reachable")
    assert not world.guest().clock_behind
    # The borrower has stopped sshd.
    world.provider.boots = False
    world.wish(suspended=True)
    await world.settle(3)
    assert world.host().status.phase == "Off"
    world.change(spec={"claim": {"released": True}})
    await world.settle(2)
    assert world.reason() == "Released"
    world.delete()
    await world.settle(2)
    assert (world.names(), world.provider.guests) == ([], [])


@pytest.mark.parametrize(("to", "reason"), [("c", "UnknownHypervisor"), ("b", "ProviderFailed")])
async def test_a_migration_that_fails_leaves_it_usable_and_is_not_hammered(rack, to, reason):
    rack.provider.faults["migrate"] = interface.FAILED, False
    rack.wish(hypervisor=to)
    await rack.settle()
    assert choosing.is_free(rack.host())
    assert rack.reason(type_=CONDITION) == reason
    assert rack.provider.calls.count("migrate") == (to == "b")


async def test_one_that_cannot_resume_is_set_aside_and_kept(world):
    world.wish(suspended=True)
    await world.settle(3)
    world.provider.faults["resume"] = interface.NO_CAPACITY, False
    world.wish(suspended=False)
    await world.settle(2)
    assert (world.host().status.phase, world.reason()) == ("SetAside", "NoCapacity")
    world.provider.faults.clear()
    await world.settle(3, seconds=30)
    assert choosing.is_free(world.host())


async def test_a_silent_provider_neither_sickens_a_machine_nor_lets_its_host_go(world):
    world.serve()
    world.provider.faults["guests"] = interface.UNREACHABLE, False
    await world.settle(3, seconds=600)
    assert (world.reason(), world.reason("s")) == ("Reachable", "ProviderUnreachable")
    world.guest().job = False
    world.change(spec={"claim": {"released": True}})
    world.delete()
    await world.settle(3, seconds=600)
    assert world.reason() == "ProviderUnreachable"
    world.provider.faults.clear()
    await world.settle(3)
    assert (world.names(), world.provider.guests) == ([], [])


async def test_a_deletion_waits_for_the_claim_for_jobs_and_for_an_answer(world):
    world.serve()
    world.delete()
    await world.settle(1)
    assert world.reason() == "Claimed"
    world.change(spec={"claim": {"released": True}})
    await world.settle(1)
    assert world.reason() == "JobsRunning"
    world.provider.boots = False
    await world.settle(2, seconds=3600)
    assert world.reason() == "CannotVerify"
    world.guest().job = False
    world.change(spec={"claim": {"force": True}})
    await world.settle(2)
    assert (world.names(), world.provider.guests) == ([], [])


@pytest.mark.parametrize("rounds", [1, 5])
async def test_a_restore_of_etcd_ends_no_job(monkeypatch, rounds):
    world = FakeSite(monkeypatch)
    world.order()
    await world.settle(rounds)
    backup = copy.deepcopy(world.api.objects)
    await world.settle()
    world.serve()
    world.api.objects = backup
    world.restart()
    world.wish(suspended=True)
    await world.settle(3, seconds=3600)
    world.delete()
    await world.settle(3, seconds=3600)
    assert (world.guest().state, world.reason()) == ("Running", "JobsRunning")


async def test_a_move_to_another_management_cluster_drops_only_statuses(world):
    world.order("i", instance={"suspended": True})
    await world.settle(8)
    world.serve()
    for key in (("sites", "s"), ("hosts", "h"), ("hosts", "i")):
        del world.api.objects[key]["status"]
    world.restart()
    world.provider.calls = []
    await world.settle(2, seconds=3600)
    assert [world.host(name).status.phase for name in "hi"] == ["Claimed", "Off"]
    assert set(world.provider.calls) == {"guests"}


@pytest.mark.parametrize("paused", [("h", "hosts"), ("s", "sites")])
async def test_a_pause_leaves_the_machine_alone(world, paused):
    world.change(*paused, metadata={"annotations": {names.PAUSED_ANNOTATION: ""}})
    world.delete()
    await world.settle(3, seconds=3600)
    assert (world.names(), world.guest().state) == (["h"], "Running")


async def test_a_machine_that_vanishes_lets_its_claim_end(world):
    world.serve()
    world.provider.guests.clear()
    await world.settle(3, seconds=120)
    assert (world.host().status.phase, world.reason()) == ("Claimed", "InstanceLost")
    world.change(spec={"claim": {"released": True}})
    await world.settle(1)
    assert (world.host().status.phase, world.host().spec.claim) == ("SetAside", None)
    assert "create" not in world.provider.calls[world.provider.calls.index("create") + 1 :]


async def test_a_machine_that_answers_is_not_gone_whatever_the_listing_says(world):
    world.guest().region = "of another account"
    world.delete()
    await world.settle(3, seconds=3600)
    assert world.reason() == "NotListed"


@pytest.mark.parametrize("driver", [{"ec2": {"region": "there"}}, {"ec2": None, **LIBVIRT}, None])
async def test_a_site_that_points_elsewhere_keeps_its_hosts_until_it_is_set_back(world, driver):
    world.order("i", instance={"suspended": True})
    await world.settle(8)
    world.change_site(spec={"driver": driver})
    world.delete("i")
    await world.settle(3, seconds=3600)
    assert (world.reason("h"), world.reason("i")) == ("Reachable", "SiteChanged")
    assert world.reason("s", "GuestsAccounted") == "SiteChanged"
    world.change_site(spec={"driver": {"libvirt": None, **CLOUD}})
    await world.settle(2)
    assert (world.names(), len(world.provider.guests)) == (["h"], 1)


async def test_a_removed_flavor_still_counts(world):
    other = [{"name": "big", "cpus": 64, "memoryMiB": 1024}]
    world.change_site(spec={"machines": {"flavors": other}})
    world.order("i", instance={"flavor": "small"})
    await world.settle(2)
    assert (world.reason("h"), world.reason("i")) == ("Reachable", "UnknownFlavor")
    assert world.site().status.used.cpus == 2
    assert ordering.is_open(world.site())


async def test_a_copy_of_a_host_cannot_destroy_the_machine(world):
    world.order("i", "h" * 8)
    world.api.put("hosts", {"metadata": {"name": "j"}, "spec": world.host().spec.to_json()})
    await world.settle(2)
    assert world.reason("i") == "DuplicateID"
    world.delete("i")
    world.delete("j")
    await world.settle(2)
    assert (world.names(), world.guest().state) == (["h"], "Running")


async def test_a_hypervisor_is_never_claimed_and_is_off_only_while_empty(monkeypatch):
    world = FakeSite(monkeypatch, LIBVIRT)
    world.add_metal("a")
    world.add_metal("b")
    world.order()
    await world.settle()
    assert not choosing.is_free(world.host("a"))
    for name in "ab":
        world.change(name, spec={"power": {"online": False}})
    await world.settle()
    assert [world.host(name).status.phase for name in "ab"] == ["Available", "Off"]
    assert world.reason("a", "PowerManaged") == "HasGuests"
    assert not world.host("b").wakeable

    world.wish(suspended=True)
    await world.settle(8, seconds=600)
    assert [world.host(name).status.phase for name in "abh"] == ["Off", "Off", "Off"]
    world.wish(suspended=False)
    await world.settle(8)
    assert [world.host(name).status.phase for name in "abh"] == ["Available", "Off", "Available"]

    for name in "ijkl":
        world.order(name)
    await world.settle(10)
    assert [world.guest(name).hypervisor for name in "ijk"] == ["a", "b", "b"]
    assert world.reason("l") == "NoCapacity"


async def test_a_claim_that_wins_the_race_with_a_suspension_keeps_it_awake(world):
    world.wish(suspended=True)

    def claim_first(method, path):
        if path.endswith("/status") and not world.host().spec.claim:
            world.change(spec={"claim": CLAIM})

    world.api.fault = claim_first
    await world.settle(3)
    assert (world.host().status.phase, world.guest().state) == ("Claimed", "Running")
