"""Each Host's side, its work, and what it waits for."""

import asyncio
import collections
import dataclasses
import math

from capi_provider.members import Member
from sluice.core import clock, names
from sluice.core.kube import workloads
from sluice.core.kube.client import ApiError, Client
from sluice.core.resources import bodies, instances, kinds, power
from sluice.core.resources.hosts import DOWN, Host, HostPhase
from sluice.core.resources.kinds import Json, Key
from sluice.moves import evicting, snapshots
from sluice.moves.snapshots import Snapshot
from slurm_bridge.protocol import wellknown

_WORKLOAD_SECONDS = 5


@dataclasses.dataclass
class HostView:
    name: str
    phase: str
    side: str | None = None
    cluster: str | None = None
    group: str | None = None
    machine: str | None = None
    role: str | None = None
    # Job ids or pod names. None means not known, which never counts as idle.
    work: list[str] | None = dataclasses.field(default_factory=list)
    # When the time limits of the Host's jobs will have ended them all.
    free_at: str | None = None
    moving_to: str | None = None
    waiting_for: str | None = None
    site: str | None = None
    # As namespace/name.
    lease: str | None = None
    # Its Node is cordoned, or drained in Slurm for another cause than a move.
    closed: bool = False

    @property
    def soonest(self) -> tuple[int, float, int]:
        """Sorts the Hosts that come free soonest to the front."""
        if self.side is None:
            return 0, self.phase in DOWN, 0
        if self.work is None:
            return 4, 0, 0
        if not self.work:
            return 1, 0, 0
        # Pods are evicted, but jobs are waited for.
        if self.side == "Kubernetes":
            return 2, 0, len(self.work)
        return 3, clock.parse_time(self.free_at) if self.free_at else math.inf, len(self.work)


async def describe(api: Client, pool: Snapshot) -> list[HostView]:
    hosts = sorted(
        map(Host.model_validate, pool.hosts.values()), key=lambda h: (len(h.key.name), h.key)
    )
    views = [of(host, pool.holder(host)) for host in hosts]
    by_cluster = collections.defaultdict(list)
    for view, host in zip(views, hosts, strict=True):
        if (holder := pool.holder(host)) and holder.node:
            by_cluster[holder.cluster].append((view, holder))
    await asyncio.gather(*(_add_work(api, key, pairs) for key, pairs in by_cluster.items()))
    return views


def of(host: Host, holder: Member | None) -> HostView:
    """Without its work."""
    view = HostView(host.key.name, host.status.phase or "Unchecked", site=host.spec.site)
    move, ready = host.status.move, host.status.condition("Ready")
    resting = host.status.phase is HostPhase.OFF
    waits = [ready.message if ready and ready.status != "True" and not resting else ""]
    if holder:
        slurm = snapshots.is_slurm(holder.body["spec"])
        view.side, view.role = ("Slurm", holder.role) if slurm else ("Kubernetes", None)
        view.cluster, view.machine = holder.cluster.name, holder.key.name
        view.group = snapshots.group_of(holder)
        waits += [_complaint(holder, names.DRAINED_CONDITION, "False")]
        waits += [
            _complaint(holder, "Deleting", "True"),
            _complaint(holder, "Ready", "False", "Unknown"),
        ]
    elif host.spec.claim and host.leased and not host.spec.claim.released:
        # What the borrower does is not known.
        view.side, view.lease, view.work = "Lease", host.spec.claim.lease, None
    elif host.spec.claim and not host.spec.claim.released:
        waits.append(f"Its claim is for {host.spec.claim.machine}, which has no Machine.")
    if host.held:
        waits.append(
            "It is on hold. If `sluice host add`, `approve` or `remove` was cut short, repeat it."
        )
    elif host.is_hypervisor and not host.spec.claim:
        view.side, view.work = "Hypervisor", None
    for type_ in (power.CONDITION, instances.CONDITION, "Meshed"):
        if (found := host.status.condition(type_)) and found.status == "False":
            waits.append(found.message)
    if host.spec.move:
        view.moving_to = host.spec.move.destination
        waits.insert(0, move.message if move and move.id == host.spec.move.id else "The manager.")
    view.waiting_for = " ".join(next(filter(None, waits), "").split()) or None
    return view


def _complaint(holder: Member, type_: str, *statuses: str) -> str:
    found = holder.condition(type_)
    return str(found.get("message", "")) if found.get("status") in statuses else ""


async def _add_work(api: Client, cluster: Key, pairs: list[tuple[HostView, Member]]) -> None:
    try:
        if pairs[0][0].side == "Slurm":
            selector = f"{names.BRIDGE_LABEL}={cluster.name}"
            nodes = snapshots.by_name(await api.items(kinds.NODE, labelSelector=selector))
            for view, holder in pairs:
                add_jobs(view, nodes.get(holder.node))
            return
        async with (
            asyncio.timeout(_WORKLOAD_SECONDS),
            workloads.connect(api, cluster, reuse=True) as workload,
        ):
            found = await asyncio.gather(*(evicting.pods_on(workload, m.node) for _, m in pairs))
            cordoned = await workload.items(kinds.NODE, fieldSelector="spec.unschedulable=true")
        for (view, holder), pods in zip(pairs, found, strict=True):
            view.closed = any(Key.of(node).name == holder.node for node in cordoned)
            running = (pod for pod in pods if pod["status"]["phase"] in ("Pending", "Running"))
            view.work = [str(Key.of(pod)) for pod in running]
    except (ApiError, TimeoutError):
        for view, _ in pairs:
            view.work = None


def add_jobs(view: HostView, node: Json | None) -> None:
    """From its virtual Node."""
    if node is None or not bodies.is_true(node, "SlurmReachable"):
        view.work = None
        return
    notes = node["metadata"].get("annotations", {})
    view.work = list(filter(None, notes.get(names.JOBS_ANNOTATION, "").split(",")))
    view.free_at = notes.get(names.FREE_AT_ANNOTATION) or None
    drain = bodies.condition(node, "SlurmDrain")
    if drain.get("status") == "True":
        passing = (wellknown.JOINING, wellknown.LEAVING, wellknown.REMOVED)
        view.closed = drain["message"] not in passing
        view.waiting_for = view.waiting_for or f"Drained in Slurm: {drain['message']}"
