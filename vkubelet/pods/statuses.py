"""Works out a pod's status from its job and its runner's report. Nothing here guesses success."""

from sluice.core import clock, names
from sluice.core.resources import bodies
from sluice.core.resources.kinds import Json
from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.runner import formats
from vkubelet.nodes.conditions import condition
from vkubelet.pods import container_statuses, endings, requeueing
from vkubelet.pods.reports import Report

ENDED_PHASES = ("Succeeded", "Failed")
_DISRUPTIONS = (formats.GANG_FAILED, formats.TIME_LIMIT)


def compute(pod: Json, record: pb.Pod, report: Report, own_address: str = "") -> Json:
    job = record.job
    report = requeueing.settle(job, report)
    ending = endings.of(job) if job.ended and report.outcome not in ENDED_PHASES else None
    if ending:
        verdict = {"outcome": "Failed", "reason": ending.reason, "message": ending.message(job)}
        report = report.model_copy(update=verdict)
    disrupted = ending.disruption if ending else report.reason in _DISRUPTIONS
    if report.reason == formats.TIME_LIMIT:
        report = report.model_copy(update={"reason": "DeadlineExceeded"})
    status = without_job(pod, report, queued(record), killed=bool(ending and ending.killed))
    status["conditions"].append(
        condition(names.SUBMITTED_CONDITION, True, "", _whereabouts(record))
    )
    if disrupted:
        status["conditions"].append(
            condition("DisruptionTarget", True, report.reason, report.message)
        )
    addresses = {"podIP": _address(pod, job, report, own_address), "hostIP": job.address}
    for field, address in addresses.items():
        status |= {field: address, f"{field}s": [{"ip": address}]} if address else {}
    return status


def without_job(pod: Json, report: Report, queued: str = "", *, killed: bool = False) -> Json:
    over = report.outcome in ENDED_PHASES
    found = container_statuses.compute(pod, report, queued, over=over, killed=killed)
    running = all(map(container_statuses.has_run, found["containerStatuses"]))
    phase = str(report.outcome) if over else "Running" if running else "Pending"
    sandbox = condition("PodReadyToStartContainers", report.prepared and not over, "")
    return {
        "phase": phase,
        "reason": report.reason if over else "",
        "message": report.message if over else queued,
        **({"startTime": report.started_at} if report.started_at else {}),
        **found,
        "conditions": [sandbox, _initialized(pod, found, phase), *_readiness(pod, found, phase)],
    }


def refusal(reason: str, message: str) -> Json:
    conditions = [condition(type_, False, "PodFailed") for type_ in ("ContainersReady", "Ready")]
    return {"phase": "Failed", "reason": reason, "message": message, "conditions": conditions}


def pulled() -> Json:
    """For a pod that was only to have its images pulled."""
    return {"phase": "Succeeded", "reason": "Pulled", "message": "", "conditions": []}


def waiting(reason: str, message: str) -> Json:
    """For a pod that has no job."""
    return {"conditions": [condition(names.SUBMITTED_CONDITION, False, reason, message)]}


def was_submitted(pod: Json) -> bool:
    return bodies.is_true(pod, names.SUBMITTED_CONDITION)


def goes_on(pod: Json, now: Json | None) -> bool:
    """Whether what now has the pod's name is that pod, and has not ended."""
    if now is None or now["metadata"]["uid"] != pod["metadata"]["uid"]:
        return False
    return now["status"]["phase"] not in ENDED_PHASES


def readiness_inputs(pod: Json) -> list[str | None]:
    """The conditions that others write. The node controller clears Ready while we are away."""
    gates = [gate["conditionType"] for gate in pod["spec"].get("readinessGates", [])]
    return [bodies.condition(pod, type_).get("status") for type_ in ("Ready", *gates)]


def _address(pod: Json, job: pb.Job, report: Report, own: str) -> str:
    """Its node may turn out to allow none of its own, but only until it has started."""
    state = report.network
    if state is None or state.own or (own and pod["status"].get("phase") == "Running"):
        return own
    return job.address if state.addressed else ""


def _initialized(pod: Json, found: dict[str, list[Json]], phase: str) -> Json:
    if left := container_statuses.incomplete(pod, found):
        message = f"containers with incomplete status: [{' '.join(left)}]"
        return condition("Initialized", False, "ContainersNotInitialized", message)
    return condition("Initialized", True, "PodCompleted" if phase == "Succeeded" else "")


def _readiness(pod: Json, found: dict[str, list[Json]], phase: str) -> list[Json]:
    reason = message = ""
    if phase in ENDED_PHASES:
        reason = "PodCompleted" if phase == "Succeeded" else "PodFailed"
    elif left := container_statuses.unready(pod, found):
        reason = "ContainersNotReady"
        message = f"containers with unready status: [{' '.join(left)}]"
    containers = condition("ContainersReady", not reason, reason, message)
    if not reason and (closed := _closed_gates(pod)):
        reason, message = "ReadinessGatesNotReady", ", ".join(closed)
    return [containers, condition("Ready", not reason, reason, message)]


def _closed_gates(pod: Json) -> list[str]:
    closed = []
    for name in (gate["conditionType"] for gate in pod["spec"].get("readinessGates", [])):
        present = bodies.condition(pod, name).get("status")
        if present is None:
            closed.append(f'corresponding condition of pod readiness gate "{name}" does not exist.')
        elif present != "True":
            closed.append(f'the status of pod readiness gate "{name}" is not "True", but {present}')
    return closed


def queued(record: pb.Pod) -> str:
    job = record.job
    if record.report:
        return ""
    if job.state == "UNRUN":
        return f"Slurm job {job.id} never ran ({job.reason}). Sluice is about to submit another."
    if job.state != "PENDING" or job.reason in ("", "None"):
        return ""
    # To the minute, as Slurm's estimate shifts a little at each pass.
    start = clock.format_time(job.starts_at - job.starts_at % 60)
    estimate = f" Slurm expects it to start at {start}." if job.starts_at else ""
    return f"Slurm job {job.id} is queued: {job.reason}.{estimate}"


def _whereabouts(record: pb.Pod) -> str:
    node = f" on {record.job.node}" if record.job.node else ""
    return f"Slurm job {record.job.id} of account {record.account}{node}."
