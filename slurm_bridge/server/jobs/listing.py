"""Lists the jobs that are not pods'."""

from __future__ import annotations

from collections.abc import Iterable

from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.server.state import ledger
from slurm_bridge.server.state.ledger import Record
from slurm_bridge.slurm import parsing

MAX_JOBS = 2000


def others(jobs: Iterable[parsing.Job], records: Iterable[Record]) -> pb.JobList:
    pods = {(x.account, x.number if x.script else x.job_name) for x in records}
    found = [
        job
        for job in jobs
        if pods.isdisjoint([(job.user, job.name), (job.user, parsing.job_number(job.id))])
    ]
    # A deleted pod's job stays in Slurm's list for a while.
    found = [job for job in found if not (job.ended and ledger.JOB_NAME.fullmatch(job.name))]
    found.sort(key=lambda job: (job.ended, job.state == "PENDING", len(job.id), job.id))
    return pb.JobList(jobs=map(_message, found[:MAX_JOBS]))


def _message(job: parsing.Job) -> pb.ListedJob:
    return pb.ListedJob(
        job=pb.Job(
            id=job.id, state=job.state, ended=job.ended, reason=job.reason, starts_at=job.starts_at
        ),
        name=job.name[:256],
        user=job.user,
        partition=job.partitions[0] if job.partitions else "",
        nodes=job.node_list,
        resources=job.resources,
        ends_at=job.ends_at,
    )
