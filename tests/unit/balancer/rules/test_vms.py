"""What rules see of VMs, and the examples about them, through `sluice rules check`."""

import dataclasses
import math
import re

import pytest
from typer.testing import CliRunner

from balancer import saving
from balancer.model import Host, Hypervisor, Lease, Site, Size, State, Vm, VmState
from balancer.rules import engine
from sluice.cli import rules
from tests.unit.balancer.rules import pools
from tests.unit.balancer.rules.pools import BATCH, free, serving

NOON, TAKES = pools.MONDAY_NOON, Size(2000, 2048)


def leased(name, on, idle=-math.inf, state=VmState.RUNNING, to=""):
    vm = Vm(state, "small", hypervisor=on, destination=to, unused_since=NOON - idle)
    return Host(name, State.UNAVAILABLE, site="lab", takes=TAKES, vm=vm, lease="team/course")


def pool(*vms):
    return pools.pool(
        [free("metal-x"), free("metal-y"), *vms],
        sites=[Site("lab")],
        hypervisors=[Hypervisor(n, "lab", Size(6000, 8192), f"metal-{n}") for n in "xy"],
        leases=[Lease("team/course", "ada", NOON + 60)],
    )


@pytest.fixture
def changes(tmp_path):
    def run(example, snapshot, *more):
        (tmp_path / "pool").write_text(saving.dump(snapshot))
        words = ["check", str(pools.EXAMPLES / example), "--snapshot", str(tmp_path / "pool")]
        result = CliRunner().invoke(rules.app, [*words, *more], catch_exceptions=False)
        assert result.exit_code == 0
        return re.findall(r"^\+ ([^,]*)", result.output, re.M)

    return run


def test_only_a_leased_vm_that_has_long_been_idle_is_suspended(changes):
    snapshot = pool(leased("long", "x", 1800), leased("brief", "x", 1799), leased("used", "y"))
    assert changes("suspend-idle.clp", snapshot) == ["Suspending long"]
    assert changes("suspend-idle.clp", snapshot, "--at", "23:00") == ["Suspending long"]


@pytest.mark.parametrize(
    ("last", "expected"),
    [
        (leased("c", "y"), ["Migrating c to x"]),
        (leased("c", "y", state=VmState.CHANGING, to="x"), []),
        (leased("c", "x"), ["Switching off metal-y"]),
        (leased("c", "y", state=VmState.SUSPENDED), ["Switching off metal-y"]),
        (serving("c", BATCH, 1, site="lab", vm=Vm(VmState.RUNNING, hypervisor="y")), []),
    ],
)
def test_vms_are_packed_and_then_the_emptied_host_is_switched_off(changes, last, expected):
    assert changes("pack-vms.clp", pool(leased("a", "x"), leased("b", "x"), last)) == expected


def test_packing_swaps_nothing_and_overfills_nothing(changes):
    vms = [leased(name, on) for name, on in zip("abcd", "xxyy", strict=True)]
    assert changes("pack-vms.clp", pool(*vms)) == [
        "Migrating c to x",
        "Rule pack-vms: d does not go to x",
    ]


def test_each_slot_has_the_snapshots_value_and_no_unmade_machine_is_seen():
    unmade = Host("lab/small/1", State.OFF, site="lab", vm=Vm(VmState.UNMADE, own=True))
    foreign = dataclasses.replace(leased("far", "x"), site="other", lease="")
    snapshot = pool(leased("a", "x", 7), leased("b", "x", 9, VmState.SUSPENDED), unmade, foreign)
    text = """
        (defrule r
          (vm (name "a") (site "lab") (flavor "small") (state running) (own FALSE) (group "")
            (lease "team/course") (hypervisor "x") (destination "") (cpus 2) (memory 2048) (gpus 0)
            (idle-seconds 7) (price 0))
          (vm (name "b") (state suspended) (idle-seconds 0))
          (hypervisor (name "x") (site "lab") (host "metal-x") (up TRUE) (cpus 6) (memory 8192)
            (free-cpus 2) (free-memory 4096) (guests 2) (awake 1))
          (lease (name "team/course") (user "ada") (active TRUE) (left-seconds 60) (hosts "a" "b"))
          (not (vm (name "far"|"lab/small/1")))
          (not (host (name "lab/small/1")))
          => (println "matched"))
    """
    with engine.Rules(text) as loaded:
        loaded.propose(snapshot)
        assert loaded.printed == "matched\n"
