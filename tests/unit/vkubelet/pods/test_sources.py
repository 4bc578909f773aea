import argparse
import time

import pytest

from sluice.core.control.caching import Store
from sluice.core.kube.client import ApiError
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Key
from tests.unit.builders import pod
from tests.unit.fake_api import FakeApi
from vkubelet.pods.memories import Memories, Memory
from vkubelet.pods.sources import Sources


@pytest.fixture
def world():
    api, changed = FakeApi(), []
    runtime = argparse.Namespace(api=api, store=lambda kind: None)
    memory = Memory("first", Key("default", "p"))
    sources = Sources(runtime, Memories(Store()), changed.append)
    return argparse.Namespace(**locals())


async def test_a_token_is_renewed_at_four_fifths_of_its_life_and_outlasts_an_outage(
    world, monkeypatch
):
    def go_down(*_):
        raise ApiError(0, "no answer")

    async def at(second):
        monkeypatch.setattr(time, "time", lambda: 1_000_000 + second)
        return await world.sources.token(pod(), world.memory, "", 600)

    assert [await at(0), await at(479)] == ["token-1"] * 2
    assert world.memory.next_renewal() == 1
    world.api.fault = go_down
    assert await at(480) == "token-1"
    world.api.fault = lambda *_: None
    assert await at(490) == "token-2"


async def test_a_new_pod_reads_afresh_and_an_older_one_hears_of_the_change(world):
    first, second = world.memory, Memory("second", Key("default", "q"))
    key, found = Key("default", "settings"), []
    for data, memory in ((1, first), (2, first), (2, second)):
        world.api.add("configmaps", key.name, data=data)
        found.append(await world.sources.find(memory, kinds.CONFIG_MAP, key))
    assert [body["data"] for body in found] == [1, 1, 2]
    assert world.changed == [first.key]
