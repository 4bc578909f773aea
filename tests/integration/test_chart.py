"""The Helm chart's life on a real API server, which has no kubelet to run its pods."""

import json
import subprocess

import pytest
import yaml

from sluice import release
from sluice.core.resources import crds
from sluice.lab import scratch
from sluice.lab.build import programs
from tests.integration.commands import kubectl, run

IMAGE = "registry.example:5000/hpc/sluice"
# YAML would read this name as a number.
NAMESPACE = "123"
ODD = 'a: {{ fail "no" }}\n---\nkind: Pod # sluice-system \\ "'


@pytest.fixture(scope="module")
def chart(tmp_path_factory):
    return release.write(tmp_path_factory.mktemp("release"), IMAGE, "v0.1.0").with_name("chart")


def helm(*words, **values):
    return run(programs.helm(), *words, "--values=-", text=json.dumps(values))


def rendered(chart, **values):
    text = helm("template", "sluice", chart, f"--namespace={release.NAMESPACE}", **values)
    return by_name(text)


def by_name(text):
    bodies = yaml.load_all(text, yaml.CSafeLoader)
    return {(body["kind"], body["metadata"]["name"]): body for body in bodies}


def test_the_defaults_are_the_other_manifests(chart):
    assert "0 chart(s) failed" in helm("lint", "--strict", chart)
    found = rendered(chart, manager={"enabled": False}, dashboard={"enabled": True})
    files = (chart.with_name(name) / "resources.yaml" for name in ("vkubelet", "dashboard"))
    wanted = by_name("---\n".join(file.read_text() for file in files))
    del wanted["Namespace", release.NAMESPACE]
    for (kind, name), body in wanted.items():
        if kind in ("Deployment", "DaemonSet"):
            (container,) = body["spec"]["template"]["spec"]["containers"]
            container |= {"image": f"{IMAGE}:v0.1.0", "imagePullPolicy": "IfNotPresent"}
        if kind == "CustomResourceDefinition":
            body["metadata"] = found[kind, name]["metadata"]
    assert found == wanted


def test_values_reach_the_pod_as_they_were_written(chart):
    variable, volume = {"name": "A", "value": ODD}, {"name": "roles", "emptyDir": {}}
    mount, toleration = {"name": "roles", "mountPath": "/roles"}, {"key": "a", "value": "true"}
    manager = {"replicas": 0, "extraArgs": [ODD], "extraEnv": [variable], "affinity": None}
    manager |= {"extraVolumes": [volume], "extraVolumeMounts": [mount], "podLabels": {"a": "1"}}
    manager |= {"nodeSelector": {"b": "no"}, "tolerations": [toleration]}
    manager |= {"podAnnotations": {"c": ODD}, "resources": {"limits": {"memory": "2Gi"}}}
    image, logins = {"repository": "mirror.example/sluice", "tag": "1.0"}, [{"name": "login"}]
    found = rendered(
        chart, manager=manager, image=image, imagePullSecrets=logins, podAddresses="10.8.0.0/16"
    )
    spec = found["Deployment", "sluice-manager"]["spec"]
    metadata, pod = spec["template"]["metadata"], spec["template"]["spec"]
    (container,) = pod["containers"]
    assert (spec["replicas"], container["image"]) == (0, "mirror.example/sluice:1.0")
    assert (metadata["labels"]["a"], metadata["annotations"]) == ("1", {"c": ODD})
    last = [container[field][-1] for field in ("args", "env", "volumeMounts")]
    assert [*last, pod["volumes"][-1]] == [ODD, variable, mount, volume]
    assert (pod["nodeSelector"], pod["tolerations"]) == ({"b": "no"}, [toleration])
    assert pod["imagePullSecrets"] == logins and "affinity" not in pod
    assert container["resources"].keys() == {"requests", "limits"}
    assert json.dumps(list(found.values())).count("--pod-addresses=10.8.0.0/16") == 2


def test_with_no_pod_addresses_nothing_is_privileged(chart):
    text = json.dumps(list(rendered(chart, podAddresses="").values()))
    assert "--pod-addresses" not in text and '"privileged"' not in text


@pytest.mark.parametrize(
    "setting",
    [
        "manager.replica=2",
        "vkubelet.replicas=-1",
        "manager.enabled=no",
        "podAddresses=10.0.0.0/30",
        "image.repository=a b",
        r"vkubelet.podLabels.app\.kubernetes\.io/name=other",
    ],
)
def test_a_mistaken_value_is_named(chart, setting):
    words = [programs.helm(), "template", chart, f"--set={setting}"]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode and setting.partition("=")[0].split(".")[:2][-1] in done.stderr


def test_install_upgrade_and_uninstall_keep_what_users_made(chart, tmp_path):
    with scratch.control_plane() as plane:
        where = f"--kubeconfig={plane.kubeconfig}", f"--namespace={NAMESPACE}"

        def ask(*words, text=None):
            return kubectl(plane.kubeconfig, *words, text=text)

        def names(kinds):
            found = json.loads(ask("get", kinds, "--all-namespaces", "--output=json"))["items"]
            return {body["metadata"]["name"] for body in found}

        # An older release, alone, whose CRD lacks a field.
        older = release.write(tmp_path, IMAGE, "v0.0.1").with_name("chart")
        part = older / "parts/vkubelet.json"
        part.write_text(part.read_text().replace('"onlyWhenSelected"', '"older"'))
        # This API server allows no privileged pod, as the gateways are.
        alone = {"manager": {"enabled": False}, "podAddresses": ""}
        helm("install", "sluice", older, *where, "--create-namespace", **alone)
        assert names("deployments,crds") == {"sluice-vkubelet", "slurmbridges.sluice.dev"}
        assert "sluice-system" not in run(programs.helm(), "get", "manifest", "sluice", *where)

        helm("upgrade", "sluice", chart, *where, podAddresses="", dashboard={"enabled": True})
        ask("wait", "crd", "--all", "--for=condition=Established")
        moving = ask("get", "crds", "--selector=clusterctl.cluster.x-k8s.io", "--output=name")
        assert len(moving.split()) == len(crds.MODELS)
        account = f"--as=system:serviceaccount:{NAMESPACE}:sluice-manager"
        assert ask("auth", "can-i", "create", "leases", where[1], account) == "yes\n"
        secret = {"name": "key"}
        bridge = {"endpoints": [{"host": "192.0.2.1", "port": 6850}], "tlsSecretRef": secret}
        for kind, spec in (
            ("Host", {"address": "192.0.2.1", "sshKeySecretRef": secret}),
            ("SlurmBridge", bridge | {"onlyWhenSelected": True}),
        ):
            body = {"apiVersion": "sluice.dev/v1alpha1", "kind": kind, "spec": spec}
            body["metadata"] = {"name": kind.lower()}
            ask("create", "--filename=-", text=json.dumps(body))

        run(programs.helm(), "uninstall", "sluice", *where)
        assert names("hosts,slurmbridges") == {"host", "slurmbridge"}
        # The webhooks belong to the RuntimeClass, and go with it.
        assert not names("deployments,daemonsets,runtimeclasses,validatingadmissionpolicies")
        assert not [name for name in names("clusterrolebindings") if "sluice" in name]
