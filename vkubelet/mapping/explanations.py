"""What the workloads in a file would ask of sbatch, or why they would be refused.

Each check is the one that the virtual kubelet, the bridge or the runner makes, in their order.
"""

import collections
import dataclasses
from collections.abc import Coroutine, Sequence
from typing import TypeVar, cast

import pydantic

from sluice.core import names
from sluice.core.errors import SluiceError
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Json
from sluice.core.resources.pods import PodPolicy
from slurm_bridge.runner import shapes
from slurm_bridge.runner.errors import Blocked
from slurm_bridge.runner.users import identities
from slurm_bridge.slurm import accounts, errors
from slurm_bridge.slurm.sbatch import checks
from vkubelet.admission import people
from vkubelet.mapping import gangs, jobs, manifests, outlines, partitions, permissions, quotas
from vkubelet.mapping.surroundings import PodInputs, Surroundings
from vkubelet.translation import workloads
from vkubelet.translation.inputs import Refusal

T = TypeVar("T")

_DEFAULT_SCHEDULER = "default-scheduler"
# What reading a field of the wrong type ends in.
_MISSHAPEN = (AttributeError, LookupError, TypeError, ValueError, ArithmeticError, RuntimeError)
_LENIENT = {"uncontainedNamespaces": ["*"], "sbatch": {"*": {"allow": ["*"]}}}
_STAYS = "It stays off Slurm, although its namespace has opted in."
_NOT_SENT = (
    "It reaches Slurm only once you add runtimeClassName: slurm, or its namespace has the label "
    f"{names.OPT_IN_LABEL}=true."
)
_NO_PLACE = "No partition takes it at present. Check its selector and GPUs, and the Nodes' taints."

# What the pods of each gang ask for, by its namespace and title.
_Gangs = dict[tuple[str, str], list[gangs.MemberOptions]]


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


def explain(
    bodies: list[Json], namespace: str, policy: PodPolicy | None, context: Sequence[Json] = ()
) -> list[Explanation]:
    """With no policy, everything that an admin could allow is allowed.

    `context` has further objects that the cluster is known to have.
    """
    return _at_once(explain_in(bodies, Surroundings([*bodies, *context], namespace, policy)))


def _at_once(work: Coroutine[None, None, T]) -> T:
    """Files never make it wait, so it needs no event loop, and the caller may be in one."""
    try:
        work.send(None)
    except StopIteration as end:
        return cast(T, end.value)
    raise AssertionError("Nothing was to be waited for.")


async def explain_in(bodies: list[Json], around: Surroundings) -> list[Explanation]:
    found = []
    met: _Gangs = collections.defaultdict(list)
    for body in bodies:
        try:
            outlines.Object.model_validate(body)
            for workload in manifests.workloads(body, around.namespace):
                found.append(result := Explanation(workload.title))
                _complete(workload, bodies)
                try:
                    await _explain(workload, around, met, result)
                except (Refusal, Blocked) as refusal:
                    result.refusal = f"{refusal.reason}: {refusal}"
        except pydantic.ValidationError as error:
            raise SluiceError(f"{body['kind']}: {outlines.describe(error)}") from None
        except _MISSHAPEN as error:
            advice = "Find it with: kubectl apply --dry-run=server"
            cause = f"A field is missing or has the wrong type ({error})"
            raise SluiceError(f"{body['kind']}: {cause}. {advice}") from None
    if not found:
        raise SluiceError("There is no pod or pod template. Give a Pod, a Job or their like.")
    return found


def _complete(workload: manifests.Workload, bodies: list[Json]) -> None:
    outlines.Pod.model_validate(workload.pod)
    for owner in workload.owners:
        outlines.Owner.model_validate(owner)
    for body in bodies:
        name = body.get("metadata", {}).get("name", "")
        if body["kind"] == "PriorityClass" and name == workload.pod["spec"].get(
            "priorityClassName"
        ):
            workload.pod["spec"]["priority"] = body["value"]
        elif body["kind"] == "PodGroup" and name == gangs.pod_group_of(workload.pod):
            workload.owners.append(body)


async def _explain(
    workload: manifests.Workload, around: Surroundings, met: _Gangs, result: Explanation
) -> None:
    pod, warnings = await around.admit(workload, result.warnings), result.warnings
    spec, namespace = pod["spec"], pod["metadata"]["namespace"]
    if spec.get("runtimeClassName") != names.RUNTIME_CLASS:
        if await around.has_opted_in(namespace):
            notes = pod["metadata"].get("annotations", {})
            warnings.append(notes.get(names.STAYS_ANNOTATION, _STAYS))
            return
        warnings.append(_NOT_SENT)
    elif any(owner["kind"] == "DaemonSet" for owner in workload.owners):
        raise Refusal(*partitions.NOT_FOR_SLURM)
    if spec.get("schedulerName", _DEFAULT_SCHEDULER) != _DEFAULT_SCHEDULER:
        warnings.append(f"It waits for {spec['schedulerName']}. Remove schedulerName.")
    nodes = partitions.among(await around.items(kinds.NODE))
    node = partitions.choose(spec, nodes)
    if node is None and (nodes or around.sees_all(kinds.NODE)):
        partitions.require_existing(spec, nodes)
        warnings.append(_NO_PLACE)
    policy = await around.policy(node or next(iter(nodes), None))
    applied = policy or PodPolicy.model_validate(_LENIENT)
    warnings += permissions.mistakes(applied.sbatch_of(namespace))
    _check_account(pod, policy, warnings)
    workloads.check(pod, applied)
    job = jobs.plan(pod, workload.owners, applied, _place(node))
    warnings += job.warnings
    await _check_translation(pod, policy, around, warnings)
    await quotas.require_counted(around.items, namespace, job.uncounted)
    if node:
        partitions.require_named(job.options.get("partition", ""), node, nodes)
    if job.gang:
        (members := met[namespace, job.gang.title]).append(job.as_member(spec))
        gangs.merge(members)
    own = "the gang" if job.gang else "Sluice"
    for key, value in sorted(job.complete().items(), key=lambda x: checks.component_of(x[0])):
        component, argument = checks.component_of(key)[0], checks.argument(key, value)
        shown = f"{component}:{argument}" if component else argument
        result.arguments[shown] = job.settings[key].source if key in job.settings else own
    for item in () if policy else job.settings.values():
        if permissions.is_guarded(item.name, item.value):
            warnings.append(f"The admin must allow --{checks.component_of(item.name)[1]}.")


def _place(node: Json | None) -> jobs.Place:
    if node is None:
        return jobs.Place()
    metadata, prefix = node["metadata"], names.GPU_TYPE_LABEL_PREFIX
    types = [key.removeprefix(prefix) for key in metadata["labels"] if key.startswith(prefix)]
    return jobs.Place(node, metadata["annotations"][names.SLURM_NAME_ANNOTATION], types)


def _check_account(pod: Json, policy: PodPolicy | None, warnings: list[str]) -> None:
    account = workloads.named_account(pod)
    if policy:
        account = people.offered(policy, pod["metadata"]["namespace"], account)
    elif account:
        warnings.append(f"The admin must offer the account {account} in spec.pods.people.")
    try:
        accounts.require_unprivileged(account)
    except errors.Refusal as error:
        raise Refusal("SubmitRefused", str(error)) from None


async def _check_translation(
    pod: Json, policy: PodPolicy | None, around: Surroundings, warnings: list[str]
) -> None:
    inputs = PodInputs(around, pod["metadata"]["namespace"])
    translation = await workloads.translate(
        pod, policy or PodPolicy.model_validate(_LENIENT), inputs
    )
    for refusal in translation.refusals:
        if policy or refusal.reason != "PathNotAllowed":
            raise refusal
    translation.encode()
    if translation.refusals:
        warnings.append("The admin must allow its volumes in spec.pods.sharedPaths.")
    refused = set(map(str, translation.refusals))
    waits = [x["error"] for x in translation.workload["volumes"].values() if "error" in x]
    for container in translation.workload["containers"]:
        _check_user(container)
        if error := container["error"]:
            if not any(f'"{name}"' in error[1] for name in inputs.lacking):
                raise Blocked(*error)
            waits.append(error[1])
    unseen = [name for name, kind in inputs.lacking.items() if not around.sees_all(kind)]
    for text in dict.fromkeys(waits):
        # Claims are often made or bound only along with the pod.
        if not (text in refused or text.startswith("PVC") or any(f'"{x}"' in text for x in unseen)):
            warnings.append(f"It waits until this is mended: {text}.")


def _check_user(container: shapes.Container) -> None:
    """With no runAsUser, the image decides."""
    security = container.get("security")
    if security and security["nonRoot"] and security["user"] is not None:
        identities.require_non_root(identities.user_of(security, ""))
