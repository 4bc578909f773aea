"""Places pods one at a time, by priority and then by age. One that fits nowhere holds up none."""

import numpy as np

from simulator.engine import filtering, gpus, queues, runs, scoring, state, victims
from simulator.engine.state import NONE, PODS, Pool, Scoring, World, compiled, inlined
from simulator.model import CPU, GPUS, MEMORY, SLOTS, WHOLE_GPU, Array

_GUESSES = 8
# A waiting pod's turn is its level times this, which is above MAX_JOBS, plus its index.
_LEVEL = 2**23


@inlined
def _draw(scalars: Array, below: int) -> int:
    """Knuth's 64-bit linear congruential generator, whose high bits are good."""
    s = scalars[0]
    s.random = s.random * 6364136223846793005 + 1442695040888963407
    return int((s.random >> 33 & 0x7FFFFFFF) * below >> 31)


@compiled
def _best(scores: Array) -> int:
    """The first of the highest. Four at a time, as one comparison must wait for the last."""
    best, highest, last = NONE, -np.inf, len(scores) - 1
    for first in range(0, last + 1, 4):
        second, third, fourth = min(first + 1, last), min(first + 2, last), min(first + 3, last)
        if max(max(scores[first], scores[second]), max(scores[third], scores[fourth])) > highest:
            for node in range(first, fourth + 1):
                if scores[node] > highest:
                    best, highest = node, scores[node]
    return best


@compiled
def _choose(w: World, pool: Pool, table: Scoring, job: int) -> int:
    s, scores, count = w.scalars[0], table.scores, len(table.scores)
    policy, share = s.pod_policy, w.jobs[job].gpu_share
    cpu, memory, whole = w.needs[job, CPU], w.needs[job, MEMORY], w.needs[job, GPUS]
    if s.freed == 1 and not s.last_level:  # The pod has waited, so no other node can take it.
        return int(w.freed[0])
    # These two seldom need to look at every node.
    if (policy == state.ROUND_ROBIN or policy == state.RANDOM) and not len(table.verdicts):
        for step in range(_GUESSES):
            node = _draw(w.scalars, count) if policy == state.RANDOM else (s.turn + step) % count
            if (
                filtering.fits(pool, table.verdicts, w.jobs, w.needs, job, node)
                and not pool.nodes[node].taints
            ):
                return node
    if not filtering.mark(pool, scores, table.verdicts, w.jobs, w.needs, job):
        return NONE
    if policy == state.ROUND_ROBIN:
        for node in range(s.turn):
            scores[node] -= 1
    elif policy == state.DEFAULT:
        scoring.kubernetes_default(pool.free, table, cpu, memory)
    elif policy == state.MOST_AVAILABLE:
        scoring.most_available(pool.free, scores, w.needs, job)
    elif policy == state.BEST_FIT:
        scoring.best_fit(w.scalars, pool, scores, w.needs, job, share)
    elif policy == state.ENERGY or policy == state.COST:
        scoring.thrifty(policy, pool, table, cpu, memory, whole + share / WHOLE_GPU)
    elif policy == state.RANDOM or s.largest_gpus:
        for node in range(count):
            if scores[node] == 0 and policy == state.RANDOM:
                scores[node] = _draw(w.scalars, 1 << 30)
            elif scores[node] == 0:
                # Whole points, as in the paper's plugin. The many ties pack the first nodes.
                gain = gpus.least_fragmenting(pool, table.shapes, node, cpu, whole, share)[0]
                scores[node] = np.floor(100 / (1 + np.exp(-gain / WHOLE_GPU)))
    if len(table.verdicts) and policy == state.DEFAULT:
        scoring.node_affinity(table.verdicts, w.jobs[job].placement, scores)
    if s.tainted or len(table.verdicts):
        # The other policies do not score in points, so for them a taint outweighs all else.
        points = policy == state.DEFAULT or policy == state.BEST_FIT or policy == state.FGD
        weight = scoring.TAINT_WEIGHT if points else 1e15
        scoring.taint_toleration(pool.nodes, table.verdicts, w.jobs[job].placement, scores, weight)
    return _best(scores)


@inlined
def _first_that_fits(
    w: World, pool: Pool, table: Scoring, node: int, first: float, evicts: bool
) -> float:
    """The turn of the first waiting pod that a node can take, if it is below `first`."""
    tree, cpu, memory = w.tree, pool.free[CPU, node], pool.free[MEMORY, node]
    if pool.serves[node] != PODS or pool.free[SLOTS, node] < 1:
        return first
    gpu = max(pool.free[GPUS, node] * WHOLE_GPU, gpus.left_over(pool.shared, node, WHOLE_GPU))
    at = 1
    while True:
        within = tree[at, 0] <= cpu and tree[at, 1] <= memory and tree[at, 2] <= gpu
        if within and tree[at, 3] < first:
            if at < len(tree) >> 1:
                at *= 2
                continue
            job = int(tree[at, 3]) % _LEVEL
            if (w.jobs[job].preempts or not evicts) and filtering.fits(
                pool, table.verdicts, w.jobs, w.needs, job, node
            ):
                first = tree[at, 3]
        at = queues.after(at)
        if at == 1:
            return first


@compiled
def _first_that_preempts(w: World, pool: Pool, table: Scoring, node: int, first: float) -> float:
    """The same for pods that fit once those of lower priority are gone, a level at a time."""
    count = victims.listed(w, pool, table, node, state.variable(0))
    for index in range(count):
        level = victims.level(w, table.victims[index])
        victims.lend(w, pool, table.victims[index], node, 1.0)
        if index + 1 == count or victims.level(w, table.victims[index + 1]) != level:
            bound = min(first, float(level * _LEVEL))
            found = _first_that_fits(w, pool, table, node, bound, True)
            first = found if found < bound else first
    for index in range(count):
        victims.lend(w, pool, table.victims[index], node, -1.0)
    return first


@inlined
def _next(w: World, pool: Pool, table: Scoring) -> int:
    """A waiting pod that can use a node which has gained room, or else a pod not yet tried."""
    s, first = w.scalars[0], np.inf
    for index in range(s.freed - 1, -1, -1):
        first = _first_that_fits(w, pool, table, w.freed[index], first, False)
        if s.last_level and w.tree[1, 3] < min(first, s.last_level * _LEVEL):
            first = _first_that_preempts(w, pool, table, w.freed[index], first)
        if first == np.inf:
            pool.nodes[w.freed[index]].freed = 0
            s.freed = index
    if first < ((w.fresh[0, 0] + 1) * _LEVEL if s.fresh else np.inf):
        return int(first) % _LEVEL
    if not s.fresh:
        return NONE
    s.fresh -= 1
    return queues.pop(w.fresh, s.fresh + 1)


@compiled
def place(w: World, pool: Pool, table: Scoring) -> None:
    """One pass. With `asks`, it stops at each choice, and goes on with the caller's answer."""
    s = w.scalars[0]
    while True:
        job, node = s.asking, s.answer
        s.asking = NONE
        if job == NONE:
            job = _next(w, pool, table)
            if job == NONE:
                return
            node = _choose(w, pool, table, job)
            if s.asks and node != NONE:
                filtering.mark(pool, table.scores, table.verdicts, w.jobs, w.needs, job)
                s.asking, s.answer = job, node
                return
        cpu, whole, share = w.needs[job, CPU], w.needs[job, GPUS], w.jobs[job].gpu_share
        level = w.progress[job].level
        if node == NONE and level < s.last_level and w.jobs[job].preempts:
            node = victims.make_room(w, pool, table, job)
        if node == NONE:
            gpu, turn = whole * WHOLE_GPU + share, float(level * _LEVEL + job)
            queues.put(w.tree, w.progress[job].rank, cpu, w.needs[job, MEMORY], gpu, turn)
            w.progress[job].waiting = state.IN_TREE
            continue
        device = NONE
        if share and s.pod_policy == state.FGD:
            device = gpus.least_fragmenting(pool, table.shapes, node, cpu, whole, share)[1]
        elif share:
            device = gpus.tightest(pool.shared, node, pool.free[GPUS, node], share)
        w.shares[s.shares].node, w.shares[s.shares].tasks = node, 1
        s.turn = node + 1
        runs.start(w, pool, table.assumed, job, state.variable(1), device)
        if s.last_level:
            victims.enlist(w, pool, table, node, s.runs - 1)
            if s.preempted != NONE:  # They are to be back in the queue before the next choice.
                return
