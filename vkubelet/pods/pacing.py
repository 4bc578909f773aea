"""In a burst of pods, lets the writes that controllers wait for go before those that inform."""

import asyncio
import collections
import time

from vkubelet.pods.memories import Memory

# So many changes of status within so many seconds are a burst.
_BURST, _BURST_SECONDS = 40, 10
_GAP_SECONDS = 0.5
_DETAIL_SECONDS = 10.0
_BRIEF_SECONDS = 2.0


class Pacer:
    def __init__(self) -> None:
        self._changes: collections.deque[float] = collections.deque(maxlen=_BURST)
        self._granted = float("-inf")
        self._urgent = float("-inf")

    def note_write(self, *, detail: bool = False) -> None:
        self._changes.append(time.monotonic())
        if not detail:
            self._urgent = self._changes[-1]

    def delay_detail(self, memory: Memory) -> float:
        """For how many seconds to put off news of how a wait is going."""
        now = time.monotonic()
        if self.in_burst(now) and now - self._granted < _GAP_SECONDS:
            if memory.detail_put_off is None:
                memory.detail_put_off = now
            # Or such news alone would keep a burst going, and a long queue would take minutes.
            if now - max(self._urgent, memory.detail_put_off) < _DETAIL_SECONDS:
                return _DETAIL_SECONDS
        memory.detail_put_off = None
        self._granted = now
        return 0

    def delay_start(self, memory: Memory) -> float:
        """Likewise for the start of a pod that may end at once, and then needs only one write."""
        now = time.monotonic()
        if not self.in_burst(now):
            return 0
        if memory.start_put_off is None:
            memory.start_put_off = now
        return max(0, memory.start_put_off + _BRIEF_SECONDS - now)

    async def turn(self) -> None:
        if self.in_burst(time.monotonic()):
            await asyncio.sleep(_GAP_SECONDS)

    def in_burst(self, now: float) -> bool:
        return len(self._changes) == _BURST and now - self._changes[0] < _BURST_SECONDS
