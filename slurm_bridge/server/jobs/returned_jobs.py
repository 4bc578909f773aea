"""Cancels jobs that come back after their pod's end, as a crash of slurmctld can undo that end."""

from __future__ import annotations

import contextlib
import logging
import time

from slurm_bridge.server.jobs.queues import Queue
from slurm_bridge.server.state.records import Records
from slurm_bridge.slurm import accounts
from slurm_bridge.slurm.errors import Outage, Refusal
from slurm_bridge.slurm.interface import Slurm

# slurmctld saves every 5 s, so an end that still stands after this long is on its disk.
_SAVED_SECONDS = 60
_RETRY_SECONDS = 15
log = logging.getLogger(__name__)


async def cancel(records: Records, slurm: Slurm, queue: Queue, asked: float) -> None:
    """`asked` is when the list of jobs was asked for."""
    held = {record.group for record in records.live() if record.in_gang}
    for record, since in list(records.unconfirmed.values()):
        job = None if record.group in held else queue.job_of(record)
        if job is None or job.ended:
            if asked - since > _SAVED_SECONDS:
                records.confirm(record.uid)
        elif since < asked:
            log.warning("Cancelling job %s, which is back after its pod's end", job.id)
            records.unconfirmed[record.uid] = record, time.monotonic() + _RETRY_SECONDS
            tasks = [job.id] if record.in_array else []
            with contextlib.suppress(Refusal, Outage):
                account = accounts.look_up(record.account)
                await slurm.on(record.cluster).cancel(account, record.job_name, False, tasks)
