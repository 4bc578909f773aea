import json
import math

import pytest
import yaml

import simulator as sim
from simulator.inputs import pools, traces
from simulator.model import CPU, GPUS, MEMORY, Taint
from sluice.core.errors import SluiceError


def at(hour):
    return f"2026-03-02T{hour:02}:00:00Z"


def pod(name, created, scheduled=None, ended=None, *, owner=None, namespace="web", **spec):
    requests = {"cpu": "500m", "memory": "1Gi"}
    bound = {"type": "PodScheduled", "status": str(bool(scheduled))}
    status = {"conditions": [bound | {"lastTransitionTime": at(scheduled or created)}]}
    status["phase"] = "Succeeded" if ended else "Running" if scheduled else "Pending"
    if ended:
        status["containerStatuses"] = [{"state": {"terminated": {"finishedAt": at(ended)}}}]
    metadata = {"name": name, "namespace": namespace, "creationTimestamp": at(created)}
    return {
        "kind": "Pod",
        "metadata": metadata | {"ownerReferences": [{"kind": owner}] * bool(owner)},
        "spec": {"containers": [{"resources": {"requests": requests}}]} | spec,
        "status": status,
    }


def listed(*items):
    return {"apiVersion": "v1", "items": list(items), "kind": "List", "metadata": {}}


def lives(work):
    rows = work.jobs[["submit", "duration"]].tolist()
    return {name: (a / 3600, b / 3600) for name, (a, b) in zip(work.names, rows, strict=True)}


PRINTERS = [
    json.dumps,
    lambda value: json.dumps(value, indent=4) + "\n",
    lambda value: yaml.safe_dump(json.loads(json.dumps(value))),
    lambda value: yaml.safe_dump_all(json.loads(json.dumps(value["items"])), explicit_start=True),
]


@pytest.mark.parametrize("printed", PRINTERS)
def test_a_snapshot(saved, printed):
    gpu = {"containers": [{"resources": {"requests": {"nvidia.com/gpu": "2"}}}], "priority": -5}
    gpu |= {"nodeSelector": {"pool": "gpu"}, "preemptionPolicy": "Never"}
    snapshot = listed(
        pod("serves", 1, 1, owner="ReplicaSet"),
        pod("done", 2, 3, 5, owner="Job", restartPolicy="Never", **gpu),
        pod("runs", 3, 3, owner="Job", restartPolicy="Never"),
        pod("waits", 6, owner="Job", restartPolicy="OnFailure"),
        pod("agent", 1, 1, owner="DaemonSet"),
        pod("batch", 1, 1, runtimeClassName="slurm"),
    )
    work, _ = sim.read_trace(saved(printed(snapshot)))
    expected = {"serves": (0, math.inf), "done": (1, 2), "runs": (2, 3), "waits": (5, 1)}
    assert lives(work) == {f"web/{name}": life for name, life in expected.items()}
    assert work.jobs["recorded_wait"].tolist() == pytest.approx([0, 3600, 0, math.nan], nan_ok=True)
    assert work.needs[:2, [CPU, MEMORY, GPUS]].tolist() == [[500, 1024, 0], [0, 0, 2]]
    assert work.jobs[["priority", "preempts"]][:2].tolist() == [(0, True), (-5, False)]
    assert work.text("placement")[:2].tolist() == ["", '{"nodeSelector": {"pool": "gpu"}}']
    assert list(work.skipped.values()) == [1, 1]


@pytest.mark.parametrize("printed", PRINTERS[:3])
def test_snapshots_join_in_any_order(saved, printed):
    stays, job = pod("stays", 1, 1), {"restartPolicy": "Never"}
    snapshots = [
        listed(stays, pod("new", 8, 8), pod("job", 2, 2, 7, **job)),
        listed(stays, pod("old", 1, 1), pod("job", 2, 2, **job)),
        listed(pod("other", 9, 9, namespace="data")),
    ]
    files = [saved(printed(each), f"pods{index}") for index, each in enumerate(snapshots)]
    expected = {"web/stays": (0, math.inf), "web/old": (0, 4), "web/job": (1, 5)}
    expected |= {"web/new": (7, math.inf), "data/other": (8, math.inf)}
    assert lives(traces.read_all(files)[0]) == expected
    assert lives(sim.read_trace(saved("".join(map(printed, snapshots))))[0]) == expected


def test_pods_that_are_older_than_the_jobs_arrive_with_them(saved):
    jobs = saved(f"JobID|Submit|Elapsed|NCPUS\n7|{at(4)[:-1]}|01:00:00|1\n", "jobs")
    pods = listed(pod("old", 1, 1), pod("over", 1, 1, 2), pod("spans", 2, 2, 6))
    work, _ = traces.read_all([saved(json.dumps(pods)), jobs])
    assert lives(work) == {"7": (0, 1), "web/old": (0, math.inf), "web/spans": (0, 2)}
    assert work.skipped == {"ended before the other traces begin": 1}


def node(name, cpu, *taints, **labels):
    return {
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "spec": {"taints": [{"key": key, "effect": "NoSchedule"} for key in taints]},
        "status": {"allocatable": {"cpu": cpu, "memory": "2097152Ki", "pods": "30"}},
    }


@pytest.mark.parametrize("printed", PRINTERS)
def test_nodes_keep_their_labels_and_lasting_taints(saved, printed):
    virtual = node("partition", "9000", **{pools.names.NODE_ROLE_LABEL: "partition"})
    first = listed(node("a", "2"), virtual, pod("p", 1))
    second = listed(node("a", "3900m", "gpu", "node.kubernetes.io/unschedulable", zone="b"))
    expected = sim.Node("a", 3900, 2048, pods=30, labels=(("zone", "b"),), taints=(Taint("gpu"),))
    assert sim.read_nodes(str(saved(printed(first) + printed(second)))) == [expected]
    table = "name,cpu,memory,pods,labels,taints\na,3.9,2Gi,30,zone=b,gpu:NoSchedule\n"
    assert sim.read_nodes(str(saved(table))) == [expected]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "NAME   READY  STATUS   RESTARTS  AGE\nweb-1  1/1  Running  0  2d\n",
            "get pods -A -o json",
        ),
        (json.dumps(listed(node("a", "2"))), "no pods, .* Pass it to --nodes"),
        (json.dumps(listed()), "it has no jobs"),
        (yaml.safe_dump(listed(pod("a", 1, containers=None))), "line 3: this is no pod"),
        (json.dumps(listed(pod("a", 1, nodeSelector=["x"]))), "this is no pod"),
        ("items:\n- metadata: [\n", "not valid YAML"),
        ('{"rows": []}', "not what `sacct --json` or `kubectl"),
    ],
    ids=range(7),
)
def test_what_is_not_a_list_of_pods_says_so(saved, content, message):
    with pytest.raises(SluiceError, match=message):
        sim.read_trace(saved(content))


def test_a_kind_that_was_typed_by_hand_is_not_dropped(saved):
    pods = listed(pod("a", 1), pod("b", 1) | {"kind": "pod"})
    assert len(sim.read_trace(saved(json.dumps(pods)))[0]) == 2
    nodes = listed(node("a", "2"), node("b", "2") | {"kind": "node"})
    assert len(sim.read_nodes(str(saved(json.dumps(nodes))))) == 2


def test_the_table_of_nodes_is_refused(saved):
    with pytest.raises(SluiceError, match="kubectl get nodes -o json"):
        sim.read_nodes(str(saved("NAME  STATUS  ROLES  AGE  VERSION\na  Ready  <none>  1d  v1\n")))
