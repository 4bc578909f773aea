"""What the back ends that reach Slurm without a command have in common."""

from __future__ import annotations

import abc
import contextlib
import functools
import os
import pwd
import time
from collections.abc import Mapping
from typing import Any

from slurm_bridge.slurm import parsing
from slurm_bridge.slurm.accounts import Account
from slurm_bridge.slurm.backends import commands, verdicts
from slurm_bridge.slurm.errors import Outage

# How Slurm says that a number is not set.
_NO_VALUE = 0xFFFFFFFE
_SBATCH_SECONDS = 3600

# A job as Slurm keeps it, with the fields that `library_worker.jobs` gives.
Entry = Mapping[str, Any]


class Unfit(Exception):
    """This back end cannot do that just as the command would, and it has done nothing."""


class Rejected(Exception):
    """Slurm has said no, but only a command would pass on all of its words."""


class Direct(commands.Commands):
    _sbatch_until = float("-inf")

    async def jobs(self, *, everyones: bool = False) -> list[parsing.Job]:
        try:
            entries = await self._entries(None if everyones else os.geteuid() or None)
            return commands.parsed(lambda: [as_listed(entry) for entry in entries])
        except (Unfit, Rejected):
            return await super().jobs(everyones=everyones)

    async def send(self, account: Account, options: Mapping[str, str], script: str) -> str:
        rest = dict(options)
        try:
            if rest.pop(commands.NO_REQUEUE, None) is None:
                raise Unfit("A job's description always forbids requeueing")
            if time.monotonic() >= self._sbatch_until:
                return await self._submit(account, rest, script)
        except Unfit:
            pass
        except Rejected:
            # The limit that was hit, and a site's own message, reach sbatch alone. Before it is
            # asked, make sure that no error was misread.
            await self._require_no_job(account, options)
        return await super().send(account, options, script)

    async def _require_no_job(self, account: Account, options: Mapping[str, str]) -> None:
        if not self.budget.list_seconds:
            for job in await super().jobs():
                if (job.user, job.name) == (account.name, options["job-name"]) and not job.ended:
                    raise Outage("Slurm reported an error, but it has the job") from None
        elif await self.try_out(account, options):  # Only the next list can tell.
            self._sbatch_until = time.monotonic() + _SBATCH_SECONDS
            raise Outage("Slurm reported an error for a job that it would take")

    async def _signal(self, account: Account, signal: commands.Signal) -> None:
        try:
            await self._deliver(account, signal)
        except (Unfit, Rejected):
            await super()._signal(account, signal)

    async def _spare_oom_kill_step(self) -> None:
        """For an interface that lacks that field, which Slurm 24.11 then takes for a no."""
        if "oomkillstep" in (await self.settings()).get("TaskPluginParam", "").lower():
            raise Unfit("It would turn off the site's OOMKillStep")

    @abc.abstractmethod
    async def _entries(self, uid: int | None) -> list[Entry]:
        """One account's jobs, or everyone's."""

    @abc.abstractmethod
    async def _submit(self, account: Account, options: Mapping[str, str], script: str) -> str: ...

    @abc.abstractmethod
    async def _deliver(self, account: Account, signal: commands.Signal) -> None: ...


def failure(message: Any) -> Exception:
    """For an error in Slurm's own words."""
    if verdicts.is_doubtful(str(message)):
        return Outage(f"Slurm does not answer: {message}")
    return Rejected(message)


def as_listed(entry: Entry) -> parsing.Job:
    """As squeue would give it."""
    nodes = parsing.in_order(entry["nodes"] or "")
    endless = entry["time_limit"] == "UNLIMITED" and entry["end_time"] > time.time()
    return parsing.Job(
        id=_id(entry),
        user=user_name(entry["user_id"]),
        state=entry["job_state"],
        reason=entry["state_reason"],
        nodes=parsing.expand(nodes),
        ends_at=0 if endless else entry["end_time"],
        name=entry["name"] or "",
        partitions=tuple(entry["partition"].split(",")) if entry["partition"] else (),
        starts_at=entry["start_time"],
        requeues=entry["restart_cnt"],
        resources=entry["tres_alloc_str"] or entry["tres_req_str"] or "",
        node_list=nodes,
    )


def _id(entry: Entry) -> str:
    array, task = entry["array_job_id"], entry["array_task_id"]
    if waiting := entry["array_task_str"]:
        if "..." in waiting:
            raise Unfit("A long list of tasks was cut short")
        return parsing.plain_id(f"{array}_[{waiting}]")
    if array and task is not None and task < _NO_VALUE:
        return f"{array}_{task}"
    if entry["het_job_id"]:
        return f"{entry['het_job_id']}+{entry['het_job_offset'] or 0}"
    return str(entry["job_id"])


@functools.lru_cache(maxsize=4096)
def _known_name(uid: int) -> str:
    return pwd.getpwuid(uid).pw_name


def user_name(uid: int) -> str:
    with contextlib.suppress(KeyError):
        return _known_name(uid)
    return str(uid)
