import dataclasses

import numpy as np
import pytest

import simulator as sim
from simulator import splits


def both_sides(seed, count=400):
    random = np.random.default_rng(seed)
    batch = random.random(count) < random.uniform(0.2, 0.8)
    return sim.Workload.of(
        random.uniform(0, 10_000, count),
        random.exponential(900, count),
        side=batch,
        tasks=np.where(batch, random.integers(1, 4, count), 1),
        cpu=1000,
    )


@pytest.mark.parametrize("seed", range(8))
def test_the_search_finds_what_trying_every_split_finds_in_far_fewer_runs(seed):
    scenario = sim.Scenario(
        sim.read_nodes("count=60,cpu=1"), both_sides(seed), sim.Policy(batch="fcfs")
    )
    every = [sim.simulate(splits.split(scenario, n)).waits.mean() for n in range(3, 60)]
    runs = []
    _, result = splits.best(scenario, lambda tried: runs.append(tried) or sim.simulate(tried))
    assert result.waits.mean() == pytest.approx(min(every))
    assert len(runs) <= 16


def test_each_kind_of_node_goes_to_the_side_that_needs_it():
    nodes = [sim.Node(f"cpu-{n}", 1000, side=sim.Side.KUBERNETES) for n in range(3)]
    nodes += [sim.Node(f"gpu-{n}", 1000, gpus=1, side=sim.Side.SLURM) for n in range(2)]
    work = sim.Workload.of([0] * 5, 100, side=[1, 1, 1, 0, 0], cpu=1000, gpus=[0, 0, 0, 1, 1])
    found, result = splits.best(sim.Scenario(nodes, work))
    assert [node.side for node in found.nodes] == [1, 1, 1, 0, 0]
    assert not result.waits.any()


def test_a_split_that_cannot_be_bettered_is_kept():
    nodes = [dataclasses.replace(sim.Node(str(n), 8000), side=sim.Side(n % 2)) for n in range(6)]
    work = sim.Workload.of([0, 0], 100, side=[0, 1], cpu=1000)
    assert splits.best(sim.Scenario(nodes, work))[0].nodes == nodes
