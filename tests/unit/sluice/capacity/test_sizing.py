import dataclasses
import math

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest

import simulator as sim
from sluice import capacity
from sluice.capacity import sizing, wording
from sluice.capacity.answers import Waits
from sluice.core.errors import SluiceError
from tests.unit.sluice.capacity.sites import DAY, HOUR, SLURM, busy_jobs, site, waits


def fewest(work, target, counts=range(4, 40)):
    return next(n for n in counts if waits(work, f"count={n},cpu=1").mean() <= target)


@hypothesis.settings(derandomize=True, deadline=None)
@hypothesis.given(st.integers(0, 190), st.integers(0, 190), st.floats(0.001, 3), st.booleans())
def test_the_least_count_is_found_in_few_tries(needed, more, slope, from_floor):
    tried = set()

    def excess(count):
        tried.add(count)
        return math.exp(slope * (needed - count)) if count > needed - 20 else math.inf

    assert sizing.least(excess, 0, needed + more, from_floor=from_floor) == needed
    assert len(tried) <= 20


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("today", "target"), [(6, 600), (9, 60), (25, 600)])
def test_the_purchase_is_what_trying_every_size_finds(seed, today, target):
    work = busy_jobs(seed)
    answer = capacity.assess(site(work, f"count={today},cpu=1"), target_wait=target)
    assert today + answer.buy_without_sluice.nodes == fewest(work, target)
    assert answer.simulations <= 12
    assert answer.with_sluice is None and "no other side" in wording.gain(answer)


def test_only_the_kind_of_node_that_work_waits_for_is_bought():
    work = busy_jobs(gpus=1).beside(busy_jobs(1))
    lines = "name=cpu,count=30,cpu=1", "name=gpu,count=7,cpu=1,gpus=1,gpu_model=a100"
    bought = capacity.assess(site(work, *lines)).buy_without_sluice
    assert bought.nodes > 0 and list(bought.kinds) == ["1 CPU, 1 a100 GPU (like gpu-0)"]


def test_the_node_on_offer_is_bought_instead():
    work = busy_jobs()
    answer = capacity.assess(site(work, "count=6,cpu=1"), target_wait=60, buy=sim.Node("", 4000))
    assert answer.buy_without_sluice.kinds == {"4 CPUs": math.ceil((fewest(work, 60) - 6) / 4)}


def test_an_offer_that_the_waiting_work_cannot_use_is_named():
    work = busy_jobs(gpus=1, partition="gpu").beside(busy_jobs(1, partition="cpu"))
    lines = "name=c,count=30,cpu=1,partitions=cpu", "name=g,count=7,cpu=1,gpus=1,partitions=gpu"
    answer = capacity.assess(site(work, *lines), target_wait=60, buy=sim.Node("", 4000))
    said = "in partition gpu), for another kind of node than the one on offer (4 CPUs)"
    assert said in wording.purchase(answer)


def test_a_side_gets_the_others_idle_nodes_before_any_is_bought():
    jobs, pods = busy_jobs(), sim.Workload.of([0] * 2, np.inf, cpu=1000)
    lines = "name=s,count=6,cpu=1,side=slurm", "name=k,count=5,cpu=1,side=kubernetes"
    answer = capacity.assess(site(jobs.beside(pods), *lines), target_wait=600)
    assert answer.best_split.nodes == {"slurm": 9, "kubernetes": 2}
    assert answer.buy_without_sluice.nodes == fewest(jobs, 600) - 9
    assert answer.with_sluice.mean_wait_s < answer.today.mean_wait_s / 2
    assert answer.buy_with_sluice.course.waits["slurm"].mean_s <= 600
    assert "taken to be constant" in " ".join(wording.trust(answer)[1])


def test_the_gain_is_told_for_each_side_and_sluice_is_not_advised_where_it_costs_nodes():
    def course(jobs, pods):
        waits = {"slurm": Waits(10, 0, jobs, jobs), "kubernetes": Waits(10**6, 0, pods, pods)}
        return dataclasses.replace(answer.today, waits=waits, mean_wait_s=pods)

    answer = capacity.assess(site(busy_jobs(), "count=9,cpu=1"), target_wait=600)
    answer = dataclasses.replace(
        answer,
        today=course(8 * HOUR, 1),
        best_split=course(5 * HOUR, 30),
        with_sluice=course(2 * HOUR, 4),
        buy_with_sluice=dataclasses.replace(answer.buy_without_sluice, nodes=99),
    )
    assert "2 h on average, against 8 h today: 75% less. Pods would wait 4 s" in wording.gain(
        answer
    )
    assert wording.purchase(answer).endswith("keep a fixed split. With Sluice, buy 99 nodes.")


def test_a_site_that_is_slower_than_its_simulation_is_not_told_to_buy_too_few():
    def real(count):
        return waits(busy_jobs(), f"count={count - 2},cpu=1")

    needed = next(count for count in range(11, 40) if real(count).mean() <= 300)
    recorded = busy_jobs(recorded_wait=real(11))
    answer = capacity.assess(site(recorded, "count=11,cpu=1"), target_wait=300)
    assert answer.today.mean_wait_s == pytest.approx(real(11).mean())
    assert fewest(busy_jobs(), 300) < needed <= 11 + answer.buy_without_sluice.nodes <= needed + 1
    assert wording.trust(answer)[0] == "low"


def test_a_harsher_simulation_is_not_shortened():
    answer = capacity.assess(site(busy_jobs(recorded_wait=0), "count=8,cpu=1"))
    assert answer.today.mean_wait_s == pytest.approx(waits(busy_jobs(), "count=8,cpu=1").mean())
    assert "harsher" in " ".join(wording.trust(answer)[1])


def test_no_purchase_is_promised_to_remove_a_wait_that_has_another_cause():
    idle = site(busy_jobs(recorded_wait=2 * HOUR), "count=40,cpu=1")
    answer = capacity.assess(idle, target_wait=HOUR)
    assert answer.buy_without_sluice is None
    assert "would wait 2 h, for other causes" in wording.purchase(answer)
    assert capacity.assess(idle).buy_without_sluice.nodes <= 0


def test_the_wait_for_maintenance_to_end_stays_in_any_pool():
    script = [
        (at, sim.Action(verb, host))
        for host in range(14)
        for at, verb in ((DAY / 2, sim.Verb.DRAIN), (DAY, sim.Verb.RESUME))
    ]
    recorded = waits(busy_jobs(), "count=14,cpu=1", script=script)
    answer = capacity.assess(site(busy_jobs(recorded_wait=recorded), "count=14,cpu=1"))
    submit = busy_jobs().jobs["submit"]
    unavoidable = np.where(submit > DAY / 2, np.maximum(DAY - submit, 0), 0).mean()
    assert answer.floors_s["slurm"] >= unavoidable
    assert wording.trust(answer)[0] == "high"


def test_work_that_fits_nowhere_is_named_first_and_is_in_no_figure():
    big = sim.Workload.of([0], 30 * DAY, side=SLURM, cpu=9000, names=["<big>"])
    answer = capacity.assess(site(busy_jobs().beside(big), "count=8,cpu=1"))
    assert answer.today.mean_wait_s == pytest.approx(waits(busy_jobs(), "count=8,cpu=1").mean())
    page = capacity.report(answer)
    assert page.index("&lt;big&gt;") < page.index("What would Sluice gain")
    assert "Much of the work fits no node" in page


def test_a_target_for_pods_needs_pods():
    with pytest.raises(SluiceError, match="no effect"):
        capacity.assess(site(busy_jobs(), "count=8,cpu=1"), pod_wait=60)
