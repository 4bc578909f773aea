"""A pod that could start nothing, or lacks an image, waits here. In Slurm it would hold a node."""

import time
from collections.abc import Sequence

from sluice.core import clock
from sluice.core.resources.kinds import Json
from slurm_bridge.runner import shapes
from slurm_bridge.runner.lifecycle import policies
from vkubelet.pods import pulls
from vkubelet.pods.reports import Container, Detail, Event, Report


def report(pod: Json, workload: shapes.Workload, images: Sequence[Event] = ()) -> Report | None:
    """What a runner would report, or None if the pod can be submitted."""
    found = Report(started_at=pod["status"].get("startTime") or clock.now())
    for name, volume in workload["volumes"].items():
        if "error" in volume:
            message = f'MountVolume.SetUp failed for volume "{name}" : {volume["error"]}'
            found.events.append(Event(reason="FailedMount", message=message[:1000], warning=True))
    found.prepared = not found.events
    errors = {x["name"]: x["error"] for x in _first_to_start(workload["containers"])}
    awaited = [event for event in images if event.reason != pulls.LEFT_TO_POD]
    if found.prepared and not awaited and not all(errors.values()):
        return None
    pulling = [event for event in awaited if event.reason == pulls.PULLING]
    errors |= {x.container: (x.reason, x.message) for x in awaited if x not in pulling}
    for name, error in errors.items() if found.prepared else ():
        if error:
            reason, message = error[0], error[1][:1000]
            waiting = Detail(reason=reason, message=message)
            found.containers[name] = Container(state={"waiting": waiting})
            told = "BackOff" if reason == "ImagePullBackOff" else "Failed"
            found.events.append(Event(container=name, reason=told, message=message, warning=True))
    found.events += pulling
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
