"""What each side's load means. The objects are made up."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from balancer.live import batch, budgets, constraints, nodes, pods
from balancer.live.workers import Workers
from balancer.model import Side, Size
from sluice.core.resources.controlplane import Partition
from slurm_bridge.server.nodes import demand
from tests.unit.balancer.queue_rows import JOB
from tests.unit.balancer.seats import seat


def waiting(*others, **fields):
    gpu = {"features": ["gpu"], "gpus": {"count": 4, "type": "a100"}}
    seats = [seat("cpu", Side.SLURM, {}), seat("gpu", Side.SLURM, gpu)]
    partitions = [Partition(name="batch"), Partition(name="train", feature="gpu")]
    return batch.see(seats, partitions, demand.load([JOB | fields, *others], [], 102), "").waiting


@pytest.mark.parametrize(
    "fields",
    [
        *({"Reason": why} for why in ("Dependency", "BeginTime", "QOSMaxJobsPerUserLimit")),
        *({"Reason": why} for why in ("Licenses", "None", "JobArrayTaskLimit", "SomethingNew")),
        {"Reason": "ReqNodeNotAvail, Reserved for maintenance"},
        {"PriorityLong": "0"},
        {"Reservation": "course"},
    ],
)
def test_a_job_that_waits_for_anything_but_nodes_is_no_demand(fields):
    assert waiting(**fields) == []


@pytest.mark.parametrize(
    ("fields", "tasks", "per_host", "size"),
    [
        ({}, 1, 1, Size(1000, 1024)),
        (
            {"NumNodes": "2", "NumCPUs": "6", "NumTasks": "6", "tres-alloc": "mem=6G,node=2"},
            2,
            1,
            Size(3000, 3072),
        ),
        (
            {"NumNodes": "2", "NumCPUs": "12", "NumTasks": "12", "tres-alloc": "mem=12G,node=1"},
            12,
            12,
            Size(1000, 1024),
        ),
        (
            {"NumNodes": "2", "NumCPUs": "4", "MinMemory": "5G", "tres-alloc": "mem=10G,node=2"},
            2,
            1,
            Size(2000, 5120),
        ),
        ({"tres-per-node": "gres/gpu:2"}, 1, 1, Size(1000, 1024, 2)),
        ({"tres-per-job": "gres:gpu"}, 1, 1, Size(1000, 1024, 1)),
        (
            {"NumCPUs": "3", "NumTasks": "3", "tres-per-task": "cpu=1,gres/gpu=1"},
            1,
            1,
            Size(3000, 1024, 3),
        ),
    ],
)
def test_a_jobs_shape(fields, tasks, per_host, size):
    (job,) = waiting(**fields)
    assert (job.tasks, job.per_host, job.size, job.duration) == (tasks, per_host, size, 93600)


@pytest.mark.parametrize(
    ("fields", "where"),
    [
        ({}, {"cpu": "ab", "gpu": "ab"}),
        ({"Partition": "train"}, {"gpu": "ab"}),
        ({"Feature": "gpu&sluice.avx512"}, {"gpu": "b"}),
        ({"tres-per-node": "gres/gpu:a100:1", "ExcNodes": "b"}, {"gpu": "a"}),
        ({"tres-per-node": "gres/gpu:2080ti:1"}, {}),
        ({"ReqNodes": "b"}, {"cpu": "b", "gpu": "b"}),
    ],
)
def test_where_a_job_could_run(fields, where):
    assert waiting(**fields)[0].where == {group: set(hosts) for group, hosts in where.items()}


def test_an_array_counts_only_the_tasks_that_its_throttle_would_start():
    started = JOB | {"JobArrayID": "7_1", "State": "RUNNING", "NodeList": "a", "EndTime": "900"}
    assert [job.name for job in waiting(started, JobArrayID="7_[2-9%3]")] == ["job 7_2", "job 7_3"]
    assert len(waiting(JobArrayID="7_[1-4000000]")) == demand.MAX_WAITING


@given(st.lists(st.lists(st.text().map(str.strip), min_size=2, max_size=2)))
def test_any_text_comes_back_in_its_own_cell(table):
    text = "\n".join("".join(f"{cell}|f00d|" for cell in row) for row in table)
    wanted = [["" if cell in ("N/A", "(null)") else cell for cell in row] for row in table]
    assert [list(row.values()) for row in demand.rows(text, ("a", "b"), "|f00d|")] == wanted


_EXPRESSIONS = st.recursive(
    st.sampled_from("abc"),
    lambda inner: st.tuples(inner, st.sampled_from("&|"), inner).map(lambda t: f"({''.join(t)})"),
)


@given(_EXPRESSIONS, st.sets(st.sampled_from("abc")), st.text("ab&|,()[]*1"))
def test_constraints_agree_with_pythons_own_logic_and_never_raise(expression, features, noise):
    truth = eval(expression, {name: name in features for name in "abc"})
    assert constraints.admits(expression, features) == truth
    assert constraints.admits(noise, features) in (True, False)


def test_counted_and_matching_constraints_admit_a_node_for_any_part():
    assert constraints.admits("[a*2&(b&c)*1]", "a")
    assert not constraints.admits("[a*2&(b&c)*1]", "b")
    assert constraints.admits("c&[a|b]", "cb")
    assert not constraints.admits("c&[a|b]", "b")


def pod(name, node=None, owner="ReplicaSet", message="", cpu="1", metadata=(), **spec):
    verdict = {"type": "PodScheduled", "reason": "Unschedulable", "message": message}
    return pods.digest(
        {
            "metadata": {
                "name": name,
                "namespace": "shop",
                "labels": {"app": "web"},
                "creationTimestamp": "2030-01-01T00:00:00Z",
                "ownerReferences": [{"kind": owner, "controller": True}] if owner else [],
                **dict(metadata),
            },
            "spec": {
                "containers": [{"resources": {"requests": {"cpu": cpu}}}],
                **({"nodeName": node} if node else {}),
                **spec,
            },
            "status": {"conditions": [] if node else [verdict]},
        }
    )


def sight(*every_pod, template=None, notes=None, node_spec=None, covers=()):
    status = {
        "allocatable": {"cpu": "7", "memory": "15Gi", "pods": "110"},
        "conditions": [{"type": "Ready", "status": "True"}],
    }
    labels = {"kubernetes.io/hostname": "a", "tier": "web"}
    body = {"metadata": {"name": "a", "labels": labels}, "spec": node_spec or {}, "status": status}
    seats = [seat("web", Side.KUBERNETES, template or {}, "a", notes)]
    return Workers(seats, {"a": nodes.digest(body)}, every_pod, {}, covers).see()


def test_a_host_that_has_not_joined_is_expected_to_be_like_its_groups_nodes():
    seen = sight(pod("agent", "a", "DaemonSet", cpu="500m"), pod("p", nodeSelector={"tier": "web"}))
    assert seen.offers["web"]["a"] == seen.offers["web"]["b"] == Size(6500, 15360, 0, 109)
    assert (seen.uses["a"].jobs, seen.waiting[0].where) == (0, {"web": {"a", "b"}})
    fast = pod("p", nodeSelector={"profile.sluice.dev/avx512": "true"})
    assert sight(fast).waiting[0].where == {"web": {"b"}}


@pytest.mark.parametrize(("site", "hosts"), [("north", {"a"}), ("south", {"b"})])
def test_a_pod_is_held_to_its_site_even_before_the_node_is_labelled(site, hosts):
    held = pod("p", nodeSelector={"sluice.dev/site": site})
    assert sight(held).waiting[0].where == {"web": hosts}


def test_declared_labels_and_taints_count_before_any_node_has_them():
    flags = [{"name": "node-labels", "value": "disk=ssd"}]
    template = {"joinConfiguration": {"nodeRegistration": {"kubeletExtraArgs": flags}}}
    notes = {"capacity.cluster-autoscaler.kubernetes.io/taints": "team=x:NoSchedule"}
    wants, bears = {"nodeSelector": {"disk": "ssd"}}, [{"key": "team", "operator": "Exists"}]
    both = pod("p", **wants), pod("q", **wants, tolerations=bears)
    seen = sight(*both, template=template, notes=notes)
    assert [item.where for item in seen.waiting] == [{}, {"web": {"b"}}]


def test_a_pod_that_avoids_its_like_needs_another_host():
    term = {"topologyKey": pods.HOSTNAME, "labelSelector": {"matchLabels": {"app": "web"}}}
    avoids = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    (found,) = sight(pod("p", "a"), pod("q", affinity=avoids)).waiting
    assert found.where == {"web": {"b"}}
    assert found.apart


def test_pods_that_no_host_would_start_are_passed_over():
    claim = pod("p", message="pod has unbound immediate PersistentVolumeClaims")
    seen = sight(claim, pod("d", owner="DaemonSet"))
    assert (seen.waiting, seen.passed_over) == ([], {"a volume or a device claim": 1})
    assert pod("batch", runtimeClassName="slurm") is None


@pytest.mark.parametrize(
    ("owner", "endless"), [("ReplicaSet", True), ("Job", False), (None, False)]
)
def test_a_pod_that_would_be_lost_anchors_its_host(owner, endless):
    use = sight(pod("p", "a", owner)).uses["a"]
    assert (not use.anchored, use.running[0].endless, bool(use.running[0].where)) == (endless,) * 3


def budget(name, selector, namespace="shop", seen=1):
    metadata = {"name": name, "namespace": namespace, "generation": 1}
    status = {"disruptionsAllowed": 2, "observedGeneration": seen}
    return budgets.digest({"metadata": metadata, "spec": {"selector": selector}, "status": status})


def test_a_pod_has_the_budget_that_selects_it_and_with_two_it_cannot_be_evicted():
    web, db = ({"matchLabels": {"app": app}} for app in ("web", "db"))
    covers = [budget("web", web), budget("db", db, seen=0), budget("all", {}, "elsewhere")]
    seen = sight(pod("p", "a"), covers=covers)
    assert seen.disruptions == {"shop/web": 2, "shop/db": 0, "elsewhere/all": 2}
    assert (seen.uses["a"].running[0].budget, budget("none", None)) == ("shop/web", None)
    twice = sight(pod("p", "a"), covers=[*covers, budget("all", {})]).uses["a"]
    assert twice.anchored and twice.running[0].where is None


def test_budgets_that_cannot_be_read_allow_nothing():
    seen = sight(pod("p", "a"), covers=None)
    assert seen.uses["a"].running[0].budget and not seen.disruptions


def affinity(kind, key, app="web"):
    term = {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}
    return {"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}


@pytest.mark.parametrize(
    "spec",
    [
        affinity("podAffinity", pods.HOSTNAME),
        affinity("podAntiAffinity", "zone"),
        {"topologySpreadConstraints": [{"whenUnsatisfiable": "DoNotSchedule"}]},
        {"containers": [{"resources": {"requests": {"example.com/fpga": "1"}}}]},
        {"initContainers": [{"resources": {"requests": {"example.com/fpga": "1"}}}]},
        {"resourceClaims": [{"name": "gpu"}]},
        {"schedulerName": "volcano"},
    ],
)
def test_no_place_is_promised_to_a_pod_whose_needs_are_not_all_known(spec):
    assert sight(pod("p", "a", **spec)).uses["a"].running[0].where is None


def test_no_place_is_promised_to_a_pod_whose_volume_may_tie_it_to_its_node():
    safe = {"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}}
    use = sight(pod("p", "a", metadata=safe, volumes=[{"persistentVolumeClaim": {}}])).uses["a"]
    assert not use.anchored and use.running[0].where is None


def test_no_place_is_promised_to_a_pod_that_another_keeps_out_of_a_zone():
    db = pod("db", "far", metadata={"labels": {}}, **affinity("podAntiAffinity", "zone"))
    seen = sight(db, pod("web", "a"), pod("cache", "a", metadata={"labels": {"app": "cache"}}))
    assert [bool(item.where) for item in seen.uses["a"].running] == [False, True]


def test_a_pod_has_no_place_where_a_sidecar_has_its_port():
    sidecar = {"restartPolicy": "Always", "ports": [{"hostPort": 80}]}
    seen = sight(pod("p", "a", initContainers=[sidecar]), pod("q", initContainers=[sidecar]))
    assert seen.waiting[0].where == {"web": {"b"}}


@pytest.mark.parametrize(("gib", "fits"), [(40, True), (41, False)])
def test_pods_have_no_place_on_a_node_that_lacks_the_storage_for_all_of_them(gib, fits):
    def storing(name, node, amount):
        requests = {"ephemeral-storage": f"{amount}Gi"}
        return pod(name, node, containers=[{"resources": {"requests": requests}}])

    ready = [{"type": "Ready", "status": "True"}]
    status = {"allocatable": {"ephemeral-storage": "100Gi"}, "conditions": ready}
    found = {n: nodes.digest({"metadata": {"name": n}, "spec": {}, "status": status}) for n in "ab"}
    every = storing("p", "a", 30), storing("q", "a", 30), storing("r", "b", gib)
    use = Workers([seat("web", Side.KUBERNETES, {}, "ab")], found, every, {}).see().uses["a"]
    assert ["b" in item.where["web"] for item in use.running] == [fits, fits]


def test_a_jobs_pod_keeps_its_host_even_if_a_drain_would_pass_it_by():
    skipped = {"labels": {"cluster.x-k8s.io/drain": "skip"}}
    assert sight(pod("p", "a", "Job", metadata=skipped)).uses["a"].anchored
    assert not sight(pod("p", "a", metadata=skipped)).uses["a"].jobs


def test_a_pod_has_no_place_beside_one_that_avoids_it():
    db = pod("db", "a", metadata={"labels": {}}, **affinity("podAntiAffinity", pods.HOSTNAME))
    seen = sight(db, pod("web"), pod("welcome", metadata={"labels": {"app": "cache"}}))
    assert [work.where for work in seen.waiting] == [{"web": {"b"}}, {"web": {"a", "b"}}]


def test_a_node_that_an_admin_has_cordoned_takes_no_work():
    assert sight().uses["a"].accepting
    assert not sight(node_spec={"unschedulable": True}).uses["a"].accepting


def test_a_moves_own_taint_does_not_close_a_node_or_taint_its_group():
    spec = {"taints": [{"key": "sluice.dev/moving", "effect": "NoSchedule"}]}
    node = nodes.digest({"metadata": {"name": "a"}, "spec": spec})
    assert not node.closed and not node.taints


def test_a_node_with_a_taint_that_its_group_lacks_is_left_alone():
    status = {"conditions": [{"type": "Ready", "status": "True"}]}
    specs = {"a": {"taints": [{"key": "repair", "effect": "NoSchedule"}]}, "b": {}}
    bodies = ({"metadata": {"name": n}, "spec": s, "status": status} for n, s in specs.items())
    found = {node.name: node for node in map(nodes.digest, bodies)}
    uses = Workers([seat("web", Side.KUBERNETES, {}, "ab")], found, [], {}).see().uses
    assert (uses["a"].accepting, uses["b"].accepting) == (False, True)


def test_an_anomalous_node_takes_no_work_and_does_not_taint_its_group():
    spec = {"taints": [{"key": "sluice.dev/anomalous", "effect": "NoSchedule"}]}
    node = nodes.digest({"metadata": {"name": "a"}, "spec": spec})
    assert node.closed and not node.taints


def test_slurm_26_05_says_in_a_field_of_its_own_which_jobs_are_exclusive():
    assert ["Exclusive" in demand.job_fields(v) for v in ("25.11.3", "26.05.0")] == [False, True]
    assert waiting(OverSubscribe="NO")[0].exclusive
    assert not waiting(OverSubscribe="NO", Exclusive="NO")[0].exclusive
    assert waiting(OverSubscribe="NO", Exclusive="NODE")[0].exclusive


@pytest.mark.parametrize(
    "odd",
    [
        {"tres-per-job": f"gres/gpu:{2**32}"},
        {"ExcNodes": "a[2-1"},
        {"ExcNodes": "a[1-9999]b[1-9999]"},
    ],
)
def test_one_odd_job_does_not_hide_the_queue(odd):
    assert [job.name for job in waiting(JOB | {"JobArrayID": "8"}, **odd)] == ["job 8"]


def test_odd_quantities_are_read():
    assert pod("p", cpu="1e999").size.cpu > 1e18
    body = {"metadata": {"name": "a"}, "spec": {}, "status": {"allocatable": {"pods": "1k"}}}
    assert nodes.digest(body).size.pods == 1000


def test_a_pod_that_its_volume_ties_to_a_node_is_no_demand():
    assert sight(pod("p", message="3 node(s) had volume node affinity conflict")).waiting == []
