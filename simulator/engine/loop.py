"""At each instant: completions, then arrivals, then one pass of each scheduler."""

import pathlib
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from simulator import model
from simulator.engine import batch, conservative, pods, queues, runs, state
from simulator.engine.references import to
from simulator.engine.site import accounts, scheduling
from simulator.engine.site.state import Site
from simulator.engine.state import NONE, RUNNING, Planning, Pool, Scoring, World, inlined

Advance = Callable[[World, Pool, Scoring, Planning | None, Site | None, float], float]


@inlined
def _evict(w: World, pool: Pool, table: Scoring, site: Site | None) -> None:
    """End the runs on marked nodes. Their places in the heap are dropped when they come up."""
    for at in range(w.scalars[0].ends):
        index = int(w.ends[at, 1])
        run, ending = w.runs[index], 0
        for share in range(run.first, run.first + run.count):
            ending = max(ending, pool.nodes[w.shares[share].node].evict)
        if ending and run.ending == RUNNING:
            if site is not None:
                accounts.charge(w, site, run.job, -1.0)
            runs.finish(w, pool, table.assumed, index, ending)
    for node in range(len(pool.nodes)):
        pool.nodes[node].evict = 0
    w.scalars[0].evicting = 0


@inlined
def _next_event(w: World) -> float:
    s = w.scalars[0]
    while s.ends and w.runs[int(w.ends[0, 1])].ending != RUNNING:
        queues.pop(w.ends, s.ends)
        s.ends -= 1
    end: float = w.ends[0, 0] if s.ends else np.inf
    return min(end, float(w.jobs[s.arrived].submit)) if s.arrived < len(w.jobs) else end


def _entry(sources: int) -> Advance:
    def advance(
        world: World, nodes: Pool, scoring: Scoring, planning: Any, settings: Any, until: float
    ) -> float:
        """Run through `until`, or to a question or a watched node's emptying. Returns the time
        of the next event. Of planning and settings one is None, and its part is not compiled."""
        w, pool, table, plans, site = to(world), to(nodes), to(scoring), to(planning), to(settings)
        s = w.scalars[0]
        if s.evicting and sources:
            _evict(w, pool, table, site)
        while s.preempted != NONE:
            job, s.preempted = s.preempted, w.progress[s.preempted].next
            runs.unblock(w, job)
        queued = s.queued
        while True:
            # A user's function orders the queue, if there is a choice and something could start.
            if s.orders and s.batch_due and s.queued > 1 and w.tree[1, 0] <= s.idle_cpu:
                s.ordering = 1 - s.ordering
                if s.ordering:
                    return float(s.now)
            if settings is not None:
                scheduling.run(w, pool, table.assumed, site)
            if planning is not None and s.batch_due:
                s.batch_due = 0
                rank = batch.in_order(w, pool, table.assumed)
                if rank != NONE and s.batch_policy == state.EASY:
                    batch.easy(w, pool, table.assumed, plans.later, rank)
                elif rank != NONE and s.batch_policy == state.CONSERVATIVE:
                    conservative.backfill(w, pool, table.assumed, plans, rank)
            if s.fresh or s.freed or s.asking != NONE:
                pods.place(w, pool, table)
            # For a Steering, a queue that has grown is news, as is a node that has emptied.
            s.emptied |= s.heeds_queue & (s.queued > queued)
            time, queued = _next_event(w), s.queued
            if settings is not None:
                time = min(time, scheduling.next_pass(w, site, time))
            if (
                s.preempted != NONE
                or s.asking != NONE
                or s.emptied
                or time > until
                or time == np.inf
            ):
                return time
            s.now = s.last_event = time
            s.events += 1
            if settings is not None:
                accounts.catch_up(w, site)
            while s.ends and w.ends[0, 0] <= time:
                run = queues.pop(w.ends, s.ends)
                s.ends -= 1
                if w.runs[run].ending == RUNNING:
                    if settings is not None:
                        accounts.charge(w, site, w.runs[run].job, -1.0)
                    runs.finish(w, pool, table.assumed, run, state.variable(state.COMPLETED))
            while s.arrived < len(w.jobs) and w.jobs[s.arrived].submit <= time:
                runs.unblock(w, s.arrived)
                s.arrived += 1

    return state.cached(advance)


def _checksum() -> int:
    files = [*sorted(pathlib.Path(__file__).parent.rglob("*.py")), pathlib.Path(model.__file__)]
    return 1 + zlib.crc32(b"".join(file.read_bytes() for file in files))


# Numba's cache notices changes to this file and to a closure, but not to the functions called.
advance = _entry(_checksum())
