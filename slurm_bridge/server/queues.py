"""Finds each pod's job in a list of Slurm's."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Iterable

from slurm_bridge.server.ledger import Record
from slurm_bridge.server.parsing import Job, task_ids


class Queue:
    def __init__(self, jobs: Iterable[Job]) -> None:
        self._named: dict[tuple[str, str], list[Job]] = collections.defaultdict(list)
        self._tasks: dict[tuple[str, str], dict[str, tuple[str, Job]]] = {}
        for job in jobs:
            self._named[job.user, job.name].append(job)

    def has_namesake(self, record: Record) -> bool:
        return (record.account, record.job_name) in self._named

    def job_of(self, record: Record) -> Job | None:
        key = (record.account, record.job_name)
        namesakes = self._named.get(key, [])
        if record.in_array:
            return self._task(key, namesakes, record.index)
        # An sbatch that timed out may have gone through late. The first to start runs the pod.
        return min(namesakes, key=lambda job: (job.ended, job.id != record.job_id), default=None)

    def _task(self, key: tuple[str, str], parts: list[Job], index: int) -> Job | None:
        if key not in self._tasks:
            ids = ((id_, job) for job in parts for id_ in task_ids(job.id))
            self._tasks[key] = {id_.partition("_")[2]: (id_, job) for id_, job in ids}
        found = self._tasks[key].get(str(index))
        return found and dataclasses.replace(found[1], id=found[0])
