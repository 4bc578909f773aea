"""Where and when new work would run, or why it never would."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

import simulator as sim
from balancer import rooms
from balancer.model import Snapshot, Work
from balancer.simulating import additions
from balancer.simulating.candidates import Candidate
from balancer.simulating.planning import Terms
from balancer.simulating.stages import Stage
from simulator import model
from sluice.core.errors import SluiceError


@dataclasses.dataclass(frozen=True)
class Start:
    seconds: float
    """From now."""
    hosts: list[str]
    group: str


@dataclasses.dataclass(frozen=True)
class Placement:
    title: str
    side: str
    count: int
    """Of its pods, or for Slurm its jobs."""
    starts: list[Start]
    """Of those that start, soonest first."""
    why_not: str
    """Why the others never do, or empty."""


def place(
    snapshot: Snapshot, candidates: Sequence[Candidate], terms: Terms, *, balanced: bool
) -> list[Placement]:
    """The work joins the back of its queues now. Without `balanced`, no further host moves."""
    works = [work for candidate in candidates for work in candidate.works]
    staged = terms.stage(dataclasses.replace(snapshot, waiting=[*snapshot.waiting, *works]))
    if any(work.name not in staged.queued for work in works):
        limit = f"{model.MAX_GPU_MODELS} different sets of Hosts"
        raise SluiceError(f"Waiting work is confined to over {limit}. Try when less waits.")
    result = sim.simulate(terms.piloted(staged) if balanced else staged.after(()))
    waits, found = staged.waits(result), []
    for item in candidates:
        begun = (work for work in item.works if waits[work.name] < math.inf)
        starts = [_start(staged, result, work, waits[work.name]) for work in begun]
        why_not = item.refusal
        if len(starts) < len(item.works):
            why_not = _why_not(snapshot, item.works[0], balanced=balanced)
        starts.sort(key=lambda start: start.seconds)
        found.append(Placement(item.title, str(item.side), len(item.works), starts, why_not))
    return found


def _start(staged: Stage, result: sim.Result, work: Work, seconds: float) -> Start:
    pool = staged.start
    run = result.runs[np.argmax(result.runs["job"] == staged.queued[work.name])]
    shares = result.shares[run["first"] : run["first"] + run["count"]]
    hosts = [pool.hosts[index] for index in shares["node"]]
    # A result knows only sides, so this is the group that a decision would prefer.
    suited = [group for group in pool.groups if hosts[0].name in work.where.get(group.name, ())]
    own = hosts[0].target or hosts[0].group
    group = max(suited, key=lambda group: (group.name == own, group.priority))
    return Start(seconds, [host.name for host in hosts], group.name)


def _why_not(snapshot: Snapshot, work: Work, *, balanced: bool) -> str:
    groups = [group for group in snapshot.groups if work.where.get(group.name)]
    offers = [g.offers[host] for g in groups for host in work.where[g.name] if host in g.offers]
    if not offers:
        return "No Host suits its selectors, tolerations, features or partition."
    takes = {g.name: [rooms.when_empty(work, host, g) for host in g.offers] for g in groups}
    if not any(map(any, takes.values())):
        largest = max(offers, key=lambda room: (room.gpus * bool(work.size.gpus), room))
        sizes = additions.describe(work.size), additions.describe(largest)
        return "It needs {} on a Host, and the largest that suits it has {}.".format(*sizes)
    hosts = {host for g in groups for host in g.offers if rooms.when_empty(work, host, g)}
    most = sum(max(rooms.when_empty(work, host, g) for g in groups) for host in hosts)
    if most < work.tasks:
        return f"It has {work.tasks} tasks, and all the Hosts that suit it hold {most}."
    names = " or ".join(group.name for group in groups)
    own = [h for h in snapshot.hosts if (h.target or h.group) in takes]
    allowed = sum(sum(sorted(takes[g.name], reverse=True)[: g.maximum]) for g in groups)
    if balanced and (allowed < work.tasks or len(own) >= sum(group.maximum for group in groups)):
        return f"It needs more Hosts than the max of {names} allows."
    if not balanced and sum(host.name in hosts for host in own) < min(work.tasks, len(hosts)):
        return f"Too few of the Hosts that suit it are in {names}."
    if not balanced:
        return f"The room in {names} is held by work with no time limit, or is out of service."
    return (
        "The Hosts that suit it are held by work with no time limit, are out of service, "
        "or are kept where they are by a bound or a rule."
    )
