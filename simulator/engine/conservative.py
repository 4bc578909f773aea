"""Conservative backfill. As in Slurm, each pass plans afresh, and only so deep into the queue."""

import numpy as np

from simulator.engine import fitting, queues, runs
from simulator.engine.queues import ANY
from simulator.engine.state import BATCH, NONE, Planning, Pool, World, compiled, variable
from simulator.model import CPU, SLOTS, Array

# A job of no length still needs its nodes for an instant.
INSTANT = 2.0**-10
# A pass reserves nodes for so many jobs, and gives up after so many tries, each of which settles
# at least one job. That keeps it short however long the queue is.
DEPTH, TRIES = 100, 1000


@compiled
def _split(planning: Planning, count: int, at: int, time: float) -> None:
    """Insert a step that starts as a copy of the one before it."""
    steps = planning.steps
    for index in range(count, at - 1, -1):
        step, before = steps[index], steps[index - 1]
        step.time, step.cpu, step.row = before.time, before.cpu, before.row
    fitting.copy(planning.plan[steps[at].row], planning.plan[count])
    steps[at].time, steps[at].row = time, count


@compiled
def _book(
    w: World, pool: Pool, planning: Planning, at: int, job: int, first: int, count: int, sign: float
) -> None:
    step = planning.steps[at]
    for index in range(first, first + count):
        cpu = runs.hold(w, planning.plan[step.row], index, job, sign)[0]
        step.cpu += cpu * (pool.serves[w.shares[index].node] == BATCH)


@compiled
def _earliest(
    w: World, pool: Pool, planning: Planning, count: int, job: int, length: float, starts: int
) -> tuple[int, int, int]:
    """The first and one past the last step of a job's reservation, and its number of shares.
    It must begin within this many steps."""
    steps, later, cpu = planning.steps, planning.later, w.jobs[job].tasks * w.needs[job, CPU]
    first = 0
    while first < starts and steps[first].time < np.inf:
        last, end = first, steps[first].time + length
        while last < count and steps[last].time < end and steps[last].cpu >= cpu:
            last += 1
        if last < count and steps[last].time < end:
            first = last + 1
            continue
        fitting.copy(planning.plan[steps[first].row], later)
        for at in range(first + 1, last):
            row = steps[at].row
            for resource in range(SLOTS):
                matters = w.needs[job, resource] or len(w.extras)
                for node in range(later.shape[1] if matters else 0):
                    least = min(later[resource, node], planning.plan[row, resource, node])
                    later[resource, node] = least
        shares = fitting.fit(w, pool, later, job, w.scalars[0].shares)
        if shares:
            return first, last, shares
        first += 1
    return 0, 0, 0


@compiled
def _hope(w: World, steps: Array, count: int, rank: int, tries: int) -> tuple[int, int]:
    """From this rank on, the next job for which the plan has the CPU from now until its end, and
    the tries that are left."""
    s, tree, leaves = w.scalars[0], w.tree, len(w.tree) >> 1
    at = leaves + rank
    while rank < leaves and tries > 0:
        within = tree[at, 0] <= steps[0].cpu and tree[at, 1] <= s.idle_gpus
        end, step = s.now + tree[at, 2] / s.slowest, 1
        while within and step < count and steps[step].time < end:
            within, step = tree[at, 0] <= steps[step].cpu, step + 1
        if within and at >= leaves:
            return at - leaves, tries
        tries -= not within and tree[at, 0] < np.inf
        at = 2 * at if within else queues.after(at)
        if at == 1:
            break
    return NONE, 0


@compiled
def backfill(w: World, pool: Pool, assumed: Array, planning: Planning, rank: int) -> None:
    s, steps = w.scalars[0], planning.steps
    hope = queues.find(w.tree, rank + 1, s.idle_cpu, s.idle_gpus, np.inf, ANY)
    if hope == NONE:
        return
    steps[0].time, steps[0].cpu, steps[0].row = s.now, s.idle_cpu, 0
    fitting.copy(pool.free, planning.plan[0])
    count = variable(1)
    for index in range(s.running):
        run = w.runs[w.running[index]]
        time = max(run.limit, s.now + INSTANT)
        if time > steps[count - 1].time and count < len(steps) // 2:
            _split(planning, count, count, time)
            count += 1
        # Without room for another step, the last one is put off, which is on the safe side.
        steps[count - 1].time = time
        _book(w, pool, planning, count - 1, int(run.job), run.first, int(run.count), 1.0)
    # Planning can stop when no job further on could start now.
    reserved, tries = 0, variable(TRIES)
    while count < len(steps):
        hope, tries = _hope(w, steps, count, max(hope, rank), tries)
        if hope == NONE:
            return
        rank = queues.find(w.tree, rank, ANY, ANY, np.inf, ANY) if reserved < DEPTH else hope
        job, starts = w.by_rank[rank], count if reserved < DEPTH else 1
        length = max(w.jobs[job].estimate / s.slowest, INSTANT)
        first, last, shares = _earliest(w, pool, planning, count, job, length, starts)
        if shares:
            end = steps[first].time + length
            if last == count or steps[last].time > end:
                _split(planning, count, last, end)
                count += 1
            for at in range(first, last):
                _book(w, pool, planning, at, job, s.shares, shares, -1.0)
            if first == 0:
                runs.start(w, pool, assumed, job, shares, variable(NONE))
        rank, reserved, tries = rank + 1, reserved + (first > 0), tries - (shares == 0)
