"""From what Slurm says of a node's processor, to a label, and to where a job may run."""

import functools
import json
import os
import subprocess

import pytest

from sluice.core.control.runtime import Runtime, Scope
from sluice.core.resources.bridges import SlurmBridge
from sluice.core.resources.pods import PodPolicy
from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.server.jobs import spools
from slurm_bridge.slurm import parsing
from tests import conformance
from tests.unit import builders
from tests.unit.fake_api import FakeApi
from vkubelet.mapping import architectures, jobs
from vkubelet.nodes import virtual
from vkubelet.nodes.writer import NodeWriter

ARCH, X86, ARM = "kubernetes.io/arch", "x86_64", "aarch64"
SPEC = {"endpoints": [{"host": "h", "port": 1}], "tlsSecretRef": {"name": "s"}}
BRIDGE = SlurmBridge.model_validate(
    {"metadata": {"name": "b", "namespace": "default"}, "spec": SPEC}
)


def cluster(*machines):
    nodes = [{"name": f"n{n}", "machine": m, "partitions": ["p"]} for n, m in enumerate(machines)]
    nodes.append({"name": "spare", "states": ["FUTURE"], "partitions": ["p"]})
    nodes.append({"name": "elsewhere", "machine": "s390x", "partitions": ["q"]})
    return pb.Cluster(nodes=nodes, partitions=[{"name": "p"}])


@pytest.mark.parametrize("release", ["22.05", "24.11", "26.05"])
def test_each_release_reports_the_machine_and_the_kernel(release):
    recorded = json.loads((conformance.RECORDINGS / f"slurm-{release}.json").read_text())
    nodes = [
        node
        for node in parsing.nodes(recorded["outputs"]["nodes"][1])
        if "FUTURE" not in node.states
    ]
    assert {(node.machine, node.kernel[0].isdigit()) for node in nodes} == {(X86, True)}


@pytest.mark.parametrize(
    ("machines", "label"),
    [([X86, ""], "amd64"), ([ARM], "arm64"), ([ARM, ARM, X86], "amd64"), ([""], None)],
)
def test_only_a_partitions_node_has_the_labels(machines, label):
    partition, *others = virtual.desired(BRIDGE, cluster(*machines), "")
    assert (partition.labels.get(ARCH), partition.labels["kubernetes.io/os"]) == (label, "linux")
    assert not any({ARCH, "kubernetes.io/os"} & node.labels.keys() for node in others)


async def test_the_label_comes_with_the_first_node_and_outlasts_the_last():
    api, seen = FakeApi(), []
    writer = NodeWriter(Runtime(api, Scope()), "192.0.2.1", 1)
    for machines in ([""], [X86], [""], [], [ARM]):
        await writer.sync(BRIDGE.key, virtual.desired(BRIDGE, cluster(*machines), ""))
        node = api.objects["nodes", "b-partition-p"]
        seen.append(node["metadata"]["labels"].get(ARCH))
        assert node["status"]["nodeInfo"].get("architecture") == seen[-1]
    assert seen == [None, "amd64", "amd64", "amd64", "arm64"]


@pytest.mark.parametrize(
    ("operator", "values", "machines", "excluded"),
    [
        ("In", ["amd64"], [X86, ARM, ARM, ""], "n[1-3]"),
        ("NotIn", ["arm64"], [X86, ARM], "n1"),
        ("In", ["amd64", "arm64"], [X86, ARM], None),
        ("In", ["amd64"], [X86, ""], None),
    ],
)
def test_a_job_leaves_out_the_nodes_that_may_not_suit_it(operator, values, machines, excluded):
    term = {"matchExpressions": [{"key": ARCH, "operator": operator, "values": values}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    place = jobs.Place(None, "p", (), functools.partial(architectures.unfit, cluster(*machines)))
    job = jobs.plan(builders.pod({"affinity": {"nodeAffinity": required}}), [], PodPolicy(), place)
    assert job.options.get("exclude") == excluded
    assert X86 in job.machines and (ARM in job.machines) == (len(values) == 2)
    assert "exclude" not in jobs.plan(builders.pod(), [], PodPolicy(), place).options


@pytest.mark.parametrize(("suits", "output"), [(True, "it's $HOME\n"), (False, "")])
def test_a_job_starts_nothing_on_a_node_of_another_kind(suits, output):
    machines = ["vax", os.uname().machine] if suits else ["vax"]
    script = spools.script(spools.only_on(machines, ["echo", "it's $HOME"]))
    done = subprocess.run(["sh", "-c", script], capture_output=True, text=True)
    assert (done.stdout, done.returncode) == (output, 0 if suits else 1)
    assert ("selects the architecture vax" in done.stderr) != suits
