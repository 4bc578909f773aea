"""Talks to Slurm through pyslurm, where that imports and matches the site's Slurm."""

from __future__ import annotations

import asyncio
import re
import time
from collections.abc import Callable, Mapping
from typing import Any

from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.protocol import wellknown
from slurm_bridge.slurm.accounts import Account
from slurm_bridge.slurm.backends import commands, descriptions, direct, enforcement, workers
from slurm_bridge.slurm.backends import library_worker as worker
from slurm_bridge.slurm.budgets import Budget
from slurm_bridge.slurm.errors import Outage

_OLDEST = [24, 5]
# So soon is an upgrade noticed, or a new rule of the site.
_REVIEW_SECONDS = 60
_SELDOM_SECONDS = 600


class Library(direct.Direct):
    def __init__(self, budget: Budget, *, automatic: bool) -> None:
        """An automatic choice gives way to the commands. The admin's own is an outage instead."""
        super().__init__(budget)
        self._automatic = automatic
        self._workers = workers.Workers()
        self._verdict = pb.Backend()
        self._review_at = float("-inf")

    async def backend(self) -> pb.Backend:
        if time.monotonic() >= self._review_at:
            await self._review()
        if self._verdict.name != wellknown.PYSLURM and not self._automatic:
            cause = self._verdict.detail or "pyslurm is not installed"
            raise Outage(f"{cause}. Build it against the site's Slurm, or use the back end Auto")
        return self._verdict

    async def partitions(self) -> list[pb.Partition]:
        try:
            found = await self._call(None, 2, worker.partitions)
        except (direct.Unfit, direct.Rejected):
            return await super().partitions()
        return [pb.Partition(name=n, is_default=usual, state=state) for n, usual, state in found]

    async def _entries(self, uid: int | None) -> list[direct.Entry]:
        return list(await self._call(None, 1, worker.jobs, uid))

    async def _submit(self, account: Account, options: Mapping[str, str], script: str) -> str:
        await self._require_use()
        await self._spare_oom_kill_step()
        fields = {**descriptions.for_pyslurm(account, options), "script": script}
        return str(await self._call(account, 1, worker.submit, fields))

    async def _deliver(self, account: Account, signal: commands.Signal) -> None:
        if signal.tasks:
            raise direct.Unfit("pyslurm cannot name a task")
        await self._call(account, 2, worker.deliver, signal.job_name, signal.state, signal.urgent)

    async def _require_use(self) -> None:
        if (await self.backend()).name != wellknown.PYSLURM:
            raise direct.Unfit("pyslurm is not in use")

    async def _call(
        self,
        account: Account | None,
        requests: int,
        operation: Callable[..., object],
        *arguments: object,
    ) -> Any:
        await self._require_use()
        await self.budget.spend_requests(requests)
        try:
            return await self._workers.call(account, operation, *arguments)
        except workers.Crash as error:
            if self._automatic:
                self._decide(_passed_over(str(error)), _SELDOM_SECONDS)
            raise

    async def _review(self) -> None:
        try:
            version, built_for = await self._workers.call(None, worker.versions)
        except (direct.Unfit, workers.Crash) as error:
            # Most sites have no pyslurm, and should not pay much for being asked.
            seldom = self._automatic and not str(error)
            self._decide(_passed_over(str(error)), _SELDOM_SECONDS if seldom else _REVIEW_SECONDS)
        else:
            self._decide(await self._judge(version, built_for), _REVIEW_SECONDS)
        if self._verdict.name != wellknown.PYSLURM:
            await self._workers.end(None)

    async def _judge(self, version: str, built_for: list[int]) -> pb.Backend:
        if cluster := commands.chosen_cluster():
            return _passed_over(f"pyslurm cannot be pointed at the cluster {cluster}")
        settings = await self.settings(_REVIEW_SECONDS)
        release = settings.get("SLURM_VERSION", "")
        if built_for != [int(number) for number in re.findall(r"\d+", release)[:2]]:
            return _passed_over(f"pyslurm {version} does not match Slurm {release}")
        if built_for < _OLDEST:
            return _passed_over("pyslurm is used only with Slurm 24.05 or later")
        if self._automatic and (rule := await asyncio.to_thread(enforcement.find, settings)):
            return _passed_over(f"pyslurm is passed over, as {rule}")
        return pb.Backend(name=wellknown.PYSLURM, detail=f"pyslurm {version}")

    def _decide(self, verdict: pb.Backend, seconds: float) -> None:
        self._verdict, self._review_at = verdict, time.monotonic() + seconds


def _passed_over(why: str) -> pb.Backend:
    return pb.Backend(name=wellknown.COMMANDS, detail=why)
