import dataclasses
import json

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest

import simulator as sim
from simulator import splits
from simulator.model import Taint
from sluice import capacity
from sluice.capacity import periods
from sluice.core.errors import SluiceError
from tests.unit.sluice.capacity.sites import DAY, HOUR, KUBERNETES, SLURM, busy_jobs, nodes, site


def jobs_over(days, first=100):
    return sim.Workload.of(np.array([first, first + days]) * DAY, HOUR, side=SLURM, cpu=1000)


@hypothesis.settings(derandomize=True, deadline=None, max_examples=40)
@hypothesis.given(st.integers(3, 60), st.integers(0, 200), st.integers(1, 30))
def test_pods_fill_the_jobs_period_and_keep_their_hour(days, first, recorded):
    hours = np.arange(recorded * 24)
    pods = sim.Workload.of(first * DAY + hours * HOUR + 60, 600, cpu=1 + hours % 24)
    work, _, _ = periods.aligned(jobs_over(days).beside(pods))
    own = work.jobs["side"] == KUBERNETES
    assert 0.9 * days * 24 - 1 <= own.sum() <= days * 24
    assert (work.needs[own, 0] == 1 + work.jobs["submit"][own] // HOUR % 24).all()
    assert (np.diff(work.jobs["submit"]) >= 0).all()


def test_one_forgotten_pod_does_not_make_a_days_record_pass_for_a_months():
    pods = sim.Workload.of([100 * DAY, *(129 * DAY + np.arange(24) * HOUR)], 600, cpu=1)
    work, _, (doubt,) = periods.aligned(jobs_over(30).beside(pods))
    assert len(work) > 29 * 24 and "repeated every 1 d" in doubt


def test_repeated_pods_keep_their_parents():
    pods = sim.Workload.of([HOUR, HOUR + 1], 600, cpu=1, names=["a", "b"], dependencies=[(0, 1)])
    work, _, _ = periods.aligned(jobs_over(3).beside(pods))
    assert work.names[work.dependencies].tolist() == [["a", "b"]] * 3
    assert (np.diff(work.jobs["submit"][work.dependencies]) == 1).all()


def worker(name, **labels):
    pairs = (("kubernetes.io/hostname", name), *labels.items())
    return sim.Node(name, 4000, memory=16000 + len(name), labels=pairs)


def test_like_workers_are_one_kind_and_the_control_plane_is_not_shared():
    taint = Taint("node-role.kubernetes.io/control-plane")
    pool = [worker("a", zone="x"), worker("bb", zone="y"), worker("c", disk="ssd")]
    pool += [dataclasses.replace(worker("boss"), taints=(taint,)), *nodes("count=2,cpu=1")]
    selector = json.dumps({"nodeSelector": {"disk": "ssd"}})
    pods = sim.Workload.of(
        [0, 0], np.inf, cpu=1, home=[1, 2], homes=["boss", "c"], placement=selector
    )
    found = capacity.Site.of(sim.Scenario(pool, busy_jobs().beside(pods))).scenario
    assert splits.kinds(found.nodes) == [[0, 1], [2], [3, 4]]
    assert [node.side for node in found.nodes] == [KUBERNETES] * 3 + [SLURM] * 2
    assert found.nodes[3].labels == found.nodes[0].labels != ()
    assert len(found.workload) == len(busy_jobs()) + 2


def test_a_pod_of_the_control_planes_is_not_said_never_to_have_run():
    role = "node-role.kubernetes.io/control-plane"
    pool = [worker("a"), dataclasses.replace(worker("boss", **{role: ""}), taints=(Taint(role),))]
    tolerant = {"tolerations": [{"key": role, "operator": "Exists"}]}
    specs = [tolerant, tolerant | {"nodeSelector": {role: ""}}, {"nodeSelector": {"no": "such"}}]
    names, placement = ["anywhere", "tied", "lost"], list(map(json.dumps, specs))
    pods = sim.Workload.of([0] * 3, np.inf, cpu=1, names=names, placement=placement)
    found = capacity.Site.of(sim.Scenario([*pool, *nodes("cpu=1")], busy_jobs().beside(pods)))
    assert [cause["names"] for cause in found.never_ran] == [["lost"]]
    assert set(found.scenario.workload.names) & set(names) == {"anywhere"}


def test_workers_that_are_not_given_are_assumed_from_the_pods_peak():
    pods = sim.Workload.of([0] * 10, np.inf, cpu=1000, gpus=[0] * 9 + [1])
    lines = "name=a,count=3,cpu=4,side=slurm", "name=b,count=1,cpu=4,gpus=2,side=slurm"
    found = site(busy_jobs().beside(pods), *lines)
    assert [node.gpus for node in found.scenario.nodes if node.side == KUBERNETES] == [2, 0, 0, 0]
    assert "nodes were not given" in found.doubts[-1]


@pytest.mark.parametrize(
    ("side", "said"), [("kubernetes", "would all seem idle"), ("free", "Some nodes are free")]
)
def test_nodes_whose_work_is_unknown_are_not_counted_as_gain(side, said):
    with pytest.raises(SluiceError, match=said):
        site(busy_jobs(), "name=a,count=9,cpu=1,side=slurm", f"name=b,count=9,cpu=1,side={side}")
