"""Submits staged pods together: as the tasks of a job array, or as the ranks of a gang.

Each sbatch has a name of its own, and a folder by that name through which its tasks find their
pods. So a pod that is withdrawn from it is safe from a job that turns up late.
"""

from __future__ import annotations

import contextlib
import json
import secrets
import time
from collections.abc import Mapping, Sequence

from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.protocol import wellknown
from slurm_bridge.runner import formats, shapes
from slurm_bridge.server.jobs import spool_worker, spools
from slurm_bridge.server.jobs.queues import Queue
from slurm_bridge.server.state import ledger, lifecycle
from slurm_bridge.server.state.ledger import Record
from slurm_bridge.server.state.lifecycle import GONE, Stage
from slurm_bridge.server.state.records import Records
from slurm_bridge.slurm import accounts
from slurm_bridge.slurm.budgets import Pauses
from slurm_bridge.slurm.errors import Busy, Outage, Refusal
from slurm_bridge.slurm.interface import Slurm
from slurm_bridge.slurm.sbatch import checks, scripts

# Ranks end each other gently. This is for a runner that cannot, as it has been killed.
_SRUN = ("srun", "--kill-on-bad-exit=1", "--wait=0", "--input=none", "--distribution=block")
# No site purges younger files.
_PURGE_SECONDS = 86400
# For so long sbatch tries again by itself, also after the bridge has died. A script's second job
# would have no name to be told by, and would empty the output file of the first.
_LATE_SCRIPT_SECONDS = 120


class Groups:
    def __init__(
        self, records: Records, slurm: Slurm, spool: spools.Spools, pauses: Pauses
    ) -> None:
        self._records, self._slurm, self._spool, self._pauses = records, slurm, spool, pauses
        # The monitor's last lists, by cluster, and when they were asked for.
        self.listed: tuple[dict[str, Queue], float] = ({}, float("-inf"))

    async def submit(self, request: pb.GroupRequest) -> list[Record]:
        uids = [member.uid for member in request.members]
        of_script = "array" in request.options
        most = scripts.MAX_TASKS if of_script else wellknown.MAX_GROUP_PODS
        if not 0 < len(set(uids)) == len(uids) <= most:
            raise Refusal(f"A group needs 1 to {most} different pods.")
        async with contextlib.AsyncExitStack() as stack:
            for uid in sorted(uids):
                await stack.enter_async_context(self._records.lock(uid))
            known = [self._records.by_uid[uid] for uid in uids if uid in self._records.by_uid]
            if len({(item.account, item.folder.rpartition("/")[0]) for item in known}) > 1:
                raise Refusal("The pods' account or spool has changed meanwhile. Make them again.")
            if doubtful := [item for item in known if item.stage is Stage.SUBMITTING]:
                queues = await self.queues(doubtful)
                for record in doubtful:
                    if not await self.recover(record, queues):
                        self._records.apply(record, lifecycle.Withdrawn())
            staged = [item for item in known if item.stage is Stage.STAGED]
            self._pauses.require_none()
            if any(item.script != of_script for item in staged):
                raise Refusal("A script's pods go in as its own array, and no other pods do.")
            if not (of_script or request.HasField("gang")):
                await self._submit_arrays(staged, request)
            elif len(staged) == len(uids):
                await (
                    self._submit_tasks(staged) if of_script else self._submit_gang(staged, request)
                )
            return known

    async def submit_gang_again(self, record: Record) -> bool:
        """Return False if one of its pods has been cancelled meanwhile."""
        ranks, account = [record, *self.peers(record)], accounts.look_up(record.account)
        await self._spool.call(account, spool_worker.runner, record.folder)
        if any(rank.cancel_at for rank in ranks):
            return False
        for rank in ranks:
            self._records.apply(rank, lifecycle.SbatchDue(time.time()))
        job_id, cluster = await self.send(ranks, record.gang_options, record.gang_script)
        for rank in ranks:
            self._records.apply(rank, lifecycle.Superseded(record.former, fate=""))
            self._records.apply(rank, lifecycle.Accepted(job_id, "PENDING", cluster))
        return True

    async def send(
        self, pods: Sequence[Record], options: Mapping[str, str], script: str
    ) -> tuple[str, str]:
        """Run sbatch. Return the job's id, and its cluster if that is another."""
        submit = self._slurm.submit_as_it_is if pods[0].script else self._slurm.submit
        try:
            answer = await submit(accounts.look_up(pods[0].account), options, script)
        finally:
            # Where the answer is lost, only a later list can tell.
            for record in pods:
                record.alive_at = time.monotonic()
        job_id, _, cluster = answer.partition(";")
        # A site's slurmctld gives out again the ids that it has lost in a crash.
        for record in self._records.live() if pods[0].script else ():
            if record.script and record.number == job_id and record.cluster == cluster:
                self._records.apply(record, lifecycle.Accepted("", GONE))
        return job_id, cluster

    async def queues(self, pods: Sequence[Record]) -> dict[str, Queue]:
        """Of each cluster that sbatch is known to send jobs to, from after the pods' last."""
        clusters = ("", *self._records.clusters())
        if not self._slurm.budget.list_seconds:
            return {cluster: Queue(await self._slurm.on(cluster).jobs()) for cluster in clusters}
        queues, asked = self.listed
        if {*clusters} - queues.keys() or any(record.alive_at >= asked for record in pods):
            raise Outage("The next list of jobs will show whether sbatch has taken the job")
        return queues

    def require_listed(self, record: Record) -> None:
        """Wait until a job from the pod's last sbatch would be in Slurm's list."""
        lag = self._slurm.listing_lag() + _LATE_SCRIPT_SECONDS * record.script
        if lag and self._slurm.budget.list_seconds:
            lag += time.monotonic() - self.listed[1]
        if 0 <= time.time() - record.submitted_at < lag:
            raise Outage("Slurm may be slow to show whether sbatch took the job")

    async def recover(self, record: Record, queues: Mapping[str, Queue]) -> bool:
        """Find out whether an earlier sbatch went through, although its answer was lost."""
        for cluster, queue in queues.items():
            job = queue.job_of(record)
            if record.script:
                job = await queue.job_of_script(self._slurm, record, cluster)
            if job:
                alias = job.name if record.script else ""
                self._records.apply(record, lifecycle.Accepted(job.id, job.state, cluster, alias))
                return True
        self.require_listed(record)
        # First, so that no job can start the pod after we have seen that none has.
        await self.unlink(record)
        if await self._may_have_run(record):
            self._records.apply(record, lifecycle.Accepted("", GONE))
            return True
        await self.withdraw(record)
        return False

    async def _may_have_run(self, record: Record) -> bool:
        """A new spool that lacks files was never finished, but an old one may have been purged."""
        if time.time() - record.submitted_at < _PURGE_SECONDS:
            return await self._spool.any_started([record])
        return not all(await self._spool.ask(spool_worker.unstarted, [record]))

    async def withdraw(self, record: Record) -> None:
        """For a pod whose group Slurm does not have."""
        if record.group:
            await self.unlink(record)
            self._records.apply(record, lifecycle.Withdrawn())

    async def unlink(self, record: Record) -> None:
        if record.group:
            account, leave = accounts.look_up(record.account), spool_worker.leave_group
            await self._spool.call(account, leave, record.group_folder, record.index)

    def peers(self, record: Record) -> list[Record]:
        """The other pods of its gang that still answer for the job."""
        live = self._records.live() if record.in_gang else []
        return [item for item in live if item.group == record.group and item is not record]

    def let_go(self, record: Record) -> bool:
        """A rank that has ended need not wait for its job, while another pod answers for that."""
        if not (record.in_gang and record.reported("outcome", str) and self.peers(record)):
            return False
        self._records.apply(record, lifecycle.LetGo(record.fate or "CANCELLED"))
        return True

    async def _submit_arrays(self, members: Sequence[Record], request: pb.GroupRequest) -> None:
        options = checks.complete({"comment": request.title}, request.options)
        limit = await self._slurm.max_array_size()
        if not limit:
            raise Refusal("This Slurm has no job arrays.")
        for start in range(0, len(members), limit):
            part = members[start : start + limit]
            folder, runner = await self._enrol(part, ledger.ARRAY, "")
            own = {"array": f"0-{len(part) - 1}", "output": spools.output_pattern(folder, "%a")}
            await self._sbatch_array(part, _with_place(part[0], options | own), runner)

    async def _submit_tasks(self, members: Sequence[Record]) -> None:
        """A script's own array."""
        first = members[0]
        tasks = scripts.tasks(first.options.get("array", ""))
        if len(tasks) != len(members):
            raise Refusal(f"The array has {len(tasks)} tasks, and not {len(members)}.")
        folder, runner = await self._enrol(members, ledger.ARRAY, "", tasks)
        place = {"output": spools.output_pattern(folder, "%a"), "chdir": first.work_dir}
        await self._sbatch_array(members, place | first.options, runner)

    async def _sbatch_array(
        self, members: Sequence[Record], options: Mapping[str, str], runner: Sequence[str]
    ) -> None:
        job_id, cluster = await self._sbatch(members, options, spools.script([*runner, "task"]))
        for record in members:
            task_id = f"{job_id}_{record.index}"
            self._records.apply(record, lifecycle.Accepted(task_id, "PENDING", cluster))

    async def _submit_gang(self, members: Sequence[Record], request: pb.GroupRequest) -> None:
        gang = request.gang
        if gang.mpi not in ("", *wellknown.MPI_TYPES):
            raise Refusal(f"{gang.mpi[:64]!r} is not one of {', '.join(wellknown.MPI_TYPES)}.")
        options = checks.complete_gang({"comment": request.title}, request.options, len(members))
        plan: shapes.Gang = {
            "version": formats.VERSION,
            "members": [
                {"name": record.name, "hostNames": list(member.host_names)}
                for record, member in zip(members, request.members)
            ],
            "podsPerNode": int(options["ntasks-per-node"]),
            "indivisible": gang.indivisible,
            "graceSeconds": gang.grace_seconds,
        }
        folder, runner = await self._enrol(members, ledger.GANG, json.dumps(plan))
        # Some releases of srun inherit neither from the job.
        step = {"cpus-per-task": options.get("cpus-per-task", ""), "mpi": gang.mpi}
        flags = checks.arguments({name: value for name, value in step.items() if value})
        argv = [*_SRUN, "--export=ALL", *flags, *runner, "rank"]
        options["output"] = spools.output_pattern(folder)
        options, script = _with_place(members[0], options), spools.script(argv)
        for record in members:  # Saved along with the id, for the case that the job never runs.
            record.gang_options, record.gang_script = options, script
        job_id, cluster = await self._sbatch(members, options, script)
        for record in members:
            self._records.apply(record, lifecycle.Accepted(job_id, "PENDING", cluster))

    async def _enrol(
        self, members: Sequence[Record], prefix: str, gang: str, indices: Sequence[int] = ()
    ) -> tuple[str, list[str]]:
        """Return the group's folder, and the command that runs one of its pods."""
        name = prefix + secrets.token_hex(12)
        for index, record in zip(indices or range(len(members)), members):
            self._records.apply(record, lifecycle.Enrolled(name, index, time.time()))
        self._records.settle()
        account, folder = accounts.look_up(members[0].account), members[0].group_folder
        folders = {str(record.index): record.folder for record in members}
        runner = await self._spool.call(account, spool_worker.create_group, folder, folders, gang)
        # What suits them all. If nothing does, no node passes the check.
        wishes = [set(record.machines) for record in members if record.machines]
        machines = (sorted(set.intersection(*wishes)) or ["none"]) if wishes else []
        return folder, spools.only_on(machines, spools.command(runner, folder, self._slurm.budget))

    async def _sbatch(
        self, members: Sequence[Record], options: Mapping[str, str], script: str
    ) -> tuple[str, str]:
        try:
            return await self.send(members, options, script)
        except (Refusal, Busy) as error:
            for record in members:
                await self.withdraw(record)
            if isinstance(error, Busy):
                raise
            raise Refusal(f"Slurm refused the job: {error}") from error


def _with_place(first: Record, options: Mapping[str, str]) -> dict[str, str]:
    return {**options, "job-name": first.group, "chdir": first.work_dir}
