"""Makes a decision's snapshot from the live pool."""

import asyncio
import dataclasses
import time
from collections.abc import Mapping, Sequence

from balancer import model
from balancer.live import admitting, batch, feeds, history, reporting, sites, states
from balancer.live.inventory import Inventory
from balancer.live.sides import LiveGroup, SideState
from balancer.live.workers import Workers
from balancer.model import Side, Snapshot, Wait
from balancer.rules import facts
from sluice.core.errors import SluiceError
from sluice.core.kube.client import Client
from sluice.core.resources.balancers import Balancer, BalancerSpec, GroupTerms
from sluice.core.resources.kinds import Key
from sluice.moves import reconciler

Feeds = Mapping[Key, feeds.Feed]


@dataclasses.dataclass(frozen=True)
class Observation:
    snapshot: Snapshot
    faults: list[str]
    """What an admin must mend."""
    passed_over: list[Wait]
    live_groups: Sequence[LiveGroup]
    workers: list[Workers]
    """One for each Kubernetes cluster, to ask where a pod would fit."""
    queues: list[batch.Queue]
    """The same, for each Slurm cluster."""


async def read(api: Client, namespace: str, name: str) -> Snapshot:
    """For commands. They know no idle times, so a host that is idle counts as having long been so.

    It calls each Slurm cluster's bridge, so in the lab it needs `with_api(reach_hosts=True)`.
    """
    body = await api.find(Balancer.KIND, Key(namespace, name))
    if body is None:
        raise SluiceError(f"There is no Balancer {name!r}. `kubectl get balancers` lists them.")
    return (await look(api, Balancer.model_validate(body))).snapshot


async def look(api: Client, balancer: Balancer) -> Observation:
    """The Balancer need not be one that the cluster has."""
    inventory = (await Inventory.read(api, balancer.metadata.namespace)).widened(balancer, {})
    live_groups, faults = inventory.live_groups(balancer)
    sources = {live_group.cluster: feed_of(api, live_group) for live_group in live_groups}
    await asyncio.gather(*(feed.read_once() for feed in sources.values()))
    if trouble := next(filter(None, (feed.trouble for feed in sources.values())), None):
        raise SluiceError(trouble)
    return observe(balancer, inventory, live_groups, faults, sources)


def feed_of(api: Client, live_group: LiveGroup) -> feeds.Feed:
    feed = feeds.SlurmFeed if live_group.side is Side.SLURM else feeds.KubernetesFeed
    return feed(api, live_group.cluster)


def observe(
    balancer: Balancer,
    inventory: Inventory,
    live_groups: Sequence[LiveGroup],
    faults: list[str],
    sources: Feeds,
    shunned: Mapping[str, str] | None = None,
) -> Observation:
    """It may run in a thread, while the feeds go on. So it asks first whether they are sound."""
    halts: list[str | None] = [feed.trouble for feed in sources.values()]
    now, pool, seen, workers = time.time(), inventory.pool, SideState(), []
    queues, unread = [], []
    for cluster, feed in sources.items():
        own = [live_group for live_group in live_groups if live_group.cluster == cluster]
        alike = sum(type(other) is type(feed) for other in sources.values())
        label = f"{cluster.name}:" if alike > 1 else ""
        if isinstance(feed, feeds.SlurmFeed):
            queues.append(batch.Queue(own, inventory.partitions(cluster), feed.load))
            seen.add(batch.see(*queues[-1], label))
        elif isinstance(feed, feeds.KubernetesFeed):
            nodes = {key.name: node for key, node in feed.nodes.cache.items.copy().items()}
            pods = feed.pods.cache.items.copy().values()
            workers.append(Workers(own, nodes, pods, feed.overheads, feed.budgets.items()))
            seen.add(workers[-1].see(label))
            if held := feed.kueue.queues():
                seen.add(admitting.see(held, workers[-1], label))
            troubles = filter(None, (extra.trouble for extra in feed.extras))
            unread += [Wait("NotRead", f"In {cluster.name}: {text}") for text in troubles]
    name, groups = balancer.key.name, {live_group.name for live_group in live_groups}
    hosts = [
        states.of(host, pool.holder(host), seen.uses.get(host.key.name), name, groups, now)
        for host in inventory.hosts
    ]
    for index, host in enumerate(inventory.hosts):
        if inventory.sites or host.spec.instance or (host.spec.claim and host.spec.claim.lease):
            hosts[index] = sites.placed(hosts[index], host, inventory, name)
    halts += [pool.delay(live_group.name) for live_group in live_groups]
    zone = balancer.spec.time_zone
    try:
        facts.zone(zone)
    except SluiceError:
        halts.append(f"There is no time zone {zone}. Name one such as Europe/Athens.")
        faults = [*faults, str(halts[-1])]
    snapshot = Snapshot(
        now=now,
        groups=[_group(live_group, seen, inventory) for live_group in live_groups],
        hosts=hosts,
        waiting=seen.waiting,
        running={host: use.running for host, use in seen.uses.items() if use.running},
        policy=policy_of(balancer.spec),
        recent_moves=len(reporting.recent(balancer.status.moves_begun, now)),
        time_zone=zone,
        standstill=next(filter(None, halts), ""),
        sites=list(sites.usable(balancer, inventory, shunned or {})),
        hypervisors=list(sites.hypervisors(inventory)),
        leases=list(sites.leases(inventory)),
        disruptions=seen.disruptions,
        history=history.read(balancer),
    )
    return Observation(snapshot, faults, unread + _passed_over(seen), live_groups, workers, queues)


def policy_of(spec: BalancerSpec) -> model.Policy:
    timers = spec.idle_seconds, spec.cooldown_seconds, spec.power_off_seconds
    return model.Policy(*timers, spec.budget.at_once, spec.budget.per_hour, spec.give_back_seconds)


def group_from(
    terms: GroupTerms, side: Side, offers: Mapping[str, model.Size], unfilled: int = 0
) -> model.Group:
    return model.Group(
        terms.name, side, offers, terms.min, terms.max, terms.priority, terms.spare, unfilled
    )


def _group(live_group: LiveGroup, seen: SideState, inventory: Inventory) -> model.Group:
    coming = sum(
        host.key.name not in live_group.machines
        and reconciler.is_scaled(live_group.deployment, host.spec.move)
        for host in inventory.hosts
        if host.spec.move and host.spec.move.to == live_group.name
    )
    replicas = live_group.deployment["spec"].get("replicas", 0)
    unfilled = max(0, replicas - len(live_group.machines) - coming)
    offers = seen.offers.get(live_group.name, {})
    return group_from(live_group.terms, live_group.side, offers, unfilled)


def _passed_over(seen: SideState) -> list[Wait]:
    causes = seen.passed_over.copy()
    if homeless := sum(not work.where for work in seen.waiting):
        causes["labels, features or a partition that no group offers"] = homeless
    listed = "; ".join(f"{count} for {cause}" for cause, count in sorted(causes.most_common(8)))
    wait = Wait("NotDemand", f"No Host would start some work that waits: {listed}.")
    return [wait] if causes else []
