"""Tasks that end with a block, and whose clean-up is not cut short by a second cancellation."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager
from typing import Any, Self, TypeVar

T = TypeVar("T")
R = TypeVar("R")
Work = Coroutine[Any, Any, None]


class Tasks:
    """Unlike a TaskGroup, leaving the block cancels the tasks, and each at most once.

    A client that leaves is noticed several times over: a reset, a goodbye, a closed socket.
    Only the first may cancel, or the others would interrupt the freeing of a back end.
    """

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()
        self._stopped: set[asyncio.Task[Any]] = set()
        self._failure: BaseException | None = None

    def start(self, work: Coroutine[Any, Any, R]) -> asyncio.Task[R]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._forget)
        return task

    def stop(self, task: asyncio.Task[Any]) -> None:
        if task in self._running and task not in self._stopped:
            self._stopped.add(task)
            task.cancel()

    def spare(self, task: asyncio.Task[Any]) -> None:
        """From now on, wait for the task instead of cancelling it."""
        self._stopped.add(task)

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        self._stopped.discard(task)
        if not task.cancelled():
            failure = task.exception()
            self._failure = self._failure or failure

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        cancellation = None
        while self._running:
            for task in self._running:
                self.stop(task)
            try:
                await asyncio.wait(self._running)
            except asyncio.CancelledError as error:
                cancellation = error
        if cancellation:
            raise cancellation
        if self._failure and kind is None:
            raise self._failure


async def first(*tasks: asyncio.Task[Any], timeout: float | None = None) -> None:
    """Wait until one of the tasks has ended. `Tasks` raises what it failed with."""
    await asyncio.wait(tasks, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)


async def use(manager: AbstractAsyncContextManager[T], body: Callable[[T], Awaitable[R]]) -> R:
    """Like `async with`, except that a cancellation waits while the manager is being left.

    `kubectl cp` hangs up as soon as it has the output, which is just when a back end is freed.
    """

    async def run() -> R:
        async with manager as value:
            try:
                return await body(value)
            finally:
                group.spare(task)

    async with Tasks() as group:
        task = group.start(run())
        await first(task)
    return task.result()
