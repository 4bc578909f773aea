import asyncio
import threading

import pytest

from sluice.core.remote.workers import Workers


async def test_a_result_or_an_error_comes_back():
    workers = Workers(1)
    with pytest.raises(ValueError, match="invalid literal"):
        await workers.run(int, "x")
    assert await workers.run(int, "7") == 7


async def test_work_that_hangs_keeps_its_place_but_holds_up_no_other_kind():
    slow, other, order = Workers(1), Workers(1), []
    began, release = threading.Event(), threading.Event()

    def hang():
        began.set()
        release.wait(30)
        order.append("hung")

    hanging = asyncio.create_task(slow.run(hang))
    await other.run(began.wait, 30)
    hanging.cancel()
    queued = asyncio.create_task(slow.run(order.append, "queued"))
    await other.run(order.append, "other")
    release.set()
    await queued
    assert order == ["other", "hung", "queued"]
