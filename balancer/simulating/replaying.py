"""Puts a scenario of the simulator's, such as a log on some nodes, under a Balancer."""

import contextlib
import datetime
import functools
import math
from collections.abc import Callable, Mapping

import numpy as np

import simulator as sim
from balancer.live import observing
from balancer.model import Host, Running, Side, Size, Snapshot, State, Where, Work
from balancer.rules import facts
from balancer.rules.engine import Rules
from balancer.simulating import piloting
from balancer.simulating.stages import SIDES, Stage
from simulator import partitions, placements
from simulator.model import CPU, GPUS, MEMORY, SLOTS, WHOLE_GPU, Array
from sluice.core.resources.balancers import BalancerSpec

GROUPS = {"slurm": Side.SLURM, "kubernetes": Side.KUBERNETES}
# A workload with no dates begins as this Monday does.
_FIRST_DAY = datetime.date(2024, 1, 1)


def replay(
    scenario: sim.Scenario,
    spec: BalancerSpec | None = None,
    services: Array | None = None,
    *,
    thorough: bool = False,
) -> sim.Result:
    """Run it under a Balancer whose groups are named `slurm` and `kubernetes`.

    By default either may have every node. Each node begins on the side that it names.
    """
    groups = [{"name": name, "max": len(scenario.nodes)} for name in GROUPS]
    spec = spec or BalancerSpec.model_validate({"groups": groups})
    with Rules(spec.rules) if spec.rules else contextlib.nullcontext() as rules:
        propose = rules.propose if rules else None
        pilot = piloting.Pilot(stage(scenario, spec, GROUPS, services), propose, thorough=thorough)
        return sim.simulate(pilot.scenario)


def stage(
    scenario: sim.Scenario,
    spec: BalancerSpec,
    sides: Mapping[str, Side],
    services: Array | None = None,
) -> Stage:
    """Every group accepts every node, and at first each side's first group has that side's.

    `services` marks the pods that may be consolidated. By default they are those that never end.
    """
    nodes = scenario.nodes
    groups = [
        observing.group_from(terms, sides[terms.name], _offers(scenario, sides[terms.name]))
        for terms in spec.groups
    ]
    firsts = {SIDES[group.side]: group.name for group in reversed(groups)}
    now = scenario.workload.origin
    if now is None:
        zone = facts.zone(spec.time_zone)
        now = datetime.datetime.combine(_FIRST_DAY, datetime.time(), zone).timestamp()
    hosts = [
        _host(node, None if side == sim.Side.FREE else firsts.get(side, str(side)), now)
        for node, side in zip(nodes, scenario.sides(), strict=True)
    ]
    start = Snapshot(now, groups, hosts, policy=observing.policy_of(spec), time_zone=spec.time_zone)
    jobs, work = scenario.workload.jobs, _describer(start, scenario)
    if services is None:
        services = jobs["duration"] == math.inf
    pods = np.flatnonzero(services & (jobs["side"] == sim.Side.KUBERNETES)).tolist()
    endless = {job: _endless(work(job)) for job in pods}
    return Stage(start, scenario, work, lambda host, _: nodes[host], endless=endless)


def _endless(pod: Work) -> Running:
    return Running(pod.name, pod.size, where=pod.where, endless=True)


def _offers(scenario: sim.Scenario, side: Side) -> dict[str, Size]:
    slots = side is Side.KUBERNETES
    return {n.name: Size(n.cpu, n.memory, n.gpus, n.pods * slots) for n in scenario.nodes}


def _host(node: sim.Node, group: str | None, now: float) -> Host:
    known: dict[str, float | str] = {"idleWatts": node.idle_watts, "fullWatts": node.busy_watts}
    known |= {"gpus": node.gpus, "cpus": node.cpu / 1000, "price": node.price}
    known |= {"bootSeconds": node.boot_seconds} if node.boot_seconds else {}
    state = State.SERVING if group else State.FREE
    return Host(
        node.name, state, group, idle_since=now, switchable=True, price=node.price, facts=known
    )


def _describer(start: Snapshot, scenario: sim.Scenario) -> Callable[[int], Work]:
    nodes, workload = scenario.nodes, scenario.workload
    names, models = (
        np.array([n.name for n in nodes]),
        np.array(partitions.model_bits(nodes, workload)),
    )
    members = partitions.members(nodes, workload)
    verdicts = placements.verdicts(nodes, workload) if placements.matter(nodes, workload) else None

    @functools.cache
    def where(side: Side, bits: int, partition: int, placement: int) -> Where:
        suited = (models & bits != 0) | (bits == 0)
        if side is Side.SLURM:
            suited &= members[partition]
        elif verdicts is not None:
            suited &= verdicts["allowed"][placement] != 0
        hosts = frozenset(names[suited].tolist())
        return {group.name: hosts for group in start.groups if group.side is side}

    @functools.lru_cache(maxsize=4096)
    def work(index: int) -> Work:
        job, needs = workload.jobs[index], workload.needs[index].tolist()
        batch, tasks = job["side"] == sim.Side.SLURM, int(job["tasks"])
        side, gpus = Side.SLURM if batch else Side.KUBERNETES, float(job["gpu_share"]) / WHOLE_GPU
        return Work(
            # A trace's own names need not differ.
            f"{'job' if batch else 'pod'} {index + 1}",
            side,
            Size(needs[CPU], needs[MEMORY], needs[GPUS] + gpus, needs[SLOTS]),
            where(side, int(job["gpu_models"]), int(job["partition"]), int(job["placement"])),
            tasks,
            int(job["per_node"]),
            exclusive=bool(job["whole_nodes"]),
            since=start.now + float(job["submit"]),
            # Only the simulator knows how long a pod will run.
            duration=float(job["estimate"]) if batch else math.inf,
        )

    return work
