"""A whole pod, as a workload for its runner and a request for its job."""

import dataclasses
import json
import re
from typing import cast

from sluice.core import clock, names
from sluice.core.resources.kinds import Json
from sluice.core.resources.pods import ANY_NAMESPACE, PodPolicy
from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.runner import formats, shapes
from vkubelet.translation import (
    containers,
    registries,
    security,
    sizes,
    support,
    variables,
    volumes,
)
from vkubelet.translation.inputs import Inputs, Missing, Refusal

MAX_WORKLOAD_BYTES = 16 << 20
CLUSTER_DOMAIN = "cluster.local"


@dataclasses.dataclass
class Translation:
    workload: shapes.Workload
    # These keep a pod from being submitted. One that has been goes on with the volumes that it has.
    refusals: list[Refusal]
    useless_pull_secrets: list[str]

    def encode(self) -> bytes:
        encoded = json.dumps(self.workload).encode()
        if len(encoded) > MAX_WORKLOAD_BYTES:
            message = "The pod, with its ConfigMaps and Secrets, exceeds 16 MiB."
            raise Refusal("PodTooLarge", f"{message} Move the data to the shared file system.")
        return encoded


def check(pod: Json, policy: PodPolicy) -> None:
    if fields := list(dict.fromkeys(support.unsupported_fields(pod))):
        raise Refusal(
            "UnsupportedField",
            f"Sluice cannot run {', '.join(fields[:12])} on Slurm. "
            "Remove that, or keep the pod off Slurm: with no runtimeClassName, and with the label "
            f"{names.OPT_IN_LABEL}=false if its namespace has opted in.",
        )
    namespace = pod["metadata"]["namespace"]
    if modules_of(pod) is not None and not _may_go_uncontained(pod, policy):
        raise Refusal(
            "ContainerRequired",
            f"Pods of namespace {namespace} must run in containers. Remove the annotation "
            f"{names.MODULES_ANNOTATION}, or ask the admin for spec.pods.uncontainedNamespaces.",
        )


async def translate(pod: Json, policy: PodPolicy, inputs: Inputs) -> Translation:
    metadata, spec = pod["metadata"], pod["spec"]
    # Checked again, as the annotation may have been added since the pod was submitted.
    modules = modules_of(pod) if _may_go_uncontained(pod, policy) else None
    rings = await registries.keyrings(pod, inputs)
    ring = [entry for entries in rings.values() for entry in entries]
    everyone = [
        await containers.translate(pod, container, group, ring, inputs)
        for group in containers.ROLES
        for container in spec.get(group, [])
    ]
    allowed = [
        rule
        for rule in policy.shared_paths
        if rule.namespaces is None or metadata["namespace"] in rule.namespaces
    ]
    account = named_account(pod) or policy.account_of(metadata["namespace"])
    mounted = {mount["name"] for container in everyone for mount in container["mounts"]}
    made: dict[str, shapes.Volume] = {}
    refusals = []
    for volume in spec.get("volumes", []):
        try:
            if volume["name"] in mounted or modules is not None:
                made[volume["name"]] = await volumes.translate(
                    pod, volume, account, allowed, inputs
                )
        except (Missing, Refusal) as error:
            made[volume["name"]] = {"error": str(error)}
            refusals += [error] if isinstance(error, Refusal) else []
    own_names = host_names(pod)
    aliases = ([item["ip"], *item.get("hostnames", [])] for item in spec.get("hostAliases", []))
    hostname = own_names[0 if spec.get("setHostnameAsFQDN") else -1]
    workload: shapes.Workload = {
        "version": formats.VERSION,
        "createdAt": clock.parse_time(metadata["creationTimestamp"]),
        "hostname": "" if spec.get("hostNetwork") else hostname,
        "hostNames": own_names,
        "hostAliases": ["\t".join(words) for words in aliases],
        "dns": spec.get("dnsConfig", {}),
        "inheritDns": spec.get("dnsPolicy") != "None",
        "restartPolicy": spec["restartPolicy"],
        "graceSeconds": min(spec["terminationGracePeriodSeconds"], 2**31),
        "deadlineSeconds": spec.get("activeDeadlineSeconds"),
        "shareProcesses": spec.get("shareProcessNamespace", False) and modules is None,
        "hostIPC": spec.get("hostIPC", False),
        "sysctls": security.sysctls(spec),
        "modules": modules,
        "serviceEnv": await variables.of_services(pod, inputs),
        "volumes": made,
        "containers": everyone,
        "sharedPaths": [{"path": rule.path, "readOnly": rule.read_only} for rule in allowed],
        "images": cast(shapes.ImageSettings, policy.images.to_json() if policy.images else {}),
        "runtime": cast(shapes.RuntimeSettings, policy.runtime.to_json() if policy.runtime else {}),
        "hostLibraries": policy.host_libraries or [],
        "wholeNodeGPUs": policy.whole_node_gpus or [],
        "volumeDir": policy.volume_dir or "",
        "scratchDir": policy.scratch_dir or "",
        "logLimit": policy.log_limit_mib << 20,
    }
    if script := script_of(pod):
        workload["script"] = {"text": script, "umask": _umask_of(pod)}
        # Only Slurm holds a script to its memory, and it knows nothing of Kubernetes.
        everyone[0]["memoryLimit"] = 0
        workload["serviceEnv"] = workload["serviceEnv"] if modules is None else {}
    return Translation(workload, refusals, [name for name, entries in rings.items() if not entries])


def request(pod: Json, workload: bytes) -> pb.SubmitRequest:
    """The pod's own part of it."""
    metadata, spec = pod["metadata"], pod["spec"]
    return pb.SubmitRequest(
        uid=metadata["uid"],
        namespace=metadata["namespace"],
        name=metadata["name"],
        cpus=sizes.cpus(spec),
        memory_mib=sizes.memory_mib(spec),
        workload=workload,
        script=bool(script_of(pod)),
        umask=_umask_of(pod),
    )


def _may_go_uncontained(pod: Json, policy: PodPolicy) -> bool:
    return bool({pod["metadata"]["namespace"], ANY_NAMESPACE} & {*policy.uncontained_namespaces})


def named_account(pod: Json | None) -> str:
    notes: dict[str, str] = pod["metadata"].get("annotations", {}) if pod else {}
    return notes.get(names.ACCOUNT_ANNOTATION) or ""


def script_of(pod: Json) -> str:
    notes: dict[str, str] = pod["metadata"].get("annotations", {})
    return notes.get(names.SCRIPT_ANNOTATION, "")


def _umask_of(pod: Json) -> int:
    text = pod["metadata"].get("annotations", {}).get(names.UMASK_ANNOTATION, "022")
    if not re.fullmatch("0?[0-7]{3}", text):
        raise Refusal("InvalidOption", f"{names.UMASK_ANNOTATION} must be octal, such as 022.")
    return int(text, 8)


def modules_of(pod: Json) -> list[str] | None:
    text: str | None = pod["metadata"].get("annotations", {}).get(names.MODULES_ANNOTATION)
    return None if text is None else text.replace(",", " ").split()


def host_names(pod: Json) -> list[str]:
    """The full name, if there is one, and the short."""
    metadata, spec = pod["metadata"], pod["spec"]
    short = spec.get("hostname") or metadata["name"][:63].rstrip("-.")
    if not spec.get("subdomain"):
        return [short]
    return [f"{short}.{spec['subdomain']}.{metadata['namespace']}.svc.{CLUSTER_DOMAIN}", short]
