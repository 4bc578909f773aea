"""Searches for the fixed split of a pool under which work waits least."""

import dataclasses
import functools
import heapq
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from simulator import simulation
from simulator.model import Array, Node, Side
from simulator.results import Result
from simulator.simulation import Scenario


class Cost(NamedTuple):
    """Lower is better. No wait makes up for work that never runs."""

    unplaced: int
    wait: float


# The costs of Slurm's work and of Kubernetes'.
Costs = tuple[Cost, Cost]
_NOTHING = Cost(0, 0.0)
_ROUNDED = ("memory", "storage", "bandwidth")


def split(scenario: Scenario, slurm: int) -> Scenario:
    """Slurm has the first nodes, and Kubernetes the rest."""
    return _assigned(scenario, [range(len(scenario.nodes))], [slurm])


def best(
    scenario: Scenario,
    simulate: Callable[[Scenario], Result] = simulation.simulate,
    waits: Callable[[Result], Array] = lambda result: result.waits,
    tolerance: float = 0.0,
) -> tuple[Scenario, Result]:
    """Each kind of node is divided in turn, from the split that the scenario has, until neither
    that nor an exchange of two nodes gains more than `tolerance`, a share of the total wait."""
    nodes, groups = scenario.nodes, kinds(scenario.nodes)
    for group in groups:
        group.sort(key=lambda index: nodes[index].side != Side.SLURM)
    kept: list[tuple[Cost, Scenario, Result]] = []

    @functools.cache
    def costs(*counts: int) -> Costs:
        result = simulate(tried := _assigned(scenario, groups, counts))
        found = _costs(result, waits(result))
        if not kept or _beats(_sum(*found), kept[0][0], tolerance):
            kept[:] = [(_sum(*found), tried, result)]
        return found

    def held(among: Sequence[Node]) -> list[int]:
        return [sum(among[index].side == Side.SLURM for index in group) for group in groups]

    def promising(cost: Cost) -> bool:
        return _beats(cost, kept[0][0], tolerance)

    counts, before = held(nodes), None
    while counts != before:
        before = counts
        for kind, group in enumerate(groups):
            vary = functools.partial(_varied, costs, counts, kind)
            _explore(vary, counts[kind], len(group), promising)
            counts = held(kept[0][1].nodes)
        if counts == before and promising(_NOTHING):
            for gained, lost in itertools.permutations(range(len(groups)), 2):
                if before[gained] < len(groups[gained]) and before[lost]:
                    costs(*(n + (at == gained) - (at == lost) for at, n in enumerate(before)))
            counts = held(kept[0][1].nodes)
    return kept[0][1:]


def kinds(nodes: Sequence[Node]) -> list[list[int]]:
    """The indexes of nodes that can stand in for each other. Like machines report sizes that differ
    a little, so only two digits of those count."""
    found: dict[Node, list[int]] = {}
    for index, node in enumerate(nodes):
        sizes: dict[str, Any] = {name: float(f"{getattr(node, name):.2g}") for name in _ROUNDED}
        found.setdefault(dataclasses.replace(node, name="", side=None, **sizes), []).append(index)
    return list(found.values())


def _explore(
    costs: Callable[[int], Costs], start: int, most: int, promising: Callable[[Cost], bool]
) -> None:
    """Tries each count of Slurm's nodes that could be the best. More nodes do a side no harm, so
    between two counts none beats Slurm's cost at the higher plus Kubernetes' at the lower. Steps
    grow outwards from the start, since a run far from the best has long queues and is slow."""
    stretches: list[tuple[Cost, int, int]] = []

    def add(low: int, high: int) -> None:
        if high - low > 1:
            slurm = costs(high)[0] if high <= most else _NOTHING
            kubernetes = costs(low)[1] if low >= 0 else _NOTHING
            heapq.heappush(stretches, (_sum(slurm, kubernetes), low, high))

    costs(start)
    add(-1, start)
    add(start, most + 1)
    while stretches and promising(stretches[0][0]):
        _, low, high = heapq.heappop(stretches)
        middle, first_step = (low + high) // 2, 1 + most // 16
        if low < 0:
            middle = max(middle, high - first_step - (start - high))
        elif high > most:
            middle = min(middle, low + first_step + (low - start))
        costs(middle)
        add(low, middle)
        add(middle, high)


def _varied(costs: Callable[..., Costs], counts: list[int], kind: int, count: int) -> Costs:
    return costs(*counts[:kind], count, *counts[kind + 1 :])


def _assigned(
    scenario: Scenario, groups: Iterable[Iterable[int]], counts: Iterable[int]
) -> Scenario:
    nodes = list(scenario.nodes)
    for group, count in zip(groups, counts, strict=True):
        for place, index in enumerate(group):
            side = Side.SLURM if place < count else Side.KUBERNETES
            nodes[index] = dataclasses.replace(nodes[index], side=side)
    return dataclasses.replace(scenario, nodes=nodes)


def _costs(result: Result, waits: Array) -> Costs:
    batch, unplaced = result.workload.jobs["side"] == Side.SLURM, ~result.placed
    # Only work that ran counts in the wait, as the other's depends on when the run ends.
    slurm, kubernetes = (
        Cost(int(np.count_nonzero(unplaced & own)), float(waits[own & ~unplaced].sum()))
        for own in (batch, ~batch)
    )
    return slurm, kubernetes


def _sum(one: Cost, other: Cost) -> Cost:
    return Cost(one.unplaced + other.unplaced, one.wait + other.wait)


def _beats(cost: Cost, other: Cost, tolerance: float) -> bool:
    return cost < (other.unplaced, other.wait * (1 - tolerance))
