"""Takes resources when a job starts, and returns them when it ends."""

import numpy as np

from simulator.engine import queues
from simulator.engine.state import (
    BATCH,
    CANCELLED,
    COMPLETED,
    CRASHED,
    FRESH,
    IN_TREE,
    PODS,
    Pool,
    World,
    compiled,
    inlined,
)
from simulator.model import CPU, GPUS, MEMORY, SLOTS, WHOLE_GPU, Array

# What kube-scheduler's LeastAllocated counts for a pod that requests nothing.
ASSUMED_CPU, ASSUMED_MEMORY = 100.0, 200.0


@inlined
def add(amounts: Array, node: int, needs: Array, job: int, times: float) -> None:
    for resource in range(SLOTS + 1):
        amounts[resource, node] += times * needs[job, resource]


@inlined
def hold(w: World, amounts: Array, share: int, job: int, sign: float) -> tuple[float, float]:
    """Take a share from these amounts with sign -1, or return it. Gives its signed CPU and GPUs."""
    node, times = w.shares[share].node, sign * w.shares[share].tasks
    add(amounts, node, w.needs, job, times)
    cpu, gpus = times * w.needs[job, CPU], times * w.needs[job, GPUS]
    if len(w.extras):
        more_cpu, more_gpus = sign * w.extras[share, 0], sign * w.extras[share, 2]
        amounts[CPU, node] += more_cpu
        amounts[MEMORY, node] += sign * w.extras[share, 1]
        amounts[GPUS, node] += more_gpus
        cpu, gpus = cpu + more_cpu, gpus + more_gpus
    return cpu, gpus


@inlined
def hold_device(w: World, pool: Pool, run: int, node: int, sign: float) -> None:
    """The same for a pod's share of a GPU, if it has one."""
    job, device = w.runs[run].job, w.runs[run].device
    if device >= 0:
        pool.free[GPUS, node] -= pool.shared[node, device] == WHOLE_GPU
        pool.shared[node, device] += sign * w.jobs[job].gpu_share
        pool.free[GPUS, node] += pool.shared[node, device] == WHOLE_GPU


@inlined
def pace(nodes: Array, shares: Array, first: int, count: int) -> float:
    speed: float = nodes[shares[first].node].speed
    for index in range(first + 1, first + count):
        speed = min(speed, nodes[shares[index].node].speed)
    return speed


@compiled
def _account(w: World, pool: Pool, assumed: Array, run: int, sign: float) -> None:
    """Take a run's resources with sign -1, or return them with +1."""
    s, job = w.scalars[0], w.runs[run].job
    for index in range(w.runs[run].first, w.runs[run].first + w.runs[run].count):
        node, w.shares[index].run = w.shares[index].node, run
        cpu, gpus = hold(w, pool.free, index, job, sign)
        state = pool.nodes[node]
        state.runs -= int(sign)
        state.idle_since = s.now
        s.emptied |= state.watched & (state.runs == 0)
        if pool.serves[node] == BATCH:
            s.idle_cpu += cpu
            s.idle_gpus += gpus
        if w.jobs[job].side == BATCH:
            continue
        assumed[CPU, node] -= sign * ASSUMED_CPU * (w.needs[job, CPU] == 0)
        assumed[MEMORY, node] -= sign * ASSUMED_MEMORY * (w.needs[job, MEMORY] == 0)
        hold_device(w, pool, run, node, sign)
        if sign > 0 and not state.freed:
            state.freed, w.freed[s.freed] = 1, node
            s.freed += 1


@compiled
def start(w: World, pool: Pool, assumed: Array, job: int, count: int, device: int) -> None:
    """Start a job on the `count` shares that have been written after the last one in use."""
    s = w.scalars[0]
    run, speed = w.runs[s.runs], pace(pool.nodes, w.shares, s.shares, count)
    run.job, run.first, run.count, run.device = job, s.shares, count, device
    run.start, run.end = s.now, s.now + w.jobs[job].duration / speed
    run.limit = s.now + w.jobs[job].estimate / speed
    if len(w.extras) and w.jobs[job].side == PODS:  # A batch job's trial may have left some.
        w.extras[s.shares, 0] = w.extras[s.shares, 1] = w.extras[s.shares, 2] = 0
    _account(w, pool, assumed, s.runs, -1.0)
    if w.progress[job].waiting == IN_TREE:
        queues.put(w.tree, w.progress[job].rank, np.inf, np.inf, np.inf, np.inf)
    w.progress[job].waiting = w.jobs[job].home = 0
    queues.push(w.ends, s.ends, run.end, float(s.runs))
    if w.jobs[job].side == BATCH:
        at = s.running
        while at and w.runs[w.running[at - 1]].limit > run.limit:
            w.running[at] = w.running[at - 1]
            at -= 1
        w.running[at] = s.runs
        s.running += 1
    s.queued -= 1
    s.ends += 1
    s.runs += 1
    s.shares += count


@compiled
def unblock(w: World, job: int) -> None:
    """A job joins its queue once it is submitted and its parents have completed."""
    s, progress, spec = w.scalars[0], w.progress[job], w.jobs[job]
    progress.blockers -= 1
    if progress.blockers > 0:
        return
    progress.waiting, progress.ready = FRESH, min(progress.ready, s.now)
    s.queued += 1
    if spec.side == PODS:
        queues.push(w.fresh, s.fresh, float(progress.level), float(job))
        s.fresh += 1
    else:
        cpu, gpus = spec.tasks * w.needs[job, CPU], spec.tasks * w.needs[job, GPUS]
        queues.put(w.tree, progress.rank, cpu, gpus, spec.estimate, np.inf)
        s.batch_due, progress.waiting = 1, IN_TREE
        progress.next, s.joined = s.joined, job


@compiled
def finish(w: World, pool: Pool, assumed: Array, run: int, ending: int) -> None:
    s, job = w.scalars[0], int(w.runs[run].job)
    progress = w.progress[job]
    w.runs[run].end, w.runs[run].ending = s.now, ending
    _account(w, pool, assumed, run, 1.0)
    if w.jobs[job].side == BATCH:
        s.running -= 1
        s.batch_due, found = 1, False
        for at in range(s.running):
            found |= w.running[at] == run
            w.running[at] = w.running[at + found]
    progress.restarts += ending == CRASHED
    if ending == COMPLETED:
        for index in range(progress.first_child, progress.first_child + progress.children):
            unblock(w, w.children[index])
    elif ending != CANCELLED and progress.restarts <= s.max_restarts:
        unblock(w, job)


@inlined
def preempt(w: World, pool: Pool, assumed: Array, run: int, ending: int) -> None:
    """End a run in the middle of a pass. Its job is held until there are rows for another run."""
    s, job = w.scalars[0], w.runs[run].job
    if ending != CANCELLED:
        w.progress[job].blockers = 2
        w.progress[job].next, s.preempted = s.preempted, job
        s.preemptions += 1
    finish(w, pool, assumed, run, ending)
