import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_bridge.runner import apptainer
from tests.unit.builders import pod
from vkubelet import translation


def sized(name, cpu, memory="0"):
    return pod(name=name, resources={"requests": {"cpu": cpu, "memory": memory}})["spec"][
        "containers"
    ][0]


def test_resources_are_the_larger_of_the_sum_and_any_init_container_rounded_up():
    spec = {
        "containers": [sized("a", "600m", "1"), sized("b", "500m", "1Mi")],
        "initContainers": [sized("i", "1", "1G")],
    }
    request = translation.translate(pod(spec))
    assert (request.cpus, request.memory_mib) == (2, 954)


def test_a_pod_without_resources_leaves_them_to_slurm():
    request = translation.translate(pod())
    assert (request.cpus, request.memory_mib) == (0, 0)


@pytest.mark.parametrize(
    ("manifest", "named"),
    [
        (pod({"hostPID": True}), "spec.hostPID"),
        (pod({"aFieldOfTheFuture": 0}), "spec.aFieldOfTheFuture"),
        (pod({"securityContext": {"runAsUser": 0}}), "spec.securityContext"),
        (pod({"volumes": [{"name": "data", "emptyDir": {}}]}), "spec.volumes[data]"),
        (pod({"dnsPolicy": "None"}), "spec.dnsPolicy"),
        (pod(livenessProbe={"exec": {}}), "[main].livenessProbe"),
        (pod(restartPolicy="Always"), "[main].restartPolicy"),
        (pod(env=[{"name": "A", "valueFrom": {"fieldRef": {}}}]), "env[A].valueFrom"),
        (pod(env=[{"name": "a.b"}]), "'a.b'"),
        (pod(env=[{"name": "UID"}]), "'UID'"),
        (pod(env=[{"name": "HOME", "value": "/etc:/mnt"}]), "HOME"),
        (pod(resources={"limits": {"nvidia.com/gpu": "1"}}), "limits.nvidia.com/gpu"),
        (pod(ports=[{"containerPort": 80, "hostPort": 81}]), "hostPort"),
    ],
)
def test_what_is_not_carried_over_is_refused_by_name(manifest, named):
    with pytest.raises(translation.Unsupported) as caught:
        translation.translate(manifest)
    assert named in str(caught.value)


@pytest.mark.parametrize(
    ("text", "expanded"),
    [
        ("$(A)$(A)", "11"),
        ("$$(A)", "$(A)"),
        ("$$$(A)", "$1"),
        ("$(B) $A $(", "$(B) $A $("),
        ("$(LOOP)", "$(A)"),
    ],
)
def test_references_expand_as_in_kubernetes(text, expanded):
    assert translation.expand(text, {"A": "1", "LOOP": "$(A)"}) == expanded


@given(st.text("$()Ax "))
def test_doubling_dollars_protects_any_text(text):
    assert translation.expand(text.replace("$", "$$"), {"A": "1"}) == text


def test_a_variable_sees_only_those_before_it():
    env = [
        {"name": "A", "value": "$(B)"},
        {"name": "B", "value": "b"},
        {"name": "C", "value": "$(B)"},
    ]
    (container,) = json.loads(translation.translate(pod(env=env)).workload)["containers"]
    assert container["env"] == {"A": "$(B)", "B": "b", "C": "b"}


def test_references_cannot_grow_without_limit():
    env = [{"name": "A", "value": "x"}, *[{"name": "A", "value": "$(A)" * 10}] * 12]
    with pytest.raises(translation.Unsupported, match="exceed 1 MiB"):
        translation.translate(pod(env=env))


@pytest.mark.parametrize(
    ("command", "args", "argv"),
    [
        ([], [], ["entry", "cmd"]),
        ([], ["a"], ["entry", "a"]),
        (["c"], [], ["c"]),
        (["c"], ["a"], ["c", "a"]),
    ],
)
def test_the_entrypoint_rules(command, args, argv):
    config = {"Entrypoint": ["entry"], "Cmd": ["cmd"]}
    assert apptainer.entrypoint({"command": command, "args": args}, config) == argv
