"""Makes a decision's snapshot from the live pool."""

import asyncio
import dataclasses
import time
import zoneinfo
from collections.abc import Mapping, Sequence

from balancer import model
from balancer.live import batch, feeds, reporting, sites, states
from balancer.live.inventory import Inventory
from balancer.live.seats import Seat, Sight
from balancer.live.workers import Workers
from balancer.model import Side, Snapshot, Wait
from capi_provider.pool import moves
from sluice.errors import SluiceError
from sluice.kube.client import Client
from sluice.resources.balancers import Balancer, BalancerSpec
from sluice.resources.kinds import Key

Feeds = Mapping[Key, feeds.Feed]


@dataclasses.dataclass(frozen=True)
class Observation:
    snapshot: Snapshot
    faults: list[str]
    """What an admin must mend."""
    passed_over: list[Wait]
    workers: list[Workers]
    """One for each Kubernetes cluster, to ask where a pod would fit."""
    queues: list[batch.Queue]
    """The same, for each Slurm cluster."""


async def read(api: Client, namespace: str, name: str) -> Snapshot:
    """For commands. They know no history, so a host that is idle counts as having long been so.

    It calls each Slurm cluster's bridge, so in the lab it needs `with_api(reach_hosts=True)`.
    """
    body = await api.find(Balancer.KIND, Key(namespace, name))
    if body is None:
        raise SluiceError(f"There is no Balancer {name!r}. `kubectl get balancers` lists them.")
    return (await look(api, Balancer.model_validate(body))).snapshot


async def look(api: Client, balancer: Balancer) -> Observation:
    """The Balancer need not be one that the cluster has."""
    inventory = (await Inventory.read(api, balancer.metadata.namespace)).widened(balancer, {})
    seats, faults = inventory.seats(balancer)
    sources = {seat.cluster: feed_of(api, seat) for seat in seats}
    await asyncio.gather(*(feed.read_once() for feed in sources.values()))
    if trouble := next(filter(None, (feed.trouble for feed in sources.values())), None):
        raise SluiceError(trouble)
    return observe(balancer, inventory, seats, faults, sources)


def feed_of(api: Client, seat: Seat) -> feeds.Feed:
    return (feeds.SlurmFeed if seat.side is Side.SLURM else feeds.KubernetesFeed)(api, seat.cluster)


def observe(
    balancer: Balancer,
    inventory: Inventory,
    seats: Sequence[Seat],
    faults: list[str],
    sources: Feeds,
    shunned: Mapping[str, str] | None = None,
) -> Observation:
    """It may run in a thread, while the feeds go on. So it asks first whether they are sound."""
    halts: list[str | None] = [feed.trouble for feed in sources.values()]
    now, pool, sight, workers = time.time(), inventory.pool, Sight(), []
    queues = []
    for cluster, feed in sources.items():
        own = [seat for seat in seats if seat.cluster == cluster]
        alike = sum(type(other) is type(feed) for other in sources.values())
        label = f"{cluster.name}:" if alike > 1 else ""
        if isinstance(feed, feeds.SlurmFeed):
            queues.append(batch.Queue(own, inventory.partitions(cluster), feed.load))
            sight.add(batch.see(*queues[-1], label))
        elif isinstance(feed, feeds.KubernetesFeed):
            nodes = {key.name: node for key, node in feed.nodes.items.copy().items()}
            workers.append(Workers(own, nodes, feed.pods.items.copy().values(), feed.overheads))
            sight.add(workers[-1].see(label))
    name, groups = balancer.key.name, {seat.name for seat in seats}
    hosts = [
        states.of(host, pool.holder(host), sight.uses.get(host.key.name), name, groups, now)
        for host in inventory.hosts
    ]
    for index, host in enumerate(inventory.hosts):
        if inventory.sites or host.spec.instance or (host.spec.claim and host.spec.claim.lease):
            hosts[index] = sites.placed(hosts[index], host, inventory, name)
    halts += [pool.delay(seat.name) for seat in seats]
    zone = balancer.spec.time_zone
    if not _is_zone(zone):
        halts.append(f"There is no time zone {zone}. Name one such as Europe/Athens.")
        faults = [*faults, str(halts[-1])]
    snapshot = Snapshot(
        now=now,
        groups=[_group(seat, sight, inventory) for seat in seats],
        hosts=hosts,
        waiting=sight.waiting,
        running={host: use.running for host, use in sight.uses.items() if use.running},
        policy=policy_of(balancer.spec),
        recent_moves=len(reporting.recent(balancer.status.moves_begun, now)),
        time_zone=zone,
        standstill=next(filter(None, halts), ""),
        sites=list(sites.usable(balancer, inventory, shunned or {})),
        hypervisors=list(sites.hypervisors(inventory)),
        leases=list(sites.leases(inventory)),
    )
    return Observation(snapshot, faults, _passed_over(sight), workers, queues)


def policy_of(spec: BalancerSpec) -> model.Policy:
    timers = spec.idle_seconds, spec.cooldown_seconds, spec.power_off_seconds
    return model.Policy(*timers, spec.budget.at_once, spec.budget.per_hour, spec.give_back_seconds)


def _group(seat: Seat, sight: Sight, inventory: Inventory) -> model.Group:
    coming = sum(
        host.key.name not in seat.machines and moves.is_scaled(seat.deployment, host.spec.move)
        for host in inventory.hosts
        if host.spec.move and host.spec.move.to == seat.name
    )
    unfilled = max(0, seat.deployment["spec"].get("replicas", 0) - len(seat.machines) - coming)
    terms = seat.terms
    offers = sight.offers.get(seat.name, {})
    return model.Group(
        seat.name, seat.side, offers, terms.min, terms.max, terms.priority, terms.spare, unfilled
    )


def _passed_over(sight: Sight) -> list[Wait]:
    causes = sight.passed_over.copy()
    if homeless := sum(not work.where for work in sight.waiting):
        causes["labels, features or a partition that no group offers"] = homeless
    listed = "; ".join(f"{count} for {cause}" for cause, count in sorted(causes.most_common(8)))
    return [Wait("NotDemand", f"No Host would start some work that waits: {listed}.")] * bool(
        causes
    )


def _is_zone(name: str) -> bool:
    try:
        return name == "UTC" or bool(zoneinfo.ZoneInfo(name))
    except (ValueError, OSError, zoneinfo.ZoneInfoNotFoundError):
        return False
