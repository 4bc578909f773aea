import asyncio
import time

import pytest

from sluice.core import clock
from sluice.core.control.reconciling import Reconciler, Starting
from sluice.core.control.runtime import Runtime, Scope
from sluice.core.resources.bootstrap import SlurmConfig
from sluice.core.resources.kinds import Key
from tests.unit.fake_api import FakeApi

KEY = Key("default", "a")


class Unowned(Reconciler):
    model = SlurmConfig
    uses_finalizer = False

    async def reconcile(self, resource):
        raise Starting("WaitingForMachine", "No Machine owns it.")


def world(age, reconciler=Unowned):
    api, created = FakeApi(), clock.format_time(time.time() - age)
    api.put("slurmconfigs", {"metadata": {"name": "a", "creationTimestamp": created}, "spec": {}})
    made = reconciler(Runtime(api, Scope()))
    made.queue.add = lambda key: None
    return api, made


@pytest.mark.parametrize(("age", "written"), [(0, False), (11, True), (-3600, True)])
async def test_a_new_objects_first_wait_is_written_only_if_it_lasts(age, written):
    api, reconciler = world(age)
    retry = await reconciler._run(KEY)
    assert ("WaitingForMachine" in str(api.objects)) == written
    assert retry is None if written else 0 < retry <= 10


@pytest.mark.parametrize(("parts", "seconds"), [(0, 0), (200, 1), (10_000, 2)])
async def test_a_whole_rests_for_longer_the_more_parts_it_has(parts, seconds, monkeypatch):
    class Whole(Unowned):
        async def reconcile(self, resource):
            self.rest(resource, parts)

    async def sleep(duration):
        slept.append(duration)

    slept, (_, reconciler) = [], world(0, Whole)
    with monkeypatch.context() as patch:
        patch.setattr(time, "monotonic", lambda: 100)
        patch.setattr(asyncio, "sleep", sleep)
        await reconciler._run(KEY)
        assert slept == []
        await reconciler._run(KEY)
    assert sum(slept) == seconds


async def test_a_change_of_its_own_spec_costs_one_write_of_the_status():
    class Changing(Unowned):
        async def reconcile(self, resource):
            if resource.metadata.generation == 1:
                await self.update(resource, {"metadata": {"generation": 2}})

    api, reconciler = world(0, Changing)
    await reconciler._run(KEY)
    await reconciler._run(KEY)
    assert api.writes == 2
