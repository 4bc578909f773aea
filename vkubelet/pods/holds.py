"""A pod that could start nothing waits here, and not in Slurm, where it would hold a node."""

import time

from sluice.core import clock
from sluice.core.resources.kinds import Json
from slurm_bridge.runner import shapes
from slurm_bridge.runner.lifecycle import policies
from vkubelet.pods.reports import Container, Detail, Event, Report


def report(pod: Json, workload: shapes.Workload) -> Report | None:
    """What a runner would report, or None if the pod can be submitted."""
    found = Report(started_at=pod["status"].get("startTime") or clock.now())
    for name, volume in workload["volumes"].items():
        if "error" in volume:
            message = f'MountVolume.SetUp failed for volume "{name}" : {volume["error"]}'
            found.events.append(Event(reason="FailedMount", message=message[:1000], warning=True))
    if not found.events:
        found.prepared = True
        for container in _first_to_start(workload["containers"]):
            if container["error"] is None:
                return None
            reason, text = container["error"]
            name, message = container["name"], text[:1000]
            waiting = Detail(reason=reason, message=message)
            found.containers[name] = Container(state={"waiting": waiting})
            found.events.append(
                Event(container=name, reason="Failed", message=message, warning=True)
            )
    if seconds_left(pod, found) <= 0:
        found.outcome, (found.reason, found.message) = "Failed", policies.DEADLINE_EXCEEDED
    return found


def seconds_left(pod: Json, held: Report) -> float:
    limit: float = pod["spec"].get("activeDeadlineSeconds", float("inf"))
    return clock.parse_time(held.started_at or clock.now()) + limit - time.time()


def _first_to_start(containers: list[shapes.Container]) -> list[shapes.Container]:
    if containers[0]["role"] != "main":
        return containers[:1]
    return [container for container in containers if container["role"] == "main"]
