"""What the workloads in a file would ask of sbatch, worked out with no cluster."""

import dataclasses

import pydantic

from sluice.core import names
from sluice.core.errors import SluiceError
from sluice.core.resources.kinds import Json
from sluice.core.resources.pods import PodPolicy
from slurm_bridge.slurm.sbatch import checks
from vkubelet.mapping import gangs, jobs, manifests, outlines, permissions
from vkubelet.translation import workloads
from vkubelet.translation.inputs import Refusal

_DEFAULT_SCHEDULER = "default-scheduler"
# What reading a field of the wrong type ends in.
_MISSHAPEN = (AttributeError, KeyError, TypeError, StopIteration, RuntimeError)


@dataclasses.dataclass
class Explanation:
    title: str
    # Each argument of sbatch, and where it comes from.
    arguments: dict[str, str] = dataclasses.field(default_factory=dict)
    warnings: list[str] = dataclasses.field(default_factory=list)
    refusal: str = ""


def policy_in(bodies: list[Json]) -> PodPolicy:
    holders = [body for body in bodies if body["kind"] in ("SlurmBridge", "SlurmControlPlane")]
    if not holders or not isinstance(spec := holders[0].get("spec"), dict):
        advice = "Save one with: kubectl get slurmbridge NAME -o yaml"
        raise SluiceError(f"There is no SlurmBridge or SlurmControlPlane. {advice}")
    try:
        return PodPolicy.model_validate(spec.get("pods", {}))
    except pydantic.ValidationError as error:
        raise SluiceError(f"spec.pods.{outlines.describe(error)}") from None


def explain(bodies: list[Json], namespace: str, policy: PodPolicy | None) -> list[Explanation]:
    """With no policy, everything that an admin could allow is allowed."""
    found = []
    for body in bodies:
        try:
            outlines.Object.model_validate(body)
            for workload in manifests.workloads(body, namespace):
                found.append(_explain(workload, bodies, policy))
        except pydantic.ValidationError as error:
            raise SluiceError(f"{body['kind']}: {outlines.describe(error)}") from None
        except _MISSHAPEN as error:
            advice = "Find it with: kubectl apply --dry-run=server"
            cause = f"A field is missing or has the wrong type ({error})"
            raise SluiceError(f"{body['kind']}: {cause}. {advice}") from None
    if not found:
        raise SluiceError("There is no pod or pod template. Give a Pod, a Job or their like.")
    return found


def _explain(
    workload: manifests.Workload, bodies: list[Json], policy: PodPolicy | None
) -> Explanation:
    outlines.Pod.model_validate(workload.pod)
    for owner in workload.owners:
        outlines.Owner.model_validate(owner)
    pod, result = workload.pod, Explanation(workload.title)
    spec, namespace = pod["spec"], pod["metadata"]["namespace"]
    if spec.get("runtimeClassName") != names.RUNTIME_CLASS:
        result.warnings.append("It reaches Slurm only once you add runtimeClassName: slurm.")
    if spec.get("schedulerName", _DEFAULT_SCHEDULER) != _DEFAULT_SCHEDULER:
        result.warnings.append(f"It waits for {spec['schedulerName']}. Remove schedulerName.")
    for body in bodies:
        name = body.get("metadata", {}).get("name", "")
        if body["kind"] == "PriorityClass" and name == spec.get("priorityClassName"):
            spec["priority"] = body["value"]
        elif body["kind"] == "PodGroup" and name == gangs.pod_group_of(pod):
            workload.owners.append(body)
    lenient = {"uncontainedNamespaces": ["*"], "sbatch": {"*": {"allow": ["*"]}}}
    applied = policy or PodPolicy.model_validate(lenient)
    result.warnings += permissions.mistakes(applied.sbatch_of(namespace))
    try:
        workloads.check(pod, applied)
        job = jobs.plan(pod, workload.owners, applied, jobs.Place())
    except Refusal as refusal:
        result.refusal = f"{refusal.reason}: {refusal}"
        return result
    options = dict(sorted(job.complete().items()))
    own = "the gang" if job.gang else "Sluice"
    for name, argument in zip(options, checks.arguments(options), strict=True):
        result.arguments[argument] = job.settings[name].source if name in job.settings else own
    result.warnings += job.warnings
    for item in () if policy else job.settings.values():
        if permissions.is_guarded(item.name):
            result.warnings.append(f"The admin must allow --{item.name}.")
    return result
