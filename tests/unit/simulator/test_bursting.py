"""The plan, where a Site has room."""

import dataclasses

import pytest

import simulator as sim
from balancer.model import Site, State, Vm, VmState
from balancer.simulating import planning
from tests.unit.simulator.pools import ROOM, free, snapshot, work

START = sim.Delays().boot + sim.Delays().to_slurm


def pool(hosts, *waiting, machines=2, **policy):
    vm = Vm(VmState.UNMADE, "small", own=True)
    room = [free(name, State.OFF, site="cloud", takes=ROOM, vm=vm, price=3.6) for name in "xy"]
    plain = snapshot([*hosts, *room], waiting, **policy)
    return dataclasses.replace(plain, sites=[Site("cloud", machines)])


def test_a_plan_keeps_to_the_quota_and_pays_only_until_the_machine_is_given_back():
    jobs = [work(name, "xy", duration=1000) for name in ("first", "second")]
    plan = planning.plan(pool([], *jobs, machines=1, give_back_seconds=100), horizon=36000)
    nothing, _, balancer = plan.outcomes
    assert (nothing.cost, nothing.starts["first"]) == (0, None)
    assert balancer.starts == pytest.approx({"first": START, "second": START + 1000}, abs=0.1)
    seconds = START + 2100 + sim.Delays().to_free + sim.Delays().power_off
    assert balancer.cost == pytest.approx(seconds / 1000, abs=0.01)
