import argparse
import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sluice.core.errors import SluiceError
from sluice.core.resources.bridges import SlurmBridge
from sluice.core.resources.pods import PodPolicy
from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.runner.errors import Blocked
from slurm_bridge.runner.inputs import gpus as runner_gpus
from slurm_bridge.server.jobs import pods as bridge_pods
from slurm_bridge.slurm import parsing
from slurm_bridge.slurm.errors import Refusal as BridgeRefusal
from slurm_bridge.slurm.sbatch import checks, table
from tests.unit.builders import pod
from vkubelet.mapping import explanations, jobs, manifests
from vkubelet.nodes import virtual
from vkubelet.pods.owners import Owners
from vkubelet.translation import gpus
from vkubelet.translation.inputs import Refusal

OURS, FLAGS, SLINKY = "slurm.sluice.dev/", "slurm-job.vk.io/flags", "slurmjob.slinky.slurm.net/"
NVIDIA, AMD = "nvidia.com/gpu", "amd.com/gpu"
RECORD = argparse.Namespace(
    namespace="n", name="p", job_name="pod-1", work_dir="/f", folder="/spool"
)


def plan(annotations=None, spec=None, limits=None, rules=None, place=None, owners=()):
    manifest = pod(spec, resources={"limits": limits or {}})
    manifest["metadata"]["annotations"] = annotations or {}
    policy = PodPolicy.model_validate({"sbatch": {"*": rules or {}}})
    return jobs.plan(manifest, owners, policy, place or jobs.Place()).options


def affinity(*terms):
    def term(features):
        keys = (f"feature.sluice.dev/{name}" for name in features)
        return {"matchExpressions": [{"key": key, "operator": "Exists"} for key in keys]}

    required = {"nodeSelectorTerms": [term(features) for features in terms]}
    kind = "requiredDuringSchedulingIgnoredDuringExecution"
    return {"affinity": {"nodeAffinity": {kind: required}}}


@pytest.mark.parametrize(
    ("given", "options"),
    [
        ({"limits": {"cpu": "1500m", "ephemeral-storage": "1Gi"}}, {"cpus-per-task": "2"}),
        ({"limits": {"ephemeral-storage": "1Gi"}, "rules": {"requestTmp": True}}, {"tmp": "1024M"}),
        ({"spec": {"activeDeadlineSeconds": 31}}, {"time": "3"}),
        (
            {"owners": [{"kind": "Job", "metadata": {}, "spec": {"activeDeadlineSeconds": 30}}]},
            {"time": "2"},
        ),
        ({"spec": {"priority": -5}}, {"nice": "5"}),
        ({"spec": {"priority": 5}}, {}),
        ({"spec": affinity("ab", "c")}, {"constraint": "(a&b)|c"}),
        (
            {"spec": affinity("a"), "annotations": {f"{OURS}constraint": "x|y"}},
            {"constraint": "(a&x)|(a&y)"},
        ),
        (
            {"limits": {NVIDIA: "2"}, "spec": {"nodeSelector": {"gpu.sluice.dev/a100": "true"}}},
            {"gres": "gpu:a100:2"},
        ),
        (
            {"limits": {AMD: "1"}, "place": jobs.Place(gpu_types={"a100", "mi250"})},
            {"gres": "gpu:mi250:1"},
        ),
        ({"limits": {AMD: "1"}, "annotations": {f"{OURS}gres": "ssd:1"}}, {"gres": "gpu:1,ssd:1"}),
        ({"limits": {AMD: "1"}, "annotations": {FLAGS: "-G 2"}}, {"gpus": "2"}),
        ({"limits": {AMD: "2"}, "rules": {"defaults": {"gpus": 1}}}, {"gres": "gpu:2"}),
        (
            {"limits": {"memory": "1Gi"}, "annotations": {f"{OURS}Mem-Per-CPU": " 1g\n"}},
            {"mem-per-cpu": "1g"},
        ),
        ({"limits": {"memory": "1Gi"}, "annotations": {FLAGS: "--mem=5G -Jx"}}, {"mem": "1024M"}),
        (
            {"limits": {"cpu": "8"}, "annotations": {f"{OURS}ntasks": "4"}},
            {"cpus-per-task": "2", "ntasks": "4"},
        ),
        ({"annotations": {f"{SLINKY}gres": "gres/gpu:a100=2"}}, {"gres": "gpu:a100:2"}),
        ({"annotations": {f"{SLINKY}exclusive": "false", "slinky.slurm.net/slurm-node": "n"}}, {}),
        ({"annotations": {f"{OURS}hold": "False"}, "rules": {"defaults": {"hold": "true"}}}, {}),
        (
            {
                "annotations": {"slurm-job.vk.io/flavor": "f"},
                "rules": {"flavors": {"f": {"qos": "q"}}},
            },
            {"qos": "q"},
        ),
        (
            {"place": jobs.Place(partition="a"), "rules": {"defaults": {"partition": "b"}}},
            {"partition": "b"},
        ),
        (
            {
                "spec": {"nodeSelector": {"sluice.dev/partition": "a"}},
                "rules": {"defaults": {"partition": "b"}},
            },
            {"partition": "a"},
        ),
    ],
)
def test_fields_and_annotations_become_options(given, options):
    assert plan(**given) == options


@pytest.mark.parametrize(
    ("given", "reason", "words"),
    [
        ({"annotations": {f"{OURS}qos": "high"}}, "OptionNotAllowed", "add qos"),
        ({"annotations": {FLAGS: "-t 5"}, "rules": {"allow": []}}, "OptionNotAllowed", "--time=5"),
        (
            {
                "annotations": {f"{OURS}exclusive": "false"},
                "rules": {"defaults": {"exclusive": ""}},
            },
            "OptionNotAllowed",
            "--exclusive=false",
        ),
        ({"annotations": {FLAGS: "--ui=0"}, "rules": {"allow": ["*"]}}, "InvalidOption", "--uid"),
        ({"annotations": {FLAGS: "-t 'open"}}, "InvalidOption", "quotation"),
        ({"annotations": {f"{SLINKY}min-nodes": "2"}}, "InvalidOption", "one node"),
        ({"annotations": {f"{OURS}array": "1-9"}}, "InvalidOption", "Indexed Job"),
        (
            {"annotations": {f"{OURS}mem": "1", f"{OURS}mem-per-cpu": "1"}},
            "InvalidOption",
            "exclude",
        ),
        ({"limits": {AMD: "1", NVIDIA: "1"}}, "InvalidOption", "Split"),
        ({"rules": {"defaults": {"wrap": "id"}}}, "InvalidPolicy", "defaults"),
    ],
)
def test_what_cannot_be_granted_is_refused_with_a_remedy(given, reason, words):
    with pytest.raises(Refusal, match=words) as caught:
        plan(**given)
    assert caught.value.reason == reason


@given(st.sampled_from([FLAGS, f"{SLINKY}mem-per-node", f"{SLINKY}gres", f"{OURS}time"]), st.text())
def test_any_annotation_is_refused_or_gives_options_that_the_bridge_takes(key, text):
    try:
        options = plan({key: text}, rules={"allow": ["*"]})
    except Refusal:
        return
    assert bridge_pods.sbatch_options(RECORD, pb.SubmitRequest(options=options))


@pytest.mark.parametrize(
    "option",
    [
        *("uid=0", "ui=0", "wrap=id", "export=ALL", "chdir=/", "output=/x", "job-name=x", "job=x"),
        *("requeue=", "nodes=2", "array=1", "nodelist=/etc/hosts", "gres=help", "time=", "=x"),
    ],
)
def test_the_bridge_itself_refuses_what_would_break_its_promises(option):
    with pytest.raises(BridgeRefusal):
        bridge_pods.sbatch_options(RECORD, pb.SubmitRequest(options=dict([option.split("=")])))


def test_options_displace_the_bridges_usual_ones():
    asked = {"mem-per-cpu": "1G", "ntasks-per-node": "2", "hold": ""}
    options = bridge_pods.sbatch_options(RECORD, pb.SubmitRequest(memory_mib=64, options=asked))
    assert not {"mem", "ntasks"} & options.keys() and "--hold" in checks.arguments(options)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        *[("tiem", "time"), ("memory", "mem"), ("acount", "account"), ("gpu", "gpus")],
        *[("cpus_per_task", "cpus-per-task"), ("constraints", "constraint"), ("qso", "qos")],
    ],
)
def test_the_nearest_name_is_the_one_that_was_meant(typed, meant):
    assert checks.nearest(typed, table.OPTIONS) == meant


def test_a_partitions_node_offers_its_nodes_gpus_and_features():
    types = parsing.gpu_types("gpu:a100:2(S:0,1),gpu:mi250:no_consume:1,shard:8,gpu:t4:0")
    member = pb.Node(name="n", partitions=["p"], features=["ib", "a=b"], gpu_types=types)
    cluster = pb.Cluster(nodes=[member], partitions=[{"name": "p"}, {"name": "q"}])
    spec = {"endpoints": [{"host": "h", "port": 1}], "tlsSecretRef": {"name": "s"}}
    bridge = SlurmBridge.model_validate({"metadata": {"name": "b"}, "spec": spec})
    with_gpus, without, _ = virtual.desired(bridge, cluster, "")
    assert with_gpus.allocatable.keys() - without.allocatable.keys() == {NVIDIA, AMD}
    added = with_gpus.labels.keys() - without.labels.keys()
    assert added == {"feature.sluice.dev/ib", "gpu.sluice.dev/a100", "gpu.sluice.dev/mi250"}
    assert (parsing.gpu_types("gpu:4"), parsing.gpu_types("(null)")) == ([""], [])


def shares(spec, visible):
    everyone = [*spec.get("initContainers", []), *spec["containers"]]
    workload = {"containers": [{"role": "main", "gpus": gpus.claim(spec, c)} for c in everyone]}
    job = {"SLURM_GPUS_ON_NODE": "1", "CUDA_VISIBLE_DEVICES": visible} if visible else {}
    return [runner_gpus.share(item, workload, job) for item in workload["containers"]]


def asking(count, resource=NVIDIA, **fields):
    return {"resources": {"limits": {resource: str(count)}}, **fields}


def test_containers_that_run_together_get_separate_gpus():
    inits = [asking(1, restartPolicy="Always"), asking(3)]
    spec = {"initContainers": inits, "containers": [asking(2), {}, asking(1)]}
    assert gpus.wanted(spec) == (NVIDIA, 4)
    found = shares(spec, "2,3,5,7")
    assert [s.variables["CUDA_VISIBLE_DEVICES"] for s in found] == ["2", "3,5,7", "3,5", "", "7"]
    assert [bool(s.vendor) for s in found] == [True, True, True, False, True]
    with pytest.raises(Blocked, match="too few"):
        shares(spec, "2")


def test_only_the_vendors_own_variables_are_set():
    slurms = dict.fromkeys(("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"), "4,6")

    def seen(*containers):
        return [
            x.applied_to(slurms, in_image=False) for x in shares({"containers": containers}, "4,6")
        ]

    amds = [dict.fromkeys(("HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"), x) for x in ("4", "6", "")]
    assert seen(asking(1, AMD), asking(1, AMD), {}) == amds
    assert seen(asking(2)) == seen({}) == [{"CUDA_VISIBLE_DEVICES": "4,6"}]
    assert shares({"containers": [{}]}, "") == [runner_gpus.Share("", {})]


@pytest.mark.parametrize(
    ("resource", "types", "gres"),
    [
        ("nvidia.com/mig-1g.10gb", ["a100", "a100_1g.10gb", "a100_2g.20gb"], "a100_1g.10gb:2"),
        ("nvidia.com/mig-1g.10gb.me", ["1g.10gb", "1g.10gb+me"], "1g.10gb+me:2"),
        ("nvidia.com/mig-3g.40gb", [], "3g.40gb:2"),
        (NVIDIA, ["a100", "a100_1g.10gb"], "a100:2"),
        (NVIDIA, ["a100", "h100", "1g.10gb"], "h100:2"),
        (NVIDIA, ["1g.10gb", "2g.20gb"], "2"),
    ],
)
def test_a_slice_goes_to_whoever_asks_for_one_and_never_stands_in_for_a_whole_gpu(
    resource, types, gres
):
    assert plan(limits={resource: "2"}, place=jobs.Place(gpu_types=types))["gres"] == f"gpu:{gres}"
    assert not types or resource in gpus.resources_of(types, None)


@pytest.mark.parametrize(
    ("asked", "grace", "options"),
    [
        ("1", 30, {"time": "1"}),
        ("1", 120, {"time": "3", "time-min": "1"}),
        ("1:00:00", 3600, {"time": "120", "time-min": "1:00:00"}),
        ("unlimited", 10**9, {"time": "unlimited"}),
    ],
)
def test_a_time_limit_is_lengthened_only_for_a_grace_period_that_would_take_most(
    asked, grace, options
):
    assert plan({f"{OURS}time": asked}, {"terminationGracePeriodSeconds": grace}) == options


async def test_pods_of_one_job_share_one_read_and_a_namesake_is_no_owner():
    reads = []

    async def find(kind, key):
        reads.append(key)
        return {"metadata": {"name": "j", "uid": "1"}}

    def owned(uid):
        reference = {"apiVersion": "batch/v1", "kind": "Job", "name": "j", "controller": True}
        metadata = {"name": "p", "ownerReferences": [reference | {"uid": uid}]}
        return {"metadata": metadata, "spec": {}}

    owners = Owners(argparse.Namespace(find=find))
    found = await asyncio.gather(*(owners.of(owned(uid)) for uid in "1112"))
    assert ([len(chain) for chain in found], len(reads)) == ([1, 1, 1, 0], 2)


CRON = """\
kind: ConfigMap
---

---
kind: CronJob
metadata: {name: c, annotations: {slurm.sluice.dev/time-min: 1:30:00}}
spec:
  jobTemplate:
    spec:
      activeDeadlineSeconds: 7200
      template:
        metadata:
        spec:
          runtimeClassName: slurm
          containers: [{name: m, resources: {limits: {cpu: 1.5}}}]
"""


def explain(data):
    return explanations.explain(manifests.documents(data), "default", None)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_explain_finds_templates_in_a_file_with_no_defaults(encoding):
    (found,) = explain(CRON.replace("\n", "\r\n").encode(encoding))
    options = "--cpus-per-task=2 --nodes=1 --ntasks=1 --time=122 --time-min=1:30:00"
    assert (found.title, " ".join(found.arguments), found.warnings) == ("CronJob/c", options, [])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no pod"),
        ("#!/bin/sh\necho hello", "sluice convert"),
        ("a: [", "line 1"),
        ("[" * 5000, "64 levels"),
        ("&a [*a]", "aliases"),
        (" " * (5 << 20), "4 MiB"),
        (CRON.replace("CronJob", "Cronjob"), "Document 2.*'Cronjob'. Did you mean CronJob"),
        ("{apiVersion: batch/v1, kind: Jb}", "Did you mean Job"),
        ("{apiVersion: v1, kind: Job}", "Write apiVersion: batch/v1"),
        ("{apiVersion: example.org/v1, kind: Jobs}", "no pod"),
        (CRON.replace("1:30:00", "90"), "time-min.*quotes"),
        (CRON.replace("1.5", "2 cores"), "limits.cpu: give a quantity"),
    ],
    ids=lambda text: text[:12],
)
def test_a_bad_file_gets_its_cause(text, words):
    with pytest.raises(SluiceError, match=words):
        explain(text.encode())


FIELDS = st.sampled_from(
    [
        *("name", "metadata", "annotations", "resources", "limits", "cpu", "affinity", "volumes"),
        *("nodeSelector", "env", "ports", "securityContext", "activeDeadlineSeconds", "priority"),
    ]
)
MAPPINGS = st.dictionaries(
    FIELDS,
    st.recursive(
        st.none() | st.integers() | st.floats() | st.text(max_size=3),
        lambda inner: st.lists(inner, max_size=2) | st.dictionaries(FIELDS, inner, max_size=2),
        max_leaves=4,
    ),
    max_size=2,
)


@given(
    st.binary()
    | st.builds(
        lambda top, spec, container: json.dumps(
            {**top, "kind": "Pod", "spec": {**spec, "containers": [{"name": "m", **container}]}}
        ).encode(),
        *[MAPPINGS] * 3,
    )
)
def test_any_file_is_explained_or_gets_a_message(data):
    try:
        assert explain(data)
    except SluiceError as error:
        assert str(error)
