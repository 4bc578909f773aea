"""What Sluice adds to a Kubernetes cluster leaves the rest of it, and an admin's marks, alone."""

import argparse
import contextlib
import ctypes

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from kubernetes.utils import parse_quantity

from sluice.cli import options
from sluice.core import local_lab, names, shipped
from sluice.core.errors import SluiceError
from sluice.core.kube import workloads
from sluice.core.resources import scheduling
from sluice.core.resources.bridges import SlurmBridge
from sluice.moves import requests, sizing, snapshots
from slurm_bridge.protocol import bridge_pb2 as pb
from tests.support import merged
from tests.unit.sluice.moves import two_groups
from vkubelet.nodes import virtual

BUILT = {"endpoints": [{"host": "h", "port": 1}], "tlsSecretRef": {"name": "s"}}
HOP = {"address": "login", "user": "ada", "hostKey": "ssh-ed25519 AAAA"}
ATTACHED = {"ssh": {"hops": [HOP], "keySecretRef": {"name": "s"}}}
ADMINS_TAINT = {"key": "repair", "effect": "NoSchedule"}


def virtual_nodes(spec):
    bridge = SlurmBridge.model_validate(
        {"metadata": {"name": "b", "namespace": "default"}, "spec": spec}
    )
    member = {"partitions": ["p"], "cpus": 8, "memory_mib": 1000}
    members = [{"name": f"n{index}", **member} for index in range(300)]
    members.append({"name": "placeholder", "states": ["FUTURE"], **member})
    return virtual.desired(bridge, pb.Cluster(nodes=members, partitions=[{"name": "p"}]), "")


def test_the_autoscaler_and_the_judge_of_zones_count_no_virtual_node():
    wanted = {"type": "virtual-kubelet", "node.kubernetes.io/exclude-disruption": ""}
    assert all(wanted.items() <= node.labels.items() for node in virtual_nodes(BUILT))


def test_a_partitions_capacity_is_its_real_size():
    (node,) = virtual_nodes(ATTACHED)
    assert (node.capacity["cpu"], node.capacity["memory"]) == ("2400", "300000Mi")


@pytest.mark.parametrize("partitions", [1, 3, 200])
def test_the_proportional_autoscalers_total_has_only_real_cores(partitions):
    (node,) = virtual_nodes(ATTACHED)
    total = 48 + partitions * int(parse_quantity(node.allocatable["cpu"]))
    assert total > 10**6 and ctypes.c_int32(total).value == 48


def test_an_attached_site_takes_one_node_for_each_partition():
    assert [node.name for node in virtual_nodes(ATTACHED)] == ["b-partition-p"]


def test_only_slurm_pods_are_not_steered_away_from_a_partition():
    runtime_class = yaml.safe_load((shipped.CONFIG / "runtimeclass.yaml").read_text())
    own = [t for t in virtual_nodes(ATTACHED)[0].taints if t["key"] != names.NO_NODES_TAINT]
    own = [t for t in own if t["key"] != names.NON_DEFAULT_PARTITION_TAINT]
    # The scheduler counts them, and a surplus worker has one.
    assert [t["effect"] for t in own] == ["NoSchedule", "PreferNoSchedule", "PreferNoSchedule"]
    assert all(scheduling.bears(runtime_class["scheduling"], taint) for taint in own)


@pytest.fixture
def worker(monkeypatch):
    """The fake pool, whose Host is a kubelet's Node with a pod that the move waits for."""
    api = two_groups.pool()
    kubeadm = {"bootstrap": {"configRef": {"kind": "KubeadmConfig"}}}
    api.change("machines", "old", {"spec": kubeadm, "status": {"nodeRef": {"name": "n"}}})
    api.change("hosts", "h", {"spec": {"move": {"evict": False}}})
    api.add("nodes", "n", {"labels": {names.BRIDGE_LABEL: "c"}}, spec={})
    api.add("pods", "p", spec={"nodeName": "n"}, status={"phase": "Running"})
    monkeypatch.setattr(workloads, "connect", lambda *_, **__: contextlib.nullcontext(api))
    return api


async def test_a_cancelled_move_leaves_what_an_admin_has_done_to_the_node_meanwhile(worker):
    await two_groups.settle(worker)
    taints = worker.objects["nodes", "n"]["spec"].get("taints", [])
    admins = {"unschedulable": True, "taints": [ADMINS_TAINT]}
    worker.change("nodes", "n", {"spec": admins | {"taints": [*taints, ADMINS_TAINT]}})
    worker.change("hosts", "h", {"spec": {"move": None}})
    await two_groups.settle(worker)
    assert worker.objects["nodes", "n"]["spec"] == admins
    assert taints == [{"key": "sluice.dev/moving", "effect": "NoSchedule"}]


async def test_a_cancelled_move_gives_back_an_admins_deadline(worker):
    admins = {names.DRAIN_DEADLINE_ANNOTATION: "2030-01-31T12:00:00Z"}
    worker.change("machines", "old", {"metadata": {"annotations": admins}})
    await two_groups.settle(worker)
    marks = worker.objects["machines", "old"]["metadata"]["annotations"]
    assert names.DRAIN_DEADLINE_ANNOTATION not in marks
    worker.change("hosts", "h", {"spec": {"move": None}})
    await two_groups.settle(worker)
    assert worker.objects["machines", "old"]["metadata"]["annotations"] == admins


async def test_a_move_lifts_the_cordon_that_it_had_marked_as_its_own(worker):
    marked = {"annotations": {names.DRAIN_ANNOTATION: "move0001"}}
    worker.change("nodes", "n", {"metadata": marked, "spec": {"unschedulable": True}})
    await two_groups.settle(worker)
    worker.change("hosts", "h", {"spec": {"move": None}})
    await two_groups.settle(worker)
    assert not any(worker.objects["nodes", "n"]["spec"].values())


@pytest.mark.parametrize("side", ["KubeadmConfig", "SlurmConfig"])
async def test_a_move_by_count_passes_over_a_node_that_an_admin_has_closed(worker, side):
    worker.change("hosts", "h", {"spec": {"move": None}})
    worker.change("machines", "old", {"spec": {"bootstrap": {"configRef": {"kind": side}}}})
    reachable = {"type": "SlurmReachable", "status": "True"}
    worker.change("nodes", "n", {"status": {"conditions": [reachable]}})
    assert len(await requests.select(worker, "default", "b", [], 1, None)) == 1
    drain = {"type": "SlurmDrain", "status": "True", "message": "bad fan"}
    closed = {"spec": {"unschedulable": True}, "status": {"conditions": [reachable, drain]}}
    worker.change("nodes", "n", closed)
    with pytest.raises(SluiceError, match="Only 0 Hosts"):
        await requests.select(worker, "default", "b", [], 1, None)
    assert len(await requests.select(worker, "default", "b", ["h"], None, None)) == 1


def test_no_shipped_manifest_sets_the_replicas_of_a_group_that_moves_scale():
    files = [*shipped.EXAMPLES.rglob("*.yaml"), *shipped.CONFIG.rglob("*.yaml")]
    texts = [text for file in files if "kind: MachineDeployment\n" in (text := file.read_text())]
    bodies = [body for text in texts for body in yaml.load_all(text, yaml.CSafeLoader)]
    groups = [body for body in bodies if body["kind"] == "MachineDeployment"]
    assert len(groups) >= 4
    for group in groups:
        assert "replicas" not in group["spec"] and not snapshots.sized_by_another(group)
        assert isinstance(group["metadata"]["annotations"][names.SIZE_ANNOTATION], str)


@given(st.lists(st.tuples(st.sampled_from(["apply", "move"]), st.integers(0, 3)), max_size=12))
def test_a_group_is_sized_only_when_its_manifests_number_changes(steps):
    group = {"metadata": {"resourceVersion": "1"}, "spec": {"replicas": 1}}
    applied = expected = None
    for action, count in [("apply", 2), *steps]:
        if action == "move":
            group["spec"]["replicas"] = expected = count
        elif count != applied:
            applied = expected = count
            group = merged(
                group, {"metadata": {"annotations": {names.SIZE_ANNOTATION: str(count)}}}
            )
        group = merged(group, sizing.changes(group))
        assert (group["spec"]["replicas"], sizing.changes(group)) == (expected, {})


@pytest.mark.parametrize(("replicas", "count"), [(7, "2"), (1, "many"), (1, "-1")])
def test_a_group_keeps_its_size_if_it_had_one_or_the_count_is_no_number(replicas, count):
    metadata = {"resourceVersion": "1", "annotations": {names.SIZE_ANNOTATION: count}}
    assert "spec" not in sizing.changes({"metadata": metadata, "spec": {"replicas": replicas}})


def test_the_lab_never_takes_the_place_of_the_users_own_kubeconfig(tmp_path, monkeypatch):
    (lab := tmp_path / "lab").touch()
    monkeypatch.setattr(local_lab, "KUBECONFIG", lab)
    monkeypatch.setattr(options, "Credentials", lambda path: argparse.Namespace(path=path))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("KUBECONFIG", raising=False)
    assert options.credentials(None).path == lab
    (tmp_path / ".kube").mkdir()
    (tmp_path / ".kube/config").touch()
    with pytest.raises(SluiceError, match=f"export KUBECONFIG={lab}"):
        options.credentials(None)
    assert options.credentials(lab).path == lab
    monkeypatch.setenv("KUBECONFIG", "elsewhere")
    assert options.credentials(None).path is None
