import math

import pytest

import simulator as sim
from balancer import deciding
from balancer.model import State
from balancer.simulating import staging
from tests.unit.simulator.pools import busy, free, snapshot, work

MOVE = sim.Delays().to_slurm


def waits(pool, actions=()):
    staged = staging.stage(pool)
    return staged.waits(sim.simulate(staged.after(actions)))


def test_staged_work_runs_to_its_limit_and_only_where_it_may():
    hosts = [busy("a", "hpc", 100), busy("b", "hpc", 300), busy("c", "gpu", 50)]
    queue = [work("only b", "b"), work("any", "abc"), work("other", "abc", "gpu"), work("no", "")]
    found = waits(snapshot(hosts, queue, groups=("hpc", "gpu")))
    assert found == {"only b": 300, "any": 100, "other": 50, "no": math.inf}


def test_staged_hosts_go_on_with_their_moves():
    hosts = [
        busy("a", "gpu", 100, state=State.DRAINING, target="hpc"),
        free("b", State.MOVING, target="hpc"),
        free("c", State.OFF, facts={"bootSeconds": 40}),
    ]
    queue = [work(name, name) for name in "abc"] + [work("late", "a", "gpu")]
    pool = snapshot(hosts, queue, groups=("hpc", "gpu"))
    waking = [action for action in deciding.decide(pool).actions if action.host == "c"]
    wanted = {"a": 100 + MOVE, "b": MOVE, "c": 40 + MOVE, "late": math.inf}
    assert waits(pool, waking) == pytest.approx(wanted, abs=0.01)


def test_exclusive_jobs_and_pods_that_keep_apart_do_not_share():
    hosts = [free("a", State.SERVING, group="hpc"), free("b", State.SERVING, group="web")]
    queue = [work("whole", "a", cpu=1000, exclusive=True), work("small", "a", cpu=1000)]
    queue += [work(name, "b", "web", cpu=1, apart="port 80") for name in ("one", "two")]
    assert waits(snapshot(hosts, queue)) == {"whole": 0, "small": 600, "one": 0, "two": 600}


def test_a_gang_of_pods_has_started_when_its_last_has():
    hosts = [free("a", State.SERVING, group="web"), busy("b", "web", 100)]
    assert waits(snapshot(hosts, [work("gang", "ab", "web", tasks=2)])) == {"gang": 100}
