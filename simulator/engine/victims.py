"""Chooses the pods to evict for one of higher priority, as kube-scheduler's preemption does.

Each node has a list of its runs, the least important first: by priority, and then the youngest.
"""

import numpy as np

from simulator.engine import runs, state
from simulator.engine.filtering import fits
from simulator.engine.state import NONE, PODS, RUNNING, Pool, Scoring, World, compiled, inlined

_PRIORITY_OFFSET = 2.0**31


@inlined
def level(w: World, run: int) -> int:
    return int(w.progress[w.runs[run].job].level)


@compiled
def listed(w: World, pool: Pool, table: Scoring, node: int, above: int) -> int:
    """Write those of a node's runs whose level is above this to `victims`, and count them."""
    count, run = 0, pool.nodes[node].first_run
    while run != NONE:
        following = w.runs[run].next
        if w.runs[run].ending == RUNNING:
            if level(w, run) <= above:
                break
            table.victims[count] = run
            count += 1
        elif count:
            w.runs[table.victims[count - 1]].next = following
        else:
            pool.nodes[node].first_run = following
        run = following
    return count


@inlined
def enlist(w: World, pool: Pool, table: Scoring, node: int, run: int) -> None:
    before = listed(w, pool, table, node, level(w, run))
    if before:
        previous = w.runs[table.victims[before - 1]]
        w.runs[run].next, previous.next = previous.next, run
    else:
        w.runs[run].next, pool.nodes[node].first_run = pool.nodes[node].first_run, run


@compiled
def lend(w: World, pool: Pool, run: int, node: int, sign: float) -> None:
    """For a trial, count a run's resources as free with sign +1, and as taken again with -1."""
    runs.add(pool.free, node, w.needs, w.runs[run].job, sign)
    runs.hold_device(w, pool, run, node, sign)


@compiled
def _fewest(w: World, pool: Pool, table: Scoring, job: int, node: int) -> int:
    """Write the runs that must go for a pod to fit, the most important last, and count them."""
    count = listed(w, pool, table, node, int(w.progress[job].level))
    for index in range(count):
        lend(w, pool, table.victims[index], node, 1.0)
    possible = count > 0 and fits(pool, table.verdicts, w.jobs, w.needs, job, node)
    for index in range(count - 1, -1, -1):
        lend(w, pool, table.victims[index], node, -1.0)
        if possible and not fits(pool, table.verdicts, w.jobs, w.needs, job, node):
            lend(w, pool, table.victims[index], node, 1.0)
        else:
            table.victims[index] = NONE
    chosen = 0
    for index in range(count):
        run = table.victims[index]
        if run != NONE:
            lend(w, pool, run, node, -1.0)
            table.victims[chosen] = run
            chosen += 1
    return chosen


@compiled
def make_room(w: World, pool: Pool, table: Scoring, job: int) -> int:
    """Evict pods from the node where that does least harm, if any would then take this one."""
    best, least = state.variable(NONE), (np.inf, np.inf, np.inf, np.inf)
    for node in range(len(pool.serves)):
        count = _fewest(w, pool, table, job, node) if pool.serves[node] == PODS else 0
        if count:
            total, chief = 0.0, w.runs[table.victims[count - 1]]
            for index in range(count):
                total += w.jobs[w.runs[table.victims[index]].job].priority + _PRIORITY_OFFSET
            harm = (float(w.jobs[chief.job].priority), total, float(count), -chief.start)
            if harm < least:
                best, least = node, harm
    for index in range(_fewest(w, pool, table, job, best) if best != NONE else 0):
        runs.preempt(w, pool, table.assumed, table.victims[index], state.variable(state.EVICTED))
    return best
