"""Finds each pod's job in a list of Slurm's."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Iterable

from slurm_bridge.server.state.ledger import Record
from slurm_bridge.slurm.interface import Slurm
from slurm_bridge.slurm.parsing import Details, Job, job_number, task_ids


class Queue:
    def __init__(self, jobs: Iterable[Job]) -> None:
        self._named: dict[str, list[Job]] = collections.defaultdict(list)
        self._tasks: dict[tuple[str, str], dict[str, tuple[str, Job]]] = {}
        self._live: set[tuple[str, str]] = set()
        self._numbered: dict[str, list[Job]] = collections.defaultdict(list)
        self._by_id: dict[str, dict[str, list[Job]]] = {}
        self._numbers_in: dict[tuple[str, str], dict[str, list[str]]] = {}
        for job in jobs:
            # A heterogeneous job goes by its first component, which runs the script.
            if job.id.endswith("+0"):
                job = dataclasses.replace(job, id=job_number(job.id))
            if "+" not in job.id:
                self._named[job.name].append(job)
                self._numbered[job_number(job.id)].append(job)
            if not job.ended:
                self._live.add((job.user, job_number(job.id)))

    def has_number_of(self, record: Record) -> bool:
        """Whether a job that has not ended has the number of the pod's, under whatever name."""
        return (record.account, record.number) in self._live

    def has_namesake(self, record: Record) -> bool:
        return bool(self._namesakes(record))

    def job_of(self, record: Record) -> Job | None:
        if record.script:
            jobs = self.with_id(record.job_id)
            return next((job for job in jobs if job.name == record.listed_name), None)
        jobs = self._task(record) if record.in_array else self._namesakes(record)
        # After a crash, slurmctld may give the pod's new job a former one's id.
        past = {id_ for id_ in record.former if record.unrun or id_ != record.job_id}
        current = (job for job in jobs if not (job.ended and job.id in past))
        # An sbatch that timed out may have gone through late. The first to start runs the pod.
        return min(
            current,
            key=lambda job: (job.ended, job.state == "PENDING", job.id != record.job_id),
            default=None,
        )

    def with_id(self, id_: str) -> list[Job]:
        """One for each cluster that has such a job, or such a task."""
        if (number := job_number(id_)) not in self._by_id:
            found = self._by_id[number] = collections.defaultdict(list)
            for job in self._numbered.get(number, []):
                for task in task_ids(job.id):
                    found[task].append(dataclasses.replace(job, id=task))
        return self._by_id[number].get(id_, [])

    async def job_of_script(self, slurm: Slurm, record: Record, cluster: str) -> Job | None:
        """Where its id and its name leave a doubt. Only the pod's own job works in its spool."""
        if record.job_id and not self.with_id(record.job_id):
            return None
        if (key := (cluster, record.account)) not in self._numbers_in:
            found = collections.defaultdict(list)
            for number, folder in (await slurm.on(cluster).work_dirs(record.account)).items():
                found[folder].append(number)
            self._numbers_in[key] = found
        task = f"_{record.index}" if record.in_array else ""
        ids = (number + task for number in self._numbers_in[key].get(record.work_dir, []))
        jobs = (job for id_ in ids if record.job_id in ("", id_) for job in self.with_id(id_))
        return next((job for job in jobs if job.user == record.account), None)

    def waiting_twins(self, record: Record) -> list[str]:
        """The ids of a pod's further jobs, which could only wait and then run nothing."""
        if record.in_array or len(self._named.get(record.job_name, ())) < 2:
            return []
        own = self.job_of(record)
        return [j.id for j in self._namesakes(record) if j.state == "PENDING" and j is not own]

    def _namesakes(self, record: Record) -> list[Job]:
        """The id will do in place of the user, whom Slurm cannot name while LDAP is down."""
        number, name = record.number, record.listed_name
        jobs = self._named.get(record.job_name, [])
        renamed = self._named.get(name, []) if name != record.job_name else []
        found = [j for j in jobs if j.user == record.account or job_number(j.id) == number]
        return found + [job for job in renamed if job_number(job.id) == number]

    def _task(self, record: Record) -> list[Job]:
        key = (record.account, record.job_name)
        if not self._tasks.get(key):
            ids = ((id_, job) for job in self._namesakes(record) for id_ in task_ids(job.id))
            self._tasks[key] = {id_.partition("_")[2]: (id_, job) for id_, job in ids}
        found = self._tasks[key].get(str(record.index))
        return [dataclasses.replace(found[1], id=found[0])] if found else []


async def unlisted_job(slurm: Slurm, record: Record) -> Details | None:
    """After a crash, the id may be another job's. A site's job_submit may change the name."""
    job = await slurm.on(record.cluster).details_of(record.job_id) if record.job_id else None
    if job is None or job.name == record.job_name:
        return job
    # An account's groups share their working directory.
    same_place = job.work_dir in record.work_dirs and (record.script or record.group in job.output)
    return job if same_place and job.user == record.account else None
