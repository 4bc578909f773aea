"""What the back ends that reach Slurm without a command have in common."""

from __future__ import annotations

import abc
import contextlib
import functools
import os
import pwd
import time
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from slurm_bridge.slurm import parsing
from slurm_bridge.slurm.accounts import Account
from slurm_bridge.slurm.backends import commands, verdicts
from slurm_bridge.slurm.errors import Outage

# How Slurm says that a number is not set.
_NO_VALUE = 0xFFFFFFFE


class Unfit(Exception):
    """This back end cannot do that just as the command would, and it has done nothing."""


class Rejected(Exception):
    """Slurm has said no, but only a command would pass on all of its words."""


class Entry(NamedTuple):
    """A job as Slurm keeps it."""

    id: int
    array: int | None
    task: int | None
    waiting_tasks: str | None
    leader: int | None
    component: int | None
    uid: int
    state: str
    reason: str
    nodes: str
    starts_at: int
    ends_at: int
    unlimited: bool
    name: str
    partitions: str
    requeues: int
    resources: str


class Direct(commands.Commands):
    async def jobs(self, *, everyones: bool = False) -> list[parsing.Job]:
        try:
            return as_listed(await self._entries(None if everyones else os.geteuid() or None))
        except (Unfit, Rejected):
            return await super().jobs(everyones=everyones)

    async def submit(self, account: Account, options: Mapping[str, str], script: str) -> str:
        try:
            return await self._submit(account, options, script)
        except Unfit:
            pass
        except Rejected:
            # The limit that was hit, and a site's own message, reach sbatch alone. Before it is
            # asked, make sure that no error was misread.
            for job in await super().jobs():
                if (job.user, job.name) == (account.name, options["job-name"]) and not job.ended:
                    raise Outage("Slurm reported an error, but it has the job") from None
        return await super().submit(account, options, script)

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


def as_listed(entries: Iterable[Entry]) -> list[parsing.Job]:
    """As squeue would give them."""
    now = time.time()
    return [
        parsing.Job(
            id=_id(entry),
            user=user_name(entry.uid),
            state=entry.state,
            reason=entry.reason,
            nodes=parsing.expand(parsing.in_order(entry.nodes)),
            ends_at=0 if entry.unlimited and entry.ends_at > now else entry.ends_at,
            name=entry.name,
            partitions=tuple(filter(None, entry.partitions.split(","))),
            starts_at=entry.starts_at,
            requeues=entry.requeues,
            resources=entry.resources,
            node_list=parsing.in_order(entry.nodes),
        )
        for entry in entries
    ]


def _id(entry: Entry) -> str:
    if entry.waiting_tasks:
        if "..." in entry.waiting_tasks:
            raise Unfit("A long list of tasks was cut short")
        return parsing.plain_id(f"{entry.array}_[{entry.waiting_tasks}]")
    if entry.array and entry.task is not None and entry.task < _NO_VALUE:
        return f"{entry.array}_{entry.task}"
    return f"{entry.leader}+{entry.component or 0}" if entry.leader else str(entry.id)


@functools.lru_cache(maxsize=4096)
def _known_name(uid: int) -> str:
    return pwd.getpwuid(uid).pw_name


def user_name(uid: int) -> str:
    with contextlib.suppress(KeyError):
        return _known_name(uid)
    return str(uid)
