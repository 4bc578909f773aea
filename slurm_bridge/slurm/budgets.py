"""Keeps the bridge from asking more of slurmctld than it allows, or can use."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Sequence

from slurm_bridge.slurm.errors import Outage

# Most commands make more than one request.
_REQUESTS = {"sbatch": 1, "squeue": 2, "sinfo": 2, "scontrol": 2, "scancel": 3, "srun": 4}
# Slurm's own default allows 30 at once. The rest is left to the person who owns the account.
_BURST_SECONDS = 10


class Budget:
    def __init__(self, requests_a_second: float = float("inf"), list_seconds: float = 0) -> None:
        self.rate = requests_a_second
        # The least time between two lists of jobs, where Sluice is a guest. Only the monitor then
        # asks for them. Zero, on a Slurm that Sluice built, lets any part ask at any time.
        self.list_seconds = list_seconds
        # Whether the last such list had any job of the account's.
        self.listed_any = False
        self._spent_until = float("-inf")

    def reserve(self, requests: int, now: float) -> float:
        """For how long to wait before making them. Turns come in the order of asking."""
        self._spent_until = max(self._spent_until, now) + requests / self.rate
        return max(0, self._spent_until - _BURST_SECONDS - now)

    async def spend(self, argv: Sequence[str], more: int = 0) -> None:
        await self.spend_requests(_REQUESTS[argv[0]] + more)

    async def spend_requests(self, requests: int) -> None:
        if delay := self.reserve(requests, time.monotonic()):
            await asyncio.sleep(delay)


class Pauses:
    """Spares Slurm a refusal for each waiting pod."""

    def __init__(self) -> None:
        self._until: dict[tuple[str, ...], tuple[float, Outage]] = {}

    def start(self, seconds: float, why: Outage, *whose: str) -> None:
        """With nobody named, it is for all."""
        self._until[whose] = (time.monotonic() + seconds, why)

    def require_none(self, *whose: str) -> None:
        for key in ((), whose):
            if key in self._until and time.monotonic() < self._until[key][0]:
                why = self._until[key][1]
                raise type(why)(*why.args)
