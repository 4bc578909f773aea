"""Cancels jobs that come back after their pod's end, as a crash of slurmctld can undo that end."""

from __future__ import annotations

import contextlib
import logging
import time

from slurm_bridge.server.jobs import queues
from slurm_bridge.server.jobs.queues import Queue
from slurm_bridge.server.state.ledger import Record
from slurm_bridge.server.state.records import Records
from slurm_bridge.slurm import accounts, parsing
from slurm_bridge.slurm.errors import Outage, Refusal
from slurm_bridge.slurm.interface import Slurm

# slurmctld saves every 5 s, so an end that still stands after this long is on its disk.
_SAVED_SECONDS = 60
_RETRY_SECONDS = 15
log = logging.getLogger(__name__)


def need_list(records: Records) -> bool:
    """A job whose runner has finished exits by itself, and is not worth a request."""
    due = time.monotonic() - _SAVED_SECONDS
    return any(since < due and not item.finished for item, since in records.unconfirmed.values())


async def cancel(records: Records, slurm: Slurm, queue: Queue, asked: float) -> None:
    """`asked` is when the list of jobs was asked for."""
    held = {record.group for record in records.live() if record.in_gang}
    for record, since in list(records.unconfirmed.values()):
        job = None if record.group in held else await _live_job(slurm, queue, record)
        if job is None:
            if asked - since > _SAVED_SECONDS:
                records.confirm(record.uid)
        elif since < asked:
            job_id, name = job
            log.warning("Cancelling job %s, which is back after its pod's end", job_id)
            records.unconfirmed[record.uid] = record, time.monotonic() + _RETRY_SECONDS
            tasks = [job_id] if record.in_array or name != record.job_name else []
            with contextlib.suppress(Refusal, Outage):
                account = accounts.look_up(record.account)
                await slurm.on(record.cluster).cancel(account, name, False, tasks)


async def _live_job(slurm: Slurm, queue: Queue, record: Record) -> tuple[str, str] | None:
    """Its id and its name."""
    if record.script:
        live = any(not job.ended for job in queue.with_id(record.job_id))
        job = await queue.job_of_script(slurm, record, record.cluster) if live else None
        return (job.id, job.name) if job and not job.ended else None
    if job := queue.job_of(record):
        return None if job.ended else (job.id, job.name)
    # A pod may be deleted before any list has shown that the site has renamed its job.
    if queue.has_namesake(record) or not queue.has_number_of(record) or record.finished:
        return None
    found = await queues.unlisted_job(slurm, record)
    return (record.job_id, found.name) if found and found.state not in parsing.ENDED else None
