"""One container, as its runner needs it."""

import copy
import hashlib
import posixpath
from typing import Any

from sluice.core import names
from sluice.core.resources.kinds import Json
from slurm_bridge.runner import shapes
from slurm_bridge.runner.errors import Blocked
from slurm_bridge.runner.images import names as image_names
from slurm_bridge.runner.inputs import environment
from vkubelet.translation import gpus, networks, registries, security, sizes, support, variables
from vkubelet.translation.inputs import Inputs, Missing

ROLES = {"initContainers": "init", "containers": "main", "ephemeralContainers": "ephemeral"}
_CONFIG_ERROR = "CreateContainerConfigError"


async def translate(
    pod: Json, container: Json, group: str, ring: list[tuple[str, shapes.Login]], inputs: Inputs
) -> shapes.Container:
    sidecar = group == "initContainers" and container.get("restartPolicy") == "Always"
    role: Any = "sidecar" if sidecar else ROLES[group]
    probes = {kind: container.get(f"{kind}Probe") for kind in ("startup", "liveness", "readiness")}
    result: shapes.Container = {
        "name": container["name"],
        "role": role,
        "error": None,
        "image": container["image"],
        "imageKey": hashlib.sha256(container["image"].encode()).hexdigest(),
        "pullPolicy": container["imagePullPolicy"],
        "logins": registries.logins(ring, container["image"]),
        "command": container.get("command", []),
        "args": container.get("args", []),
        "env": [],
        "workingDir": container.get("workingDir", ""),
        "stdin": container.get("stdin", False),
        "stdinOnce": container.get("stdinOnce", False),
        "tty": container.get("tty", False),
        "readOnlyRoot": container.get("securityContext", {}).get("readOnlyRootFilesystem", False),
        "memoryLimit": int(sizes.stated(container, "limits", "memory")),
        "cpuLimit": float(sizes.stated(container, "limits", "cpu")),
        "security": security.of_container(pod, container),
        "gpus": gpus.claim(pod["spec"], container),
        "rdma": bool(networks.rdma_resources({"containers": [container]})),
        "messagePath": posixpath.join("/", container["terminationMessagePath"]),
        "messageFromLog": container["terminationMessagePolicy"] == "FallbackToLogsOnError",
        "mounts": container.get("volumeMounts", []),
        "probes": {},
        "hooks": {k: _numbered(v, container) for k, v in container.get("lifecycle", {}).items()},
    }
    try:
        _check(pod, container, group)
        result["probes"] = {k: _probe(v, container) for k, v in probes.items() if v}
        result["env"] = await variables.of_container(pod, container, inputs)
        # Only to find what is too large, before the pod has waited for a node.
        environment.resolve(result, {}, environment.Facts())
    except Missing as error:
        result["error"] = (_CONFIG_ERROR, str(error))
    except Blocked as error:
        result["error"] = (error.reason, str(error))
    return result


def _check(pod: Json, container: Json, group: str) -> None:
    image = container["image"]
    uncontained = names.MODULES_ANNOTATION in pod["metadata"].get("annotations", {})
    if not (uncontained or image_names.is_local(image) or image_names.parse(image)):
        advice = "Give [REGISTRY/]NAME[:TAG] in lower case, or the absolute path of a SIF file."
        raise Blocked("InvalidImageName", f'"{image}" is not an image\'s name. {advice}')
    # The others have been checked, but these come once the pod runs.
    added = group == "ephemeralContainers"
    if added and (fields := list(support.in_container(pod, container, group))):
        raise Blocked(_CONFIG_ERROR, f"Sluice cannot run {', '.join(fields)} on Slurm.")


def _probe(probe: Json, container: Json) -> Json:
    probe = _numbered(probe, container)
    if "exec" in probe:
        # A kubelet gives a probe's command only the values as they are written.
        written = {item["name"]: item.get("value", "") for item in container.get("env", [])}
        words = probe["exec"].get("command", [])
        probe["exec"]["command"] = [environment.expand(word, written) for word in words]
    return probe


def _numbered(handler: Json, container: Json) -> Json:
    handler = copy.deepcopy(handler)
    ports = {port.get("name"): port["containerPort"] for port in container.get("ports", [])}
    for action in filter(None, map(handler.get, ("httpGet", "tcpSocket"))):
        action["port"] = ports.get(action["port"], action["port"])
    return handler
