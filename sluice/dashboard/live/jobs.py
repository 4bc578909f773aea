"""A row for each pod, and for each of Slurm's own jobs that a pod mirrors."""

import collections
import re
from collections.abc import Iterable

from sluice.core import names
from sluice.core.resources import scheduling
from sluice.core.resources.kinds import Json, Key
from sluice.moves import evicting

SLURM, KUBERNETES = "Slurm", "Kubernetes"
WAITING, RUNNING = "Waiting", "Running"
MAX_TEXT = 500
_LISTED_REASONS = 3
# In the messages that the virtual kubelet writes.
_QUEUED = re.compile(r"(?:is queued: |is PENDING \()(\w+)")
_SUBMITTED = re.compile(r"of account (\S+?)(?: on (\S+))?\.$")


def row(pod: Json, cluster: str = "") -> Json:
    """`cluster` is the Cluster that it is in, unless that is the management cluster."""
    metadata, spec, status, key = pod["metadata"], pod["spec"], pod.get("status", {}), Key.of(pod)
    notes, phase = metadata.get("annotations", {}), status.get("phase", "Pending")
    on_slurm = spec.get("runtimeClassName") == names.RUNTIME_CLASS
    mirrored = names.MIRROR_LABEL in metadata.get("labels", {}) and not on_slurm
    conditions = {item.get("type"): item for item in status.get("conditions", [])}
    reason, why = _cause(status, conditions)
    asked = scheduling.requests(spec)
    found = {
        "id": "/".join(filter(None, (cluster, *key))),
        "cluster": cluster,
        "namespace": key.namespace,
        "pod": key.name,
        "side": SLURM if on_slurm or mirrored else KUBERNETES,
        "state": WAITING if phase == "Pending" else phase,
        "leaving": "deletionTimestamp" in metadata,
        "reason": reason,
        "why": why,
        "node": spec.get("nodeName"),
        "resident": evicting.stays(metadata),
        "created": metadata.get("creationTimestamp"),
        "cpu": asked["cpu"],
        "memory": round(asked["memory"]),
        "gpus": asked["gpus"],
        "job": notes.get(names.JOB_ID_ANNOTATION) if on_slurm or mirrored else None,
    }
    if mirrored:
        for field, note in (("name", "name"), ("user", "user"), ("where", "nodes")):
            found[field] = notes.get(names.MIRROR_ANNOTATION_PREFIX + note)
    else:
        declared = (*spec["containers"], *spec.get("initContainers", []))
        found["containers"] = [container["name"] for container in declared]
        submitted = conditions.get(names.SUBMITTED_CONDITION, {}).get("message", "")
        place = _SUBMITTED.search(submitted[:MAX_TEXT])
        found["user"], found["where"] = place.groups() if place else (None, None)
    if found["side"] == KUBERNETES:
        found["where"] = found["node"]
    return {k: v[:MAX_TEXT] if isinstance(v, str) else v for k, v in found.items() if v}


def queues(jobs: Iterable[Json]) -> list[Json]:
    sides: dict[str, dict[str, list[Json]]] = {
        side: collections.defaultdict(list) for side in (SLURM, KUBERNETES)
    }
    for job in jobs:
        sides[job["side"]][job["state"]].append(job)
    return [_queue(side, states[WAITING], len(states[RUNNING])) for side, states in sides.items()]


def _queue(side: str, waiting: list[Json], running: int) -> Json:
    reasons = collections.Counter(job.get("reason", "Starting") for job in waiting)
    return {
        "id": side,
        "waiting": len(waiting),
        "running": running,
        "oldest": min((job["created"] for job in waiting if "created" in job), default=None),
        "reasons": reasons.most_common(_LISTED_REASONS),
    }


def _cause(status: Json, conditions: Json) -> tuple[str, str]:
    """Why it waits or has failed: one word, and a sentence."""
    message, phase = status.get("message", ""), status.get("phase", "Pending")
    states = [
        item.get("state", {})
        for field in ("initContainerStatuses", "containerStatuses")
        for item in status.get(field, [])
    ]
    if phase == "Failed":
        ends = (state["terminated"] for state in states if "terminated" in state)
        end: Json = next((item for item in ends if item.get("exitCode")), {})
        code = f"It exited with {end['exitCode']}." if end else ""
        return status.get("reason") or end.get("reason", ""), message or code
    if phase == "Pending":
        for type_ in ("PodScheduled", names.SUBMITTED_CONDITION):
            if (unmet := conditions.get(type_, {})).get("status") == "False":
                return unmet.get("reason", ""), unmet.get("message", "")
        if queued := _QUEUED.search(message):
            return queued[1], message
    held: Json = next((state["waiting"] for state in states if "waiting" in state), {})
    if held or phase != "Pending":
        return held.get("reason", ""), held.get("message", "")
    if conditions or message:
        return "Starting", message
    return "Unscheduled", "No scheduler has looked at it yet."
