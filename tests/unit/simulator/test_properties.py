"""What holds for every pool, workload and policy."""

import dataclasses

import numpy as np
import pytest

import simulator as sim
from simulator import model, policies, results
from simulator.engine import state
from simulator.outputs import tables
from tests.unit.simulator.reference import Reference

BATCH = ["fcfs", "sjf", "easy", "conservative"]
EXACT = ["default", "round-robin", "most-available", "best-fit", "energy", "cost"]


def drawn(seed, pod_policy, *, shares=False):
    """Small and crowded, with many ties. Sizes are powers of two, so that scores are exact."""
    random = np.random.default_rng(seed)
    count = int(random.integers(1, 40))

    def pick(*options, size=None):
        return random.choice(options, size).tolist()

    nodes = [
        sim.Node(
            f"n{index}", pick(2048, 4096, 8192), pick(2048, 8192), pick(8, 64), pick(128, 1024),
            gpus=pick(0, 0, 2, 4) * (seed % 3 > 0), pods=pick(2, 110), side=sim.Side(index % 2),
            speed=pick(1, 1, 2, 0.5), idle_watts=pick(8, 64), busy_watts=128,
            gpu_watts=pick(64, 256), price=pick(1, 2, 4),
        )
        for index in range(pick(2, 3, 6, 21))
    ]  # fmt: skip
    side, duration = np.array(pick(0, 1, size=count)), np.array(pick(0, 2, 4, 10, 30, size=count))
    links = np.sort(random.integers(count, size=(count // 3, 2)))
    workload = sim.Workload.of(
        np.sort(random.integers(25, size=count)),
        duration,
        dependencies=links[links[:, 0] < links[:, 1]],
        estimate=duration + pick(0, 0, 6, 40, size=count),
        side=side,
        tasks=np.where(side, pick(1, 1, 2, 3, 6, size=count), 1),
        per_node=pick(1, 2, 100, size=count),
        cpu=pick(0, 512, 1024, 2048, 4096, size=count),
        memory=pick(0, 512, 2048, size=count),
        storage=pick(0, 0, 8, size=count),
        bandwidth=pick(0, 0, 128, size=count),
        gpus=pick(0, 0, 0, 0, 0, 1, size=count),
        gpu_share=np.array(pick(0, 250, 600, size=count)) * shares,
    )
    return sim.Scenario(nodes, workload, sim.Policy(pod_policy, BATCH[seed % len(BATCH)]), seed)


def turbulent(seed, pod_policy):
    scenario, random = drawn(seed, pod_policy, shares=True), np.random.default_rng([seed, 9])

    def action():
        verb, to = list(sim.Verb)[random.integers(len(sim.Verb))], sim.Side(random.integers(3))
        return sim.Action(verb, random.integers(len(scenario.nodes)), to, [None, 3][seed % 2])

    def decide(snapshot):
        return [action()] if snapshot.now < 60 else []

    return dataclasses.replace(
        scenario,
        script=[(float(random.integers(40)), action()) for _ in range(6)],
        steering=sim.Steering(decide, 7, 20_000) if seed % 3 == 0 else None,
        delays=sim.Delays(2, 3, 1, 4, 0, 5),
        max_restarts=seed % 2,
    )


@pytest.mark.parametrize("policy", EXACT)
def test_the_compiled_engine_agrees_with_the_plain_model(policy):
    for seed in range(EXACT.index(policy) * 100, EXACT.index(policy) * 100 + 100):
        scenario = drawn(seed, policy)
        result, found = sim.simulate(scenario), {}
        for run, node, tasks in result.shares.tolist():
            job, start = result.runs[["job", "start"]][run].tolist()
            found.setdefault(job, (start, {}))[1][node] = tasks
        assert found == Reference(scenario).run(), seed


@pytest.mark.parametrize("policy", policies.POD_POLICIES)
def test_the_promises_hold_while_hosts_move_and_fail(policy):
    for seed in range(60):
        scenario = turbulent(seed, policy)
        result = sim.simulate(scenario)
        nothing_is_over_allocated(result)
        no_work_is_lost(result)
        work_runs_only_on_its_sides_ready_hosts(scenario, result)
        ends = tables.jobs(result)["end_s"]
        for parent, child in result.workload.dependencies:
            assert (result.runs["start"][result.runs["job"] == child] >= ends[parent]).all()


def nothing_is_over_allocated(result):
    runs, shares = result.runs[result.shares["run"]], result.shares
    held = result.workload.needs[runs["job"]] * shares["tasks"][:, None]
    parts = result.workload.jobs["gpu_share"][runs["job"]]
    for time, node in set(zip(runs["start"], shares["node"], strict=True)):
        here = (shares["node"] == node) & (runs["start"] <= time) & (time < runs["end"])
        devices = np.bincount(runs["device"][here] + 1, parts[here])[1:]
        total = held[here].sum(axis=0)
        total[model.GPUS] += np.count_nonzero(devices)
        assert (total <= model.capacities(result.nodes)[:, node]).all()
        assert (devices <= 1000).all()


def no_work_is_lost(result):
    summary, jobs, runs = sim.summarise(result), result.workload.jobs, result.runs
    assert sum(summary[outcome] for outcome in results.OUTCOMES) == summary["jobs"] == len(jobs)
    assert not summary["running"]
    assert np.isfinite(result.waits).all()
    assert (runs["start"] >= jobs["submit"][runs["job"]]).all()
    whole = runs[runs["ending"] == state.COMPLETED]
    assert sorted(whole["job"]) == np.flatnonzero(result.outcomes == results.COMPLETED).tolist()
    for run in whole:
        shares = result.shares[run["first"] : run["first"] + run["count"]]
        speed = min(result.nodes[node].speed for node in shares["node"])
        assert run["end"] - run["start"] == jobs["duration"][run["job"]] / speed
        assert shares["tasks"].sum() == jobs["tasks"][run["job"]]


def work_runs_only_on_its_sides_ready_hosts(scenario, result):
    for run, node, _ in result.shares.tolist():
        job, start, end = result.runs[["job", "start", "end"]][run].tolist()
        states = [(-1, sim.Phase.READY, scenario.sides()[node])]
        states += [(c.time, c.phase, c.side) for c in result.changes if c.host == node]
        at_start = [[s for s in states if s[0] < start][-1], *(s for s in states if s[0] == start)]
        assert (sim.Phase.READY, result.workload.jobs["side"][job]) in [s[1:] for s in at_start]
        during = {phase for time, phase, _ in states if start < time < end}
        assert during <= {sim.Phase.READY, sim.Phase.DRAINING}


def test_the_same_seed_gives_the_same_bytes(tmp_path):
    def written(seed):
        keys = {"cluster_nodes_edge": 5, "workload_tasks": 200, "workload_pods_number_dist": 3}
        keys |= {"scheduler_type": "random", "hosts_mean_time_to_failure": "1h"}
        crowded = sim.build(sim.Settings().updated(keys), seed)
        tables.write(tables.events(sim.simulate(crowded)), tmp_path / "events.csv")
        return (tmp_path / "events.csv").read_bytes()

    assert written(1) == written(1) != written(2)


def test_showing_progress_changes_nothing():
    for seed in range(30):
        quiet, shown = (sim.simulate(turbulent(seed, "default"), show) for show in (None, float))
        assert quiet.runs.tolist() == shown.runs.tolist()
        assert sim.summarise(quiet) == sim.summarise(shown)
