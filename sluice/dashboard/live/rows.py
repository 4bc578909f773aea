"""The rows of the smaller tables."""

from collections.abc import Sequence

from sluice.core.errors import SluiceError
from sluice.core.resources import bodies
from sluice.core.resources.balancers import Balancer
from sluice.core.resources.controlplane import SlurmControlPlane
from sluice.core.resources.hosts import Host
from sluice.core.resources.kinds import Json, Key
from sluice.core.resources.leases import HostLease
from sluice.core.resources.sites import Site
from sluice.dashboard.live import jobs
from sluice.leases import loans, logins
from sluice.moves import snapshots
from sluice.sites import overview


def cluster(body: Json) -> Json:
    plane = body.get("spec", {}).get("controlPlaneRef", {}).get("kind")
    return {
        "id": Key.of(body).name,
        "side": jobs.SLURM if plane == SlurmControlPlane.KIND.name else jobs.KUBERNETES,
        "phase": body.get("status", {}).get("phase", "Pending"),
        "paused": bool(body.get("spec", {}).get("paused")),
        "available": bodies.is_true(body, "Available"),
        "note": _unmet(body, "Available"),
    }


def group(body: Json) -> Json:
    spec = body["spec"]
    return {
        "id": Key.of(body).name,
        "cluster": spec["clusterName"],
        "side": jobs.SLURM if snapshots.is_slurm(spec["template"]["spec"]) else jobs.KUBERNETES,
        "replicas": spec.get("replicas", 0),
        "ready": body.get("status", {}).get("readyReplicas", 0),
        "sizedElsewhere": snapshots.sized_by_another(body),
    }


def bridge(body: Json) -> Json:
    return {
        "id": Key.of(body).name,
        "attached": "ssh" in body["spec"],
        "mirror": body["spec"].get("mirror", {}).get("namespace"),
        "version": body.get("status", {}).get("slurmVersion"),
        "nodes": body.get("status", {}).get("nodes"),
        "note": _unmet(body, "Ready"),
    }


def balancer(body: Json) -> Json:
    found = Balancer.model_validate(body)
    status = found.status.to_json()
    return {
        "id": found.key.name,
        "mode": found.spec.mode,
        "bounds": {terms.name: [terms.min, terms.max] for terms in found.spec.groups},
        "note": _unmet(body, "Ready"),
        **{name: status.get(name, []) for name in ("decisions", "recommendations", "waits")},
    }


def lease(body: Json) -> Json:
    found = HostLease.model_validate(body)
    spec, status = found.spec, found.status
    try:
        known_hosts = logins.known_hosts(found)
    except SluiceError:
        known_hosts = ""
    return {
        "id": str(found.key),
        **found.key._asdict(),
        "uid": found.metadata.uid,
        "type": spec.type,
        "count": spec.count,
        "flavor": spec.flavor,
        "user": spec.user,
        "phase": "Releasing" if found.deleting else status.phase or "Pending",
        "site": status.site or spec.site,
        "until": status.until or spec.until,
        "renewableUntil": status.renewable_until,
        "machines": [{"host": item.host, "state": item.state} for item in status.machines],
        "logins": logins.commands(found, None),
        "knownHosts": known_hosts,
        "note": " ".join(item.message for item in status.conditions if item.status != "True"),
    }


def sites(found: Sequence[Site], hosts: Sequence[Host]) -> list[Json]:
    terms = {site.key.name: _lending(site, hosts) for site in found}
    return [
        view.to_json() | {"id": view.name} | terms.get(view.name, {})
        for view in overview.describe(found, hosts)
    ]


def _lending(site: Site, hosts: Sequence[Host]) -> Json:
    lending, machines = site.spec.lending, site.spec.machines
    lent = [host for host in hosts if host.leased]
    return {
        "flavors": [flavor.name for flavor in machines.flavors] if machines else [],
        "borrowers": [
            item.to_json() | {"used": loans.held(item.name, site, lent).to_json()}
            for item in (lending.namespaces if lending else [])
        ],
    }


def _unmet(body: Json, type_: str) -> str:
    found = bodies.condition(body, type_)
    return "" if found.get("status") == "True" else found.get("message") or found.get("reason", "")
