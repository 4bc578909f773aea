"""Lets the event loop wait for work that blocks."""

import asyncio
import concurrent.futures
import contextlib
import threading
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class Workers:
    """A limit for one kind of work, so that its slow or dead hosts cannot starve another kind.

    Each call has a thread that ends with it and, unlike a pool's, never delays the process's exit.
    """

    def __init__(self, limit: int) -> None:
        self._free = asyncio.Semaphore(limit)

    async def run(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        loop = asyncio.get_running_loop()
        outcome: concurrent.futures.Future[T] = concurrent.futures.Future()
        outcome.set_running_or_notify_cancel()

        def run() -> None:
            try:
                outcome.set_result(work(*args, **kwargs))
            except BaseException as error:
                outcome.set_exception(error)
            # Only now, though the caller may have been cancelled long ago.
            with contextlib.suppress(RuntimeError):  # The process is ending.
                loop.call_soon_threadsafe(self._free.release)

        await self._free.acquire()
        try:
            threading.Thread(target=run, daemon=True).start()
        except RuntimeError:
            self._free.release()
            raise
        return await asyncio.wrap_future(outcome)
