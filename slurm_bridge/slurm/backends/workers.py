"""Keeps a pyslurm process for each account, and turns its crash or hang into an outage."""

from __future__ import annotations

import asyncio
import collections
import contextlib
import inspect
import json
import os
import sys
from collections.abc import Callable
from typing import Any

from slurm_bridge.protocol import wellknown
from slurm_bridge.slurm import processes
from slurm_bridge.slurm.accounts import Account
from slurm_bridge.slurm.backends import direct, library_worker
from slurm_bridge.slurm.errors import Outage

ANSWER_SECONDS = 60
# pyslurm reads slurm.conf only once, and never frees some of its memory.
_LIFE_SECONDS = 120
_LOADER = "import json, sys; exec(json.loads(sys.stdin.readline()))  # sluice-pyslurm"


class Crash(Outage):
    """The process has ended, or has been ended, in the middle of a request."""


class Workers:
    def __init__(self) -> None:
        self._running: dict[Account | None, asyncio.subprocess.Process] = {}
        self._turns: dict[Account | None, asyncio.Lock] = collections.defaultdict(asyncio.Lock)
        self._retirements: set[asyncio.Task[None]] = set()

    async def call(
        self, account: Account | None, operation: Callable[..., object], *arguments: object
    ) -> Any:
        """Run one of library_worker's functions as the account, or with none as the bridge."""
        request = json.dumps([operation.__name__, arguments]).encode() + b"\n"
        # Shielded, so that a caller who gives up leaves no answer behind for the next one.
        answer = await asyncio.shield(self._exchange(account, request))
        if "unfit" in answer:
            raise direct.Unfit(answer["unfit"])
        if "error" in answer:
            raise direct.failure(answer["error"])
        return answer["result"]

    async def end(self, account: Account | None) -> None:
        async with self._turns[account]:
            await self._kill(account)

    async def _exchange(self, account: Account | None, request: bytes) -> Any:
        async with self._turns[account]:
            worker = self._running.get(account)
            if worker is None or worker.returncode is not None:
                worker = self._running[account] = await _start(account)
                retirement = asyncio.create_task(self._retire(account, worker))
                self._retirements.add(retirement)
                retirement.add_done_callback(self._retirements.discard)
            assert worker.stdin is not None and worker.stdout is not None
            try:
                worker.stdin.write(request)
                return json.loads(await asyncio.wait_for(worker.stdout.readline(), ANSWER_SECONDS))
            except asyncio.TimeoutError:
                cause = f"pyslurm gave no answer within {ANSWER_SECONDS} s"
            except (OSError, ValueError):
                cause = "pyslurm has crashed"
            # Before anyone hears of it, so that no job can follow the search for it.
            await self._kill(account)
            raise Crash(cause)

    async def _retire(self, account: Account | None, worker: asyncio.subprocess.Process) -> None:
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(worker.wait(), _LIFE_SECONDS)
        async with self._turns[account]:
            if self._running.get(account) is worker:
                await self._kill(account)

    async def _kill(self, account: Account | None) -> None:
        if worker := self._running.pop(account, None):
            with contextlib.suppress(ProcessLookupError):
                worker.kill()
            await worker.wait()


async def _start(account: Account | None) -> asyncio.subprocess.Process:
    # Root's workers all use the machine's pyslurm, whatever an account has in its home.
    flags = [] if os.geteuid() else ["-s"]
    path = {"PYTHONPATH": os.environ["PYTHONPATH"]} if "PYTHONPATH" in os.environ else {}
    argv, limit = (sys.executable, *flags, "-c", _LOADER), wellknown.MAX_MESSAGE_BYTES
    try:
        worker = await processes.start(*argv, account=account, env=path, stderr=None, limit=limit)
    except Outage as error:
        raise direct.Unfit(error) from None
    assert worker.stdin is not None
    worker.stdin.write(json.dumps(inspect.getsource(library_worker)).encode() + b"\n")
    return worker
