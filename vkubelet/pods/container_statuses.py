"""The status of each of a pod's containers, as a kubelet would give it."""

from sluice.core.resources.kinds import Json
from vkubelet.pods.reports import Report

_UNKNOWN_END = {
    "exitCode": 137,
    "reason": "ContainerStatusUnknown",
    "message": "The container could not be located when the pod was terminated",
}
_KILLED = {
    "exitCode": 137,
    "reason": "Error",
    "message": "The container had not stopped after Slurm's KillWait, so Slurm killed it",
}
_FIELDS = {
    "initContainers": "initContainerStatuses",
    "containers": "containerStatuses",
    "ephemeralContainers": "ephemeralContainerStatuses",
}


def compute(
    pod: Json, report: Report, queued: str, *, over: bool, killed: bool = False
) -> dict[str, list[Json]]:
    spec = pod["spec"]
    idle = {"reason": "PodInitializing" if spec.get("initContainers") else "ContainerCreating"}
    waiting = {"reason": "Queued", "message": queued} if queued else idle
    found = {
        field: [_status(pod, container, report, waiting) for container in spec.get(group, [])]
        for group, field in _FIELDS.items()
    }
    for status in found["ephemeralContainerStatuses"]:
        status["started"] = False
    if over:
        begun = not incomplete(pod, found)
        # The runner was there to ask these to stop, and would have reported an exit.
        asked = {event.container for event in report.events if killed and event.reason == "Killing"}
        for field, statuses in found.items():
            for status in statuses:
                due = field == "containerStatuses" and begun
                outlasted = status["name"] in asked and "running" in status["state"]
                if due or has_run(status):
                    _end(status, _KILLED if outlasted else _UNKNOWN_END)
    return found


def declared(pod_status: Json) -> list[Json]:
    """Those of the containers that the pod was created with."""
    return [*pod_status.get("initContainerStatuses", []), *pod_status.get("containerStatuses", [])]


def has_run(status: Json) -> bool:
    return "waiting" not in status["state"] or bool(status["lastState"])


def incomplete(pod: Json, found: dict[str, list[Json]]) -> list[str]:
    """The init containers that the others still wait for."""
    if any(map(has_run, found["containerStatuses"])):
        return []
    pairs = zip(pod["spec"].get("initContainers", []), found["initContainerStatuses"], strict=True)
    return [s["name"] for c, s in pairs if not s["started" if _is_sidecar(c) else "ready"]]


def unready(pod: Json, found: dict[str, list[Json]]) -> list[str]:
    pairs = zip(pod["spec"].get("initContainers", []), found["initContainerStatuses"], strict=True)
    sidecars = [status for container, status in pairs if _is_sidecar(container)]
    return [item["name"] for item in (*sidecars, *found["containerStatuses"]) if not item["ready"]]


def _is_sidecar(container: Json) -> bool:
    return container.get("restartPolicy") == "Always"


def _status(pod: Json, container: Json, report: Report, waiting: Json) -> Json:
    name = container["name"]
    blank = {"state": {"waiting": waiting}, "lastState": {}, "restartCount": 0, "imageID": ""}
    # What has been published stands where a report is lost: the API server takes no step back.
    published = (item for field in _FIELDS.values() for item in pod["status"].get(field, []))
    blank = next((item for item in published if item["name"] == name and has_run(item)), blank)
    reported = report.containers[name].to_json() if name in report.containers else blank
    status = {
        "name": name,
        "image": container["image"],
        "ready": False,
        "started": False,
        **reported,
    }
    if has_run(status):
        status["containerID"] = (
            f"apptainer://{pod['metadata']['uid']}-{name}-{status['restartCount']}"
        )
    return status


def _end(status: Json, ending: Json) -> None:
    if "terminated" not in status["state"]:
        status["state"] = {"terminated": status["state"].get("running", {}) | ending}
        status["ready"] = status["started"] = False
