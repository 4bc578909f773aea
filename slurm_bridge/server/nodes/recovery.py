"""Undoes what a crash of slurmctld leaves behind: drains, held jobs, and jobs that only it sees.

It comes back with a state that is some seconds old. So it launches jobs again that are running,
for which it drains the node and holds the job, and it waits for the end of jobs that have ended.
"""

from __future__ import annotations

import asyncio
import collections
import dataclasses
import logging
import pathlib
import re
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence, Set

from slurm_bridge.server.nodes import node_plans
from slurm_bridge.server.prestart import slurmctld
from slurm_bridge.server.state.monitor import Monitor
from slurm_bridge.slurm import parsing, processes
from slurm_bridge.slurm.backends.commands import Commands
from slurm_bridge.slurm.errors import Outage, Refusal
from slurm_bridge.slurm.interface import Slurm

# With the account that Slurm drains as, so that an admin's drain in the same words stays.
_DUPLICATE = re.compile(rf"{node_plans.DUPLICATE}( : Not responding)? \[slurm@(\w+)\]")
_HELD = "launch failed requeued held"
# When a node registers, Slurm ends the jobs that it lacks, unless they were active so lately.
_GRACE_SECONDS = 22
_TICK_SECONDS = 3
_LOOK_SECONDS = 15
log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Batch:
    """A batch job that is running or held."""

    id: str
    state: str
    reason: str
    node: str
    # Of its last requeue, if it had one.
    submitted: int
    started: int
    may_requeue: bool
    # Its array's id, or its own.
    number: str


class Recovery:
    def __init__(
        self,
        slurm: Slurm,
        monitor: Monitor,
        state: pathlib.Path,
        ask_to_register: Callable[[str], Awaitable[None]],
        pods_jobs: Callable[[], Set[str]],
    ) -> None:
        self._slurm, self._commands = slurm, Commands(slurm.budget)
        self._monitor, self._state, self._ask_to_register = monitor, state, ask_to_register
        self._pods_jobs = pods_jobs
        # For each job, the start of a daemon after which its node was last asked for it.
        self._asked: dict[str, float] = {}
        self._missing: set[str] = set()
        self._unsettled, self._looked = False, 0.0
        # When Slurm made such drains. A job that a crash has requeued may meet one much later.
        self._duplicates: collections.deque[float] = collections.deque(maxlen=100)

    async def run(self) -> None:
        seen = None
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            starts = slurmctld.starts(self._state)
            if not self._monitor.cluster.error and (starts != seen or self._is_suspicious()):
                try:
                    await self.look(starts)
                    seen = starts
                except (Outage, Refusal, OSError) as error:
                    log.warning("Could not look for what a crash has left: %s", error)

    def _is_suspicious(self) -> bool:
        """From the monitor's view, so that a cluster at rest is asked nothing more."""
        now = time.time()
        reasons = (node.reason for node in self._monitor.cluster.nodes)
        if self._unsettled or any(text.startswith(node_plans.DUPLICATE) for text in reasons):
            return True
        # The slurmd of such a job may have started again meanwhile.
        return now - self._looked > _LOOK_SECONDS and any(
            job.reason == _HELD
            or (
                job.state == "RUNNING" and _GRACE_SECONDS < now - job.starts_at < 3 * _GRACE_SECONDS
            )
            for job in self._monitor.jobs
        )

    async def look(self, starts: Sequence[float]) -> None:
        jobs = await self._batches()
        text = await self._commands.query("scontrol", "--all", "show", "nodes")
        nodes = {node["NodeName"]: node for node in parsing.records(text, "NodeName")}
        for name, node in nodes.items():
            if "DRAIN" in node["State"] and (drain := _DUPLICATE.fullmatch(node.get("Reason", ""))):
                self._duplicates.append(parsing.number(drain[2]))
                log.warning("Undraining %s, to which slurmctld sent a running job again", name)
                await self._slurm.undrain(name)
        await self._release([job for job in jobs if job.reason == _HELD])
        running = {job.id: job.node for job in jobs if job.state == "RUNNING"}
        # Only now, as a job that had just ended when its node was asked is no longer listed.
        for name in sorted({running[id_] for id_ in self._missing if id_ in running}):
            log.warning("Having node %s register, as it does not confirm a running job", name)
            await self._ask_to_register(name)
        await self._ask_nodes(jobs, nodes, max(starts, default=0))

    async def _release(self, held: Sequence[Batch]) -> None:
        """Each may have run already. A pod's is cancelled instead, by the pod's follower."""
        crashes, pods_jobs = slurmctld.crashes(self._state), self._pods_jobs()
        crashes += self._duplicates if crashes else ()
        for job in (job for job in held if job.may_requeue and job.number not in pods_jobs):
            if any(-1 <= job.submitted - crash < slurmctld.AFTERMATH_SECONDS for crash in crashes):
                log.warning("Releasing job %s, which was held after slurmctld's crash", job.id)
                await self._commands.query("scontrol", "release", job.id)

    async def _ask_nodes(
        self, jobs: Sequence[Batch], nodes: Mapping[str, Mapping[str, str]], restarted: float
    ) -> None:
        """For each job whose launch or end a daemon's start may have lost, once for that start."""
        now, doubts, due = time.time(), {}, {}
        for job in (job for job in jobs if job.state == "RUNNING" and job.node in nodes):
            slurmd = parsing.number(nodes[job.node].get("SlurmdStartTime", ""))
            doubts[job.id] = since = max(
                restarted if job.started <= restarted else 0,
                slurmd if 0 <= slurmd - job.started <= _GRACE_SECONDS else 0,
            )
            answers = not re.search(r"\*|NOT_RESPONDING", nodes[job.node]["State"])
            ripe = now - max(restarted, slurmd) > _GRACE_SECONDS
            if answers and ripe and since > self._asked.get(job.id, 0):
                due[job.id] = since
        self._missing = await _not_on_their_nodes(list(due))
        self._asked = {id_: due.get(id_, self._asked.get(id_, 0)) for id_ in doubts}
        waiting = any(since > self._asked[id_] for id_, since in doubts.items())
        self._unsettled = bool(self._missing or waiting or now - restarted < _GRACE_SECONDS)
        self._looked = now

    async def _batches(self) -> list[Batch]:
        fields = (
            *("BatchFlag", "JobID", "State", "BatchHost", "SubmitTime", "StartTime"),
            *("Requeue", "JobArrayID", "Reason"),
        )
        layout = ",".join(f"{field}:|" for field in fields)
        options = ("--all", "--noheader", "--states=PENDING,RUNNING", f"--Format={layout}")
        rows = (x.split("|") for x in (await self._commands.query("squeue", *options)).splitlines())
        return [_batch(row) for row in rows if len(row) > len(fields) and row[0] != "0"]


def _batch(row: Sequence[str]) -> Batch:
    _, id_, state, node, submitted, started, requeue, task, reason, *_ = row
    times = parsing.number(submitted), parsing.number(started)
    return Batch(id_, state, reason, node, *times, requeue != "0", task.partition("_")[0])


async def _not_on_their_nodes(ids: Sequence[str]) -> set[str]:
    """This is only a cue. Slurm itself ends a job, once its node has registered without it."""
    missing = set()
    for start in range(0, len(ids), 100):
        some = ids[start : start + 100]
        steps = ",".join(f"{id_}.batch" for id_ in some)
        done = await processes.run("sstat", "--noheader", "--parsable2", "-oJobID", f"-j{steps}")
        # No answer counts too: sstat 22.05 may not find a dynamic node's address.
        missing |= set(some) - set(re.findall(r"(\d+)\.batch", done.output))
    return missing
