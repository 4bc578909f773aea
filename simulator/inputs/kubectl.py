"""The pods of `kubectl get pods -o json` or `-o yaml`, from one snapshot or several."""

import collections
import dataclasses
import json
import math
import pathlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from simulator import model, placements
from simulator.inputs import collecting, streams, text
from simulator.inputs.text import InputError
from simulator.model import Workload
from sluice.core import clock, names
from sluice.core.resources import scheduling
from sluice.core.resources.kinds import Json

COMMAND = "kubectl get {} -o json"
# For a pod that will end, at a time that nothing tells.
_ASSUMED_SECONDS = 3600


@dataclasses.dataclass
class _Snapshot:
    pods: dict[str, "_Pod"] = dataclasses.field(default_factory=dict)
    namespaces: set[str] = dataclasses.field(default_factory=set)
    time: float = 0
    """kubectl does not say when it ran, so this is the latest time that its pods mention."""


@dataclasses.dataclass(frozen=True)
class _Pod:
    name: str
    namespace: str
    created: float
    scheduled: float
    ended: float
    """Times are NaN where the pod has none."""
    latest: float
    lifetime: float | None
    """How long it lasts if it is not seen to end. None if it ends at a time unknown."""
    left_out: str
    columns: dict[str, Any]


def recognises(item: object) -> bool:
    return isinstance(item, dict) and "metadata" in item


def refuse_table(path: pathlib.Path, beginning: str) -> None:
    headings = set(next(iter(beginning.strip().splitlines()), "").split())
    for what, own in (("pods -A", "RESTARTS"), ("nodes", "ROLES"), ("pods -A", "CPU(cores)")):
        if {"NAME", own} <= headings:
            problem = "this is kubectl's table, which lacks what pods request and nodes hold."
            raise InputError(path, None, None, f"{problem} Use `{COMMAND.format(what)}`.")


def read(paths: Sequence[pathlib.Path], since: float | None = None) -> Workload:
    """A pod that was there before `since`, when the other traces begin, arrives then."""
    snapshots = sorted((s for path in paths for s in _snapshots(path)), key=lambda s: s.time)
    source = ", ".join(map(str, paths))
    skipped, doubts = collections.Counter[str](), collections.Counter[str]()
    earliest = min((s.time for s in snapshots if s.time), default=0)
    if since is not None and snapshots and snapshots[-1].time < since:
        since = None
    rows = []
    for pod, last, gone in _lives(snapshots):
        created = earliest if math.isnan(pod.created) else pod.created
        start = created if math.isnan(pod.scheduled) else max(pod.scheduled, created)
        end, doubt = _end(pod, start, last, gone)
        wait = pod.scheduled - pod.created
        unstarted = not math.isnan(pod.ended) and end <= start and math.isnan(wait)
        if why := pod.left_out or "never started" * unstarted:
            skipped[why] += 1
            continue
        if since is not None and created < since:
            if end <= since:
                skipped["ended before the other traces begin"] += 1
                continue
            created, start, wait = since, max(start, since), math.nan
        doubts[doubt] += 1
        times = {"submit": created, "run": max(end - start, 1), "recorded_wait": max(wait, 0)}
        rows.append({"names": pod.name} | times | pod.columns)
    if not rows:
        raise collecting.no_jobs(source, skipped)
    columns: dict[str, Any] = {field: [row[field] for row in rows] for field in rows[0]}
    notes = [f"{count:,} pods {doubt}." for doubt, count in doubts.items() if doubt]
    notes.append(
        "kubectl shows only the pods that exist at one moment, so those that were deleted before "
        "or between its snapshots are missing."
    )
    return collecting.workload(
        source,
        np.array(columns.pop("submit")),
        np.array(columns.pop("run")),
        names=np.array(columns.pop("names"), object),
        skipped=skipped,
        notes=notes,
        **columns,
    )


def placement(spec: Json) -> str:
    """What of a pod's spec decides which nodes it may use and likes, as JOB has it."""
    affinity = (spec.get("affinity") or {}).get("nodeAffinity")
    # Every pod is given two tolerations for nodes that fail, which no placement turns on.
    tolerations = [
        {field: value for field, value in each.items() if field != "tolerationSeconds"}
        for each in spec.get("tolerations") or ()
        if each.get("key") not in ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
    ]
    parts = {"nodeSelector": spec.get("nodeSelector"), "tolerations": tolerations}
    parts["affinity"] = affinity and {"nodeAffinity": affinity}
    stated = {name: part for name, part in parts.items() if part}
    return json.dumps(stated, sort_keys=True) if stated else ""


def _lives(snapshots: Sequence[_Snapshot]) -> Iterator[tuple[_Pod, float, float | None]]:
    """Each pod as it was last seen, when that was, and when it was first missed."""
    last = {uid: at for at, snapshot in enumerate(snapshots) for uid in snapshot.pods}
    for uid, at in last.items():
        pod = snapshots[at].pods[uid]
        # A snapshot of one namespace says nothing of the others.
        later = (snapshots[index] for index in range(at + 1, len(snapshots)))
        covering = (s for s in later if pod.namespace in s.namespaces or len(s.namespaces) > 1)
        yield pod, snapshots[at].time, next((s.time for s in covering), None)


def _end(pod: _Pod, start: float, last: float, gone: float | None) -> tuple[float, str]:
    """When a pod ends, and what had to be assumed for that."""
    if not math.isnan(pod.ended):
        return pod.ended, ""
    if gone is not None:
        return (max(last, start) + gone) / 2, "went between two snapshots, and end halfway"
    if pod.lifetime is None:
        doubt = "had not ended, and last as long as they had by then, or at least an hour"
        return max(last, start + _ASSUMED_SECONDS), doubt
    return start + pod.lifetime, ""


def _snapshots(path: pathlib.Path) -> list[_Snapshot]:
    found: dict[int, _Snapshot] = collections.defaultdict(_Snapshot)
    others, count = set(), 0
    for item in streams.items(path):
        with streams.expecting("pod as kubectl", path, item):
            if text.plain(kind := str(item.fields.get("kind", "Pod"))) != "pod":
                others.add(kind)
                continue
            pod = _pod(item.fields)
            uid = item.fields["metadata"].get("uid") or f"{pod.name} {pod.created}"
        if (count := count + 1) > model.MAX_JOBS:
            raise InputError(path, item.line, None, f"the limit is {model.MAX_JOBS:,} pods.")
        snapshot = found[item.dump]
        snapshot.pods[str(uid)], snapshot.time = pod, max(snapshot.time, pod.latest)
        snapshot.namespaces.add(pod.namespace)
    if others and not found:
        hint = "Pass it to --nodes." if "Node" in others else f"Use `{COMMAND.format('pods -A')}`."
        problem = f"it has no pods, but objects of kind {text.quote(min(others))}."
        raise InputError(path, None, None, f"{problem} {hint}")
    return list(found.values())


def _pod(pod: Json) -> _Pod:
    metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status") or {}
    conditions = status.get("conditions") or ()
    bound = [c for c in conditions if c["type"] == "PodScheduled" and c["status"] == "True"]
    scheduled = _time((bound and bound[0].get("lastTransitionTime")) or status.get("startTime"))
    containers = [c for key in ("initC", "c") for c in status.get(f"{key}ontainerStatuses") or ()]
    states = [state or {} for each in containers for state in (each.get("state") or {}).values()]
    changes = [_time(each.get("lastTransitionTime")) for each in conditions]
    ends = [_time(state.get("finishedAt")) for state in states]
    created = _time(metadata.get("creationTimestamp"))
    latest = _latest(
        created, scheduled, *changes, *ends, *(_time(s.get("startedAt")) for s in states)
    )
    ended = _time(metadata.get("deletionTimestamp"))
    if status.get("phase") in ("Succeeded", "Failed"):
        ended = _latest(*ends) or latest
    owners = {owner["kind"] for owner in metadata.get("ownerReferences") or ()}
    endless = spec.get("restartPolicy", "Always") == "Always"
    left_out = ""
    if owners & {"DaemonSet", "Node"}:
        left_out = "part of a node, as a DaemonSet's pods are"
    elif spec.get("runtimeClassName") == names.RUNTIME_CLASS or names.MIRROR_LABEL in (
        metadata.get("labels") or ()
    ):
        left_out = "run by Slurm, and so recorded by sacct"
    needs, namespace = scheduling.requests(spec), metadata.get("namespace") or "default"
    columns = needs | {"cpu": 1000 * needs["cpu"], "account": namespace}
    # A spec that cannot be judged must be refused here, where its line is known.
    placements.check(wishes := placement(spec))
    columns |= {"placement": wishes, "priority": int(spec.get("priority") or 0)}
    columns["preempts"] = spec.get("preemptionPolicy") != "Never"
    deadline = float(spec.get("activeDeadlineSeconds") or math.inf)
    lifetime = deadline if endless else None
    name = f"{namespace}/{metadata['name']}"
    return _Pod(name, namespace, created, scheduled, ended, latest, lifetime, left_out, columns)


def _time(stamp: str | None) -> float:
    """The kubelet gives the year 1970 for a container whose end it has missed."""
    return (clock.parse_time(stamp) or math.nan) if stamp else math.nan


def _latest(*times: float) -> float:
    return max((time for time in times if time > 0), default=0)
