"""Slurm's backfill scheduler. Like it, this reserves whole nodes, and rounds times outwards."""

import numpy as np

from simulator.engine import fitting, queues, runs
from simulator.engine.site import accounts, placing
from simulator.engine.site.state import Site
from simulator.engine.state import BATCH, NONE, Pool, World, compiled, inlined, spliced, variable
from simulator.model import CPU, SLOTS, Array


@inlined
def _down(site: Site, time: float) -> float:
    rules = site.rules[0]
    return float(np.floor((time + rules.epoch) / rules.resolution) * rules.resolution - rules.epoch)


@compiled
def _book(site: Site, node: int, start: float, end: float, share: int, job: int) -> None:
    """Add a share of a run to its node's list, or without one a reservation."""
    rules, bookings, lists = site.rules[0], site.bookings, site.nodes[node]
    before, after = NONE, int(lists.reserved if share == NONE else lists.running)
    while after != NONE and bookings[after].end < end:
        before, after = after, bookings[after].next
    new = bookings[rules.booked]
    new.start, new.end, new.share, new.job, new.next = start, end, share, job, after
    if before != NONE:
        bookings[before].next = rules.booked
    elif share == NONE:
        lists.reserved = rules.booked
    else:
        lists.running = rules.booked
    rules.booked += 1


@compiled
def _book_run(w: World, site: Site, index: int) -> None:
    run = w.runs[index]
    for share in range(run.first, run.first + run.count):
        _book(site, int(w.shares[share].node), run.start, run.limit, share, int(run.job))


@inlined
def _unreserved(site: Site, node: int, time: float, length: float) -> float:
    """The first time from this one at which a node has no reservation for so long."""
    at = site.nodes[node].reserved
    while at != NONE:
        booking = site.bookings[at]
        if booking.end > time:
            if booking.start > time + length:
                break
            time = booking.end
        at = booking.next
    return time


@inlined
def _open(w: World, site: Site, node: int, job: int) -> bool:
    """Whether a job that starts on a node now would end before its reservations."""
    s = w.scalars[0]
    return bool(_unreserved(site, node, s.now, w.jobs[job].estimate / s.slowest) == s.now)


@compiled
def _has_room(w: World, pool: Pool, site: Site, amounts: Array, job: int) -> bool:
    wanted = int(w.jobs[job].tasks)
    for node in range(len(pool.serves)):
        room = fitting.room(pool, amounts, node, w.jobs, w.needs, job) if amounts[CPU, node] else 0
        if room and _open(w, site, node, job):
            wanted -= room
            if wanted <= 0:
                return True
    return False


@inlined
def _start(w: World, pool: Pool, assumed: Array, site: Site, later: Array, job: int) -> bool:
    fitting.copy(pool.free, later)
    for node in range(len(pool.serves)):
        if not _open(w, site, node, job):
            later[CPU, node] = -np.inf
    return placing.start(w, pool, assumed, site, later, job)


@inlined
def _look_ahead(
    w: World, pool: Pool, site: Site, later: Array, job: int, node: int, time: float
) -> tuple[float, float]:
    """Write what a node has for a job at this time. Returns when it first has room for a task,
    and when it next has more."""
    length, at = w.jobs[job].estimate / w.scalars[0].slowest, site.nodes[node].running
    for resource in range(SLOTS):
        later[resource, node] = pool.free[resource, node]
    while True:
        time = _unreserved(site, node, time, length)
        while at != NONE and site.bookings[at].end <= time:
            runs.hold(w, later, site.bookings[at].share, site.bookings[at].job, 1.0)
            at = site.bookings[at].next
        more = np.inf if at == NONE else site.bookings[at].end
        if fitting.room(pool, later, node, w.jobs, w.needs, job):
            return time, more
        if more == np.inf:
            return np.inf, np.inf
        time = more


@compiled
def _reserve(w: World, pool: Pool, site: Site, later: Array, job: int, time: float) -> float:
    """Reserve the nodes on which a job can start soonest, from this time on and within the window.
    Returns when that is."""
    s, rules, spec = w.scalars[0], site.rules[0], w.jobs[job]
    horizon, count = s.now + rules.window, 0
    fewest = (spec.tasks + spec.per_node - 1) // spec.per_node
    while not count:
        ready, coming, change = 0, 0, np.inf
        for node in range(len(pool.serves)):
            first, more = np.inf, np.inf
            if pool.serves[node] == BATCH and pool.members[spec.partition, node]:
                first, more = _look_ahead(w, pool, site, later, job, node, time)
            if first == time:
                ready, change = ready + 1, min(change, more)
                continue
            later[CPU, node], change = -np.inf, min(change, first)
            if fewest > 1 and first <= horizon:
                queues.push(site.times, coming, first, float(node))
                coming += 1
        if ready >= fewest:
            count = placing.select(w, pool, site, later, job)
        elif fewest > 1 and ready + coming < fewest:
            return np.inf
        for taken in range(fewest - ready if fewest > 1 else 0):
            change = site.times[0, 0]
            queues.pop(site.times, coming - taken)
        if not count and change > horizon:
            return np.inf
        time = time if count else change
    end = _down(site, time + spec.estimate / s.slowest + rules.resolution - 1)
    for share in range(s.shares, s.shares + count):
        node = int(w.shares[share].node)
        _book(site, node, _down(site, time), end, variable(NONE), job)
    return time


@inlined
def _next_tried(w: World, pool: Pool, site: Site, at: int) -> int:
    """From this place in the queue, the next job that a pass tries."""
    rules = site.rules[0]
    for place in range(at, rules.queued):
        job = int(site.queue[place, 1])
        kind = site.kinds[site.jobs[job].kind]
        if 0 < rules.per_user <= site.tried[kind.user]:
            continue
        if 0 < rules.per_partition <= site.tried[kind.partition]:
            continue
        if not accounts.limited(w, site, job) and fitting.possible(w, pool, job):
            site.tried[kind.user] += 1
            site.tried[kind.partition] += 1
            return place
    return NONE


@spliced
def run(w: World, pool: Pool, assumed: Array, later: Array, site: Site) -> None:
    """Reservations only keep jobs from starting, so they are made only once a job behind could."""
    s, rules = w.scalars[0], site.rules[0]
    for node in range(len(site.nodes)):
        site.nodes[node].running = site.nodes[node].reserved = NONE
    rules.booked, at, passed, planned, booked_runs = 0, NONE, 0, 0, NONE
    # A job fares no better than the last one of its shape, which was refused or got a reservation.
    refused, reserved, soonest = NONE, NONE, s.now
    # The rank of the jobs for which Site.spare holds, and the CPU that they could preempt.
    rank, yielding = NONE, 0.0
    for _ in range(rules.backfill_depth):
        at = _next_tried(w, pool, site, at + 1)
        if at == NONE:
            return
        job = int(site.queue[at, 1])
        kind, amounts, cpu = site.kinds[site.jobs[job].kind], pool.free, s.idle_cpu
        if kind.preempts:
            if rank != kind.rank:
                rank, yielding = kind.rank, placing.spare(w, site, pool.free, job)
            amounts, cpu = site.spare, cpu + yielding
        hope = site.jobs[job].shape != refused and w.jobs[job].tasks * w.needs[job, CPU] <= cpu
        refused = site.jobs[job].shape
        while hope and _has_room(w, pool, site, amounts, job):
            if planned == passed:
                running, rank = s.running, NONE
                if _start(w, pool, assumed, site, later, job):
                    refused = NONE
                    if booked_runs != NONE and s.running <= running:
                        return  # The plan counts on runs that have just been ended.
                    if booked_runs != NONE:
                        _book_run(w, site, s.runs - 1)
                break
            for index in range(s.running - 1 if booked_runs == NONE else NONE, NONE, -1):
                _book_run(w, site, w.running[index])
            if rules.booked + 2 * len(site.nodes) > len(site.bookings):
                return
            ahead = int(site.passed[planned])
            if site.jobs[ahead].shape != reserved:
                reserved, soonest = site.jobs[ahead].shape, s.now
            if soonest < np.inf:
                soonest = _reserve(w, pool, site, later, ahead, soonest)
            planned, booked_runs = planned + 1, 1
        if w.progress[job].waiting:
            site.passed[passed] = job
            passed += 1
