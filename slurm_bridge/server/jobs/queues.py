"""Finds each pod's job in a list of Slurm's."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Iterable

from slurm_bridge.server.state.ledger import Record
from slurm_bridge.slurm.parsing import Job, task_ids


class Queue:
    def __init__(self, jobs: Iterable[Job]) -> None:
        self._named: dict[str, list[Job]] = collections.defaultdict(list)
        self._tasks: dict[tuple[str, str], dict[str, tuple[str, Job]]] = {}
        for job in jobs:
            self._named[job.name].append(job)

    def has_namesake(self, record: Record) -> bool:
        return bool(self._namesakes(record))

    def job_of(self, record: Record) -> Job | None:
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

    def waiting_twins(self, record: Record) -> list[str]:
        """The ids of a pod's further jobs, which could only wait and then run nothing."""
        if record.in_array or len(self._named.get(record.job_name, ())) < 2:
            return []
        own = self.job_of(record)
        return [j.id for j in self._namesakes(record) if j.state == "PENDING" and j is not own]

    def _namesakes(self, record: Record) -> list[Job]:
        """The id will do in place of the user, whom Slurm cannot name while LDAP is down."""
        number = record.job_id.partition("_")[0]
        jobs = self._named.get(record.job_name, [])
        return [j for j in jobs if j.user == record.account or j.id.partition("_")[0] == number]

    def _task(self, record: Record) -> list[Job]:
        key = (record.account, record.job_name)
        if not self._tasks.get(key):
            ids = ((id_, job) for job in self._namesakes(record) for id_ in task_ids(job.id))
            self._tasks[key] = {id_.partition("_")[2]: (id_, job) for id_, job in ids}
        found = self._tasks[key].get(str(record.index))
        return [dataclasses.replace(found[1], id=found[0])] if found else []
