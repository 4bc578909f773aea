"""The veto and the plan, where a Site has room."""

import dataclasses

import pytest

import simulator as sim
from balancer import deciding
from balancer.model import Site, State, Vm, VmState
from balancer.simulating import planning, vetoing
from tests.unit.simulator.pools import ROOM, busy, free, snapshot, work

START = sim.Delays().boot + sim.Delays().to_slurm


def pool(hosts, *waiting, machines=2, **policy):
    vm = Vm(VmState.UNMADE, "small", own=True)
    room = [free(name, State.OFF, site="cloud", takes=ROOM, vm=vm, price=3.6) for name in "xy"]
    plain = snapshot([*hosts, *room], waiting, **policy)
    return dataclasses.replace(plain, sites=[Site("cloud", machines)])


def ordered(snapshot):
    return [a.host for a in vetoing.Veto().review(snapshot, deciding.decide(snapshot)).actions]


@pytest.mark.parametrize(("seconds", "expected"), [(30, []), (3000, ["x"])])
def test_no_machine_is_ordered_that_would_boot_after_the_job_has_started(seconds, expected):
    assert ordered(pool([busy("a", "hpc", seconds)], work("job", "axy"))) == expected


def test_an_order_is_not_dropped_for_a_start_across_sites():
    hosts = [busy("a", "hpc", 30, site="north"), busy("b", "hpc", 30, site="south")]
    assert ordered(pool(hosts, work("job", "abxy", tasks=2))) == []
    assert ordered(pool(hosts, work("job", "abxy", tasks=2, one_site=True))) == ["x", "y"]


def test_a_plan_keeps_to_the_quota_and_pays_only_until_the_machine_is_given_back():
    jobs = [work(name, "xy", duration=1000) for name in ("first", "second")]
    plan = planning.plan(pool([], *jobs, machines=1, give_back_seconds=100), horizon=36000)
    nothing, _, balancer = plan.outcomes
    assert (nothing.cost, nothing.starts["first"]) == (0, None)
    assert balancer.starts == pytest.approx({"first": START, "second": START + 1000}, abs=0.1)
    seconds = START + 2100 + sim.Delays().to_free + sim.Delays().power_off
    assert balancer.cost == pytest.approx(seconds / 1000, abs=0.01)
