"""Tells in events why a pod's job is queued, for clients that log events and read no status.

The status always has the latest. These only inform, so they are few and go last.
"""

import asyncio
import collections
import dataclasses
import time
from typing import NamedTuple

from sluice.core.control.runtime import Runtime
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Json
from slurm_bridge.protocol import bridge_pb2 as pb
from vkubelet.pods import owners, statuses
from vkubelet.pods.memories import Memories, Memory
from vkubelet.pods.publishing import Publisher
from vkubelet.pods.reports import Event

# A pod that starts within this time gets no event.
_PATIENCE_SECONDS = 5.0
# Between one pod's events. It doubles each time.
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 30.0, 3600.0
# An estimate has really moved if it is off by this much, and by this share of the wait.
_SHIFT_SECONDS, _SHIFT_SHARE = 300, 0.25
# Between any two events.
_GAP_SECONDS, _BURST_GAP_SECONDS = 0.2, 2.0


class _News(NamedTuple):
    reason: str
    starts_at: int
    message: str


@dataclasses.dataclass(slots=True)
class _Wait:
    memory: Memory
    latest: _News
    told: _News | None = None
    # It has a timer, or a place in a line.
    due: bool = False
    pause: float = _FIRST_PAUSE_SECONDS
    quiet_until: float = 0

    @property
    def has_news(self) -> bool:
        told, latest = self.told, self.latest
        if told is None or told.reason != latest.reason:
            return True
        least = max(_SHIFT_SECONDS, _SHIFT_SHARE * (told.starts_at - time.time()))
        return bool(latest.starts_at) and abs(latest.starts_at - told.starts_at) > least


class Herald:
    def __init__(self, runtime: Runtime, memories: Memories, publisher: Publisher) -> None:
        self._memories, self._publisher = memories, publisher
        self._pods = runtime.store(kinds.POD)
        self._waits: dict[str, _Wait] = {}
        # One for each workload. They take turns, so that a large Job holds up nobody else's news.
        self._lines: dict[str, collections.deque[_Wait]] = {}
        self._queue = runtime.queue("Queued", self._tell_next, concurrency=1)
        self._next_at = 0.0
        memories.on_release(self._forget)

    def note(self, pod: Json, record: pb.Pod) -> None:
        memory, job = self._memories.of(pod), record.job
        message = statuses.queued(record) if job.state == "PENDING" else ""
        if not message or memory.released:
            self._forget(memory)
            return
        news = _News(job.reason, job.starts_at, message[:1000])
        wait = self._waits.setdefault(memory.uid, _Wait(memory, news))
        wait.latest = news
        if wait.has_news and not wait.due:
            wait.due, delay = True, max(_PATIENCE_SECONDS, wait.quiet_until - time.monotonic())
            line = (owners.controller_of(pod) or {}).get("uid", memory.key.namespace)
            asyncio.get_running_loop().call_later(delay, self._line_up, line, wait)

    def _forget(self, memory: Memory) -> None:
        self._waits.pop(memory.uid, None)

    def _line_up(self, line: str, wait: _Wait) -> None:
        if self._waits.get(wait.memory.uid) is wait:
            if not self._lines:
                self._queue.add(None)
            self._lines.setdefault(line, collections.deque()).append(wait)

    async def _tell_next(self, _: None) -> float | None:
        while self._lines and (now := time.monotonic()) >= self._next_at:
            wait = self._take()
            pod = self._pods.get(wait.memory.key)
            if pod and self._waits.get(wait.memory.uid) is wait and wait.has_news:
                self._publisher.events(pod, [Event(reason="Queued", message=wait.latest.message)])
                wait.told, wait.quiet_until = wait.latest, now + wait.pause
                wait.pause = min(2 * wait.pause, _LONGEST_PAUSE_SECONDS)
                busy = self._publisher.pacer.in_burst(now)
                self._next_at = now + (_BURST_GAP_SECONDS if busy else _GAP_SECONDS)
        return max(0, self._next_at - time.monotonic()) if self._lines else None

    def _take(self) -> _Wait:
        name = next(iter(self._lines))
        line = self._lines.pop(name)
        wait = line.popleft()
        wait.due = False
        if line:
            self._lines[name] = line
        return wait
