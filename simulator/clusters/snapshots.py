"""The live pool's hosts and work, as the tables that the simulator reads."""

import asyncio
import math
import statistics
import time
from typing import Any

import numpy as np

from simulator.inputs import pools
from simulator.model import Side
from simulator.outputs import tables
from sluice.core import clock, names
from sluice.core.errors import SluiceError
from sluice.core.kube.client import Client, NotFound
from sluice.core.kube.credentials import Credentials
from sluice.core.resources import kinds, scheduling
from sluice.core.resources.bootstrap import SlurmConfig
from sluice.core.resources.hosts import Host
from sluice.core.resources.kinds import Json, Key, Kind

Fields = dict[str, Any]
# For a job with no time limit in sight. Pods of Deployments and the like never end.
_ASSUMED_SECONDS = 3600
_ENDLESS_OWNERS = {"ReplicaSet", "StatefulSet", "DaemonSet", "ReplicationController", "Node"}
_PROFILE = {"idle_watts": "idleWatts", "busy_watts": "fullWatts", "price": "price", "gpus": "gpus"}


def take(credentials: Credentials, namespace: str) -> dict[str, tables.Table]:
    async def read() -> list[list[Json]]:
        async with Client(credentials) as api:
            own = [await _items(api, kind, namespace) for kind in (Host.KIND, kinds.MACHINE)]
            return [*own, await _items(api, kinds.NODE), await _items(api, kinds.POD)]

    hosts, machines, nodes, pods = asyncio.run(read())
    pool = node_rows(hosts, machines, nodes)
    if not pool:
        raise SluiceError(
            f"There are no real Nodes, and no checked Hosts in namespace {namespace}."
        )
    jobs = job_rows(pods, {row["name"] for row in pool}, time.time())
    empty = {name: np.zeros(0) for name in ("submit", "duration", "cpu")}
    return {"nodes": tables.of_rows(pool), "jobs": tables.of_rows(jobs) or empty}


async def _items(api: Client, kind: Kind, namespace: str = "") -> list[Json]:
    try:
        return await api.items(kind, namespace)
    except NotFound:  # A cluster without Sluice still has Nodes and pods.
        return []


def is_real(node: Json) -> bool:
    labels = node["metadata"].get("labels", {})
    return not labels.keys() & {names.NODE_ROLE_LABEL, names.SIMULATION_LABEL}


def node_rows(hosts: list[Json], machines: list[Json], nodes: list[Json]) -> list[Fields]:
    """Workers and free Hosts, and the real Nodes that take ordinary pods."""
    rows: dict[str, Fields] = {
        Key.of(node).name: pools.node_fields(node) | {"side": str(Side.KUBERNETES)}
        for node in nodes
        if is_real(node) and _takes_pods(node)
    }
    holders = {machine["spec"]["infrastructureRef"]["name"]: machine for machine in machines}
    speeds = {}
    for host in map(Host.model_validate, hosts):
        facts, profile, claim = host.status.facts, host.status.profile, host.spec.claim
        holder = holders.get(claim.machine) if claim and not claim.released else None
        controls = holder and names.CONTROL_PLANE_LABEL in holder["metadata"].get("labels", {})
        if not facts or controls or host.status.phase not in ("Available", "Claimed", "Cleaning"):
            continue
        slurm = holder and holder["spec"]["bootstrap"].get("configRef", {}).get("kind")
        side = Side.SLURM if slurm == SlurmConfig.KIND.name else Side.FREE
        name = (holder or {}).get("status", {}).get("nodeRef", {}).get("name")
        name = name if name in rows else host.key.name
        own = {"name": name, "cpu": facts.cpus, "memory": facts.memory_mib, "side": str(side)}
        row = rows.setdefault(name, own)
        if profile:
            known = {field: profile.number(value) for field, value in _PROFILE.items()}
            row |= {
                field: figure for field, figure in known.items() if figure and not row.get(field)
            }
            row["bandwidth"] = 1000 * (profile.number("bandwidth") or 0) or None
            row["gpu_watts"] = (profile.number("gpuFullWatts") or 0) / (row.get("gpus") or math.inf)
            if gflops := profile.steady("gflops"):
                speeds[name] = gflops / facts.cpus
    for name, speed in speeds.items():
        rows[name]["speed"] = round(speed / statistics.median(speeds.values()), 3) or 0.001
    return [{field: v for field, v in row.items() if v is not None} for row in rows.values()]


def _takes_pods(node: Json) -> bool:
    taints = node.get("spec", {}).get("taints", [])
    return all(taint["effect"] == "PreferNoSchedule" for taint in taints)


def job_rows(pods: list[Json], known: set[str], now: float) -> list[Fields]:
    """What runs comes first, for the time that it has left. Slurm's own jobs need mirrors."""
    rows = []
    live = [pod for pod in pods if pod["status"].get("phase") in ("Pending", "Running")]
    for pod in sorted(live, key=lambda p: (p["status"]["phase"] != "Running", _created(p))):
        metadata, spec = pod["metadata"], pod["spec"]
        mirrored = names.MIRROR_LABEL in metadata.get("labels", {})
        slurm = mirrored or spec.get("runtimeClassName") == names.RUNTIME_CLASS
        if not slurm and spec.get("nodeName", "") not in ("", *known):
            continue
        row: Fields = {"name": str(Key.of(pod)), "submit": 0, "duration": _time_left(pod, now)}
        row |= {"side": str(Side.SLURM if slurm else Side.KUBERNETES)} | scheduling.requests(spec)
        row["on"] = "" if slurm else spec.get("nodeName", "")
        if mirrored:
            listed = metadata["annotations"].get(f"{names.MIRROR_ANNOTATION_PREFIX}resources", "")
            totals = dict(item.partition("=")[::2] for item in listed.split(","))
            count, gpus = (int(totals.get(name) or 0) for name in ("node", "gres/gpu"))
            row |= {"nodes": (count := count or 1), "gpus": math.ceil(gpus / count)}
            row |= {"cpu": math.ceil(row["cpu"] / count), "memory": row["memory"] / count}
        rows.append(row)
    return rows


def _created(pod: Json) -> str:
    return str(pod["metadata"].get("creationTimestamp", ""))


def _time_left(pod: Json, now: float) -> float:
    owners = {owner["kind"] for owner in pod["metadata"].get("ownerReferences", [])}
    if not (limit := pod["spec"].get("activeDeadlineSeconds")):
        return math.inf if owners & _ENDLESS_OWNERS else _ASSUMED_SECONDS
    started = pod["status"].get("startTime")
    spent = now - clock.parse_time(started) if started else 0
    return float(max(round(limit - spent), 1))
