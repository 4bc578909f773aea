import asyncio
import base64
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sluice.core.resources.pods import PodPolicy
from tests.unit.builders import pod
from vkubelet.pods import holds
from vkubelet.translation import registries, security, sizes, workloads
from vkubelet.translation.inputs import Refusal

POLICY = PodPolicy.model_validate(
    {
        "sharedPaths": [
            {"path": "/data", "nfs": "filer:/export"},
            {"path": "/secret", "namespaces": ["other"]},
        ]
    }
)


class FakeInputs:
    def __init__(self, objects):
        self._objects = objects

    async def find(self, kind, name):
        return self._objects.get(kind.name)

    async def services(self):
        return []

    async def api_server(self):
        return "10.0.0.1", 6443


def translate(manifest, **objects):
    return asyncio.run(workloads.translate(manifest, POLICY, FakeInputs(objects)))


def with_volume(source):
    return pod(
        {"volumes": [{"name": "v", **source}]}, volumeMounts=[{"name": "v", "mountPath": "/v"}]
    )


def sized(cpu, memory="0", **fields):
    return {"resources": {"requests": {"cpu": cpu, "memory": memory}}, **fields}


@pytest.mark.parametrize(
    ("spec", "size"),
    [
        ({"containers": [{}]}, (0, 0)),
        ({"containers": [sized("600m", "1"), sized("500m")]}, (2, 64)),
        ({"containers": [sized("100m")] * 30}, (3, 0)),
        ({"containers": [sized("1", "1Mi")], "initContainers": [sized("3", "1G")]}, (3, 954)),
        (
            {
                "containers": [sized("1")],
                "initContainers": [sized("2", restartPolicy="Always"), sized("2")],
            },
            (4, 0),
        ),
        ({"containers": [sized("1")], "resources": {"limits": {"cpu": "6"}}}, (6, 0)),
    ],
)
def test_a_job_has_room_for_all_that_runs_at_once(spec, size):
    assert (sizes.cpus(spec), sizes.memory_mib(spec)) == size


@pytest.mark.parametrize(
    ("manifest", "named"),
    [
        (pod({"hostPID": True}), "spec.hostPID"),
        (pod({"aFieldOfTheFuture": 0}), "spec.aFieldOfTheFuture"),
        (
            pod({"securityContext": {"sysctls": [{"name": "kernel/msgmax", "value": "1"}]}}),
            "spec.securityContext.sysctls[kernel.msgmax]",
        ),
        (pod(securityContext={"capabilities": {"add": ["cap_net_admin"]}}), "add[NET_ADMIN]"),
        (with_volume({"csi": {"driver": "x"}}), "spec.volumes[v].csi"),
        (pod(restartPolicy="Always"), "[main].restartPolicy"),
        (pod(resources={"limits": {"hugepages-2Mi": "1"}}), "limits.hugepages-2Mi"),
        (pod(ports=[{"containerPort": 80, "hostPort": 81}]), "hostPort"),
    ],
)
def test_what_cannot_work_is_refused_by_name(manifest, named):
    with pytest.raises(Refusal) as caught:
        workloads.check(manifest, POLICY)
    assert named in str(caught.value)


def test_a_restricted_pod_is_accepted_and_a_containers_own_ids_win():
    asked = {
        "runAsNonRoot": True,
        "privileged": False,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"], "add": ["NET_BIND_SERVICE"]},
        "seLinuxOptions": {"level": "s0:c26,c5"},
        "seccompProfile": {"type": "RuntimeDefault"},
        "runAsUser": 7,
    }
    manifest = pod({"securityContext": {"runAsUser": 0, "fsGroup": 8}}, securityContext=asked)
    workloads.check(manifest, POLICY)
    found = security.of_container(manifest, manifest["spec"]["containers"][0])
    assert (found["user"], found["groups"], found["capabilities"]) == (7, [8], ["NET_BIND_SERVICE"])


@pytest.mark.parametrize(
    ("source", "path"),
    [
        ({"hostPath": {"path": "//data/./a/"}}, "/data/a"),
        ({"nfs": {"server": "Filer", "path": "/export/a"}}, "/data/a"),
        ({"hostPath": {"path": "/data/../etc"}}, None),
        ({"hostPath": {"path": "/database"}}, None),
        ({"hostPath": {"path": "/secret"}}, None),
        ({"nfs": {"server": "filer", "path": "/export/../etc"}}, None),
    ],
)
def test_a_path_must_be_one_that_the_namespace_may_use(source, path):
    found = translate(with_volume(source))
    assert found.workload["volumes"]["v"].get("path") == path
    assert [refusal.reason for refusal in found.refusals] == ([] if path else ["PathNotAllowed"])


@pytest.mark.parametrize(("owner", "held"), [("ours", False), ("theirs", True)])
def test_a_claim_counts_only_if_its_volume_names_it(owner, held):
    claim = {"metadata": {"uid": "ours"}, "spec": {"volumeName": "x"}, "status": {"phase": "Bound"}}
    volume = {"metadata": {}, "spec": {"claimRef": {"uid": owner}, "local": {"path": "/data"}}}
    manifest = with_volume({"persistentVolumeClaim": {"claimName": "c"}})
    found = translate(manifest, PersistentVolumeClaim=claim, PersistentVolume=volume)
    assert (holds.report(manifest, found.workload) is not None) == held


def test_a_pod_is_held_only_if_it_could_start_nothing():
    manifest = pod(envFrom=[{"secretRef": {"name": "absent"}}])
    assert (
        'secret "absent"' in holds.report(manifest, translate(manifest).workload).events[0].message
    )
    manifest["spec"]["initContainers"] = pod(name="first")["spec"]["containers"]
    assert holds.report(manifest, translate(manifest).workload) is None


def test_references_cannot_grow_without_limit():
    env = [{"name": "A", "value": "x"}, *[{"name": "A", "value": "$(A)" * 10}] * 12]
    assert "exceed 1 MiB" in translate(pod(env=env)).workload["containers"][0]["error"][1]


def test_a_pod_has_a_size_limit():
    found = translate(
        with_volume({"configMap": {"name": "c"}}), ConfigMap={"data": {"a": "x" * (16 << 20)}}
    )
    with pytest.raises(Refusal, match="16 MiB"):
        found.encode()


@pytest.mark.parametrize(
    ("place", "image", "matches"),
    [
        ("https://index.docker.io/v1/", "busybox", True),
        ("*.Example.org", "eu.example.org/a/b:1", True),
        ("example.org/team", "example.org/team/app", True),
        ("example.org/team", "example.org/other/app", False),
        ("example.org", "example.org:5000/app", False),
        ("*.example.org", "a.b.example.org/app", False),
        ("example.org", "example.org.evil.test/app", False),
    ],
)
def test_a_login_goes_only_to_its_own_registry(place, image, matches):
    config = json.dumps({"auths": {place: {"auth": base64.b64encode(b"u:p:w").decode()}}}, indent=1)
    saved_on_windows = config.replace("\n", "\r\n").encode("utf-8-sig")
    assert registries.logins(registries.parse(saved_on_windows), image) == [("u", "p:w")] * matches


JSON = st.recursive(
    st.none() | st.integers() | st.text(max_size=4),
    lambda inner: (
        st.lists(inner)
        | st.dictionaries(st.sampled_from(["auths", "auth", "username", "password"]), inner)
    ),
)


@given(st.binary() | JSON.map(lambda value: json.dumps(value).encode()))
def test_a_garbled_pull_secret_gives_only_logins_of_text(config):
    assert all(isinstance(word, str) for _, login in registries.parse(config) for word in login)


def test_a_garbled_pull_secret_is_named():
    secret = {"data": {".dockerconfigjson": base64.b64encode(b'{"auths": {},}').decode()}}
    found = translate(pod({"imagePullSecrets": [{"name": "login"}]}), Secret=secret)
    assert found.useless_pull_secrets == ["login"]
