"""Talks to Slurm through its commands. The other back ends leave to it what they cannot do."""

from __future__ import annotations

import asyncio
import collections
import contextlib
import functools
import os
import re
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.protocol import wellknown
from slurm_bridge.slurm import parsing, processes
from slurm_bridge.slurm.accounts import Account
from slurm_bridge.slurm.backends import enforcement, verdicts
from slurm_bridge.slurm.budgets import Budget
from slurm_bridge.slurm.errors import Busy, Full, Outage, Refusal
from slurm_bridge.slurm.guest import surveys, trials, views
from slurm_bridge.slurm.guest.associations import Association
from slurm_bridge.slurm.interface import Slurm
from slurm_bridge.slurm.sbatch import checks, scripts

T = TypeVar("T")

NO_REQUEUE = "no-requeue"
# Without the second, Slurm cuts a long list of an array's tasks short.
_FORMATS = {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"}
# For its usual order, squeue asks for the partitions, which a site may keep private.
_UNSORTED = "--sort=i"
_TRIAL = {"job-name": "sluice-trial", "output": "/dev/null", "test-only": ""}
_SETTINGS_SECONDS = 300
# An alert takes a request for each task, and scancel makes them all at once.
_ALERTS_AT_ONCE = 10
_CANCELS_AT_ONCE = 1000
_FILTERS_ON_CONTROLLER = [24, 5]
# Sites put a cache before squeue, to spare slurmctld.
_CACHE_SECONDS = 120
_BARRED_SECONDS = 600


class Signal(NamedTuple):
    """For an account's jobs of one name."""

    job_name: str
    tasks: Sequence[str]
    # Only those in this state. Empty means any.
    state: str
    # SIGURG to the batch script, in place of cancelling.
    urgent: bool = False


class Commands(Slurm):
    def __init__(self, budget: Budget, cluster: str = "") -> None:
        self.budget = budget
        self._where = {"SLURM_CLUSTERS": cluster} if cluster else {}
        self._others: dict[str, Commands] = {}
        self._barred_since: dict[tuple[str, ...], float] = {}
        self._settings: tuple[float, dict[str, str]] = (float("-inf"), {})
        self._survey = surveys.Survey(self.settings)
        self._partitions: list[dict[str, str]] = []
        self._submitter = trials.Submitter(self, lambda: self.on_finding and self.on_finding())

    def findings(self) -> list[str]:
        return self._submitter.findings() + self._survey.findings()

    async def cluster(self) -> pb.Cluster:
        if not os.geteuid():
            return await super().cluster()
        return await self._survey.view(await self.nodes(), await self._read_partitions())

    def on(self, cluster: str) -> Slurm:
        return self._others.setdefault(cluster, Commands(self.budget, cluster)) if cluster else self

    def listing_lag(self) -> float:
        return _CACHE_SECONDS if enforcement.is_wrapped("squeue") else 0

    async def backend(self) -> pb.Backend:
        return pb.Backend(name=wellknown.COMMANDS)

    async def version(self) -> str:
        return (await self.query("scontrol", "--version")).split()[-1]

    async def jobs(self, *, everyones: bool = False) -> list[parsing.Job]:
        # An ordinary account can have no other's pods, and its own jobs are far cheaper to list.
        return await self._squeue(*([] if everyones or not os.geteuid() else ["--me"]))

    async def details_of(self, job_id: str) -> parsing.Details | None:
        try:
            text = await self.query("scontrol", "--all", "show", "job", job_id)
        except Outage as error:
            if re.search(r"Invalid job id|Job \S+ not found", str(error)):
                return None
            raise
        return parsing.details(text)

    async def work_dirs(self, user: str) -> dict[str, str]:
        options = ("--all", "--states=all", "--noheader", _UNSORTED, f"--user={user}")
        text = await self.query("squeue", *options, "--format=%i %Z")
        return dict(re.findall(r"^(\d+)(?:_\S+|\+0)? (.*)$", text, re.MULTILINE))

    async def recorded_states(self, ids: Sequence[str]) -> dict[tuple[str, str], str]:
        options = ("--allusers", "--allocations", "--noheader", "--parsable2")
        # Asked for one task, sacct leaves out the row of those that never started.
        whole = dict.fromkeys(id_.partition("_")[0] for id_ in ids)
        fields = ("--format=JobID,State,JobName", f"--jobs={','.join(whole)}")
        # Unlike the other commands, sacct does not heed the variable.
        cluster = self._where.get("SLURM_CLUSTERS") or chosen_cluster()
        argv = ("sacct", *options, *fields, *([f"--clusters={cluster}"] if cluster else []))
        try:
            result = await processes.run(*argv, env=_FORMATS, timeout=10)
            if result.code:
                return {}
            return parsed(lambda: parsing.recorded_states(result.output, ids))
        except Outage:
            return {}

    async def min_job_age(self) -> float:
        age = (await self.settings(max_age=0)).get("MinJobAge")
        return (int(age.split()[0]) or float("inf")) if age else 0

    async def max_array_size(self) -> int:
        settings = await self.settings()
        limits = re.findall(r"max_array_tasks=(\d+)", settings.get("SchedulerParameters", ""), re.I)
        return min(map(int, [settings.get("MaxArraySize", "0"), *limits[:1]]))

    async def settings(self, max_age: float = _SETTINGS_SECONDS) -> dict[str, str]:
        if time.monotonic() - self._settings[0] >= max_age:
            text = await self.query("scontrol", "show", "config")
            self._settings = (time.monotonic(), parsing.settings(text))
        return self._settings[1]

    async def nodes(self) -> list[pb.Node]:
        text = await self._show("nodes", "--future")
        return parsed(lambda: parsing.nodes(text))

    async def partitions(self) -> list[pb.Partition]:
        return list(map(parsing.partition, await self._read_partitions()))

    async def _read_partitions(self) -> list[dict[str, str]]:
        self._partitions = list(parsing.records(await self._show("partitions"), "PartitionName"))
        return self._partitions

    async def _show(self, what: str, *flags: str) -> str:
        ask = functools.partial(self.query, "scontrol", "--all", *flags, "show", what)
        return await self._survey.unless_private(what, ask)

    async def associations(self, user: str, max_age: float) -> Sequence[Association]:
        return await self._survey.associations(user, max_age)

    async def default_account(self, user: str) -> str:
        return await self._survey.default_account(user)

    async def memory_given(self, cpus: int, partition: str) -> float:
        known = self._partitions or await self._read_partitions()
        named = [item for item in known if item["PartitionName"] in partition.split(",")]
        settings = await self.settings()
        return min(views.memory_given(cpus, item, settings) for item in named or [{}])

    async def submit(self, account: Account, options: Mapping[str, str], script: str) -> str:
        # A requeued job would start the pod's containers again under the same id.
        answer = await self._submitter.submit(account, {NO_REQUEUE: "", **options}, script)
        self.budget.listed_any = True
        return answer

    async def submit_as_it_is(
        self, account: Account, options: Mapping[str, str], script: str
    ) -> str:
        # Only sbatch itself reads every option as sbatch does.
        answer = await Commands.send(self, account, options, script)
        self.budget.listed_any = True
        return answer

    async def try_out(self, account: Account, options: Mapping[str, str]) -> str | None:
        await self.budget.spend(["sbatch"])
        flags = checks.arguments({**options, **_TRIAL})
        result = await processes.run("sbatch", *flags, stdin="#!/bin/sh\n", account=account)
        if not result.code:
            return "".join(re.findall(r" in partition (\S+)", result.errors + result.output)[-1:])
        if verdicts.is_only_lack_of_nodes(_summary(result)):
            return trials.NO_NODES
        failure = _failure(result, verdicts.of_submission)
        if isinstance(failure, Refusal):
            return None
        if isinstance(failure, Busy):  # Slurm says so only of a job that the site's filter took.
            return ""
        raise failure

    async def send(self, account: Account, options: Mapping[str, str], script: str) -> str:
        flags = dict(options)
        env = {"SLURM_UMASK": flags.pop(scripts.UMASK)} if scripts.UMASK in flags else None
        argv = ("sbatch", "--parsable", *checks.arguments(flags))
        await self.budget.spend(argv)
        result = await processes.run(*argv, stdin=script, account=account, env=env)
        whose = (account.name, *(options.get(key, "") for key in ("account", "qos", "partition")))
        if result.code > 0 and verdicts.is_own_limit(_summary(result)):
            await self._require_jobs_that_could_end(whose, _summary(result))
        self._barred_since.pop(whose, None)
        if result.code:
            raise _failure(result, verdicts.of_submission)
        found = re.search(r"^(\d+)(?:;(\S+))?$", result.output, re.MULTILINE)
        if found is None:
            raise Outage("sbatch printed no job id")
        with contextlib.suppress(Outage):
            if found[2] and found[2] == (await self.settings()).get("ClusterName"):
                return found[1]
        return found[0]

    async def _require_jobs_that_could_end(self, whose: tuple[str, ...], message: str) -> None:
        """Sites bar an account with a limit of no jobs, and waiting would not get past that."""
        paced = self.budget.list_seconds
        if self.budget.listed_any if paced else await self._squeue(f"--user={whose[0]}"):
            return
        cause = (
            f"{message}. But {whose[0]} has no job, so Slurm allows it none. Name another Slurm "
            "account in the annotation slurm.sluice.dev/account, or ask the site for one"
        )
        # The limit may also be zero only for a while, or the list be stale.
        now = time.monotonic()
        if now - self._barred_since.setdefault(whose, now) > _BARRED_SECONDS:
            raise Refusal(f"{cause}.")
        raise Full(f"{cause}. The pod waits up to ten minutes for that")

    async def cancel(
        self, account: Account, job_name: str, only_if_pending: bool, tasks: Sequence[str] = ()
    ) -> None:
        await self._signal(account, Signal(job_name, tasks, "PENDING" if only_if_pending else ""))

    async def alert(self, account: Account, job_name: str, tasks: Sequence[str] = ()) -> None:
        await self._signal(account, Signal(job_name, tasks, "RUNNING", urgent=True))

    async def start_step(
        self, account: Account, job_id: str, argv: Sequence[str], node: str = ""
    ) -> asyncio.subprocess.Process:
        if "_" in job_id:  # srun 22.05 takes any task for its array's last.
            query = ("--noheader", "--states=RUNNING", "--Format=JobID:30", f"--jobs={job_id}")
            if not (own_id := (await self.query("squeue", "--all", _UNSORTED, *query)).strip()):
                raise Outage(f"The task {job_id} is not running")
            job_id = own_id
        shape = ("--overlap", "--nodes=1", "--ntasks=1", "--mpi=none", "--job-name=sluice-tunnel")
        options = (f"--jobid={job_id}", *shape, "--unbuffered", "--quiet", "--immediate=20")
        where = [f"--nodelist={node}"] if node else []
        await self.budget.spend(["srun"])
        return await processes.start(
            "srun", *options, *where, *argv, account=account, env=self._where
        )

    async def drain(self, node: str, reason: str) -> None:
        await self._change(
            "scontrol", "update", f"NodeName={node}", "State=DRAIN", f"Reason={reason}"
        )

    async def undrain(self, node: str) -> None:
        # RESUME would also bring up a node that an admin has set down.
        await self._change("scontrol", "update", f"NodeName={node}", "State=UNDRAIN")

    async def set_down(self, node: str, reason: str) -> None:
        await self._change(
            "scontrol", "update", f"NodeName={node}", "State=DOWN", f"Reason={reason}"
        )

    async def set_reason(self, node: str, reason: str) -> None:
        await self._change("scontrol", "update", f"NodeName={node}", f"Reason={reason}")

    async def describe(self, node: str, features: str, weight: int) -> None:
        (now,) = parsing.records(await self.query("scontrol", "show", "node", node), "NodeName")
        inactive = parsing.inactive_features(now)
        active = ",".join(name for name in features.split(",") if name not in inactive)
        settings = (f"AvailableFeatures={features}", f"ActiveFeatures={active}")
        await self._change("scontrol", "update", f"NodeName={node}", *settings, f"Weight={weight}")

    async def queued_features(self) -> set[str]:
        text = await self.query("squeue", "--all", "--noheader", "--states=PENDING", "--format=%f")
        return set(re.findall(r"[-\w.]+", text))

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

    async def _squeue(self, *filters: str) -> list[parsing.Job]:
        separator = f"|{secrets.token_hex(6)}|"
        options = ("--all", "--states=all", "--noheader", _UNSORTED, *filters)
        text = await self.query("squeue", *options, f"--Format={parsing.job_format(separator)}")
        return parsed(lambda: parsing.jobs(text, separator))

    async def _signal(self, account: Account, signal: Signal) -> None:
        argv = ["scancel", f"--name={signal.job_name}", f"--user={account.name}"]
        argv += [f"--state={signal.state}"] if signal.state else []
        argv += ["--batch", "--signal=URG"] if signal.urgent else []
        if not signal.tasks:
            await self._change(*argv, account=account)
        elif signal.urgent:
            for some in _batches(signal.tasks, _ALERTS_AT_ONCE):
                await self.budget.spend(argv, len(some) - 1)
                await self._scancel(account, *argv[1:], *some)
        else:
            await self._cancel_tasks(account, signal, argv[1:])

    async def _cancel_tasks(self, account: Account, signal: Signal, filters: list[str]) -> None:
        """Given a filter and one waiting task, scancel 22.05 cancels all that wait."""
        asked, arrays = set(signal.tasks), collections.defaultdict(list)
        if self.budget.list_seconds and await self._release() >= _FILTERS_ON_CONTROLLER:
            chosen = list(signal.tasks)
        else:
            filters = []
            jobs = await self._squeue(f"--user={account.name}")
            named = (job for job in jobs if job.name == signal.job_name and not job.ended)
            fitting = (job for job in named if signal.state in ("", job.state))
            chosen = [task for job in fitting for task in parsing.task_ids(job.id) if task in asked]
        for task in chosen:
            array, _, index = task.partition("_")
            arrays[array].append(index)
        for array, indices in arrays.items():
            for some in _batches(indices, _CANCELS_AT_ONCE):
                await self.budget.spend_requests(2)
                tasks = f"_[{','.join(some)}]" if any(some) else ""
                await self._scancel(account, *filters, array + tasks)

    async def _release(self) -> list[int]:
        version = (await self.settings()).get("SLURM_VERSION", "")
        return [int(number) for number in re.findall(r"\d+", version)[:2]]

    async def _scancel(self, account: Account, *arguments: str) -> None:
        argv = ("scancel", "--quiet", *arguments)
        result = await processes.run(*argv, account=account, env=self._where)
        # For a task that has ended, it fails without a word.
        if result.code < 0 or (result.code and result.errors):
            raise _failure(result)

    async def query(self, *argv: str) -> str:
        await self.budget.spend(argv)
        result = await processes.run(*argv, env=_FORMATS | self._where)
        if result.code:
            raise Outage(f"Slurm does not answer: {_summary(result)}")
        # Where a cluster is named, squeue may print that first.
        return re.sub(r"\ACLUSTER: \S+\n", "", result.output)

    async def _change(self, *argv: str, account: Account | None = None) -> str:
        await self.budget.spend(argv)
        result = await processes.run(*argv, account=account, env=self._where)
        if result.code:
            raise _failure(result)
        return result.output


def chosen_cluster() -> str:
    """The one that the commands go to, if that need not be this machine's own."""
    return processes.environment(None).get("SLURM_CLUSTERS", "")


def _batches(items: Sequence[str], size: int) -> list[Sequence[str]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _failure(
    result: processes.Result, judge: Callable[[str], Exception] = verdicts.of_change
) -> Exception:
    if result.code < 0:
        return Outage(f"Slurm does not answer: {_summary(result)}")
    return judge(_summary(result))


def _summary(result: processes.Result) -> str:
    lines = (result.errors or result.output).strip().splitlines()
    return "; ".join(dict.fromkeys(lines))[-800:]


def parsed(parse: Callable[[], T]) -> T:
    try:
        return parse()
    except (ValueError, LookupError, TypeError) as error:
        raise Outage(f"Cannot read Slurm's answer: {error!r}") from error
