"""A keyed work queue."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

from sluice.core import metrics
from sluice.core.control import logs
from sluice.core.errors import SluiceError
from sluice.core.kube.client import Conflict
from sluice.core.resources.kinds import Key

K = TypeVar("K", bound=Hashable)

_FIRST_RETRY = 0.05
_LONGEST_RETRY = 30.0
_RESULTS = ("success", "conflict", "error")
log = logging.getLogger(__name__)


class WorkQueue(Generic[K]):
    """Runs `work` for each key that is added: never twice at once, and again if added meanwhile.

    `work` returns the seconds after which to run again, or None to wait for the next `add`.
    """

    def __init__(
        self, name: str, work: Callable[[K], Awaitable[float | None]], *, concurrency: int = 64
    ) -> None:
        self._name = name
        self._work = work
        self._concurrency = concurrency
        self._slots = asyncio.Semaphore(concurrency)
        self._started = asyncio.Event()
        self._wanted: set[K] = set()
        self._tasks: dict[K, asyncio.Task[None]] = {}
        self._timers: dict[K, asyncio.TimerHandle] = {}
        self._failures: dict[K, int] = {}
        metrics.QUEUE_DEPTH.labels(name).set_function(self._wanted.__len__)
        self._results = {result: metrics.RECONCILES.labels(name, result) for result in _RESULTS}

    def start(self) -> None:
        self._started.set()

    async def stop(self) -> None:
        self._started.clear()
        running = list(self._tasks.values())
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)

    def add(self, key: K) -> None:
        self._wanted.add(key)
        if key not in self._tasks:
            self._tasks[key] = asyncio.create_task(self._drain(key))

    async def _drain(self, key: K) -> None:
        try:
            await self._started.wait()
            while key in self._wanted:
                async with self._slots:
                    # Thousands of keys whose work never waits would hold up the Leases.
                    if len(self._tasks) > self._concurrency:
                        await asyncio.sleep(0)
                    self._wanted.discard(key)
                    if timer := self._timers.pop(key, None):
                        timer.cancel()
                    fields = key._asdict() if isinstance(key, Key) else {}
                    timing = metrics.RECONCILE_SECONDS.labels(self._name).time()
                    with logs.about(controller=self._name, **fields), timing:
                        delay = await self._attempt(key)
                if delay is not None:
                    self._timers[key] = asyncio.get_running_loop().call_later(delay, self.add, key)
        finally:
            del self._tasks[key]

    async def _attempt(self, key: K) -> float | None:
        result = "error"
        try:
            delay = await self._work(key)
        except Conflict:
            result = "conflict"
            log.debug("%s %s changed meanwhile", self._name, key)
        except SluiceError as error:
            log.warning("%s %s: %s", self._name, key, error)
        except Exception:
            log.exception("%s %s failed", self._name, key)
        else:
            self._results["success"].inc()
            self._failures.pop(key, None)
            return delay
        self._results[result].inc()
        failures = self._failures[key] = self._failures.get(key, 0) + 1
        backoff = min(_FIRST_RETRY * 2.0 ** min(failures, 16), _LONGEST_RETRY)
        return backoff * random.uniform(0.5, 1)
