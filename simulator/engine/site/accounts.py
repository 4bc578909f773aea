"""Limits, usage and fair share, and the priority that follows from them."""

import numpy as np

from simulator.engine import queues
from simulator.engine.site.state import LEVEL, Site
from simulator.engine.state import BATCH, NONE, World, compiled, inlined
from simulator.model import CPU, GPUS, MEMORY


@inlined
def _amounts(w: World, job: int) -> tuple[float, float, float, float, float]:
    """In the order of Limits."""
    spec, tasks = w.jobs[job], float(w.jobs[job].tasks)
    cpu = max(spec.total_cpu, tasks * w.needs[job, CPU])
    memory = max(spec.total_memory, tasks * w.needs[job, MEMORY])
    gpus = max(spec.total_gpus, tasks * w.needs[job, GPUS])
    return 1.0, cpu, memory, gpus, np.ceil(tasks / spec.per_node)


@inlined
def limited(w: World, site: Site, job: int) -> bool:
    """Whether starting a job would pass a limit."""
    kind, amounts, over = site.kinds[site.jobs[job].kind], _amounts(w, job), False
    for claim in range(kind.first_claim, kind.last_claim):
        row = int(site.claims[claim, len(amounts)])
        for column in range(len(amounts)):
            over |= site.held[row, column] + amounts[column] > site.claims[claim, column]
    w.progress[job].limited = over
    return over


@compiled
def charge(w: World, site: Site, job: int, sign: float) -> None:
    """Count a job as running with sign +1, and no longer with -1."""
    if w.jobs[job].side != BATCH:
        return
    kind, amounts = site.kinds[site.jobs[job].kind], _amounts(w, job)
    for claim in range(kind.first_claim, kind.last_claim):
        for column in range(len(amounts)):
            site.held[int(site.claims[claim, len(amounts)]), column] += sign * amounts[column]
    user, now = site.associations[kind.association], w.scalars[0].now
    user.usage += user.rate * (now - user.since)
    user.rate, user.since = max(user.rate + sign * site.jobs[job].billing, 0.0), now


@inlined
def key(w: World, site: Site, job: int) -> float:
    """A job's place in the queue, lowest first. Age counts up to the last ranking, as in Slurm."""
    rules, kind = site.rules[0], site.kinds[site.jobs[job].kind]
    if w.scalars[0].orders:
        return float(w.progress[job].rank - kind.level * LEVEL)
    age = min(max(rules.ranked_at - w.progress[job].ready, 0.0) / rules.max_age, 1.0)
    priority = site.jobs[job].priority + rules.age_weight * age
    priority += rules.fair_share_weight * site.associations[kind.association].factor
    return float(-kind.level * LEVEL - min(np.floor(priority), LEVEL - 1))


@compiled
def catch_up(w: World, site: Site) -> None:
    """Bring usage up to the last time at which Slurm would have ranked the jobs anew."""
    rules, users = site.rules[0], site.associations
    time = np.floor(w.scalars[0].now / rules.period) * rules.period
    if time <= rules.ranked_at or not rules.age_weight + rules.fair_share_weight:
        return
    decay = np.exp2((rules.ranked_at - time) / rules.half_life)
    for index in range(site.depths[-2], site.depths[-1]):
        user = users[index]
        # What was used in between has decayed for half of that time, on average.
        user.usage = user.usage * decay + user.rate * (time - user.since) * np.sqrt(decay)
        user.since = time
    rules.ranked_at, rules.rank_due = time, 1


@compiled
def share_out(site: Site) -> None:
    """Each user's fair-share factor."""
    tree, depths, rows = site.associations, site.depths, site.ranking
    for index in range(depths[-2]):
        tree[index].usage = 0.0
    for index in range(len(tree) - 1, 0, -1):
        tree[tree[index].parent].usage += tree[index].usage
    for depth in range(1, len(depths) - 1):
        first, last = depths[depth], depths[depth + 1]
        for at in range(first, last):
            own = tree[int(rows[at, 1])]
            parent = tree[own.parent]
            if site.rules[0].fair_tree:
                # Slurm's order by shares over usage, kept within the parent's place.
                used = own.usage / parent.usage if own.usage and own.share != NONE else 0.0
                rows[at, 0] = parent.standing + (used / (used + own.share) if own.share else 1) / 2
            else:
                # The classic formula, in which standing is the effective usage.
                share = 1.0 if own.share == NONE else own.share
                used = own.usage / tree[0].usage if own.usage else 0.0
                own.standing = used + (parent.standing - used) * share * (depth > 1)
                own.norm = parent.norm * share
                own.factor = np.exp2(-own.standing / own.norm) if own.norm else 0.0
        if site.rules[0].fair_tree:
            queues.sort(rows, first, last, first)
            place = 0
            for at in range(first, last):
                if at > first and rows[at, 0] > rows[at - 1, 0]:
                    place = at - first
                own = tree[int(rows[at, 1])]
                own.standing, own.factor = place, 1 - place / (last - first)
