import argparse
import time

import pytest

from sluice.core import clock
from sluice.core.control.caching import Store
from sluice.core.kube.client import ApiError
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Key
from tests.unit.builders import pod
from vkubelet.pods.memories import Memories, Memory
from vkubelet.pods.sources import Sources


class FakeApi:
    def __init__(self):
        self.calls, self.down = 0, False

    async def find(self, kind, key):
        self.calls += 1
        return {"data": self.calls}

    async def request(self, method, path, body):
        if self.down:
            raise ApiError(0, "no answer")
        self.calls += 1
        expiry = clock.format_time(time.time() + body["spec"]["expirationSeconds"])
        return {"status": {"token": f"token-{self.calls}", "expirationTimestamp": expiry}}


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
    async def at(second):
        monkeypatch.setattr(time, "time", lambda: 1_000_000 + second)
        return await world.sources.token(pod(), world.memory, "", 600)

    assert [await at(0), await at(479)] == ["token-1"] * 2
    assert world.memory.next_renewal() == 1
    world.api.down = True
    assert await at(480) == "token-1"
    world.api.down = False
    assert await at(490) == "token-2"


async def test_a_new_pod_reads_afresh_and_an_older_one_hears_of_the_change(world):
    first, second = world.memory, Memory("second", Key("default", "q"))
    key = Key("default", "settings")
    found = [await world.sources.find(p, kinds.CONFIG_MAP, key) for p in (first, first, second)]
    assert [body["data"] for body in found] == [1, 1, 2]
    assert world.changed == [first.key]
