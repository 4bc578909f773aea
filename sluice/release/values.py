"""The chart's values: what each means, its schema, and its default from config/."""

import textwrap
from collections.abc import Iterator
from typing import NamedTuple

import yaml

from sluice.core.resources.kinds import Json
from sluice.release import manifests

_ADDRESSES_FLAG = "--pod-addresses="
_OCTET = "(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
_TEXT, _SWITCH, _OBJECT = {"type": "string"}, {"type": "boolean"}, {"type": "object"}
_TEXTS, _OBJECTS = {"type": "array", "items": _TEXT}, {"type": "array", "items": _OBJECT}
_NAMED = {"type": "array", "items": _OBJECT | {"required": ["name"]}}
_LABELS = _OBJECT | {"additionalProperties": _TEXT}
_MAY_BE_NULL = (_OBJECT, _TEXTS, _OBJECTS, _NAMED, _LABELS)


class _Value(NamedTuple):
    meaning: str
    default: object
    schema: Json


class _Group(NamedTuple):
    meaning: str
    members: dict[str, "_Value | _Group"]


def defaults(image: str) -> str:
    """The text of values.yaml."""
    return "".join(_lines(_all(image)))


def schema() -> Json:
    found = _schema(_all(""))
    # Helm adds this to the values of a chart that another depends on.
    found["properties"]["global"] = _OBJECT
    return found


def _all(image: str) -> _Group:
    policies = _TEXT | {"enum": ["Always", "IfNotPresent", "Never"]}
    name = _TEXT | {"pattern": "^[A-Za-z0-9][-A-Za-z0-9._:/]*$"}
    tag = _TEXT | {"pattern": r"^(\w[-\w.]*(@sha256:[0-9a-f]{64})?)?$"}
    network = _TEXT | {"pattern": rf"^(({_OCTET}\.){{3}}{_OCTET}/([89]|1[0-9]|2[0-8]))?$"}
    flags = _workload("gateway")["template"]["spec"]["containers"][0]["args"]
    (addresses,) = (flag for flag in flags if flag.startswith(_ADDRESSES_FLAG))
    picture: dict[str, _Value | _Group] = {
        "repository": _Value("Its name, with no tag.", image, name),
        "tag": _Value("By default, the chart's appVersion. It may end in @sha256:DIGEST.", "", tag),
        "pullPolicy": _Value("Always, IfNotPresent or Never.", "IfNotPresent", policies),
    }
    members: dict[str, _Value | _Group] = {
        "image": _Group("The one image of every process.", picture),
        "imagePullSecrets": _Value("Logins to its registry, as [{name: SECRET}].", [], _NAMED),
        "podAddresses": _Value(
            "An IPv4 range that nothing else uses, from a /8 to a /28, for the pods on Slurm. "
            'With "" they have only their nodes\' network, and no gateway is installed.',
            addresses.removeprefix(_ADDRESSES_FLAG),
            network,
        ),
        "manager": _process(
            "manager",
            "Builds clusters on Hosts. It needs Cluster API.",
            enabled=_Value("With false, the virtual kubelet is installed alone.", True, _SWITCH),
        ),
        "vkubelet": _process("vkubelet", "Runs pods as Slurm jobs."),
        "gateway": _process("gateway", "Joins each node to the pods on Slurm. It is privileged."),
        "dashboard": _process(
            "dashboard",
            "Shows the pool in a browser.",
            enabled=_Value("Whether to install it.", False, _SWITCH),
        ),
    }
    return _Group("", members)


def _process(name: str, meaning: str, **first: _Value) -> _Group:
    workload = _workload(name)
    pod = workload["template"]["spec"]
    members: dict[str, _Value | _Group] = {**first}
    if "replicas" in workload:
        count = {"type": "integer", "minimum": 0}
        members["replicas"] = _Value("How many pods.", workload["replicas"], count)
    members |= {
        "resources": _Value("Requests and limits.", pod["containers"][0]["resources"], _OBJECT),
        "extraArgs": _Value(f"More flags for `sluice {name}`.", [], _TEXTS),
        "extraEnv": _Value("More variables, as in a container's env.", [], _NAMED),
        "extraVolumes": _Value("More volumes, as in a pod's spec.", [], _NAMED),
        "extraVolumeMounts": _Value("Where the container sees those.", [], _NAMED),
        "podLabels": _Value("More labels for its pods.", {}, _LABELS),
        "podAnnotations": _Value("Annotations for its pods.", {}, _LABELS),
        "nodeSelector": _Value("This and the next three are as in a pod's spec.", {}, _LABELS),
        "tolerations": _Value("", pod.get("tolerations", []), _OBJECTS),
        "affinity": _Value("", pod.get("affinity", {}), _OBJECT),
        "priorityClassName": _Value("", "", _TEXT),
    }
    return _Group(meaning, members)


def _workload(name: str) -> Json:
    (found,) = (body for body in manifests.process(name) if body["kind"] in manifests.WORKLOADS)
    spec: Json = found["spec"]
    return spec


def _lines(group: _Group) -> Iterator[str]:
    for name, member in group.members.items():
        yield from (f"# {line}\n" for line in textwrap.wrap(member.meaning, 96))
        if isinstance(member, _Group):
            yield f"{name}:\n"
            yield textwrap.indent("".join(_lines(member)), "  ")
        else:
            yield yaml.safe_dump({name: member.default}, sort_keys=False)


def _schema(member: _Value | _Group) -> Json:
    if isinstance(member, _Value):
        return member.schema
    properties = {name: _schema(inner) for name, inner in member.members.items()}
    # Helm removes a value that is set to null, which for a list or a map means none.
    needed = [name for name, inner in properties.items() if inner not in _MAY_BE_NULL]
    return _OBJECT | {"properties": properties, "required": needed, "additionalProperties": False}
