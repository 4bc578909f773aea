"""Whatever happens, and wherever the manager dies. The fakes assert what must never be."""

import asyncio
import collections
import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from capi_provider.infrastructure import choosing
from sluice.sites.drivers import interface
from tests.unit.sluice.sites.fake_site import CLOUD, LIBVIRT, FakeSite

_QUOTA = 2
_CALLS = ["guests", "create", "destroy", "suspend", "resume", "migrate", "capture", "images"]


@pytest.mark.parametrize("driver", [CLOUD, LIBVIRT], ids=["cloud", "libvirt"])
async def test_a_crash_at_any_step_of_a_life_leaves_one_machine_and_then_none(driver):
    for fuse in itertools.count():
        with pytest.MonkeyPatch.context() as patch:
            if not await _crashes_in_a_life(FakeSite(patch, driver, goldenImage=True), fuse):
                break
    assert fuse > 30


async def _crashes_in_a_life(world, fuse):
    """The manager dies that many steps into each part of it, if the part has so many."""
    crashes = []

    async def reach(done):
        world.fuse = fuse
        for _ in range(20):
            await world.settle(1, seconds=45)
            _check(world)
            if done():
                crashes.append(world.fuse is None)
                return
        raise AssertionError(world.host().status)

    world.provider.lag = 60
    world.order()
    await reach(lambda: choosing.is_free(world.host()))
    assert world.guest().host_keys == {world.host().spec.host_key}
    assert len(world.provider.images) == 1
    world.wish(suspended=True)
    await reach(lambda: world.host().status.phase == "Off")
    world.wish(suspended=False)
    await reach(lambda: choosing.is_free(world.host()))
    world.delete()
    await reach(lambda: not world.names())
    assert world.provider.guests == []
    return any(crashes)


_HOSTS = st.sampled_from("hij")
_STEPS = st.one_of(
    st.tuples(st.just("settle"), st.sampled_from([1, 1, 30, 200])),
    st.tuples(st.sampled_from(["sleep", "wake", "serve", "release", "migrate", "delete"]), _HOSTS),
    st.tuples(st.just("crash"), st.integers(0, 12)),
    st.tuples(st.just("fault"), st.tuples(st.sampled_from(_CALLS), st.booleans())),
    st.tuples(st.sampled_from(["mend", "drop statuses"]), st.none()),
)


@settings(max_examples=15)
@given(
    st.sampled_from([CLOUD, LIBVIRT]), st.integers(0, 5), st.lists(_STEPS, min_size=8, max_size=20)
)
def test_no_history_leaks_a_machine_overruns_the_quota_or_ends_a_job(driver, head_start, steps):
    with pytest.MonkeyPatch.context() as patch:
        world = FakeSite(patch, driver, quota={"instances": _QUOTA}, goldenImage=True)
        asyncio.run(_live(world, head_start, steps))


async def _live(world, head_start, steps):
    world.provider.lag = 20
    for name in "hij":
        world.order(name)
    await world.settle(head_start, seconds=15)
    for verb, argument in steps:
        _act(world, verb, argument)
        await world.settle(1, seconds=argument if verb == "settle" else 2)
        _check(world)
    world.provider.faults, world.fuse = {}, None
    for name in world.names():
        _act(world, "release", name)
        world.delete(name)
    await world.settle(5, seconds=100)
    assert (world.names(), world.provider.guests) == ([], [])


def _act(world, verb, argument):
    host = world.host(argument) if argument in world.names() else None
    if verb == "crash":
        world.fuse = argument
    elif verb == "fault":
        world.provider.faults[argument[0]] = interface.FAILED, argument[1]
    elif verb == "mend":
        world.provider.faults.clear()
    elif verb == "drop statuses":
        for key, body in list(world.api.objects.items()):
            if "status" in body:
                world.change(key[1], key[0], status=None)
        world.restart()
    elif host and verb in ("sleep", "wake"):
        world.wish(argument, suspended=verb == "sleep")
    elif host and verb == "migrate":
        world.wish(argument, hypervisor="a" if host.spec.instance.hypervisor == "b" else "b")
    elif host and verb == "serve" and choosing.is_free(host):
        world.serve(argument)
    elif host and verb == "release" and host.spec.claim:
        world.guest(argument).job = False
        world.change(argument, spec={"claim": {"released": True}})
    elif host and verb == "delete" and not host.deleting:
        world.delete(argument)


def _check(world):
    alive = [guest for guest in world.provider.guests if guest.state != "Destroying"]
    counts = collections.Counter(guest.order.id[0] for guest in alive)
    assert len(alive) <= _QUOTA and set(counts.values()) <= {1}
    for name in counts:
        assert world.host(name).spec.instance.record, "a machine has no record"
    for name in world.names():
        if choosing.is_free(world.host(name)):
            guest = world.guest(name)
            assert guest.state == "Running" and not (guest.sealed or guest.claim)
            assert len(guest.host_keys) == 1 and not guest.clock_behind
