"""The refusals that `sluice explain` foresees, from files and from a cluster."""

import pytest

from sluice.core.kube.client import ApiError
from sluice.core.resources.pods import PodPolicy
from tests.support import merged
from tests.unit.fake_api import FakeApi
from vkubelet.bridges import foresight
from vkubelet.mapping import explanations

POLICY = {
    "accounts": {"default": "ada", "ops": "root"},
    "people": {"default": ["phys*"]},
    "sharedPaths": [{"path": "/shared"}],
}
TEAM = {
    "kind": "Namespace",
    "metadata": {"name": "default", "labels": {"sluice.dev/slurm": "true"}},
}


def pod(spec=(), metadata=(), **container):
    main = {"name": "main", "image": "busybox:1", **container}
    own = {"runtimeClassName": "slurm", "containers": [main]}
    return merged(
        {"kind": "Pod", "metadata": {"name": "p"}, "spec": own},
        {"spec": dict(spec), "metadata": dict(metadata)},
    )


def noted(key, value):
    return pod(metadata={"annotations": {key: value}})


def mounting(**source):
    mounts = [{"name": "v", "mountPath": "/v"}]
    return pod({"volumes": [{"name": "v", **source}]}, volumeMounts=mounts)


def selecting(*terms):
    listed = [{"matchExpressions": [{"key": k, "operator": "In", "values": [v]}]} for k, v in terms]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": listed}}
    return pod({"affinity": {"nodeAffinity": required}})


def owned(kind, body):
    return {"kind": kind, "metadata": {"name": "o"}, "spec": {"template": {"spec": body["spec"]}}}


def thing(kind, **fields):
    return {"kind": kind, "metadata": {"name": "x"}, **fields}


def node(partition, *features):
    labels = {"sluice.dev/virtual-node": "partition", "sluice.dev/partition": partition}
    labels |= {"sluice.dev/bridge": "hpc", "sluice.dev/bridge-namespace": "default"}
    labels |= dict.fromkeys(features, "true")
    notes = {"sluice.dev/slurm-name": partition}
    metadata = {"name": partition, "labels": labels, "annotations": notes}
    return {"kind": "Node", "metadata": metadata, "spec": {}, "status": {"allocatable": {}}}


NODES = [node("batch", "feature.sluice.dev/ib"), node("gpu", "gpu.sluice.dev/a100")]
CLAIM = mounting(persistentVolumeClaim={"claimName": "x"})
FROM_MAP = {"configMapKeyRef": {"name": "x", "key": "k"}}


def explained(*bodies, policy=POLICY, context=NODES):
    rules = policy and PodPolicy.model_validate(policy)
    return explanations.explain(list(bodies), "default", rules, context)[-1]


@pytest.mark.parametrize(
    ("reason", "bodies"),
    [
        ("UnsupportedField", [pod({"hostPID": True})]),
        ("UnsupportedField", [pod(securityContext={"capabilities": {"add": ["NET_ADMIN"]}})]),
        (
            "UnsupportedField",
            [pod({"securityContext": {"sysctls": [{"name": "a", "value": "1"}]}})],
        ),
        (
            "UnsupportedField",
            [
                CLAIM,
                thing("PersistentVolumeClaim", spec={"volumeName": "x"}),
                thing("PersistentVolume", spec={"csi": {}}),
            ],
        ),
        ("InvalidImageName", [pod(image="Busybox:latest!")]),
        (
            "CreateContainerConfigError",
            [pod({"securityContext": {"runAsNonRoot": True}}, securityContext={"runAsUser": 0})],
        ),
        ("CreateContainerConfigError", [pod(args=["x" * (2 << 20)])]),
        (
            "CreateContainerConfigError",
            [pod(env=[{"name": "A", "valueFrom": FROM_MAP}]), thing("ConfigMap")],
        ),
        (
            "PodTooLarge",
            [
                mounting(secret={"secretName": "x"}),
                thing("Secret", stringData={"k": "x" * (13 << 20)}),
            ],
        ),
        ("NotASlurmPod", [owned("DaemonSet", pod())]),
        (
            "OptionNotAllowed",
            [
                noted("slurm.sluice.dev/mem", "1G"),
                thing("ResourceQuota", spec={"hard": {"memory": "1Gi"}}),
            ],
        ),
        ("NamespaceNotMapped", [pod(metadata={"namespace": "other"})]),
        ("SubmitRefused", [pod(metadata={"namespace": "ops"})]),
        ("AccountNotAllowed", [noted("sluice.dev/account", "grace")]),
        ("", [noted("sluice.dev/account", "phys1")]),
        ("ContainerRequired", [noted("sluice.dev/modules", "gcc")]),
        ("PathNotAllowed", [mounting(hostPath={"path": "/shared/../etc"})]),
        ("PathNotAllowed", [mounting(nfs={"server": "filer", "path": "/"})]),
        ("", [mounting(hostPath={"path": "/shared/a"})]),
        ("SubmitRefused", [noted("slurm.sluice.dev/partition", "batch,long")]),
        ("", [selecting(("sluice.dev/partition", "long"), ("sluice.dev/partition", "gpu"))]),
        ("NoSuchPartition", [selecting(("sluice.dev/partition", "long"))]),
        ("NoSuchBridge", [selecting(("sluice.dev/bridge", "far"))]),
        ("NoSuchArchitecture", [selecting(("kubernetes.io/arch", "arm64"))]),
    ],
)
def test_each_refusal_is_foreseen(reason, bodies):
    assert explained(*bodies).refusal.partition(":")[0] == reason


@pytest.mark.parametrize(
    ("selector", "words"),
    [
        ({"gpu.sluice.dev/h100": "true"}, "GPU type h100, but there is none. These exist: a100."),
        ({"feature.sluice.dev/ib": "yes"}, 'has only the value "true"'),
        (
            {"feature.sluice.dev/ib": "true", "sluice.dev/partition": "gpu"},
            "otherwise selects. These exist: none.",
        ),
    ],
)
def test_a_selector_is_told_what_exists(selector, words):
    assert words in explained(pod({"nodeSelector": selector})).refusal


def test_a_long_list_of_partitions_fits_an_event():
    many = [node(f"partition-{index:03}") for index in range(300)]
    refusal = explained(selecting(("sluice.dev/partition", "x")), context=many).refusal
    assert len(refusal) < 1024 and "partition-032 and 267 more" in refusal


@pytest.mark.parametrize(
    "body",
    [
        CLAIM,
        mounting(configMap={"name": "x"}),
        pod(env=[{"name": "A", "valueFrom": FROM_MAP}]),
        mounting(projected={"sources": [{"serviceAccountToken": {"path": "t"}}]}),
        pod(securityContext={"runAsNonRoot": True}),
    ],
)
def test_what_files_cannot_tell_is_not_held_against_a_pod(body):
    found = explained(body)
    assert (found.refusal, found.warnings) == ("", []) and found.arguments


def test_the_pods_of_a_gang_must_agree():
    def member(minutes):
        body = noted("slurm.sluice.dev/time", minutes)
        return merged(body, {"metadata": {"labels": {"scheduling.x-k8s.io/pod-group": "x"}}})

    group = thing("PodGroup", spec={"minMember": 2})
    assert not explained(group, member("5"), member("5")).refusal
    assert explained(group, member("5"), member("9")).refusal.startswith("InvalidGang")


def test_with_no_policy_it_says_what_the_admin_must_allow():
    found = explained(mounting(hostPath={"path": "/data"}), policy=None, context=[])
    assert not found.refusal and ["sharedPaths" in text for text in found.warnings] == [True]


def test_a_labelled_namespace_sends_its_pods_but_for_those_that_stay():
    plain = pod({"runtimeClassName": None, "hostPID": True})
    assert "only once you add" in explained(plain).warnings[0]
    sent = explained(TEAM, plain)
    assert sent.refusal and not sent.warnings
    opted_out = merged(plain, {"metadata": {"labels": {"sluice.dev/slurm": "false"}}})
    for body in (opted_out, owned("DaemonSet", plain)):
        found = explained(TEAM, body)
        assert not (found.refusal or found.arguments) and "stays off Slurm" in found.warnings[0]


@pytest.mark.parametrize(
    ("denial", "bridge", "reason"),
    [
        (ApiError(403, "exceeded quota"), {}, "NotAdmitted"),
        (ApiError(403, 'User "u" cannot create resource "pods"'), {}, "PathNotAllowed"),
        (ApiError(404, 'namespaces "n" not found'), {"deletionTimestamp": "now"}, "BridgeDeleted"),
    ],
)
async def test_a_cluster_gives_its_verdict_or_at_least_its_policy(denial, bridge, reason):
    def deny(plural, body):
        raise denial

    api, bodies = FakeApi(), [mounting(hostPath={"path": "/etc"})]
    api.put("nodes", NODES[0])
    api.add("slurmbridges", "hpc", bridge, spec={"pods": POLICY})
    api.admit = deny
    (found,) = await explanations.explain_in(
        bodies, foresight.Cluster(api, bodies, "default", None)
    )
    assert found.refusal.startswith(reason) and len(found.warnings) == (reason != "NotAdmitted")
