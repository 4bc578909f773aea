"""Starts batch jobs in order, and with EASY backfills around the first that must wait."""

import numpy as np

from simulator.engine import fitting, queues, runs
from simulator.engine.queues import ANY
from simulator.engine.state import BATCH, NONE, Pool, World, compiled, inlined, variable
from simulator.model import CPU, Array


@compiled
def in_order(w: World, pool: Pool, assumed: Array) -> int:
    """Returns the rank of the first job that must wait."""
    s = w.scalars[0]
    rank: int = s.pod_count - 1
    while True:
        rank = queues.find(w.tree, rank + 1, s.batch_cpu, ANY, np.inf, ANY)
        if rank == NONE:
            return NONE
        job, count = w.by_rank[rank], 0
        if w.jobs[job].tasks * w.needs[job, CPU] <= s.idle_cpu:
            count = fitting.fit(w, pool, pool.free, job, s.shares)
        if count:
            runs.start(w, pool, assumed, job, count, variable(NONE))
        elif fitting.possible(w, pool, job):
            return rank


@compiled
def _shift(
    w: World, pool: Pool, later: Array, head: int, job: int, first: int, count: int, sign: float
) -> tuple[int, float]:
    """Add a job's shares to what is free later. Returns the gains: room for `head`, and CPU."""
    room, cpu = 0, 0.0
    for index in range(first, first + count):
        node = w.shares[index].node
        room -= fitting.room(pool, later, node, w.jobs, w.needs, head)
        cpu += runs.hold(w, later, index, job, sign)[0] * (pool.serves[node] == BATCH)
        room += fitting.room(pool, later, node, w.jobs, w.needs, head)
    return room, cpu


@inlined
def _holds(w: World, pool: Pool, later: Array, head: int, room: int, first: int) -> bool:
    """Room for its tasks is enough, unless a job is uneven."""
    if room < 0 or not w.jobs[head].total_cpu:
        return room >= 0
    return fitting.fit(w, pool, later, head, first) > 0


@compiled
def easy(w: World, pool: Pool, assumed: Array, later: Array, rank: int) -> None:
    s, head = w.scalars[0], w.by_rank[rank]
    if queues.find(w.tree, rank + 1, s.idle_cpu, s.idle_gpus, np.inf, ANY) == NONE:
        return
    # What will be spare, in the head's tasks and in CPU, when the head can start.
    room = -int(w.jobs[head].tasks)
    spare, reservation = s.idle_cpu + room * w.needs[head, CPU], s.now
    fitting.copy(pool.free, later)
    for node in range(len(pool.serves)):
        room += fitting.room(pool, later, node, w.jobs, w.needs, head)
    for index in range(s.running):
        run = w.runs[w.running[index]]
        if run.limit > reservation and _holds(w, pool, later, head, room, s.shares):
            break
        gained, cpu = _shift(w, pool, later, head, int(run.job), run.first, int(run.count), 1.0)
        room, spare, reservation = room + gained, spare + cpu, run.limit
    # Only for the search, so it errs on the long side.
    longest = (reservation - s.now + 1) * s.fastest
    while True:
        rank = queues.find(w.tree, rank + 1, s.idle_cpu, s.idle_gpus, longest, spare)
        if rank == NONE:
            return
        job = w.by_rank[rank]
        count = fitting.fit(w, pool, pool.free, job, s.shares)
        if not count:
            continue
        speed = runs.pace(pool.nodes, w.shares, s.shares, count)
        if s.now + w.jobs[job].estimate / speed > reservation:
            gained, cpu = _shift(w, pool, later, head, job, s.shares, count, -1.0)
            if not _holds(w, pool, later, head, room + gained, s.shares + count):
                _shift(w, pool, later, head, job, s.shares, count, 1.0)
                continue
            room, spare = room + gained, spare + cpu
        runs.start(w, pool, assumed, job, count, variable(NONE))
