"""Lays a pool and a workload out in the engine's arrays."""

from collections.abc import Sequence

import numpy as np

from simulator import model, partitions, placements
from simulator.engine import state
from simulator.model import CPU, GPUS, MEMORY, Array, Node, Side, Workload
from sluice.core.errors import SluiceError

# Rows that stay unused cost only addresses.
_MAX_SHARES = 500_000_000
_PLAN_CELLS, _FEWEST_STEPS, _MOST_STEPS = 2**21, 64, 4096
_SIZE_CLASSES = 128
_COMMON_PODS, _MOST_SHAPES = 0.95, 200


def world(nodes: Sequence[Node], workload: Workload, priorities: Array | None) -> state.World:
    """Batch jobs queue by priority, lowest first, and then by submission."""
    count, (jobs, uneven) = len(workload), _jobs(nodes, workload)
    # A trial placement is written after the last share in use, and EASY may make two.
    shares = _shares(int(np.minimum(jobs["tasks"], len(nodes)).sum()) + 2 * len(nodes))
    pods, batch = (np.flatnonzero(jobs["side"] == side) for side in (state.PODS, state.BATCH))
    if priorities is not None:
        batch = batch[np.argsort(priorities[batch], kind="stable")]
    by_rank = np.concatenate([_like_sizes_together(workload, pods), batch])
    parents, children = workload.dependencies.T
    progress = np.zeros(count, state.PROGRESS)
    progress["ready"] = np.inf
    progress["rank"][by_rank] = np.arange(count)
    progress["blockers"] = 1 + np.bincount(children, minlength=count)
    progress["children"] = np.bincount(parents, minlength=count)
    progress["first_child"] = np.cumsum(progress["children"]) - progress["children"]
    scalars = np.zeros(1, state.SCALARS)
    scalars["pod_count"], scalars["asking"] = len(pods), state.NONE
    if jobs["priority"].any():
        levels = np.unique(-jobs["priority"][pods].astype(np.int64), return_inverse=True)[1]
        progress["level"][pods], scalars["last_level"] = levels, levels.max(initial=0)
    scalars["joined"] = scalars["preempted"] = state.NONE
    return state.World(
        scalars=scalars,
        jobs=jobs,
        needs=workload.needs,
        progress=progress,
        children=children[np.argsort(parents, kind="stable")].astype(np.int64),
        by_rank=by_rank,
        tree=np.full((2 << (count - 1).bit_length(), 4), np.inf),
        ends=np.zeros((count, 2)),
        fresh=np.zeros((len(pods), 2)),
        freed=np.zeros(len(nodes), np.int64),
        running=np.zeros(len(batch), np.int64),
        runs=np.zeros(count, state.RUN),
        shares=shares,
        extras=np.zeros((len(shares) if uneven or jobs["whole_nodes"].any() else 0, 3)),
    )


def _jobs(nodes: Sequence[Node], workload: Workload) -> tuple[Array, bool]:
    """Homes become nodes, and only uneven jobs keep totals: all three. Also says if any do."""
    jobs = workload.jobs
    totalled = any(jobs[field].any() for field in model.TOTALS)
    if not workload.homes and not totalled:
        return jobs, False  # The engine writes only to a job's home, and only to clear it.
    jobs, uneven = jobs.copy(), partitions.uneven(nodes, workload)
    places = {node.name: index + 1 for index, node in enumerate(nodes)}
    jobs["home"] = np.array([0, *(places.get(name, 0) for name in workload.homes)])[jobs["home"]]
    for field, resource in zip(model.TOTALS, (CPU, MEMORY, GPUS), strict=True):
        jobs[field] = 0
        jobs[field][uneven] = workload.total(resource)[uneven]
    return jobs, len(uneven) > 0


def _like_sizes_together(workload: Workload, pods: Array) -> Array:
    """In Z-order, so that a search can pass over whole branches of pods that are too large."""
    if not len(pods):
        return pods
    spread_bits = np.array([int(f"{n:b}", 4) for n in range(_SIZE_CLASSES)], np.uint16)
    code = np.digitize(workload.gpu_demand()[pods], (1, 1000, 2000)).astype(np.uint16) << 14
    for resource in (CPU, MEMORY):
        sizes = workload.needs[pods, resource]
        sample = np.sort(sizes[:: len(sizes) // 4096 + 1])
        edges = sample[np.arange(1, _SIZE_CLASSES) * len(sample) // _SIZE_CLASSES]
        code |= spread_bits[np.searchsorted(edges, sizes)] << resource
    return pods[np.argsort(code, kind="stable")]


def enlarged(w: state.World, runs: int, shares: int) -> state.World:
    """With room for at least this many runs and shares."""
    s = w.scalars[0]
    if runs > len(w.runs):
        added = runs + runs // 8 - len(w.runs)
        w = w._replace(
            runs=np.concatenate([w.runs, np.zeros(added, state.RUN)]),
            ends=np.concatenate([w.ends, np.zeros((added, 2))]),
        )
    if shares > len(w.shares):
        larger = _shares(shares + shares // 8)
        larger[: s["shares"]] = w.shares[: s["shares"]]
        extras = np.zeros((len(larger) if len(w.extras) else 0, 3))
        extras[: s["shares"]] = w.extras[: s["shares"]]
        w = w._replace(shares=larger, extras=extras)
    return w


def _shares(count: int) -> Array:
    if count > _MAX_SHARES:
        raise SluiceError(
            f"These jobs could need {count:,} places on nodes, and the limit is {_MAX_SHARES:,}. "
            "Use fewer and larger nodes, or a part of the trace."
        )
    return np.zeros(count, state.SHARE)


def pool(nodes: Sequence[Node], workload: Workload) -> state.Pool:
    records = np.zeros(len(nodes), state.NODE)
    for field in ("speed", "idle_watts", "busy_watts", "gpu_watts", "price"):
        records[field] = model.column(nodes, field)
    records["model"], records["first_run"] = partitions.model_bits(nodes, workload), state.NONE
    capacity = model.capacities(nodes)
    devices = int(capacity[GPUS].max()) if workload.jobs["gpu_share"].any() else 0
    shared = np.full((len(nodes), devices), model.WHOLE_GPU)
    serves = np.full(len(nodes), state.CLOSED, np.int64)
    members = partitions.members(nodes, workload)
    return state.Pool(records, serves, capacity, capacity.copy(), shared, members)


def scoring(
    nodes: Sequence[Node], capacity: Array, workload: Workload, policy: int
) -> state.Scoring:
    count = capacity.shape[1]
    shapes = _shapes(workload) if policy == state.FGD else np.zeros(0, state.SHAPE)
    inverse = 1 / np.maximum(capacity[[CPU, MEMORY]], 1)
    verdicts = np.zeros((0, count), placements.VERDICT)
    if placements.matter(nodes, workload):
        verdicts = placements.verdicts(nodes, workload)
    victims = np.zeros(len(workload), np.int64)
    return state.Scoring(np.zeros(count), inverse, np.zeros((2, count)), shapes, verdicts, victims)


def planning(capacity: Array, policy: int) -> state.Planning:
    steps = min(max(_PLAN_CELLS // capacity.shape[1], _FEWEST_STEPS), _MOST_STEPS)
    steps *= policy == state.CONSERVATIVE
    plan = np.zeros((steps, *capacity.shape))
    return state.Planning(np.zeros_like(capacity), np.zeros(steps, state.STEP), plan)


def _shapes(workload: Workload) -> Array:
    pods = workload.jobs["side"] == Side.KUBERNETES
    sizes = np.column_stack([workload.needs[:, [CPU, GPUS]], workload.jobs["gpu_share"]])[pods]
    distinct, counts = np.unique(sizes, axis=0, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    enough = np.searchsorted(np.cumsum(counts[order]), _COMMON_PODS * len(sizes)) + 1
    common = order[: min(int(enough), _MOST_SHAPES)]
    shapes = np.zeros(len(common), state.SHAPE)
    shapes["cpu"], shapes["gpus"], shapes["share"] = distinct[common].T
    shapes["weight"] = counts[common] / max(counts[common].sum(), 1)
    return shapes
