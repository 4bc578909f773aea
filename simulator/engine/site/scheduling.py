"""Slurm's main scheduler, and when it and the backfill scheduler run."""

import numpy as np

from simulator.engine import fitting, queues
from simulator.engine.site import accounts, backfill, placing
from simulator.engine.site.state import Site
from simulator.engine.state import NONE, Pool, World, compiled, inlined, spliced, variable
from simulator.model import CPU, SLOTS, Array


@spliced
def _update_queue(w: World, site: Site) -> None:
    s, rules, queue = w.scalars[0], site.rules[0], site.queue
    known = rules.queued
    while s.joined != NONE:
        queue[rules.queued, 1], s.joined = s.joined, w.progress[s.joined].next
        rules.queued += 1
    if rules.queued and (rules.rank_due or s.orders):
        if rules.fair_share_weight:
            accounts.share_out(site)
        known, rules.rank_due = 0, 0
    for at in range(known, rules.queued):
        queue[at, 0] = accounts.key(w, site, int(queue[at, 1]))
    queues.sort(queue, variable(0), rules.queued, known)


@compiled
def _drop_started(w: World, site: Site, started: int) -> None:
    rules, queue, gone = site.rules[0], site.queue, 0
    for at in range(rules.queued if started else 0):
        if gone < started and not w.progress[int(queue[at, 1])].waiting:
            gone += 1
        else:
            queue[at - gone, 0], queue[at - gone, 1] = queue[at, 0], queue[at, 1]
    rules.queued -= gone


@spliced
def _in_order(w: World, pool: Pool, assumed: Array, later: Array, site: Site, depth: int) -> None:
    """A job that must wait closes its partition's nodes to all the jobs behind it."""
    fitting.copy(pool.free, later)
    for at in range(depth):
        job = int(site.queue[at, 1])
        partition = site.kinds[site.jobs[job].kind].partition
        if accounts.limited(w, site, job) or site.tried[partition]:
            continue
        if placing.start(w, pool, assumed, site, later, job):
            for node in range(len(pool.serves)):
                for resource in range(SLOTS if later[CPU, node] > -np.inf else 0):
                    later[resource, node] = pool.free[resource, node]
        elif fitting.possible(w, pool, job):
            site.tried[partition] = 1
            for node in range(len(pool.serves)):
                if pool.members[partition, node]:
                    later[CPU, node] = -np.inf


@inlined
def _next_sweep(site: Site) -> float:
    rules = site.rules[0]
    return float((np.floor(rules.swept_at / rules.interval) + 1) * rules.interval)


@spliced
def run(w: World, pool: Pool, assumed: Array, site: Site) -> None:
    """Whichever passes are due now."""
    s, rules, later = w.scalars[0], site.rules[0], site.usable
    accounts.catch_up(w, site)
    news, s.batch_due = s.batch_due or rules.rank_due, 0
    _update_queue(w, site)
    if news and not rules.sweep_due:
        rules.swept_at = s.now
    rules.sweep_due |= news
    rules.backfill_due |= news
    for step in range(2):
        for row in range(len(site.tried)):
            site.tried[row] = 0
        before = s.runs
        if step == 0:
            sweeps = rules.sweep_due and s.now >= _next_sweep(site)
            depth = rules.queued if sweeps else min(rules.queued, rules.queue_depth) * news
            rules.sweep_due &= depth < rules.queued
            if depth:
                _in_order(w, pool, assumed, later, site, depth)
        elif rules.backfill_due and s.now >= rules.backfilled_at + rules.backfill_interval:
            rules.backfilled_at = s.now
            backfill.run(w, pool, assumed, later, site)
            rules.backfill_due = s.runs > before
        _drop_started(w, site, s.runs - before)


@inlined
def next_pass(w: World, site: Site, next_event: float) -> float:
    s, rules, time = w.scalars[0], site.rules[0], np.inf
    if s.batch_due:  # A job has been preempted.
        return float(s.now)
    if not rules.queued:
        return time
    if rules.sweep_due:
        time = _next_sweep(site)
    if rules.backfill_due:
        time = min(time, rules.backfilled_at + rules.backfill_interval)
    # New priorities may let a job start, but must not keep a finished run going.
    if next_event < np.inf and s.idle_cpu and rules.age_weight + rules.fair_share_weight:
        time = min(time, rules.ranked_at + rules.period)
    return max(time, float(s.now))
