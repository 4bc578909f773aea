"""Talks to Slurm through its commands."""

from __future__ import annotations

import asyncio
import os
import re
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from slurm_bridge.sbatch import checks
from slurm_bridge.server import parsing, processes
from slurm_bridge.server.accounts import Account
from slurm_bridge.server.budgets import Budget
from slurm_bridge.server.errors import Busy, Outage, Refusal
from slurm_bridge.v1 import bridge_pb2 as pb

T = TypeVar("T")

# After these, the request may have been carried out, or may succeed later.
_TRANSIENT = re.compile(
    "unable to contact|timed out|connection|zero bytes|temporarily|try again|standby mode"
    # Options such as --gpus-per-socket are named in refusals.
    "|communication|(?<![-_])socket(?!s)|munge|authentication error|rate limit"
    "|configuration source",
    re.IGNORECASE,
)
_FULL = re.compile(r"(Max|Grp)SubmitJob")
# Without the second, Slurm cuts a long list of an array's tasks short.
_FORMATS = {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"}
_SETTINGS_SECONDS = 300
# scancel makes a request for each task, all at once.
_TASKS_AT_ONCE, _TASKS_AT_ONCE_IF_LIMITED = 1000, 10


class Slurm:
    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self._settings: tuple[float, dict[str, str]] = (float("-inf"), {})

    async def version(self) -> str:
        return (await self._query("scontrol", "--version")).split()[-1]

    async def jobs(self, *, everyones: bool = False) -> list[parsing.Job]:
        """An array's started task is 123_4, and its waiting rest one job, 123_[5-9,11].

        A waiting task that is cancelled by its id just leaves the list. Once none is left, the
        rest shows as a cancelled job 123, which says nothing of the started tasks.
        """
        separator = f"|{secrets.token_hex(6)}|"
        # An ordinary account can have no other's pods, and its own jobs are far cheaper to list.
        options = (
            "--all",
            "--states=all",
            "--noheader",
            *([] if everyones or not os.geteuid() else ["--me"]),
        )
        text = await self._query("squeue", *options, f"--Format={parsing.job_format(separator)}")
        return _parsed(lambda: parsing.jobs(text, separator))

    async def recorded_states(self, ids: Sequence[str]) -> dict[tuple[str, str], str]:
        """What accounting knows of ended jobs. Without accounting, that is nothing."""
        options = ("--allusers", "--allocations", "--noheader", "--parsable2")
        # Asked for one task, sacct leaves out the row of those that never started.
        whole = dict.fromkeys(id_.partition("_")[0] for id_ in ids)
        fields = ("--format=JobID,State,JobName", f"--jobs={','.join(whole)}")
        try:
            result = await processes.run("sacct", *options, *fields, env=_FORMATS, timeout=10)
            return (
                {} if result.code else _parsed(lambda: parsing.recorded_states(result.output, ids))
            )
        except Outage:
            return {}

    async def min_job_age(self) -> float:
        """For how many seconds an ended job stays listed."""
        age = (await self.settings(max_age=0)).get("MinJobAge")
        return (int(age.split()[0]) or float("inf")) if age else 0

    async def max_array_size(self) -> int:
        """How many tasks one array may have. Zero where arrays are off."""
        settings = await self.settings()
        limits = re.findall(r"max_array_tasks=(\d+)", settings.get("SchedulerParameters", ""), re.I)
        return min(map(int, [settings.get("MaxArraySize", "0"), *limits[:1]]))

    async def settings(self, max_age: float = _SETTINGS_SECONDS) -> dict[str, str]:
        if time.monotonic() - self._settings[0] >= max_age:
            text = await self._query("scontrol", "show", "config")
            self._settings = (time.monotonic(), parsing.settings(text))
        return self._settings[1]

    async def nodes(self) -> list[pb.Node]:
        text = await self._query("scontrol", "--all", "--future", "show", "nodes")
        return _parsed(lambda: parsing.nodes(text))

    async def partitions(self) -> list[pb.Partition]:
        text = await self._query("scontrol", "--all", "show", "partitions")
        return _parsed(lambda: parsing.partitions(text))

    async def submit(self, account: Account, options: Mapping[str, str], script: str) -> str:
        """Options are whole arguments, never #SBATCH lines."""
        flags = checks.arguments(options)
        # A requeued job would start the pod's containers again under the same id.
        fixed = ("--parsable", "--no-requeue")
        output = await self._change("sbatch", *fixed, *flags, stdin=script, account=account)
        found = re.search(r"^(\d+)(;\S+)?$", output, re.MULTILINE)
        if found is None:
            raise Outage("sbatch printed no job id")
        return found.group(1)

    async def cancel(
        self, account: Account, job_name: str, only_if_pending: bool, tasks: Sequence[str] = ()
    ) -> None:
        """By name, which also catches a job whose id was lost, and never hits a reused id.

        Tasks, such as 123_4, narrow it to those of an array. One that has ended is no error.
        """
        await self._signal(account, job_name, tasks, *["--state=PENDING"] * only_if_pending)

    async def alert(self, account: Account, job_name: str, tasks: Sequence[str] = ()) -> None:
        """Signal the runner alone, so that it stops its containers in their order."""
        await self._signal(account, job_name, tasks, "--batch", "--signal=URG", "--state=RUNNING")

    async def start_step(
        self, account: Account, job_id: str, argv: Sequence[str], node: str = ""
    ) -> asyncio.subprocess.Process:
        """Run a program beside a job's own, with Slurm carrying its standard streams."""
        if "_" in job_id:  # srun 22.05 takes any task for its array's last.
            query = ("--noheader", "--states=RUNNING", "--Format=JobID:30", f"--jobs={job_id}")
            if not (own_id := (await self._query("squeue", "--all", *query)).strip()):
                raise Outage(f"The task {job_id} is not running")
            job_id = own_id
        shape = ("--overlap", "--nodes=1", "--ntasks=1", "--mpi=none", "--job-name=sluice-tunnel")
        options = (f"--jobid={job_id}", *shape, "--unbuffered", "--quiet", "--immediate=20")
        where = [f"--nodelist={node}"] if node else []
        await self.budget.spend(["srun"])
        return await processes.start("srun", *options, *where, *argv, account=account)

    async def drain(self, node: str, reason: str) -> None:
        await self._change(
            "scontrol", "update", f"NodeName={node}", "State=DRAIN", f"Reason={reason}"
        )

    async def undrain(self, node: str) -> None:
        # RESUME would also bring up a node that an admin has set down.
        await self._change("scontrol", "update", f"NodeName={node}", "State=UNDRAIN")

    async def create_placeholder(self, name: str, spare: pb.Spare) -> None:
        shape = {
            "CPUs": spare.cpus,
            "RealMemory": spare.memory_mib,
            "Feature": ",".join(spare.features),
            "Gres": spare.gres,
        }
        settings = [f"{key}={value}" for key, value in shape.items() if value]
        await self._change("scontrol", "create", f"NodeName={name}", "State=FUTURE", *settings)

    async def evict(self, job_id: str) -> bool:
        """Requeue a job and return True or, where Slurm does not allow that, cancel it."""
        try:
            await self._change("scontrol", "requeue", job_id)
        except Refusal:
            # The filter spares a job that has been requeued, or has ended, meanwhile.
            for state in ("RUNNING", "SUSPENDED"):
                await self._change("scancel", "--quiet", f"--state={state}", job_id)
            return False
        return True

    async def delete_node(self, node: str) -> None:
        await self._change("scontrol", "delete", f"NodeName={node}")

    async def _signal(
        self, account: Account, job_name: str, tasks: Sequence[str], *options: str
    ) -> None:
        argv = ("scancel", *options, f"--name={job_name}", f"--user={account.name}")
        if not tasks:
            await self._change(*argv, account=account)
        width = _TASKS_AT_ONCE if self.budget.rate == float("inf") else _TASKS_AT_ONCE_IF_LIMITED
        for start in range(0, len(tasks), width):
            some = tasks[start : start + width]
            await self.budget.spend(argv, len(some) - 1)
            result = await processes.run(*argv, "--quiet", *some, account=account)
            # For a task that has ended, it fails without a word.
            if result.code < 0 or (result.code and result.errors):
                raise _failure(result)

    async def _query(self, *argv: str) -> str:
        await self.budget.spend(argv)
        result = await processes.run(*argv, env=_FORMATS)
        if result.code:
            raise Outage(f"Slurm does not answer: {_summary(result)}")
        return result.output

    async def _change(self, *argv: str, stdin: str = "", account: Account | None = None) -> str:
        await self.budget.spend(argv)
        result = await processes.run(*argv, stdin=stdin, account=account)
        if result.code:
            raise _failure(result)
        return result.output


def _failure(result: processes.Result) -> Exception:
    message = _summary(result)
    if _FULL.search(message):
        return Busy(f"The account has as many jobs as Slurm allows: {message}")
    if result.code < 0 or _TRANSIENT.search(message):
        return Outage(f"Slurm does not answer: {message}")
    return Refusal(message)


def _summary(result: processes.Result) -> str:
    lines = (result.errors or result.output).strip().splitlines()
    return "; ".join(dict.fromkeys(lines))[-800:]


def _parsed(parse: Callable[[], T]) -> T:
    try:
        return parse()
    except (ValueError, KeyError) as error:
        raise Outage(f"Cannot read Slurm's answer: {error!r}") from error
