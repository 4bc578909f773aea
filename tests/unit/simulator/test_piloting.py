import dataclasses
import json
import random

import hypothesis
import pytest

import simulator as sim
from balancer import deciding
from balancer.model import Proposal, ProposalKind, Side, State
from balancer.simulating import piloting, replaying, staging
from simulator import splits
from sluice.core.errors import SluiceError
from sluice.core.resources.balancers import BalancerSpec
from tests.unit.balancer import promises, strategies
from tests.unit.simulator.commands import EXAMPLES, sluice_sim

SIDES = {"hpc": Side.SLURM, "web": Side.KUBERNETES}
DELAYS = sim.Delays(to_kubernetes=20, to_slurm=10, to_free=5, boot=100, power_off=50)
JOB, POD = int(sim.Side.SLURM), int(sim.Side.KUBERNETES)


def run(nodes, work, hpc=(), web=(), propose=None, **terms):
    groups = [{"name": "hpc", "max": 9, **dict(hpc)}, {"name": "web", "max": 9, **dict(web)}]
    spec = BalancerSpec.model_validate({"groups": groups, **terms})
    submit, duration, side = zip(*work, strict=True)
    workload = sim.Workload.of(submit, duration, side=side, cpu=1000)
    nodes = [sim.Node(f"n{index}", 1000, side=side) for index, side in enumerate(nodes)]
    stage = replaying.stage(sim.Scenario(nodes, workload, delays=DELAYS), spec, SIDES)
    result = sim.simulate(piloting.Pilot(stage, propose).scenario)
    assert not result.refused_actions
    return result


def test_an_idle_host_crosses_over_the_moment_that_its_time_is_up():
    result = run([sim.Side.KUBERNETES], [(0, 50, POD), (60, 30, JOB)], idleSeconds=100)
    assert result.runs["start"].tolist() == pytest.approx([0, 50 + 100 + 10], abs=1)


def test_a_host_is_released_and_switched_off_and_then_woken_for_work():
    work = [(0, 10, JOB), (5000, 10, POD)]
    result = run([sim.Side.SLURM], work, powerOffSeconds=1000)
    steps = {str(change.phase): change.time for change in reversed(result.changes)}
    # Its idle time carries over its release.
    assert (steps["stopping"], steps["booting"]) == pytest.approx((10 + 1000 + 5, 5000), abs=1)
    assert result.waits.tolist() == [0, 100 + 20]


def test_a_drain_waits_for_jobs_and_is_called_off_when_no_longer_needed():
    work = [(0, 1000, JOB), (0, 2000, JOB), (10, 5000, POD), (500, 10, JOB)]
    result = run([sim.Side.SLURM] * 2, work, web={"priority": 1})
    assert result.runs["start"].tolist() == [0, 0, 1000 + 20, 2000]
    # Here the pod finds room on its own side after all, and Slurm's host takes jobs again.
    work = [(0, 1000, JOB), (0, 300, POD), (10, 5000, POD), (500, 10, JOB)]
    result = run([sim.Side.SLURM, sim.Side.KUBERNETES], work, web={"priority": 1})
    assert [(time, str(phase)) for time, _, phase, _ in result.changes] == [
        (10, "draining"),
        (300, "ready"),
    ]
    assert result.runs["start"].tolist() == [0, 0, 300, 1000]


def test_the_budget_renews_after_an_hour():
    result = run([sim.Side.FREE] * 2, [(0, 9000, JOB)] * 2, budget={"perHour": 1})
    assert result.waits.tolist() == pytest.approx([10, 3600 + 10], abs=1)


def test_proposals_see_the_clock():
    def at_nine(snapshot):
        return [Proposal(ProposalKind.KEEP, "morning", "web", 1)] * (
            snapshot.now % 86400 >= 9 * 3600
        )

    result = run([sim.Side.FREE], [(10 * 3600, 10, POD)], propose=at_nine)
    assert (result.changes[-1].time, result.waits[0]) == (9 * 3600 + 20, 0)


@hypothesis.settings(max_examples=25)
@hypothesis.given(strategies.snapshots())
def test_any_snapshot_can_be_played_on_and_every_decision_keeps_the_promises(snapshot):
    seen = []

    def watch(now):
        promises.check(now, deciding.decide(now))
        seen.append(now)
        return ()

    pilot = piloting.Pilot(staging.stage(snapshot), watch)
    result = sim.simulate(dataclasses.replace(pilot.scenario, until=400))
    assert not result.refused_actions
    for before, after in zip(snapshot.hosts, seen[0].hosts, strict=True):
        if before.state in (State.OFF, State.FREE, State.SERVING):
            assert (after.state, after.group) == (before.state, before.group)


def test_the_command_compares_a_balancer_with_none_and_runs_its_rules(tmp_path):
    (trace := tmp_path / "t.csv").write_text("submit,duration,cpu,side\n" + "0,900,1,slurm\n" * 2)
    nodes = ("--nodes", "cpu=1,side=slurm", "--nodes", "cpu=1,side=free")
    words = ("--trace", trace, *nodes, "--balancer", EXAMPLES / "balancer.yaml", "-o", "json")
    variants = json.loads(sluice_sim("compare", *words, "--workers", 1))["variants"]
    # The free host is needed for the min of the other group.
    assert [variant["mean"]["moves"] for variant in variants] == [0, 1]
    (rules := tmp_path / "hold.clp").write_text("(defrule still => (assert (hold)))")
    assert json.loads(sluice_sim("run", *words, "--rules", rules))["moves"] == 0


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("powerOffSeconds", "powerOffSecond", "spec.powerOffSecond: Extra"),
        ("powerOffSeconds: 900", "sites: [{name: a, flavor: []}]", "spec.sites.0.flavor: Extra"),
        ("min: 1", "min: 9", "above its max"),
        ("hpc-compute", "cloud-workers", "there twice"),
        ("kind: Balancer", "kind: Site", "0 objects have"),
        ("powerOffSeconds: 900", "timeZone: Mars/Base", "no time zone"),
        ("powerOffSeconds: 900", "rules: |\n    (defrule broken", r"b\.yaml: .*11"),
    ],
)
def test_a_bad_balancer_is_refused_with_the_cause(tmp_path, old, new, said):
    (file := tmp_path / "b.yaml").write_text(
        (EXAMPLES / "balancer.yaml").read_text().replace(old, new)
    )
    with pytest.raises(SluiceError, match=said):
        sluice_sim("run", EXAMPLES / "pool.yaml", "--balancer", file)


def test_with_its_defaults_both_sides_wait_less_than_with_the_best_fixed_split():
    """Pods come by day and jobs by night, and neither side has hosts for its own height."""
    draw, work = random.Random(1), []
    for hour in range(5 * 24):
        by_day = 8 <= hour % 24 < 18
        for side, count, seconds in ((POD, 4 + 26 * by_day, 3600), (JOB, 12 - 10 * by_day, 7200)):
            starts = (3600 * (hour + draw.random()) for _ in range(count))
            work += [(start, draw.expovariate(1 / seconds), side) for start in starts]
    submit, duration, sides = zip(*sorted(work), strict=True)
    workload = sim.Workload.of(submit, duration, side=sides, cpu=1000)
    split, _ = splits.best(sim.Scenario(sim.read_nodes("count=12,cpu=4"), workload))
    fixed, moving = sim.simulate(split), replaying.replay(split)
    for side in (POD, JOB):
        own = workload.jobs["side"] == side
        assert moving.waits[own].mean() < fixed.waits[own].mean()
    assert moving.waits.mean() < fixed.waits.mean() / 2
    assert sim.summarise(moving)["interruptions"] == 0
