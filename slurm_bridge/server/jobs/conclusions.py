"""Decides what a job's end, or its absence from Slurm's list, means for its pod.

A pod that never started gets another job, unless a person ended the first. That cannot run a pod
twice, as only the runner that creates the spool's `started` file runs anything.
"""

from __future__ import annotations

import logging
import re
import time
from collections.abc import Callable, Mapping, Sequence

from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.runner import formats
from slurm_bridge.runner.freshness import LATE_SECONDS
from slurm_bridge.server.jobs import queues
from slurm_bridge.server.jobs.pods import Pods
from slurm_bridge.server.jobs.queues import Queue
from slurm_bridge.server.prestart.slurmctld import AFTERMATH_SECONDS
from slurm_bridge.server.state import lifecycle
from slurm_bridge.server.state.ledger import Inquiry, Record
from slurm_bridge.server.state.lifecycle import EVICTED, GONE, LAUNCH_FAILED, PURGED, Stage
from slurm_bridge.server.state.records import Records
from slurm_bridge.slurm import parsing
from slurm_bridge.slurm.errors import Outage, Refusal
from slurm_bridge.slurm.interface import Slurm

# After a crash, slurmctld needs a while to hear from its nodes, and to end the jobs that it forgot.
# A job that gets the id of one of those would drain its node.
_SETTLE_SECONDS = 20
# A runner that slurmctld has forgotten runs on until its node hears of that.
_FORGOTTEN_SECONDS = 30
_BRIEFLY_SECONDS = 5
_MAX_JOBS = 5
_EXITS = ("COMPLETED", "FAILED")
_NODE_LOSSES = ("NODE_FAIL", "BOOT_FAIL")
_MISHAPS = (*_NODE_LOSSES, "PREEMPTED", EVICTED, LAUNCH_FAILED)
# In a job's reason or output, these show that its runner wrote no last report.
_NO_REPORT = re.compile(f"RaisedSignal|: Killed|Traceback|{formats.ALREADY_RUN}|{formats.PURGED}")
# The reasons with which Slurm drains a node that could not launch a job.
_LAUNCH_DRAINS = ("Duplicate jobid", "Prolog error", "Prolog failed", "batch job complete failure")
log = logging.getLogger(__name__)


class Conclusions:
    def __init__(
        self, records: Records, pods: Pods, slurm: Slurm, outages: Callable[[], Sequence[float]]
    ) -> None:
        """`outages` gives the times at which slurmctld is known to have come back from one."""
        self._records, self._pods, self._slurm, self._outages = records, pods, slurm, outages
        self._nodes: dict[str, tuple[float, list[pb.Node]]] = {}

    async def ended(self, record: Record, job: parsing.Job, output: str) -> None:
        inquiry = record.inquiry
        if inquiry is None or not inquiry.state:
            state = LAUNCH_FAILED if await self._failed_launch(record, job, output) else job.state
            inquiry = record.inquiry = Inquiry(time.monotonic(), state, job.reason)
            inquiry.had_node = bool(job.nodes)
            self._records.apply(record, lifecycle.Traced(job.id))
        await self._decide(record, inquiry, output)

    async def review(self, record: Record, output: str) -> None:
        """Between lists, for a job whose end is known, and which only waits for its files."""
        if record.inquiry and record.inquiry.state:
            await self._decide(record, record.inquiry, output)

    def runner_left(self, record: Record, output: str) -> bool:
        """End the pod without Slurm's word, if the runner's says it all. Return whether it has."""
        outcome = record.reported("outcome", str)
        if record.cancel_at:
            state = "CANCELLED"
        elif record.finished:
            state = "COMPLETED" if outcome == "Succeeded" else "FAILED"
        else:
            state = parsing.state_in_output(output) or ""
        # A requeued job waits again, and only a list tells when it has been cancelled.
        if state not in parsing.ENDED or record.fate:
            return False
        self._end(record, state, output)
        return True

    async def missing(
        self, records: Sequence[Record], outputs: Mapping[str, str], queue: Queue, asked: float
    ) -> None:
        """A job may have grown old, be lost in a crash of slurmctld, or not be listed yet."""
        for cluster in {record.cluster for record in records}:
            await self._open([item for item in records if item.cluster == cluster], queue)
        for record in records:
            inquiry, output = record.inquiry, outputs.get(record.uid, "")
            if inquiry is None or record.alive_at > asked:  # Its gang has a new job.
                record.inquiry = None
                continue
            if record.stage is not Stage.UNRUN and not inquiry.state:
                await self._trace(record, inquiry, output)
            if inquiry.state:
                await self._decide(record, inquiry, output)
            elif record.stage is Stage.UNRUN:
                await self._submit_again(record, inquiry, output, asked)

    async def _open(self, records: Sequence[Record], queue: Queue) -> None:
        """Note what is known of the jobs, of one cluster, that have just gone missing."""
        if not (new := [record for record in records if record.inquiry is None]):
            return
        slurm = self._slurm.on(new[0].cluster)
        ids = [item.job_id for item in new if item.job_id and item.stage is not Stage.UNRUN]
        recorded = await slurm.recorded_states(ids) if ids else {}
        memory = await slurm.min_job_age()
        for record in new:
            inquiry = record.inquiry = Inquiry(time.monotonic())
            unseen = min(inquiry.since - record.alive_at, time.time() - record.submitted_at)
            inquiry.early = unseen < memory - 1
            if record.stage is Stage.UNRUN:
                continue
            inquiry.state = recorded.get((record.job_id, record.listed_name), "")
            # A task that is cancelled as it waits just drops out of its array.
            dropped_out = inquiry.early and record.in_array and queue.has_namesake(record)
            if dropped_out and not inquiry.state:
                inquiry.state = "CANCELLED"

    async def _trace(self, record: Record, inquiry: Inquiry, output: str) -> None:
        inquiry.state = parsing.state_in_output(output) or ""
        if inquiry.state or record.reported("outcome", str):
            inquiry.state = inquiry.state or GONE
            return
        patience = _FORGOTTEN_SECONDS if record.report else _SETTLE_SECONDS * inquiry.early
        if inquiry.age < patience and not record.cancel_at:
            return
        job = await queues.unlisted_job(self._slurm, record)
        if job and job.state in parsing.ENDED:
            inquiry.state, inquiry.since = job.state, time.monotonic()
        elif job:
            record.inquiry = None
            alias = "" if job.name == record.job_name else job.name
            found = lifecycle.Accepted(record.job_id, job.state, record.cluster, alias)
            self._records.apply(record, found)
        elif not inquiry.early or record.cancel_at or not await self._may_run_again(record):
            inquiry.state = GONE
        elif any(moment >= record.submitted_at for moment in self._outages()):
            self._give_up_job(record, GONE, record.former)
        elif len(record.former) + 1 < _MAX_JOBS:  # The site may be hiding every one of them.
            self._give_up_job(record, GONE, [*record.former, record.job_id])
        else:
            inquiry.state = GONE

    async def _decide(self, record: Record, inquiry: Inquiry, output: str) -> None:
        state = record.fate or inquiry.state
        if record.cancel_at or (record.reported("outcome", str) and not record.requeued):
            self._end(record, state, output)
            return
        # A runner that says why it cannot start gets one more try, as a purge may be the cause.
        jobs = 2 if state in _EXITS and output else _MAX_JOBS
        unstarted = state in (*_EXITS, *_MISHAPS) and await self._may_run_again(record)
        if state in _EXITS:
            hopeless = _NO_REPORT.search(f"{inquiry.reason} {output}") or (unstarted and output)
            patience = 0 if hopeless else LATE_SECONDS
        elif self._slurm.budget.list_seconds:  # Nothing is known of a site's file system.
            patience = LATE_SECONDS * inquiry.had_node
        elif state == GONE:
            patience = 0
        else:
            patience = _BRIEFLY_SECONDS if record.report and state not in _NODE_LOSSES else 0
        if inquiry.age < patience:
            self._records.apply(record, lifecycle.Described("COMPLETING", record.reason))
        elif unstarted and len(record.former) + 1 < jobs:
            self._give_up_job(record, state, [*record.former, record.job_id])
            record.inquiry = Inquiry(time.monotonic())
        else:
            purged = state in (*_EXITS, GONE) and await self._pods.is_purged(record)
            self._end(record, PURGED if purged else state, output)

    async def _failed_launch(self, record: Record, job: parsing.Job, output: str) -> bool:
        """slurmd cancels a job that it cannot launch, and Slurm's record is the same as a person's.

        But that job has a node and no output, and it leaves the node drained, or ends at once
        just after an outage of slurmctld.
        """
        if job.state != "CANCELLED" or not job.nodes or record.report or record.cancel_at or output:
            return False
        preparing = record.state == "CONFIGURING" or "Prolog" in (record.reason, job.reason)
        at_once = not preparing and job.ends_at - job.starts_at <= _BRIEFLY_SECONDS
        since = (job.ends_at - moment for moment in self._outages())
        if at_once and any(-_BRIEFLY_SECONDS <= seconds < AFTERMATH_SECONDS for seconds in since):
            return True
        seen, nodes = self._nodes.get(record.cluster, (float("-inf"), []))
        if time.monotonic() - seen >= self._slurm.budget.list_seconds:
            nodes = await self._slurm.on(record.cluster).nodes()
            self._nodes[record.cluster] = time.monotonic(), nodes
        return any(n.name in job.nodes and n.reason.startswith(_LAUNCH_DRAINS) for n in nodes)

    async def _may_run_again(self, record: Record) -> bool:
        try:
            return await self._pods.may_run_again(record)
        except Refusal:
            return False

    def _give_up_job(self, record: Record, state: str, former: list[str]) -> None:
        log.warning("Job %s ended as %s before pod %s started", record.job_id, state, record.uid)
        self._records.apply(record, lifecycle.GivenUp(unrun=state, reason=state, former=former))

    async def _submit_again(
        self, record: Record, inquiry: Inquiry, output: str, asked: float
    ) -> None:
        # An sbatch whose answer was lost, also another rank's, must have had time to be listed.
        age = time.time() - record.submitted_at
        doubtful = 0 <= age < _SETTLE_SECONDS + time.monotonic() - asked
        if record.cancel_at:
            self._end(record, record.unrun, output)
        elif inquiry.age >= _SETTLE_SECONDS and not doubtful:
            try:
                if await self._pods.submit_again(record):
                    record.inquiry = None
                else:  # It has started after all.
                    inquiry.state, inquiry.since = record.unrun, time.monotonic()
                    if inquiry.state == GONE:
                        record.inquiry = None
                        self._records.apply(record, lifecycle.Traced(record.job_id))
            except Refusal as error:
                self._end(record, record.unrun, str(error))
            except Outage as error:
                inquiry.since = time.monotonic()
                reason = f"{record.unrun}; {error}"
                self._records.apply(record, lifecycle.Described(record.state, reason))

    def _end(self, record: Record, state: str, output: str) -> None:
        record.inquiry = None
        self._records.apply(record, lifecycle.Concluded(state, output))
