"""Gives Slurm the last word on a script, as it may run the job again after the script has ended."""

from slurm_bridge.protocol import bridge_pb2 as pb
from vkubelet.pods.reports import Container, Detail, Report

_OUTCOMES = {"COMPLETED": "Succeeded", "FAILED": "Failed"}
_KILLED = Detail(exit_code=137, reason="Error")


def settle(job: pb.Job, report: Report) -> Report:
    if not job.script:
        return report
    if job.requeued or not job.ended:
        containers = {name: _not_final(job, item) for name, item in report.containers.items()}
        return report.model_copy(update={"outcome": None, "containers": containers})
    if not report.outcome or job.state == "GONE":
        return report
    return report.model_copy(update={"outcome": _OUTCOMES.get(job.state, "Stopped")})


def _not_final(job: pb.Job, container: Container) -> Container:
    """The API server lets no container come back from an exit."""
    ending = container.state.get("terminated")
    if job.requeued:
        why = Detail(
            reason="Requeued", message=f"Slurm job {job.id} is queued again: {job.reason}."
        )
        change = {"state": {"waiting": why}, "last_state": {"terminated": ending or _KILLED}}
    elif ending:
        change = {"state": {"running": Detail(started_at=ending.started_at)}}
    else:
        return container
    return container.model_copy(update={**change, "ready": False})
