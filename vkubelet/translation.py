"""Turns a pod into a job request. Whatever it cannot carry over, it refuses by name."""

import json
import math
import re
from collections.abc import Iterator, Mapping

from kubernetes.utils import parse_quantity

from sluice.resources.kinds import Json
from slurm_bridge.runner import formats
from slurm_bridge.v1 import bridge_pb2 as pb

_POD_FIELDS = {
    *("containers", "initContainers", "restartPolicy", "terminationGracePeriodSeconds", "hostname"),
    # Containers always share their compute node's network.
    "hostNetwork",
    # The API server and the scheduler have dealt with these.
    *("runtimeClassName", "nodeName", "nodeSelector", "affinity", "tolerations", "schedulerName"),
    *("priority", "priorityClassName", "preemptionPolicy", "topologySpreadConstraints", "os"),
    *("serviceAccount", "serviceAccountName", "automountServiceAccountToken"),
    "enableServiceLinks",
}
_CONTAINER_FIELDS = {"name", "image", "imagePullPolicy", "command", "args", "workingDir"}
# The API server fills these in on every pod.
_DEFAULTS = {
    "dnsPolicy": ("ClusterFirst", "Default"),
    "terminationMessagePath": ("/dev/termination-log",),
    "terminationMessagePolicy": ("File",),
}
_RESOURCES = ("cpu", "memory")
_TOKEN_VOLUME = re.compile(r"kube-api-access-[a-z0-9]{5}")
_REFERENCE = re.compile(r"\$\$|\$\(([^)]*)\)")
_HOME = re.compile(r"/[-\w./]*")
_SHELL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# Apptainer starts a container through a shell, which drops these or takes them as orders.
_RESERVED_NAMES = ("PREPEND_PATH", "APPEND_PATH", "IFS", "UID", "EUID", "GID", "OPTIND", "PWD")
MAX_WORKLOAD_BYTES = 1 << 20


class Unsupported(Exception):
    pass


def translate(pod: Json) -> pb.SubmitRequest:
    """The pod's own part of the request."""
    metadata, spec = pod["metadata"], pod["spec"]
    if fields := list(unsupported_fields(spec)):
        raise Unsupported(
            f"Sluice cannot run {', '.join(fields[:12])} on Slurm. "
            "Remove that, or run the pod without runtimeClassName: slurm."
        )
    workload: formats.Workload = {
        "version": formats.VERSION,
        "hostname": spec.get("hostname") or metadata["name"][:63].rstrip("-."),
        "restartPolicy": spec["restartPolicy"],
        "graceSeconds": spec["terminationGracePeriodSeconds"],
        "initContainers": list(map(_container, spec.get("initContainers", []))),
        "containers": list(map(_container, spec["containers"])),
    }
    encoded = json.dumps(workload).encode()
    _require_small(len(encoded))
    return pb.SubmitRequest(
        uid=metadata["uid"],
        namespace=metadata["namespace"],
        name=metadata["name"],
        cpus=min(math.ceil(_amount(spec, "cpu")), 2**31),
        memory_mib=min(math.ceil(_amount(spec, "memory") / 2**20), 2**62),
        workload=encoded,
    )


def expects_token(pod: Json) -> bool:
    return any(_TOKEN_VOLUME.fullmatch(item["name"]) for item in pod["spec"].get("volumes", []))


def unsupported_fields(spec: Json) -> Iterator[str]:
    """An allow-list, so that a field which Kubernetes adds later is refused too."""
    yield from _others(spec, _POD_FIELDS | {"volumes"}, "spec")
    yield from _volumes(spec.get("volumes", []), "spec.volumes")
    for group in ("initContainers", "containers"):
        for container in spec.get(group, []):
            yield from _in_container(container, f"spec.{group}[{container['name']}]")


def expand(text: str, variables: Mapping[str, str]) -> str:
    """Kubernetes' $(NAME): $$ is a dollar sign, and an unknown name stays as it is."""
    size = len(text)

    def replace(found: re.Match[str]) -> str:
        nonlocal size
        value = "$" if found[1] is None else variables.get(found[1], found[0])
        size += len(value)
        _require_small(size)
        return value

    return _REFERENCE.sub(replace, text)


def _require_small(size: int) -> None:
    if size > MAX_WORKLOAD_BYTES:
        raise Unsupported("The pod's commands and env exceed 1 MiB. Move the data into a file.")


def _in_container(container: Json, place: str) -> Iterator[str]:
    checked_below = {"env", "ports", "resources", "volumeMounts"}
    yield from _others(container, _CONTAINER_FIELDS | checked_below, place)
    yield from _volumes(container.get("volumeMounts", []), f"{place}.volumeMounts")
    for variable in container.get("env", []):
        yield from _others(variable, {"name", "value"}, f"{place}.env[{variable['name']}]")
        if not _SHELL_NAME.fullmatch(variable["name"]) or variable["name"] in _RESERVED_NAMES:
            yield f"the variable name {variable['name']!r} in {place}.env"
        if variable["name"] == "HOME" and not _HOME.fullmatch(variable.get("value", "")):
            yield f"a HOME that is not a plain absolute path in {place}.env"
    for port in container.get("ports", []):
        if port.get("hostPort", port["containerPort"]) != port["containerPort"]:
            yield f"{place}.ports[{port['containerPort']}].hostPort"
    resources = container.get("resources", {})
    yield from _others(resources, {"requests", "limits"}, f"{place}.resources")
    for side in ("requests", "limits"):
        yield from _others(resources.get(side, {}), set(_RESOURCES), f"{place}.resources.{side}")


def _others(fields: Json, supported: set[str], place: str) -> Iterator[str]:
    for name, value in fields.items():
        if name not in supported and value not in ({}, [], *_DEFAULTS.get(name, ())):
            yield f"{place}.{name}"


def _volumes(items: list[Json], place: str) -> Iterator[str]:
    return (f"{place}[{v['name']}]" for v in items if not _TOKEN_VOLUME.fullmatch(v["name"]))


def _container(container: Json) -> formats.Container:
    variables: dict[str, str] = {}
    size = 0

    def text(raw: str) -> str:
        nonlocal size
        expanded = expand(raw, variables)
        size += len(expanded)
        _require_small(size)
        return expanded

    for variable in container.get("env", []):
        variables[variable["name"]] = text(variable.get("value", ""))
    return {
        "name": container["name"],
        "image": container["image"],
        "pullPolicy": container["imagePullPolicy"],
        "command": list(map(text, container.get("command", []))),
        "args": list(map(text, container.get("args", []))),
        "env": variables,
        "workingDir": container.get("workingDir", ""),
    }


def _amount(spec: Json, resource: str) -> float:
    """What the pod may use at most. Slurm has one figure, so a limit wins over a request."""

    def of(container: Json) -> float:
        resources = container.get("resources", {})
        values = (resources.get(side, {}).get(resource, 0) for side in ("requests", "limits"))
        amount: float = max(map(parse_quantity, values))
        return amount

    return max(sum(map(of, spec["containers"])), 0, *map(of, spec.get("initContainers", [])))
