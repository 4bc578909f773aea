"""Pods' priority, preemption, taints and node affinity."""

import json
import math

import hypothesis
import pytest
from hypothesis import strategies as st

import simulator as sim
from simulator.model import Taint

REQUIRED, PREFERRED = (
    f"{w}DuringSchedulingIgnoredDuringExecution" for w in ("required", "preferred")
)


def scenario(nodes, *pods, **columns):
    """A pod is its submission, duration, cores and priority. A node may be only its cores."""
    submit, duration, cpu, priority = zip(*pods, strict=True)
    work = sim.Workload.of(
        submit, duration, cpu=[1000 * n for n in cpu], priority=priority, **columns
    )
    nodes = [sim.Node(f"n{i}", 1000 * n) if isinstance(n, int) else n for i, n in enumerate(nodes)]
    return sim.Scenario(nodes, work)


def runs(scenario):
    """The pod, node, start and end of each."""
    result = sim.simulate(scenario)
    nodes = result.shares["node"][result.runs["first"]].tolist()
    found = zip(result.runs[["job", "start", "end"]].tolist(), nodes, strict=True)
    return sorted((job, node, start, end) for (job, start, end), node in found)


def test_the_highest_priority_goes_first_even_if_it_comes_last():
    pods = (0, 10, 1, 9), (1, 5, 1, 0), (2, 5, 1, 3), (10, 5, 1, 4)
    assert [start for _, _, start, _ in runs(scenario([1], *pods))] == [0, 20, 15, 10]


def test_as_few_are_evicted_as_will_do_and_they_start_afresh():
    pods = (0, 50, 1, 1), (1, 50, 1, 1), (2, 50, 1, 0), (3, 50, 1, 2), (10, 5, 2, 9)
    cut = [run for run in runs(scenario([4], *pods)) if run[3] == 10 or run[2] >= 10]
    assert cut == [(1, 0, 1, 10), (1, 0, 15, 65), (2, 0, 2, 10), (2, 0, 15, 65), (4, 0, 10, 15)]


def test_a_pod_that_never_preempts_waits():
    assert runs(scenario([1], (0, 9, 1, 0), (1, 1, 1, 5), preempts=[True, False]))[1][2] == 9


def test_a_waiting_pod_preempts_once_that_is_enough():
    pods = (0, 10, 1, 9), (0, 99, 1, 0), (1, 99, 1, 0), (2, 5, 2, 5)
    assert runs(scenario([2], *pods))[-1] == (3, 0, 10, 15)


def term(key, *values):
    return {"matchExpressions": [{"key": key, "operator": "In", "values": list(values)}]}


NODES = [
    sim.Node("plain", 8000, labels=(("zone", "a"),)),
    sim.Node("gpu", 64000, labels=(("zone", "b"),), taints=(Taint("gpu", "yes"),)),
    sim.Node("spare", 32000, labels=(("zone", "b"),), taints=(Taint("x", "", "PreferNoSchedule"),)),
    sim.Node("small", 2000, labels=(("zone", "c"),)),
]


def affinity(key, value):
    return {"affinity": {"nodeAffinity": {key: value}}}


@pytest.mark.parametrize(
    ("spec", "cpu", "outcome"),
    [
        ({}, 1, "plain"),
        ({}, 16, "spare"),
        ({"tolerations": [{"key": "gpu", "value": "yes"}]}, 1, "gpu"),
        ({"tolerations": [{"key": "x", "operator": "Exists"}]}, 1, "spare"),
        ({"nodeSelector": {"zone": "b"}}, 1, "spare"),
        (affinity(REQUIRED, {"nodeSelectorTerms": [term("zone", "c", "d")]}), 1, "small"),
        (affinity(PREFERRED, [{"weight": 1, "preference": term("zone", "c")}]), 1, "small"),
        # A taint weighs three, and a preference two.
        (affinity(PREFERRED, [{"weight": 100, "preference": term("zone", "b")}]), 1, "plain"),
        (
            {"nodeSelector": {"zone": "d"}},
            1,
            "no node of Kubernetes' meets its nodeSelector and affinity",
        ),
        ({}, 40, "no node that it may use has 40 CPUs"),
    ],
)
def test_labels_and_taints_decide_the_node(spec, cpu, outcome):
    placed = scenario(NODES, (0, 1, cpu, 0), placement=[json.dumps(spec)])
    assert [NODES[node].name for _, node, *_ in runs(placed)] + list(placed.unfit()) == [outcome]


def test_a_node_with_no_labels_meets_any_selector():
    placed = scenario(
        [1], (0, 1, 1, 0), placement=['{"nodeSelector": {"kubernetes.io/os": "linux"}}']
    )
    assert len(runs(placed)) == 1
    assert "no labels" in placed.notes()[0]


def plainly(sizes, pods, preempts):
    """The same rules, with every waiting pod tried on every node at each instant."""
    running, done, waiting, now = [], [], [], -1

    def free(node, among):
        return sizes[node] - sum(pods[job][2] for job, own, *_ in among if own == node)

    def victims(job, node):
        lower = [run for run in running if run[1] == node and pods[run[0]][3] < pods[job][3]]
        kept, gone = [run for run in running if run not in lower], []
        if free(node, kept) >= pods[job][2]:
            for run in sorted(lower, key=lambda run: -pods[run[0]][3]):
                (kept if free(node, [*kept, run]) >= pods[job][2] else gone).append(run)
        return gone

    def harm(gone):
        priorities = [pods[run[0]][3] for run in gone]
        return priorities[0], sum(p + 2**31 for p in priorities), len(gone), -gone[0][2]

    def place(job):
        # Round robin is the simplest choice among the nodes that fit.
        turn = started[-1] + 1 if started else 0
        order = sorted(range(len(sizes)), key=lambda node: node < turn)
        node = next((n for n in order if free(n, running) >= pods[job][2]), None)
        options = [gone for n in range(len(sizes)) if preempts[job] and (gone := victims(job, n))]
        for run in min(options, key=harm) if node is None and options else ():
            running.remove(run)
            done.append((*run[:3], now))
            waiting.append(run[0])
            node = run[1]
        if node is not None:
            waiting.remove(job)
            started.append(node)
            running.append((job, node, now, now + pods[job][1]))
        return node is not None

    started = []
    while (
        now := min(
            [t for t in [p[0] for p in pods] + [r[3] for r in running] if t > now], default=math.inf
        )
    ) < math.inf:
        done += [run for run in running if run[3] == now]
        running[:] = [run for run in running if run[3] > now]
        waiting += [job for job, pod in enumerate(pods) if pod[0] == now]
        while any(map(place, sorted(waiting, key=lambda job: (-pods[job][3], job)))):
            pass
    return sorted(done)


@hypothesis.given(
    st.lists(st.integers(2, 6), min_size=1, max_size=3),
    st.lists(
        st.tuples(st.integers(1, 30), st.integers(1, 4), st.integers(-1, 2), st.booleans()),
        min_size=2,
        max_size=25,
    ),
)
def test_preemption_agrees_with_a_plain_model(sizes, drawn):
    # No two pods of one priority can be in line together for the first time.
    pods = [(2 * index, run, cpu, priority) for index, (run, cpu, priority, _) in enumerate(drawn)]
    preempts = [each[3] for each in drawn]
    made = scenario(sizes, *pods, preempts=preempts)
    made = sim.Scenario(made.nodes, made.workload, sim.Policy.parse("round-robin"))
    assert runs(made) == plainly(sizes, pods, preempts)
