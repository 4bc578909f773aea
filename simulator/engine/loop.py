"""At each instant: completions, then arrivals, then one pass of each scheduler."""

import pathlib
import zlib
from collections.abc import Callable

import numpy as np

from simulator import model
from simulator.engine import batch, conservative, pods, queues, runs, state
from simulator.engine.state import NONE, RUNNING, Planning, Pool, Scoring, World, inlined

Advance = Callable[[World, Pool, Scoring, Planning, float], float]


@inlined
def _evict(w: World, pool: Pool, table: Scoring) -> None:
    """End the runs on marked nodes. Their places in the heap are dropped when they come up."""
    for at in range(w.scalars[0].ends):
        index = int(w.ends[at, 1])
        run, ending = w.runs[index], 0
        for share in range(run.first, run.first + run.count):
            ending = max(ending, pool.nodes[w.shares[share].node].evict)
        if ending and run.ending == RUNNING:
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
    def advance(w: World, pool: Pool, table: Scoring, planning: Planning, until: float) -> float:
        """Run through `until`, or to a question or a watched node's emptying. Returns the time
        of the next event."""
        s = w.scalars[0]
        if s.evicting and sources:
            _evict(w, pool, table)
        queued = s.queued
        while True:
            if s.batch_due:
                s.batch_due = 0
                rank = batch.in_order(w, pool, table.assumed)
                if rank != NONE and s.batch_policy == state.EASY:
                    batch.easy(w, pool, table.assumed, planning.later, rank)
                elif rank != NONE and s.batch_policy == state.CONSERVATIVE:
                    conservative.backfill(w, pool, table.assumed, planning, rank)
            if s.fresh or s.freed or s.asking != NONE:
                pods.place(w, pool, table)
            # For a Steering, a queue that has grown is news, as is a node that has emptied.
            s.emptied |= s.heeds_queue & (s.queued > queued)
            time, queued = _next_event(w), s.queued
            if s.asking != NONE or s.emptied or time > until or time == np.inf:
                return time
            s.now = s.last_event = time
            s.events += 1
            while s.ends and w.ends[0, 0] <= time:
                run = queues.pop(w.ends, s.ends)
                s.ends -= 1
                if w.runs[run].ending == RUNNING:
                    runs.finish(w, pool, table.assumed, run, state.variable(state.COMPLETED))
            while s.arrived < len(w.jobs) and w.jobs[s.arrived].submit <= time:
                runs.unblock(w, s.arrived)
                s.arrived += 1

    return state.cached(advance)


def _checksum() -> int:
    files = [*sorted(pathlib.Path(__file__).parent.glob("*.py")), pathlib.Path(model.__file__)]
    return 1 + zlib.crc32(b"".join(file.read_bytes() for file in files))


# Numba's cache notices changes to this file and to a closure, but not to the functions called.
advance = _entry(_checksum())
