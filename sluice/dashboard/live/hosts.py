"""A row for each Host, from the little that is kept of Hosts, Machines and Nodes."""

import collections
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from capi_provider.members import Member
from sluice.core import names
from sluice.core.resources.hosts import Host
from sluice.core.resources.kinds import Json, Key
from sluice.dashboard.live import jobs
from sluice.moves import views

_CONDITIONS = {names.DRAINED_CONDITION, "Deleting", "Ready", "SlurmReachable", "SlurmDrain"}
_NODE_NOTES = (names.JOBS_ANNOTATION, names.FREE_AT_ANNOTATION)


def host_digest(body: Json) -> Host:
    """Without the profile's bulk, which is slow to parse and changes at every round."""
    status = dict(body.get("status", {}))
    if profile := status.get("profile"):
        sizes = _only(profile.get("values", {}), ("gpus",))
        status["profile"] = _only(profile, ("drained", "anomalies")) | {"values": sizes}
    return Host.model_validate(
        {"metadata": _metadata(body), "spec": body["spec"], "status": status}
    )


def machine_digest(body: Json) -> Json:
    spec = _only(body["spec"], ("clusterName", "bootstrap", "infrastructureRef", "providerID"))
    return {"metadata": _metadata(body), "spec": spec, "status": _status(body)}


def node_digest(body: Json) -> Json:
    notes = _only(body["metadata"].get("annotations", {}), _NODE_NOTES)
    spec = _only(body.get("spec", {}), ("providerID",))
    return {"metadata": {"annotations": notes}, "spec": spec, "status": _status(body)}


class Work(NamedTuple):
    nodes: Mapping[Key, Json]
    """The management cluster's."""
    pods: Mapping[tuple[str, str], int]
    """How many that a drain would wait for, by cluster and Node."""
    seen: Collection[str]
    """The clusters whose pods are all known. The management cluster's name is empty."""

    @classmethod
    def of(cls, nodes: Mapping[Key, Json], rows: Iterable[Json], seen: Collection[str]) -> "Work":
        live = (row for row in rows if row["state"] in (jobs.WAITING, jobs.RUNNING))
        placed = (row for row in live if "node" in row and "resident" not in row)
        return cls(
            nodes, collections.Counter((r.get("cluster", ""), r["node"]) for r in placed), seen
        )


def home(machine: Member, nodes: Mapping[Key, Json]) -> str:
    """The Cluster that has its Node, or nothing for the management cluster."""
    node = nodes.get(Key("", machine.node))
    own = node is not None and node["spec"].get("providerID") == machine.provider_id
    return "" if own else machine.cluster.name


def row(host: Host, holder: Member | None, work: Work, *, holders_known: bool) -> Json:
    view, claim, facts = views.of(host, holder), host.spec.claim, host.status.facts
    found: Json = {"work": None if view.work is None else 0}
    if holder and holder.node and view.side == jobs.SLURM:
        views.add_jobs(view, work.nodes.get(Key("", holder.node)))
        found = {"work": None if view.work is None else len(view.work), "jobs": view.work}
    elif holder and holder.node:
        place = home(holder, work.nodes), holder.node
        found = {"work": work.pods.get(place, 0) if place[0] in work.seen else None, "node": place}
    elif claim and not (holder or claim.released or claim.lease):
        view.side, view.cluster, found["work"] = "Claimed", claim.cluster, None
        view.waiting_for = view.waiting_for if holders_known or host.spec.move else None
    move, profile = host.status.move, host.status.profile
    current = move if move and host.spec.move and move.id == host.spec.move.id else None
    found |= {
        "id": view.name,
        "site": view.site,
        "phase": view.phase,
        "side": view.side,
        "cluster": view.cluster,
        "group": view.group,
        "role": view.role,
        "claim": claim and claim.id,
        "lease": view.lease,
        "freeAt": view.free_at,
        "note": view.waiting_for,
        "movingTo": view.moving_to,
        "step": (current.phase if current else "Waiting") if host.spec.move else None,
        "committed": host.spec.move.committed if host.spec.move else None,
        "lastMove": move.to_json() if move and move.phase.final else None,
        "fixed": host.fixed,
        "anomalies": list(profile.anomalies.values()) if profile else None,
        "cpus": facts and facts.cpus,
        "memory": facts and facts.memory_mib,
        "gpus": profile and profile.number("gpus"),
    }
    return {name: value for name, value in found.items() if value or name == "work"}


def _only(mapping: Json, keys: Iterable[str]) -> Json:
    return {key: mapping[key] for key in keys if key in mapping}


def _metadata(body: Json) -> Json:
    kept = ("name", "namespace", "labels", "annotations", "deletionTimestamp", "generation")
    return _only(body["metadata"], kept)


def _status(body: Json) -> Json:
    status = body.get("status", {})
    conditions = [
        {"type": item["type"], "status": item["status"], "message": item.get("message", "")}
        for item in status.get("conditions", [])
        if item["type"] in _CONDITIONS
    ]
    return _only(status, ("nodeRef",)) | {"conditions": conditions}
