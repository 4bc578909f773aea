"""Places pods one at a time. A pod that fits nowhere holds up no other."""

import numpy as np

from simulator.engine import gpus, queues, runs, scoring, state
from simulator.engine.state import NONE, PODS, Pool, Scoring, World, compiled, inlined
from simulator.model import BANDWIDTH, CPU, GPUS, MEMORY, SLOTS, STORAGE, WHOLE_GPU, Array

_GUESSES = 8


@compiled
def _fits(pool: Pool, jobs: Array, needs: Array, job: int, node: int) -> bool:
    spec = jobs[job]
    fits: bool = pool.serves[node] == PODS and (spec.home == 0 or spec.home == node + 1)
    for resource in range(SLOTS + 1):
        fits &= pool.free[resource, node] >= needs[job, resource]
    if spec.gpu_models:
        fits &= spec.gpu_models & pool.nodes[node].model != 0
    if fits and spec.gpu_share:
        return gpus.tightest(pool.shared, node, pool.free[GPUS, node], spec.gpu_share) >= 0
    return fits


@compiled
def _filter(pool: Pool, scores: Array, jobs: Array, needs: Array, job: int) -> bool:
    """Score the nodes that fit zero, and the others minus infinity. False if none can fit."""
    free, serves, found = pool.free, pool.serves, 0
    cpu, memory, storage = needs[job, CPU], needs[job, MEMORY], needs[job, STORAGE]
    bandwidth, whole = needs[job, BANDWIDTH], needs[job, GPUS]
    for node in range(len(scores)):
        fits = (serves[node] == PODS) & (free[CPU, node] >= cpu) & (free[MEMORY, node] >= memory)
        fits &= (free[STORAGE, node] >= storage) & (free[BANDWIDTH, node] >= bandwidth)
        fits &= (free[GPUS, node] >= whole) & (free[SLOTS, node] >= 1)
        scores[node] = 0.0 if fits else -np.inf
        found += fits
    if jobs[job].gpu_share or jobs[job].gpu_models or jobs[job].home:
        for node in range(len(scores)):
            if scores[node] == 0 and not _fits(pool, jobs, needs, job, node):
                scores[node] = -np.inf
    return found > 0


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
    if s.freed == 1:  # The pod has waited, so no other node can take it.
        return int(w.freed[0])
    # These two seldom need to look at every node.
    if policy == state.ROUND_ROBIN or policy == state.RANDOM:
        for step in range(_GUESSES):
            node = _draw(w.scalars, count) if policy == state.RANDOM else (s.turn + step) % count
            if _fits(pool, w.jobs, w.needs, job, node) and not pool.nodes[node].taints:
                return node
    if not _filter(pool, scores, w.jobs, w.needs, job):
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
    if s.tainted:
        # The other policies do not score in points, so for them a taint outweighs all else.
        points = policy == state.DEFAULT or policy == state.BEST_FIT or policy == state.FGD
        scoring.taint_toleration(pool.nodes, scores, scoring.TAINT_WEIGHT if points else 1e15)
    return _best(scores)


@inlined
def _oldest_that_fits(w: World, pool: Pool, node: int, oldest: float) -> float:
    """The index of the first waiting pod that a node can take, if it is below `oldest`."""
    tree, cpu, memory = w.tree, pool.free[CPU, node], pool.free[MEMORY, node]
    if pool.serves[node] != PODS or pool.free[SLOTS, node] < 1:
        return oldest
    gpu = max(pool.free[GPUS, node] * WHOLE_GPU, gpus.left_over(pool.shared, node, WHOLE_GPU))
    at = 1
    while True:
        within = tree[at, 0] <= cpu and tree[at, 1] <= memory and tree[at, 2] <= gpu
        if within and tree[at, 3] < oldest:
            if at < len(tree) >> 1:
                at *= 2
                continue
            if _fits(pool, w.jobs, w.needs, int(tree[at, 3]), node):
                oldest = tree[at, 3]
        at = queues.after(at)
        if at == 1:
            return oldest


@inlined
def _next(w: World, pool: Pool) -> int:
    """A waiting pod that fits a node which has gained room, or else a pod not yet tried."""
    s, oldest = w.scalars[0], np.inf
    for index in range(s.freed - 1, -1, -1):
        oldest = _oldest_that_fits(w, pool, w.freed[index], oldest)
        if oldest == np.inf:
            pool.nodes[w.freed[index]].freed = 0
            s.freed = index
    if oldest < np.inf:
        return int(oldest)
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
            job = _next(w, pool)
            if job == NONE:
                return
            node = _choose(w, pool, table, job)
            if s.asks and node != NONE:
                _filter(pool, table.scores, w.jobs, w.needs, job)
                s.asking, s.answer = job, node
                return
        cpu, whole, share = w.needs[job, CPU], w.needs[job, GPUS], w.jobs[job].gpu_share
        if node == NONE:
            gpu = whole * WHOLE_GPU + share
            queues.put(w.tree, w.progress[job].rank, cpu, w.needs[job, MEMORY], gpu, float(job))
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
