"""In a burst of pods, lets the writes that controllers wait for go before those that inform."""

import asyncio
import collections
import time

# So many urgent writes within so many seconds are a burst.
_BURST, _BURST_SECONDS = 40, 10
_GAP_SECONDS = 0.5


class Pacer:
    def __init__(self) -> None:
        self._urgent: collections.deque[float] = collections.deque(maxlen=_BURST)
        self._granted = float("-inf")

    def note_urgent(self) -> None:
        self._urgent.append(time.monotonic())

    def allows(self) -> bool:
        now = time.monotonic()
        if self._in_burst(now) and now - self._granted < _GAP_SECONDS:
            return False
        self._granted = now
        return True

    async def turn(self) -> None:
        if self._in_burst(time.monotonic()):
            await asyncio.sleep(_GAP_SECONDS)

    def _in_burst(self, now: float) -> bool:
        return len(self._urgent) == _BURST and now - self._urgent[0] < _BURST_SECONDS
