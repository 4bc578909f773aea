"""Lays a site's settings out in the engine's arrays."""

import collections
import math
from collections.abc import Sequence

import numpy as np

from simulator import accounting, model, partitions
from simulator.engine import state as engine
from simulator.engine.site import state
from simulator.model import CORE, CPU, GPUS, MEMORY, Array, Node, Workload
from simulator.slurm import Association, Limits, Preemption, Slurm

_ENDINGS = {
    Preemption.OFF: 0,
    Preemption.REQUEUE: engine.EVICTED,
    Preemption.CANCEL: engine.CANCELLED,
}
# A backfill pass ends when it has reserved this many nodes.
_MOST_RESERVED = 2**20


def site(slurm: Slurm, nodes: Sequence[Node], workload: Workload) -> state.Site:
    books = accounting.Books(slurm, workload)
    tree, depths, leaves = _tree(books.associations)
    kinds, jobs = np.zeros(len(books.kinds), state.KIND), np.zeros(len(workload), state.JOB)
    jobs["kind"], jobs["shape"] = books.kind_of, _shapes(workload)
    jobs["priority"] = _priorities(slurm, books, nodes, workload)
    jobs["billing"] = _billing(slurm, books, workload)
    claims, rows = list[tuple[float, ...]](), dict[object, int]()
    for record, kind in zip(kinds, books.kinds, strict=True):
        record["partition"], record["association"] = kind.row, leaves[kind.association]
        record["user"] = len(workload.texts["partition"]) + kind.user
        record["first_claim"] = len(claims)
        claims += [(*most, rows.setdefault(who, len(rows))) for who, most in books.limits(kind)]
        record["last_claim"] = len(claims)
    preempts = _preemption(slurm, books, kinds)
    lists = np.zeros(len(nodes), state.NODE)
    lists["weight"] = model.column(nodes, "weight")
    depth = min(slurm.backfill.depth, len(workload))
    running = int(np.minimum(workload.jobs["tasks"], len(nodes)).sum())
    reserved = min(depth * len(nodes), _MOST_RESERVED) + 2 * len(nodes)
    return state.Site(
        rules=_rules(slurm, workload, depth),
        jobs=jobs,
        kinds=kinds,
        queue=np.zeros((len(workload), 2)),
        associations=tree,
        depths=depths,
        ranking=np.column_stack([np.zeros(len(tree)), np.arange(len(tree))]),
        claims=np.array(claims, float).reshape(-1, len(Limits._fields) + 1),
        held=np.zeros((len(rows), len(Limits._fields))),
        preempts=preempts,
        tried=np.zeros(len(workload.texts["partition"]) + len(workload.texts["user"]), np.int32),
        nodes=lists,
        bookings=np.zeros(running + reserved, state.BOOKING),
        passed=np.zeros(depth, np.int64),
        times=np.zeros((len(nodes), 2)),
        usable=model.capacities(nodes),
        spare=model.capacities(nodes),
    )


def _shapes(workload: Workload) -> Array:
    fields = ("tasks", "per_node", "estimate", "gpu_models", "whole_nodes", "home", *model.TOTALS)
    columns = [workload.jobs[field] for field in (*fields, "partition", "qos", "user", "account")]
    batch, differs = np.flatnonzero(workload.jobs["side"]), np.zeros(len(workload), bool)
    for column in (*columns, *workload.needs.T):
        differs[batch[1:]] |= column[batch[1:]] != column[batch[:-1]]
    return differs.cumsum()


def _rules(slurm: Slurm, workload: Workload, depth: int) -> Array:
    rules, priority, backfill = np.zeros(1, state.RULES), slurm.priority, slurm.backfill
    rules["age_weight"], rules["fair_share_weight"] = priority.age, priority.fair_share
    for field in ("max_age", "half_life", "period", "fair_tree"):
        rules[field] = getattr(priority, field)
    for field in ("window", "resolution", "per_user", "per_partition"):
        rules[field] = getattr(backfill, field)
    rules["backfill_interval"], rules["backfill_depth"] = backfill.interval, depth
    rules["interval"], rules["queue_depth"] = slurm.interval, slurm.queue_depth
    rules["epoch"] = (workload.origin or 0) % backfill.resolution
    rules["backfilled_at"], rules["rank_due"] = -np.inf, 1
    return rules


def _priorities(
    slurm: Slurm, books: accounting.Books, nodes: Sequence[Node], workload: Workload
) -> Array:
    """Every factor but age and fair share."""
    weights, jobs, capacity = slurm.priority, workload.jobs, model.capacities(nodes)
    # Each of these counts as a part of the greatest that the site has.
    factors = [(k.partition.job_factor, k.qos.priority, books.priority(k)) for k in books.kinds]
    greatest = [
        max([1, *(partition.job_factor for partition in slurm.partitions.values())]),
        max([1, *(qos.priority for qos in slurm.qos.values())]),
        max([1, *(association.priority or 0 for association in slurm.associations)]),
    ]
    scales = np.array([weights.partition, weights.qos, weights.association]) / greatest
    priorities: Array = (np.array(factors) @ scales)[books.kind_of]
    own = np.array([node.side in (None, model.Side.SLURM) for node in nodes])
    own |= not own.any()
    size = np.ceil(jobs["tasks"] / jobs["per_node"]) / own.sum()
    size = np.minimum((size + workload.total(CPU) / (capacity[CPU] @ own)) / 2, 1)
    priorities += weights.size * (1 - size if weights.favours_small else size)
    for resource, weight in ((CPU, weights.cpu), (MEMORY, weights.memory), (GPUS, weights.gpus)):
        if weight:
            whole = partitions.members(nodes, workload) @ (capacity[resource] * own)
            priorities += weight * workload.total(resource) / whole.clip(1)[jobs["partition"]]
    return priorities


def _billing(slurm: Slurm, books: accounting.Books, workload: Workload) -> Array:
    weights = np.array([np.array(k.partition.billing) * k.qos.usage_factor for k in books.kinds])
    amounts = np.column_stack([workload.total(CPU) / CORE, *map(workload.total, (MEMORY, GPUS))])
    parts = weights[books.kind_of] * amounts
    billing: Array = parts.max(axis=1) if slurm.priority.bills_greatest else parts.sum(axis=1)
    return billing


def _preemption(slurm: Slurm, books: accounting.Books, kinds: Array) -> Array:
    """Fills in the kinds' levels and their part in preemption. Returns who may preempt whom."""
    tiers = np.unique([kind.partition.tier for kind in books.kinds], return_inverse=True)[1]
    by_qos = slurm.preempts_by == "qos"
    names, ranks = np.unique([kind.qos_name for kind in books.kinds], return_inverse=True)
    if by_qos:
        table = np.array([[other in books.qos(name).preempts for other in names] for name in names])
        np.fill_diagonal(table, False)
        kinds["rank"], modes = ranks, [kind.qos.preemption for kind in books.kinds]
    else:
        table = np.tri(tiers.max() + 1, k=-1, dtype=bool) & bool(slurm.preempts_by)
        kinds["rank"], modes = tiers, [kind.partition.preemption for kind in books.kinds]
    kinds["ending"] = [_ENDINGS[mode] for mode in modes]
    yielding = np.bincount(kinds["rank"], kinds["ending"], len(table)) > 0
    kinds["preempts"] = (table & yielding).any(axis=1)[kinds["rank"]]
    # Jobs queue ahead of those that they may preempt.
    heights = np.zeros(len(table))
    for _ in range(len(table) * by_qos):
        heights = (table * (heights + 1)).max(axis=1)
    table &= heights[:, None] > heights if by_qos else True  # Slurm refuses a cycle.
    kinds["level"] = heights[kinds["rank"]] * (tiers.max() + 1) + tiers
    return table


def _tree(associations: Sequence[Association]) -> tuple[Array, Array, dict[Association, int]]:
    """The fair-share tree, where each depth starts, and the row of each user's association."""
    below = collections.defaultdict(list)
    for association in associations:
        if association.user or association.account != accounting.ROOT:
            above = association.account if association.user else association.parent
            below[above].append(association)

    def children(account: str) -> list[Association]:
        """An account that stands as its parent does hands its children on to that."""
        found, left = [], list(below[account])
        while left:
            child = left.pop()
            if child.user or child.shares is not None:
                found.append(child)
            else:
                left += below[child.account]
        return found

    rows, depths = [(0, 1.0)], [0, 1]
    level = [Association(accounting.ROOT)]
    while not all(association.user for association in level):
        deeper = []
        for row, parent in enumerate(level, depths[-2]):
            own = [parent] if parent.user else children(parent.account)
            shares = [1.0] if parent.user else [child.shares for child in own]
            total = math.fsum(filter(None, shares)) or 1
            rows += [(row, engine.NONE if share is None else share / total) for share in shares]
            deeper += own
        level = deeper
        depths.append(len(rows))
    tree = np.zeros(len(rows), state.ASSOCIATION)
    tree["parent"], tree["share"] = np.array(rows).T
    tree["norm"] = 1
    return tree, np.array(depths), {user: row for row, user in enumerate(level, depths[-2])}
