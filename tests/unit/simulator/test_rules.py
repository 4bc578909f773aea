"""Small cases, worked out by hand."""

import numpy as np
import pytest

import simulator as sim
from simulator import Action, Node, Side, Verb
from simulator.outputs import statistics
from sluice.core.errors import SluiceError


def starts(result):
    return result.of_last_run(result.runs["start"], -1).tolist()


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ("fcfs", [0, 10, 20, 30, 30]),
        ("sjf", [0, 10, 20, 30, 4]),
        # The fourth leaves the second's reservation alone, but delays the third.
        ("easy", [0, 10, 53, 3, 4]),
        ("conservative", [0, 10, 20, 30, 4]),
    ],
)
def test_batch_policies(policy, expected):
    work = sim.Workload.of(range(5), [10, 10, 10, 50, 5], tasks=[2, 3, 4, 1, 1], side=Side.SLURM)
    result = sim.simulate(sim.Scenario([Node("m", 4000)], work, sim.Policy(batch=policy)))
    assert starts(result) == expected


def test_work_that_is_never_placed_counts_as_waiting_to_the_end():
    work = sim.Workload.of([0, 0, 0], 100, cpu=[9000, 1000, 1000], dependencies=[(0, 2)])
    summary = sim.summarise(sim.simulate(sim.Scenario([Node("n", 2000)], work)))
    assert (summary["completed"], summary["unplaced"], summary["blocked"]) == (1, 1, 1)
    assert summary["mean_wait_s"] == pytest.approx(200 / 3)


def test_fgd_keeps_a_whole_gpu_for_the_pods_that_need_one():
    work = sim.Workload.of(range(5), np.inf, gpu_share=[500, 500, 0, 0, 0], gpus=[0, 0, 1, 1, 1])
    nodes = [Node(name, 8000, gpus=1) for name in "abcd"]

    def allocation(policy):
        result = sim.simulate(sim.Scenario(nodes, work, sim.Policy(policy)))
        return sim.summarise(result)["gpu_allocation_at_end"]

    assert (allocation("fgd"), allocation("round-robin")) == (1, 0.75)


def test_gpu_models_bind_across_merged_workloads():
    one = sim.Workload.of([0], 5, gpus=1, gpu_models=1, model_names=["T4"])
    two = sim.Workload.of([1], 5, gpus=1, gpu_models=1, model_names=["A10"])
    nodes = [Node(name, 1000, gpus=2, gpu_model=name) for name in ("A10", "T4")]
    assert sim.simulate(sim.Scenario(nodes, one.beside(two))).shares["node"].tolist() == [1, 0]


def test_a_move_waits_for_the_job_and_takes_its_measured_time():
    work = sim.Workload.of([0, 5], [100, 10], cpu=1000, side=[Side.SLURM, Side.KUBERNETES])
    script = [(20, Action(Verb.MOVE, 0, Side.KUBERNETES))]
    result = sim.simulate(sim.Scenario([Node("h", 1000, side=Side.SLURM)], work, script=script))
    assert starts(result) == [0, 110.7]
    assert sim.summarise(result)["interruptions"] == 0


def test_a_failure_restarts_work_and_a_dark_host_costs_nothing():
    node = Node("h", 2000, idle_watts=100, busy_watts=300, price=3.6)
    script = [(50, Action(Verb.FAIL, 0, seconds=1000))]
    result = sim.simulate(sim.Scenario([node], sim.Workload.of([0], 100, cpu=1000), script=script))
    summary = sim.summarise(result)
    assert starts(result) == [1149]
    assert (summary["mean_wait_s"], summary["lost_run_time_s"]) == (1099, 50)
    assert summary["energy_kwh"] == pytest.approx((249 * 100 + 150 * 100) / 3.6e6)
    assert (summary["cost"], summary["cost_of_work"]) == pytest.approx((0.249, 0.075))


def test_steering_powers_hosts_off_and_wakes_them_without_a_call_for_each_quiet_tick():
    calls = []

    def decide(pool):
        calls.append(pool.now)
        if len(pool.waiting(Side.SLURM)) and pool.phases[0] == sim.Phase.OFF:
            yield Action(Verb.POWER_ON, 0, Side.SLURM)
        elif pool.phases[0] == sim.Phase.READY and pool.idle_for[0] > 300:
            yield Action(Verb.POWER_OFF, 0)
        elif pool.running[0]:
            assert pool.free_at[0] > pool.now

    work = sim.Workload.of([0, 100_000], 60, side=Side.SLURM)
    result = sim.simulate(sim.Scenario([Node("h", 1000)], work, steering=sim.Steering(decide)))
    assert starts(result) == [0, 100_020 + 99]
    assert result.powered_seconds()[0] < 1000
    assert len(calls) < 200
    assert all(time % 30 == 0 for time in calls)


def test_users_own_policies():
    nodes = [Node("small", 1000, side=0), Node("large", 4000, side=0), Node("s", 1000, side=1)]
    work = sim.Workload.of([0, 0, 0], [5, 5, 9], cpu=1000, side=[0, 1, 1])
    own = sim.Policy(lambda pod, found: min(found, key=lambda c: c.cpu), lambda job: -job.estimate)
    result = sim.simulate(sim.Scenario(nodes, work, own))
    assert starts(result) == [0, 9, 0]
    assert result.shares["node"].tolist() == [2, 0, 2]
    with pytest.raises(SluiceError, match="must return one of its candidates"):
        sim.simulate(sim.Scenario(nodes, work, sim.Policy(lambda pod, found: 0)))


def test_confidence_intervals_follow_students_table():
    assert statistics.interval([1]) is None
    assert statistics.interval([0, 2]) == pytest.approx(12.706)
    assert statistics.interval([-1, 1] * 5) == pytest.approx(2.262 / 3, rel=1e-3)


@pytest.mark.parametrize("verb", [Verb.FAIL, Verb.DRAIN])
def test_a_run_lasts_until_its_last_interruption(verb):
    work, script = sim.Workload.of([0], 100, cpu=1000), [(60, Action(verb, 0))]
    scenario = sim.Scenario([Node("h", 1000)], work, script=script, max_restarts=0)
    summary = sim.summarise(sim.simulate(scenario))
    assert (summary["makespan_s"], summary["lost_run_time_s"], summary["completed"]) == (60, 60, 0)


def test_a_job_that_crashes_after_days_waits_for_the_repair():
    work = sim.Workload.of([0], 7 * 86400, cpu=1000)
    scenario = sim.Scenario([Node("h", 1000)], work, seed=2, mean_time_to_failure=5 * 86400)
    result = sim.simulate(scenario)
    assert result.runs["end"][0] > 86400 + scenario.delays.repair
    assert starts(result)[0] > result.runs["end"][0]
    assert sim.summarise(result)["unplaced"] == 0


@pytest.mark.parametrize("progress", [None, lambda done: None])
@pytest.mark.parametrize(("duration", "failures"), [(10, 0), (np.inf, 2)])
def test_a_script_lasts_as_long_as_the_work_with_or_without_a_bar(progress, duration, failures):
    work = sim.Workload.of([0, 1], duration, cpu=1)
    script = [(50, Action(Verb.FAIL, 1)), (60, Action(Verb.FAIL, 0))]
    nodes = [Node("a", 1000), Node("b", 1000)]
    result = sim.simulate(sim.Scenario(nodes, work, script=script), progress)
    assert sum(change.phase == sim.Phase.FAILED for change in result.changes) == failures


def test_failures_after_the_end_are_not_counted_and_absurd_rates_are_refused():
    def summary(mean):
        work = sim.Workload.of([0, 0], 1, cpu=[1000, 9000])
        scenario = sim.Scenario([Node("h", 1000)], work, mean_time_to_failure=mean)
        return sim.summarise(sim.simulate(scenario))

    assert summary(7200)["host_failures"] == 0
    with pytest.raises(SluiceError, match="sooner than they boot"):
        summary(1)
