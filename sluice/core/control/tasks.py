"""Ends groups of tasks."""

import asyncio
import signal
from collections.abc import Awaitable

from sluice.core.control import fencing


async def first_of(*jobs: Awaitable[object]) -> None:
    """Run them until one ends, and then end the others."""
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()


def set_on_signal(stop: asyncio.Event) -> None:
    def told() -> None:
        fencing.wind_down()
        stop.set()

    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, told)
