import time

import pytest

from tests.unit.vkubelet.fake_kubelet import FakeKubelet


@pytest.fixture
async def kubelet():
    async with FakeKubelet() as found:
        yield found


@pytest.fixture
def pass_time(kubelet, monkeypatch):
    """The timers that are due then fire."""

    async def advance(seconds):
        before = time.monotonic
        monkeypatch.setattr(time, "monotonic", lambda: before() + seconds)
        await kubelet.settle()
        await kubelet.settle()
        await kubelet.settle()

    return advance
