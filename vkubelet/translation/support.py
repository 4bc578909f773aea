"""Which fields can work on Slurm. Allow-lists, so that one which Kubernetes adds is refused too."""

from collections.abc import Iterator

from sluice.core import names
from sluice.core.resources.kinds import Json
from vkubelet.translation import gpus, networks, security

_POD_FIELDS = {
    *("containers", "initContainers", "ephemeralContainers", "volumes", "imagePullSecrets"),
    *("restartPolicy", "terminationGracePeriodSeconds", "activeDeadlineSeconds", "readinessGates"),
    *("hostname", "subdomain", "setHostnameAsFQDN", "hostAliases", "dnsPolicy", "dnsConfig"),
    *("enableServiceLinks", "shareProcessNamespace", "securityContext", "resources", "overhead"),
    # Containers always have a user namespace.
    *("hostNetwork", "hostIPC", "hostUsers"),
    # The API server and the scheduler have dealt with these.
    *("runtimeClassName", "nodeName", "nodeSelector", "affinity", "tolerations", "schedulerName"),
    *("priority", "priorityClassName", "preemptionPolicy", "topologySpreadConstraints", "os"),
    "schedulingGroup",
    *("serviceAccount", "serviceAccountName", "automountServiceAccountToken"),
}
_CONTAINER_FIELDS = {
    *("name", "image", "imagePullPolicy", "command", "args", "workingDir", "env", "envFrom"),
    *("ports", "resources", "resizePolicy", "volumeMounts", "securityContext", "lifecycle"),
    *("startupProbe", "livenessProbe", "readinessProbe", "stdin", "stdinOnce", "tty"),
    *("terminationMessagePath", "terminationMessagePolicy", "targetContainerName"),
}
_SECURITY_FIELDS = {
    *("runAsUser", "runAsGroup", "runAsNonRoot", "supplementalGroups", "supplementalGroupsPolicy"),
    *("fsGroup", "readOnlyRootFilesystem", "capabilities", "sysctls"),
    # A pod does the same work without these.
    *("allowPrivilegeEscalation", "fsGroupChangePolicy", "seccompProfile", "appArmorProfile"),
    *("seLinuxOptions", "seLinuxChangePolicy", "windowsOptions"),
}
_VOLUME_FIELDS = {
    *("name", "emptyDir", "configMap", "secret", "downwardAPI", "projected"),
    *("hostPath", "nfs", "persistentVolumeClaim", "ephemeral"),
}
_PROJECTIONS = {"configMap", "secret", "downwardAPI", "serviceAccountToken"}
_MOUNT_FIELDS = {"name", "mountPath", "readOnly", "subPath", "subPathExpr"}
_VALUE_SOURCES = {"fieldRef", "resourceFieldRef", "configMapKeyRef", "secretKeyRef"}
_RESOURCES = {"cpu", "memory", "ephemeral-storage"}
# Each means the same as leaving its field out.
_DEFAULTS: dict[str, tuple[object, ...]] = {
    "privileged": (False,),
    "hostPID": (False,),
    "procMount": ("Default",),
    "mountPropagation": ("None", "HostToContainer"),
    "recursiveReadOnly": ("Disabled", "IfPossible"),
}
_NO_PRIVILEGES = "a job has no privileges"
_WHY = {
    **dict.fromkeys(("privileged", "hostPID"), _NO_PRIVILEGES),
    "hostPort": "such a pod listens on its node's own ports, so it must equal containerPort",
    "volumeMounts": "with no container, a volume is found through $SLUICE_VOLUME_<NAME>",
}


def unsupported_fields(pod: Json) -> Iterator[str]:
    spec = pod["spec"]
    yield from _others(spec, _POD_FIELDS, "spec")
    yield from _in_security(spec, "spec")
    yield from _in_resources(spec, "spec")
    for volume in spec.get("volumes", []):
        place = f"spec.volumes[{volume['name']}]"
        yield from _others(volume, _VOLUME_FIELDS, place)
        if volume.get("emptyDir", {}).get("medium", "") not in ("", "Memory"):
            yield f"{place}.emptyDir.medium"
        for source in volume.get("projected", {}).get("sources") or []:
            yield from _others(source, _PROJECTIONS, f"{place}.projected")
    for group in ("initContainers", "containers"):
        for container in spec.get(group, []):
            yield from in_container(pod, container, group)


def in_container(pod: Json, container: Json, group: str) -> Iterator[str]:
    place = f"spec.{group}[{container['name']}]"
    sidecar = group == "initContainers" and container.get("restartPolicy") == "Always"
    supported = _CONTAINER_FIELDS | {"restartPolicy"} if sidecar else _CONTAINER_FIELDS
    yield from _others(container, supported, place)
    yield from _in_security(container, place)
    yield from _in_resources(container, place)
    yield from _others(
        container.get("lifecycle", {}), {"postStart", "preStop"}, f"{place}.lifecycle"
    )
    for variable in container.get("env", []):
        where = f"{place}.env[{variable['name']}].valueFrom"
        yield from _others(variable.get("valueFrom", {}), _VALUE_SOURCES, where)
    for port in container.get("ports", []):
        if port.get("hostPort", port["containerPort"]) != port["containerPort"]:
            yield _explained(f"{place}.ports[{port['containerPort']}]", "hostPort")
    uncontained = names.MODULES_ANNOTATION in pod["metadata"].get("annotations", {})
    for mount in container.get("volumeMounts", []):
        yield from _others(mount, _MOUNT_FIELDS, f"{place}.volumeMounts[{mount['name']}]")
        if uncontained and not _needs_no_mounting(pod, mount):
            yield _explained(place, "volumeMounts")


def _needs_no_mounting(pod: Json, mount: Json) -> bool:
    volume = next(item for item in pod["spec"]["volumes"] if item["name"] == mount["name"])
    in_place = volume.get("hostPath", {}).get("path") == mount["mountPath"]
    plain = not any(map(mount.get, ("subPath", "subPathExpr", "readOnly")))
    return (in_place and plain) or bool(mount["name"].startswith("kube-api-access-"))


def _in_security(owner: Json, place: str) -> Iterator[str]:
    context, place = owner.get("securityContext", {}), f"{place}.securityContext"
    yield from _others(context, _SECURITY_FIELDS, place)
    yield from (f"{place}.{field} ({_NO_PRIVILEGES})" for field in security.host_privileges(owner))
    for profile in ("seccompProfile", "appArmorProfile"):
        yield from _others(context.get(profile, {}), {"type"}, f"{place}.{profile}")


def _in_resources(owner: Json, place: str) -> Iterator[str]:
    resources = owner.get("resources", {})
    yield from _others(resources, {"requests", "limits"}, f"{place}.resources")
    for side in ("requests", "limits"):
        asked = resources.get(side, {})
        devices = {x for x in asked if gpus.is_resource(x) or x.startswith(networks.RDMA)}
        yield from _others(asked, _RESOURCES | devices, f"{place}.resources.{side}")


def _others(fields: Json, supported: set[str], place: str) -> Iterator[str]:
    for name, value in fields.items():
        if name not in supported and value not in ({}, [], *_DEFAULTS.get(name, ())):
            yield _explained(place, name)


def _explained(place: str, name: str) -> str:
    return f"{place}.{name}" + (f" ({_WHY[name]})" if name in _WHY else "")
