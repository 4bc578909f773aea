"""Starts a job on the nodes that Slurm would choose, and preempts for it if it may."""

import numpy as np

from simulator.engine import fitting, runs
from simulator.engine.site import accounts
from simulator.engine.site.state import Site
from simulator.engine.state import NONE, Pool, World, compiled, inlined, variable
from simulator.model import CPU, SLOTS, Array


@compiled
def select(w: World, pool: Pool, site: Site, amounts: Array, job: int) -> int:
    """As fitting.fit, but a job of one node takes the lightest, and of those the fullest."""
    first = w.scalars[0].shares
    count = fitting.fit(w, pool, amounts, job, first)
    if count != 1:
        return count
    best = w.shares[first].node
    for node in range(best + 1, len(pool.serves)):
        heavier = site.nodes[node].weight - site.nodes[best].weight
        better = heavier < 0 or (heavier == 0 and 0 < amounts[CPU, node] < amounts[CPU, best])
        if better and fitting.room(pool, amounts, node, w.jobs, w.needs, job) == w.jobs[job].tasks:
            best = node
    w.shares[first].node = best
    return fitting.settle(w, pool, amounts, job, first, count) if len(w.extras) else count


@inlined
def _yields(site: Site, victim: int, job: int) -> bool:
    theirs, ours = site.kinds[site.jobs[victim].kind], site.kinds[site.jobs[job].kind]
    return bool(theirs.ending and site.preempts[ours.rank, theirs.rank])


@inlined
def _crowded(w: World, pool: Pool, share: int, job: int) -> bool:
    """Whether a share does not fit in what is free on its node."""
    node, crowded = w.shares[share].node, False
    runs.hold(w, pool.free, share, job, -1.0)
    for resource in range(SLOTS):
        crowded |= pool.free[resource, node] < 0
    runs.hold(w, pool.free, share, job, 1.0)
    return crowded


@inlined
def _victim(w: World, site: Site, node: int, job: int) -> int:
    """The run on a node with the lowest level, and of those the one that has done least."""
    found, lowest = NONE, np.inf
    for index in range(w.scalars[0].running):
        run = w.runs[w.running[index]]
        level = site.kinds[site.jobs[run.job].kind].level
        sooner = level < lowest or (level == lowest and w.running[index] > found)
        for share in range(run.count if sooner and _yields(site, run.job, job) else 0):
            if w.shares[run.first + share].node == node:
                found, lowest = w.running[index], level
    return found


@compiled
def spare(w: World, site: Site, amounts: Array, job: int) -> float:
    """Write to Site.spare these amounts plus all that a job may preempt, and return its CPU."""
    fitting.copy(amounts, site.spare)
    cpu = 0.0
    for index in range(w.scalars[0].running):
        run = w.runs[w.running[index]]
        for share in range(run.count if _yields(site, run.job, job) else 0):
            cpu += runs.hold(w, site.spare, run.first + share, run.job, 1.0)[0]
    return cpu


@compiled
def start(w: World, pool: Pool, assumed: Array, site: Site, amounts: Array, job: int) -> bool:
    """The amounts are what is free, with CPU at minus infinity on nodes that are not to be used."""
    s, count = w.scalars[0], 0
    if w.jobs[job].tasks * w.needs[job, CPU] <= s.idle_cpu:
        count = select(w, pool, site, amounts, job)
    if not count and site.kinds[site.jobs[job].kind].preempts:
        spare(w, site, amounts, job)
        count = select(w, pool, site, site.spare, job)
        for share in range(s.shares, s.shares + count):
            while _crowded(w, pool, share, job):
                victim = _victim(w, site, w.shares[share].node, job)
                accounts.charge(w, site, w.runs[victim].job, -1.0)
                ending = site.kinds[site.jobs[w.runs[victim].job].kind].ending
                runs.preempt(w, pool, assumed, victim, variable(ending))
    if count:
        runs.start(w, pool, assumed, job, count, variable(NONE))
        accounts.charge(w, site, job, 1.0)
    return count > 0
