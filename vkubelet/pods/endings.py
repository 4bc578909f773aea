"""Why a job ended before its containers did."""

from typing import NamedTuple

from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.runner import formats


class Ending(NamedTuple):
    reason: str
    what: str
    # The pod was not at fault, so a Job's podFailurePolicy may choose not to count it.
    disruption: bool = False
    # Slurm sent TERM, and after its KillWait killed whatever still ran.
    killed: bool = False

    def message(self, job: pb.Job) -> str:
        output = f" Its output ends: {job.output}" if job.output else ""
        return f"Slurm job {job.id} {self.what}.{output}"


_BY_STATE = {
    "CANCELLED": Ending("Cancelled", "was cancelled", killed=True),
    "TIMEOUT": Ending("DeadlineExceeded", "reached its time limit", True, killed=True),
    "DEADLINE": Ending("DeadlineExceeded", "missed its deadline", killed=True),
    "OUT_OF_MEMORY": Ending("OOMKilled", "ran out of memory; raise the pod's memory"),
    "NODE_FAIL": Ending("NodeFailure", "lost its node", True),
    "BOOT_FAIL": Ending("NodeFailure", "got a node that did not boot", True),
    "PREEMPTED": Ending("Preempted", "was preempted", True, killed=True),
    "REQUEUED": Ending(
        "Requeued", "was requeued, and a pod cannot move to another node", True, killed=True
    ),
    "EVICTED": Ending(
        "Evicted", "was still running at its node's drain deadline", True, killed=True
    ),
    "LAUNCH_FAILED": Ending(
        "LaunchFailed", "could not be launched by its node; see slurmd's log there", True
    ),
    "PURGED": Ending(
        "SpoolPurged",
        "left no outcome, and files of the pod have vanished from its spool, as when a site purges "
        "old files. Make the pod again, and set spec.pods.spoolDir to a folder that is not purged",
        True,
    ),
    "GONE": Ending("JobLost", "is no longer listed by Slurm, and left no outcome", True),
}
_RUNNER_FAILED = Ending(
    "RunnerFailed",
    "ended without a report; check that the node is up, has python3 and can reach the spool",
)
_RANK_LOST = Ending(formats.GANG_FAILED, "was ended by srun, as one of its ranks was lost")
_UNSTARTED_SCRIPT = Ending(
    "RunnerFailed",
    "ended without a report; see its output file. If there is none, Slurm could not open it, or "
    "the input file: the account must be able to write to the script's folder on every node",
)


def of(job: pb.Job) -> Ending:
    if job.script:
        return _BY_STATE.get(job.state, _UNSTARTED_SCRIPT)
    return _BY_STATE.get(job.state, _RANK_LOST if job.gang else _RUNNER_FAILED)
