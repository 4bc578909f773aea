"""Works out a pod's status from its job and its runner's report. Nothing here guesses success."""

from typing import Annotated, Literal

import pydantic
from pydantic import Field

from sluice import names
from sluice.resources import base
from sluice.resources.kinds import Json
from slurm_bridge.v1 import bridge_pb2 as pb
from vkubelet.conditions import condition

ENDED_PHASES = ("Succeeded", "Failed")
# Why a job ended before its containers did: the pod's reason, and what happened.
_ENDINGS = {
    "CANCELLED": ("Cancelled", "was cancelled"),
    "TIMEOUT": ("DeadlineExceeded", "reached its partition's time limit"),
    "DEADLINE": ("DeadlineExceeded", "missed its deadline"),
    "OUT_OF_MEMORY": ("OOMKilled", "ran out of memory; raise the pod's memory"),
    "NODE_FAIL": ("NodeFailure", "lost its node"),
    "BOOT_FAIL": ("NodeFailure", "got a node that did not boot"),
    "PREEMPTED": ("Preempted", "was preempted"),
    "GONE": ("JobLost", "is no longer listed by Slurm, and left no outcome"),
}
_RUNNER_FAILED = (
    "RunnerFailed",
    "ended without a report; check that the node has python3 and can reach the spool",
)
_UNKNOWN_END = {
    "exitCode": 137,
    "reason": "ContainerStatusUnknown",
    "message": "The job ended before the container's exit was recorded.",
}

Count = Annotated[int, Field(ge=0, lt=2**31)]


class _Detail(base.Model):
    reason: Annotated[str, Field(max_length=100)] | None = None
    message: Annotated[str, Field(max_length=4096)] | None = None
    exit_code: Count | None = None
    started_at: base.Time | None = None
    finished_at: base.Time | None = None


_State = Annotated[dict[Literal["waiting", "running", "terminated"], _Detail], Field(max_length=1)]


class _Container(base.Model):
    state: _State
    last_state: _State
    restart_count: Count


class Report(base.Model):
    """The runner's report. Its account can write anything here, so it is checked."""

    version: Literal[1] = 1
    node: Annotated[str, Field(max_length=253)] = ""
    outcome: Literal["Succeeded", "Failed", "Stopped"] | None = None
    containers: dict[str, _Container] = Field(default_factory=dict)

    @classmethod
    def of(cls, record: pb.Pod) -> "Report":
        try:
            return cls.model_validate_json(record.report or b"{}")
        except pydantic.ValidationError:
            return cls()


def compute(pod: Json, record: pb.Pod) -> Json:
    spec, job, report = pod["spec"], record.job, Report.of(record)
    over = job.ended or report.outcome in ENDED_PHASES
    idle = "PodInitializing" if spec.get("initContainers") else "ContainerCreating"
    inits = [_container(c, report, idle, over) for c in spec.get("initContainers", [])]
    for item in inits:
        item["ready"] = _exit_code(item) == 0
    initialized = all(item["ready"] for item in inits)
    mains = [_container(c, report, idle, over) for c in spec["containers"]]
    phase, reason, message = _phase(job, report, mains)
    ready = phase == "Running" and all(item["ready"] for item in mains)
    unready = "" if ready else "PodCompleted" if phase == "Succeeded" else "ContainersNotReady"
    return {
        "phase": phase,
        "reason": reason,
        "message": message,
        "initContainerStatuses": inits,
        "containerStatuses": mains,
        "conditions": [
            condition(
                "Initialized", initialized, "" if initialized else "ContainersNotInitialized"
            ),
            condition("ContainersReady", ready, unready),
            condition("Ready", ready, unready),
            condition(names.SUBMITTED_CONDITION, True, "", _whereabouts(record, report)),
        ],
    }


def refusal(reason: str, message: str) -> Json:
    conditions = [condition(type_, False, "PodFailed") for type_ in ("ContainersReady", "Ready")]
    return {"phase": "Failed", "reason": reason, "message": message, "conditions": conditions}


def waiting(reason: str, message: str) -> Json:
    """For a pod that has no job."""
    return {"conditions": [condition(names.SUBMITTED_CONDITION, False, reason, message)]}


def was_submitted(pod: Json) -> bool:
    conditions = pod["status"].get("conditions", [])
    return any((c["type"], c["status"]) == (names.SUBMITTED_CONDITION, "True") for c in conditions)


def _phase(job: pb.Job, report: Report, mains: list[Json]) -> tuple[str, str, str]:
    if report.outcome in ENDED_PHASES:
        stuck = (item["state"].get("waiting", {}) for item in _all(report))
        cause: Json = next((state for state in stuck if state.get("message")), {})
        return str(report.outcome), cause.get("reason", ""), cause.get("message", "")
    if job.ended:
        reason, what = _ENDINGS.get(job.state, _RUNNER_FAILED)
        output = f" Its output ends: {job.output}" if job.output else ""
        return "Failed", reason, f"Slurm job {job.id} {what}.{output}"
    if all("waiting" not in item["state"] or item["lastState"] for item in mains):
        return "Running", "", ""
    queued = job.state == "PENDING" and not report.containers and job.reason not in ("", "None")
    return "Pending", "", f"Slurm job {job.id} is queued: {job.reason}." if queued else ""


def _all(report: Report) -> list[Json]:
    return [item.to_json() for item in report.containers.values()]


def _container(spec: Json, report: Report, idle: str, over: bool) -> Json:
    reported = report.containers.get(spec["name"])
    blank = {"state": {"waiting": {"reason": idle}}, "lastState": {}, "restartCount": 0}
    status: Json = reported.to_json() if reported else blank
    if over and "running" in status["state"]:
        status["state"] = {"terminated": {**status["state"]["running"], **_UNKNOWN_END}}
    running = "running" in status["state"]
    identity = {"name": spec["name"], "image": spec["image"], "imageID": ""}
    return {**identity, **status, "ready": running, "started": running}


def _exit_code(status: Json) -> int | None:
    code: int | None = status["state"].get("terminated", {}).get("exitCode")
    return code


def _whereabouts(record: pb.Pod, report: Report) -> str:
    node = record.job.node or report.node
    return f"Slurm job {record.job.id} of account {record.account}" + (
        f" on {node}." if node else "."
    )
