"""A Slurm cluster's groups, as its bridge reports their load."""

import collections
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from balancer.live import constraints
from balancer.live.sides import LiveGroup, SideState, Use
from balancer.model import Running, Side, Size, Where, Work
from capi_provider.bootstrap import conf
from capi_provider.controlplane import traits
from sluice.agent.slurm_setup.nodes import offered_memory
from sluice.core.resources.bootstrap import SlurmConfigTemplate
from sluice.core.resources.controlplane import Partition
from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.protocol import wellknown
from slurm_bridge.server.nodes import node_plans

# With any other state or flag, a future one included, a node is left alone. It is NOT_RESPONDING
# for a moment after each drain, and DOWN if that lasts.
_ORDINARY = {"IDLE", "MIXED", "ALLOCATED", "COMPLETING", "PLANNED", "DYNAMIC_NORM", "DRAIN"}
_ORDINARY |= {"NOT_RESPONDING"}


class _Node(NamedTuple):
    """What a Host is, or would be, in one group."""

    group: str
    host: str
    name: str
    size: Size
    features: frozenset[str]
    partitions: frozenset[str]
    gpu_types: Sequence[str]


class Queue(NamedTuple):
    """One Slurm cluster, as `see` takes it."""

    live_groups: Sequence[LiveGroup]
    partitions: Sequence[Partition]
    load: pb.Load


def see(
    live_groups: Sequence[LiveGroup], partitions: Sequence[Partition], load: pb.Load, label: str
) -> SideState:
    """`label` follows "job" in each name, where there is more than one cluster."""
    actual = {node.name: node for node in load.cluster.nodes}
    nodes = [node for live_group in live_groups for node in _nodes(live_group, partitions, actual)]
    seen = SideState({live_group.name: {} for live_group in live_groups})
    for node in nodes:
        seen.offers[node.group][node.host] = node.size
    running = _running(load, label)
    for live_group in live_groups:
        for host, machine in live_group.machines.items():
            if found := actual.get(machine.node_name):
                seen.uses[host] = _use(found, load, running[found.name])
    places: dict[object, Where] = {}
    for job in load.waiting:
        lists = (job.partitions, job.required_nodes, job.excluded_nodes)
        key = (job.constraint, job.gpu_type, job.nodes, *map(tuple, lists))
        if key not in places:
            places[key] = _where(job, nodes)
        seen.waiting += work(job, places[key], label, sited=live_groups[0].sited)
    seen.passed_over.update({f"Slurm's reason {why}": n for why, n in load.other_reasons.items()})
    return seen


def _nodes(
    live_group: LiveGroup, partitions: Sequence[Partition], actual: dict[str, pb.Node]
) -> Iterator[_Node]:
    config = SlurmConfigTemplate.model_validate(live_group.bootstrap).spec.template.spec
    gpus, types = (config.gpus.count, [config.gpus.type or ""]) if config.gpus else (0, [])
    for host in live_group.hosts:
        facts, name = host.status.facts, host.key.name
        assert facts is not None
        node = actual.get(facts.hostname) if name in live_group.machines else None
        # A node that has just joined gets these a moment later.
        place = traits.site_features(host.spec.site) if live_group.sited else []
        if node is None:
            features = [*conf.node_features(config), *traits.features(host.status.profile)]
            node = pb.Node(
                cpus=config.cpus or facts.cpus,
                memory_mib=config.memory_mib or offered_memory(facts.memory_mib),
                features=features,
                partitions=conf.partitions_with([*features, *place], partitions),
            )
        size = Size(node.cpus * 1000, node.memory_mib, gpus)
        sets = frozenset([*node.features, *place]), frozenset(node.partitions)
        yield _Node(live_group.name, name, facts.hostname, size, *sets, types)


def _running(load: pb.Load, label: str) -> dict[str, list[Running]]:
    found = collections.defaultdict(list)
    for item in load.running:
        share = _share(item.total, len(item.nodes))
        job = Running(
            f"job {label}{item.job.id}", share, item.job.user, item.job.ends_at or math.inf
        )
        for name in item.nodes:
            found[name].append(job)
    return found


def _use(node: pb.Node, load: pb.Load, running: list[Running]) -> Use:
    closed = node_plans.admins_drain(node) is not None or node.reason == wellknown.CORDONED
    return Use(
        accepting=_ORDINARY.issuperset(node.states) and not closed,
        used=_share(load.uses.get(node.name) or pb.Amounts(), 1) if running else Size(),
        jobs=len(running),
        running=running,
        free_at=max((job.ends_at for job in running), default=math.inf),
    )


def _where(job: pb.WaitingJob, nodes: Sequence[_Node]) -> Where:
    # A job that names fewer nodes than it needs takes any others beside them.
    only = set(job.required_nodes) if len(job.required_nodes) >= job.nodes else None
    excluded, found = set(job.excluded_nodes), collections.defaultdict(set)
    admitted: dict[frozenset[str], bool] = {}
    for node in nodes:
        if node.features not in admitted:
            admitted[node.features] = constraints.admits(job.constraint, node.features)
        named = node.name not in excluded and (only is None or node.name in only)
        typed = not job.gpu_type or job.gpu_type in node.gpu_types
        if admitted[node.features] and named and typed and node.partitions & set(job.partitions):
            found[node.group].add(node.host)
    return {group: frozenset(hosts) for group, hosts in found.items()}


def work(job: pb.WaitingJob, where: Where, label: str, *, sited: bool = False) -> Iterator[Work]:
    # GPUs that are asked for by the job need not divide among its tasks.
    spread = job.nodes_estimated and not job.total.gpus % job.tasks
    tasks = job.tasks if spread else job.nodes
    one_site = sited and tasks > 1 and not constraints.spans_sites(job.constraint)
    for id_ in job.ids:
        yield Work(
            name=f"job {label}{id_}",
            side=Side.SLURM,
            size=_share(job.total, tasks),
            where=where,
            tasks=tasks,
            per_host=(job.tasks_per_node or tasks) if spread else 1,
            exclusive=job.exclusive,
            user=job.user,
            since=job.submitted_at,
            duration=job.time_limit_seconds or math.inf,
            one_site=one_site,
        )


def _share(total: pb.Amounts, parts: int) -> Size:
    cpus, memory, gpus = (math.ceil(n / parts) for n in (total.cpus, total.memory_mib, total.gpus))
    return Size(cpus * 1000, memory, gpus)
