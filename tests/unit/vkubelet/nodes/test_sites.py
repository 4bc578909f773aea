"""From what a site shows to an ordinary account, to its virtual Nodes."""

import pytest

from sluice.cli.attaching import trials
from sluice.core import names
from sluice.core.control.runtime import Runtime, Scope
from sluice.core.resources import bodies, kinds
from sluice.core.resources.bridges import SlurmBridge
from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.slurm.guest import associations, views
from tests.unit import builders
from tests.unit.fake_api import FakeApi
from vkubelet.mapping import architectures, jobs
from vkubelet.nodes import virtual
from vkubelet.nodes.writer import NodeWriter
from vkubelet.pods import statuses

HOP = {"address": "login", "user": "ada", "hostKey": "ssh-ed25519 AAAA"}
ENFORCED = {"AccountingStorageEnforce": "associations,limits"}
OWN = associations.parse("climate||normal,long|||||/earth/climate/0-ada/\nspent||low|0||||\n")
GUEST = views.Guest({"users"}, OWN, "x86_64")
GPU, ARCH = "nvidia.com/gpu", architectures.LABEL


def bridge(**pods):
    spec = {"ssh": {"hops": [HOP], "keySecretRef": {"name": "s"}}, "pods": pods}
    metadata = {"name": "b", "namespace": "default"}
    return SlurmBridge.model_validate({"metadata": metadata, "spec": spec})


def partition(name, **fields):
    return {"PartitionName": name, "State": "UP", "TotalNodes": "1", **fields}


def nodes_for(cluster, **pods):
    return {n.name.removeprefix("b-"): n for n in virtual.desired(bridge(**pods), cluster, "")}


@pytest.mark.parametrize(
    ("fields", "usable"),
    [
        ({"AllowGroups": "ALL", "AllowAccounts": "ALL", "AllowQos": "ALL"}, True),
        ({"AllowGroups": "staff,users", "AllowAccounts": "earth", "DenyQos": "normal"}, True),
        ({"Hidden": "YES", "Default": "YES"}, True),
        ({"Hidden": "YES", "Default": "NO"}, False),
        ({"RootOnly": "YES"}, False),
        ({"AllowGroups": "staff"}, False),
        ({"AllowAccounts": "physics,spent"}, False),
        ({"DenyAccounts": "earth"}, False),
        ({"AllowQos": "low"}, False),
    ],
)
def test_only_a_partition_that_the_account_can_use_has_a_node(fields, usable):
    cluster = views.of([], [partition("p", **fields)], ENFORCED, GUEST)
    assert ("partition-p" in nodes_for(cluster)) == usable == (not cluster.findings)


@pytest.mark.parametrize(
    ("default", "plugins", "preferred"),
    [("YES", "", "partition-p"), ("NO", "", "any-partition"), ("YES", "lua", "any-partition")],
)
def test_the_site_chooses_unless_it_has_a_plain_default(default, plugins, preferred):
    partitions = [partition("p", Default=default), partition("q")]
    nodes = nodes_for(views.of([], partitions, {"JobSubmitPlugins": plugins}, GUEST))
    assert min(nodes, key=lambda name: len(nodes[name].taints)) == preferred == next(iter(nodes))


def test_a_pod_that_needs_something_rare_goes_to_a_partition_that_has_it():
    machines = [
        pb.Node(name="x", machine="x86_64", partitions=["p"]),
        pb.Node(name="a", machine="aarch64", partitions=["q"], gpu_types=["h"], features=["f"]),
    ]
    cluster = views.of(machines, [partition("p"), partition("q")], {}, GUEST)
    nodes = nodes_for(cluster)
    for name, offers in (("partition-q", True), ("any-partition", False)):
        node = nodes[name]
        has = {GPU in node.allocatable, ARCH in node.labels, "feature.sluice.dev/f" in node.labels}
        assert has == {offers}
    assert architectures.machines(cluster, "") == ["aarch64", "x86_64"]


def test_gpus_that_slurm_does_not_know_come_with_a_whole_node():
    cluster = views.of([], [partition("p", Default="YES"), partition("q")], {}, GUEST)
    nodes = nodes_for(cluster, wholeNodeGPUs=["q"])
    assert [name for name, node in nodes.items() if GPU in node.allocatable] == ["partition-q"]
    pod, policy = builders.pod(), bridge(wholeNodeGPUs=["q"]).spec.pods
    pod["spec"]["containers"][0]["resources"] = {"limits": {GPU: "2"}}
    options = [jobs.plan(pod, [], policy, jobs.Place(None, name)).options for name in "qp"]
    assert options == [{"partition": "q", "exclusive": ""}, {"partition": "p", "gres": "gpu:2"}]


@pytest.mark.parametrize("submitted", [[], [{"type": names.SUBMITTED_CONDITION, "status": "True"}]])
@pytest.mark.parametrize("end", [{"phase": "Succeeded"}, statuses.waiting("SubmitRefused", "")])
async def test_a_node_that_is_no_longer_offered_stays_for_its_pods(submitted, end):
    api = FakeApi()
    runtime = Runtime(api, Scope())
    pod = builders.pod({"nodeName": "b-partition-p"})

    async def sync(partitions, news, address="192.0.2.1"):
        status = {"phase": "Pending", "conditions": submitted} | news
        runtime.store(kinds.POD).put(api.put("pods", pod | {"status": status}))
        wanted = nodes_for(views.of([], partitions, {}, GUEST)).values()
        await NodeWriter(runtime, address, 1).sync(bridge().key, list(wanted))
        return api.objects.get(("nodes", "b-partition-p"))

    assert virtual.CLOSED not in (await sync([partition("p")], {}))["spec"]["taints"]
    node = await sync([], {}, "192.0.2.2")
    assert virtual.CLOSED in node["spec"]["taints"] and bodies.is_true(node, "Ready")
    assert node["status"]["addresses"][0]["address"] == "192.0.2.2"
    assert await sync([], end) is None


def test_no_other_pod_is_scheduled_to_the_slurm_bridge_of_a_check():
    passing = bridge(accounts={"*": "ada"})
    passing.metadata.name = f"{names.CHECK_PREFIX}abc"
    (node,) = virtual.desired(passing, pb.Cluster(partitions=[pb.Partition(name="p")]), "")
    bar = {"key": names.UNSELECTED_TAINT, "effect": "NoSchedule"}
    assert bar in node.taints and bar in trials.pod_for(passing, None, 0)["spec"]["tolerations"]
