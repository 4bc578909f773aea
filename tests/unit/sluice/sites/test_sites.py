"""A Site's own reconciler and its golden images, against a fake provider."""

import copy

import pytest

from capi_provider.hosts import ordering
from sluice.core import names
from sluice.core.resources.sites import Site
from sluice.doctor import sites as doctor
from sluice.sites import resting
from sluice.sites.drivers import interface
from tests.unit import builders
from tests.unit.sluice.sites.fake_site import CLOUD, LIBVIRT, LOAN, PRIVATE_KEY, FakeSite


async def _made(world, name="h"):
    world.order(name)
    await world.settle(6)
    assert world.host(name).status.phase == "Available"


async def test_without_a_driver_it_is_ready_and_counts_the_hosts_that_were_added(monkeypatch):
    world = FakeSite(monkeypatch, None, quota={"cpus": 2})
    world.api.put("hosts", builders.host("metal", site="s").to_json())
    await world.reconcile("s", "sites")
    site = world.site()
    assert site.status.is_true("Ready") and site.spec.owner_id
    assert (site.status.used.cpus, world.reason("s", "QuotaAvailable")) == (4, "QuotaFull")
    assert not ordering.is_open(site)


async def test_refused_credentials_are_tried_again_when_they_change(monkeypatch):
    world = FakeSite(monkeypatch)
    world.secret("login", password=b"wrong")
    await world.settle(5, seconds=10)
    assert (world.reason("s"), world.provider.calls) == ("LoginRefused", ["guests"])
    assert [finding.verdict for finding in doctor.findings(world.site(), [])] == ["failed"]
    world.secret("login", password=b"right")
    await world.settle(1, seconds=10)
    assert ordering.is_open(world.site())


async def test_a_key_from_windows_is_the_same_key(monkeypatch):
    world = FakeSite(monkeypatch)
    await _made(world)
    spoiled = b"\xef\xbb\xbf\r\n" + PRIVATE_KEY.replace(b"\n", b" \r\n").rstrip()
    world.secret("key", **{"ssh-privatekey": spoiled})
    await _made(world, "i")
    assert world.guest("i").user_data["users"] == world.guest("h").user_data["users"]


async def test_the_rest_doubles_and_ends_with_a_success_or_a_new_spec(monkeypatch):
    world, rests = FakeSite(monkeypatch), []
    world.provider.faults["create"] = interface.INVALID, False
    for batch in ("ab", "c", "d"):
        world.offset += 1000
        for name in batch:
            world.order(name)
        await world.settle(1, seconds=0)
        rests.append(round(resting.seconds_left(world.site()), -1))
    assert rests == [30, 60, 120]
    world.change_site(spec={"machines": {"image": "mended"}})
    await world.settle(1)
    assert ordering.is_open(world.site())
    world.order("e")
    await world.settle(1, seconds=31)
    assert ordering.is_open(world.site())
    assert world.reason("s", "Provisioning") == "InvalidRequest"
    world.provider.faults.clear()
    await _made(world)
    assert world.site().status.is_true("Provisioning")


async def test_a_lease_that_finds_no_room_leaves_the_site_open(monkeypatch):
    world = FakeSite(monkeypatch)
    world.provider.faults["create"] = interface.NO_CAPACITY, False
    world.order(claim=LOAN)
    await world.settle(1)
    assert world.reason() == "NoCapacity" and ordering.is_open(world.site())


@pytest.fixture
async def orphaned(monkeypatch):
    """A machine with a job, whose Host a restore of etcd has lost."""
    world = FakeSite(monkeypatch)
    await _made(world)
    world.serve()
    del world.api.objects["hosts", "h"]
    world.restart()
    await world.settle(3, seconds=86400)
    return world


async def test_a_stray_is_reported_and_destroyed_only_when_asked(orphaned):
    assert orphaned.reason("s", "GuestsAccounted") == "StrayGuests"
    assert "hhhhhhhh" in doctor.findings(orphaned.site(), [])[0].problem
    orphaned.guest().job = False
    orphaned.change_site(
        metadata={"annotations": {names.DESTROY_GUESTS_ANNOTATION: "other, HHHHHHHH\r\n"}}
    )
    await orphaned.settle(1, seconds=60)
    assert (orphaned.provider.guests, orphaned.site().metadata.annotations) == ([], {})
    assert orphaned.site().status.is_true("GuestsAccounted")


async def test_a_free_machine_that_is_silent_is_destroyed_only_when_asked(monkeypatch):
    world = FakeSite(monkeypatch)
    await _made(world)
    world.provider.boots = False
    world.delete()
    await world.settle(3, seconds=86400)
    assert world.reason() == "CannotVerify" and len(world.provider.guests) == 1
    world.change_site(metadata={"annotations": {names.DESTROY_GUESTS_ANNOTATION: "hhhhhhhh"}})
    await world.settle(3, seconds=60)
    assert (world.names(), world.provider.guests) == ([], [])


async def test_a_stray_is_taken_back_as_it_is(orphaned):
    orphaned.order()
    await orphaned.settle(3, seconds=86400)
    assert (orphaned.reason(), orphaned.guest().job) == ("ForeignClaim", True)
    assert orphaned.site().status.is_true("GuestsAccounted")


async def test_a_machine_that_shows_after_it_was_given_up_is_destroyed(monkeypatch):
    world = FakeSite(monkeypatch)
    world.provider.lag, world.provider.faults["create"] = 3000, (interface.UNREACHABLE, True)
    world.order()
    await world.settle(1)
    world.delete()
    await world.settle(2, seconds=200)
    assert (world.names(), len(world.provider.guests)) == ([], 1)
    await world.settle(2, seconds=3000)
    assert world.provider.guests == []


async def test_a_site_that_is_made_anew_takes_its_tag_from_its_hosts(monkeypatch):
    world = FakeSite(monkeypatch)
    await _made(world)
    owner = world.site().spec.owner_id
    world.change_site(spec={"ownerID": None})
    await world.settle(1)
    assert world.site().spec.owner_id == owner


async def test_a_copy_of_a_site_touches_nothing(monkeypatch):
    world = FakeSite(monkeypatch, goldenImage=True)
    await _made(world)
    body = copy.deepcopy(world.api.objects["sites", "s"])
    body["metadata"] |= {"name": "t", "uid": "other"}
    world.api.put("sites", body)
    await world.reconcile("t", "sites")
    twin = Site.model_validate(world.api.objects["sites", "t"])
    assert twin.status.condition("Ready").reason == "OwnerShared"
    world.delete("t", "sites")
    await world.reconcile("t", "sites")
    assert ("sites", "t") not in world.api.objects and world.provider.images


@pytest.mark.parametrize("driver", [CLOUD, LIBVIRT])
async def test_one_machine_gives_the_image_and_later_ones_start_from_it(monkeypatch, driver):
    world = FakeSite(monkeypatch, driver, goldenImage=True, packages=["slurmd"])
    world.order("a")
    await _made(world, "b")
    await _made(world, "c")
    [label] = world.provider.images
    assert world.provider.calls.count("capture") == 1
    assert [world.guest(name).order.image for name in "abc"] == ["stock"] * 2 + [f"golden-{label}"]
    assert [world.guest(name).user_data.get("packages") for name in "ac"] == [["slurmd"], None]
    assert not world.guest("a").sealed
    assert world.reason("s", "GoldenImage") == "Captured"

    world.change_site(spec={"machines": {"packages": ["slurmd", "gcc"]}})
    await _made(world, "d")
    assert world.guest("d").order.image == "stock"
    # A disk of libvirt's depends on its image.
    assert (label in world.provider.images) == (driver is LIBVIRT)
    world.delete("c")
    await world.settle(3)
    assert len(world.provider.images) == 1 and label not in world.provider.images

    world.delete("s", "sites")
    del world.api.objects["secrets", "login"]
    await world.settle(1)
    assert world.reason("s") == "HasInstances"
    for name in world.names():
        world.delete(name)
    await world.settle(3)
    assert (world.provider.images, world.provider.guests) == ({}, [])
    assert ("sites", "s") not in world.api.objects


@pytest.mark.parametrize("fault", [(interface.INVALID, False), (interface.FAILED, False)])
async def test_a_failed_capture_costs_no_machine_and_holds_up_only_one(monkeypatch, fault):
    world = FakeSite(monkeypatch, goldenImage=True)
    world.provider.faults["capture"] = fault
    world.order()
    await world.settle(6, seconds=60)
    await _made(world, "i")
    assert (world.reason(), world.reason("s", "GoldenImage")) == ("Reachable", "CaptureFailed")
    assert world.provider.calls.count("capture") == 1


async def test_an_image_that_does_not_boot_is_deleted(monkeypatch):
    world = FakeSite(monkeypatch, goldenImage=True, bootTimeoutSeconds=30)
    await _made(world)
    world.provider.boots = False
    world.order("i")
    await world.settle(5, seconds=20)
    assert (world.reason("i"), world.provider.images) == ("BootTimedOut", {})
