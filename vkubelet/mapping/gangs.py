"""Works out which gang a pod belongs to, and what a gang's pods ask of sbatch together."""

import dataclasses
import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sluice.core import names
from sluice.core.resources.kinds import Json
from slurm_bridge.protocol import wellknown
from slurm_bridge.slurm.sbatch import checks, values
from vkubelet.translation.inputs import Refusal

_JOB_UID = "batch.kubernetes.io/controller-uid"
_INDEX = "batch.kubernetes.io/job-completion-index"
_SET = "jobset.sigs.k8s.io/"
_SET_LABELS = (f"{_SET}jobset-name", f"{_SET}jobset-uid", f"{_SET}restart-attempt")
_GROUP = "leaderworkerset.sigs.k8s.io/"
_GROUP_LABELS = (f"{_GROUP}group-key", f"{_GROUP}template-revision-hash")
# A plain count compares as a size does.
_SIZES = ("cpus-per-task", "mem", "tmp")


@dataclasses.dataclass(frozen=True)
class Gang:
    kind: str
    name: str
    size: int
    # What all its pods have, and no others. A PodGroup's pods name it instead.
    labels: tuple[tuple[str, str], ...] = ()
    # No pod succeeds unless all do, so that a retry is of the whole gang.
    indivisible: bool = False

    @property
    def title(self) -> str:
        return f"{self.kind} {self.name}"

    @property
    def may_grow(self) -> bool:
        return self.kind == "PodGroup"

    def includes(self, pod: Json) -> bool:
        if pod["spec"].get("runtimeClassName") != names.RUNTIME_CLASS:
            return False
        if self.may_grow:
            return pod_group_of(pod) == self.name
        return set(self.labels) <= _labels(pod).items()


class MemberOptions(NamedTuple):
    firm: Mapping[str, str]
    # A partition that kube-scheduler happened to pick, and a time limit that a deadline implies.
    loose: Mapping[str, str] = {}


def pod_group_of(pod: Json) -> str:
    native = pod["spec"].get("schedulingGroup", {}).get("podGroupName")
    return str(native or _labels(pod).get(names.POD_GROUP_LABEL, ""))


def leader_worker_set_of(pod: Json) -> str:
    return _labels(pod).get(f"{_GROUP}name", "")


def of(pod: Json, owners: Sequence[Json]) -> Gang | None:
    """`owners` are the pod's workloads, the nearest first, and then its PodGroup."""
    marked = _annotation(names.GANG_ANNOTATION, pod, owners, ("true", "false"))
    if marked == "false":
        return None
    by_kind = {owner["kind"]: owner for owner in owners}
    gang = _of_pod_group(by_kind["PodGroup"]) if "PodGroup" in by_kind else None
    whole = _of_job_set(pod, by_kind["JobSet"]) if "JobSet" in by_kind else None
    if "LeaderWorkerSet" in by_kind:
        return _limited(_of_leader(pod, by_kind["LeaderWorkerSet"]) or gang)
    if not whole and marked and ("Job" in by_kind or not gang):
        whole = of_job(pod, by_kind.get("Job"))
    return _limited(whole or gang)


def _limited(gang: Gang | None) -> Gang | None:
    if gang and gang.size > wellknown.MAX_GROUP_PODS:
        limit = f"a gang may have {wellknown.MAX_GROUP_PODS}"
        raise _invalid(f"{gang.title} has {gang.size} pods, and {limit}. Use fewer, larger pods.")
    return gang


def mpi_of(pod: Json, owners: Sequence[Json]) -> str:
    return _annotation(names.MPI_ANNOTATION, pod, owners, wellknown.MPI_TYPES)


def place_of(pod: Json, owners: Sequence[Json], gang: Gang) -> tuple[object, ...]:
    """Ranks go in this order. Two pods with one place are a pod and its replacement."""
    labels, metadata = _labels(pod), pod["metadata"]
    if gang.may_grow:
        # A Job's pods have their index in their names, and 10 comes after 9.
        return (re.sub(r"\d+", lambda digits: digits[0].zfill(12), metadata["name"]),)
    if gang.kind == "LeaderWorkerSet":
        return (labels.get(f"{_GROUP}worker-index", "").zfill(12),)
    index = metadata.get("annotations", {}).get(_INDEX, "")
    within = (index.zfill(12), "" if index else metadata["name"])
    if gang.kind == "Job":
        return within
    job_set = next(owner for owner in owners if owner["kind"] == "JobSet")
    parts = [part["name"] for part in job_set["spec"]["replicatedJobs"]]
    own = labels.get(f"{_SET}replicatedjob-name", "")
    return ([*parts, own].index(own), labels.get(f"{_SET}job-index", "").zfill(12), *within)


def merge(all_asked: Sequence[MemberOptions]) -> checks.Options:
    """Slurm gives each node of a job the same, so that is the most that any pod asks for."""
    merged: checks.Options = {}
    for name, value in (item for asked in all_asked for item in asked.firm.items()):
        other = merged.setdefault(name, value)
        if name in _SIZES:
            # Zero means all that the node has.
            merged[name] = max(other, value, key=lambda size: values.mebibytes(size) or math.inf)
        elif other != value:
            raise _invalid(
                f"The gang's pods are one job, but one needs --{name}={other} and another "
                f"--{name}={value}. Give them all the same."
            )
    if all(deadlines := [int(asked.loose.get("time", 0)) for asked in all_asked]):
        merged.setdefault("time", str(max(deadlines)))
    choosiest = max(all_asked, key=lambda asked: ("gres" in asked.firm, "constraint" in asked.firm))
    if partition := choosiest.loose.get("partition"):
        merged.setdefault("partition", partition)
    return merged


def of_job(pod: Json, job: Json | None) -> Gang:
    if job is None or job["spec"].get("completionMode") != "Indexed":
        advice = "Use a Job with completionMode: Indexed, a JobSet or a PodGroup."
        raise _invalid(f"The pod has {names.GANG_ANNOTATION}, but nothing gives its rank. {advice}")
    spec, size = job["spec"], _at_once(job["spec"])
    if size is None:
        raise _invalid("A gang's pods all run at once. Set the Job's parallelism to completions.")
    labels = _pick(pod, _JOB_UID)
    # With a success policy, some pods are meant to outlast others.
    return Gang("Job", _name(job), size, labels, indivisible="successPolicy" not in spec)


def _of_job_set(pod: Json, job_set: Json) -> Gang | None:
    """None where its pods do not all run at once, as they would wait for each other for ever."""
    spec, size = job_set["spec"], 0
    policy = spec.get("successPolicy", {})
    whole = not policy.get("targetReplicatedJobs") and policy.get("operator", "All") == "All"
    if spec.get("startupPolicy", {}).get("startupPolicyOrder") == "InOrder":
        return None
    parts = spec.get("replicatedJobs", [])
    templates = [part["template"]["spec"]["template"] for part in parts]
    for part, template in zip(parts, templates, strict=True):
        job = part["template"]["spec"]
        if not _takes_part(template, templates, part["template"]):
            if part["name"] == _labels(pod).get(f"{_SET}replicatedjob-name"):
                return None
            continue
        if part.get("dependsOn") or (each := _at_once(job)) is None:
            return None
        size += part.get("replicas", 1) * each
        whole = whole and "successPolicy" not in job
    if not size:
        return None
    return Gang("JobSet", _name(job_set), size, _pick(pod, *_SET_LABELS), indivisible=whole)


def _of_leader(pod: Json, owner: Json) -> Gang | None:
    """A LeaderWorkerSet's group: one leader and its workers."""
    group, labels = owner["spec"]["leaderWorkerTemplate"], _labels(pod)
    templates = [group.get("leaderTemplate") or group["workerTemplate"], group["workerTemplate"]]
    leader, workers = (_takes_part(template, templates) for template in templates)
    # Such workers are made only once their leader is ready.
    leader = leader and owner["spec"].get("startupPolicy") != "LeaderReady"
    # The pod's, as the set may have been changed since its group was made.
    stated = _annotations(pod).get(f"{_GROUP}size", "")
    size = leader + workers * (
        (int(stated[:9]) if stated.isdecimal() else group.get("size", 1)) - 1
    )
    if size < 2 or not (leader if labels.get(f"{_GROUP}worker-index") == "0" else workers):
        return None
    name = f"{_name(owner)}-{labels.get(f'{_GROUP}group-index', '')}"
    return Gang("LeaderWorkerSet", name, size, _pick(pod, *_GROUP_LABELS))


def _takes_part(template: Json, everyones: Sequence[Json], *holders: Json) -> bool:
    """If none of the templates names Slurm, their pods have come by their namespace's label."""
    marks = (_annotations(item).get(names.GANG_ANNOTATION, "") for item in (template, *holders))
    if next(filter(None, marks), "").strip().lower() == "false":
        return False
    own = template["spec"].get("runtimeClassName")
    if own or any(x["spec"].get("runtimeClassName") == names.RUNTIME_CLASS for x in everyones):
        return bool(own == names.RUNTIME_CLASS)
    return bool(template.get("metadata", {}).get("labels", {}).get(names.OPT_IN_LABEL) != "false")


def _of_pod_group(group: Json) -> Gang | None:
    spec = group.get("spec", {})
    size = spec.get("minMember") or spec.get("schedulingPolicy", {}).get("gang", {}).get("minCount")
    return Gang("PodGroup", _name(group), int(size)) if size and size > 1 else None


def _at_once(job: Json) -> int | None:
    """How many pods a Job has, if they all run at once."""
    parallelism: int = job.get("parallelism", 1)
    completions: int = job.get("completions", parallelism)
    return completions if completions <= parallelism else None


def _annotation(key: str, pod: Json, owners: Sequence[Json], choices: Sequence[str]) -> str:
    found = (_annotations(body).get(key) for body in (pod, *owners))
    text: str = next((text for text in found if text is not None), "").strip().lower()
    if text and text not in choices:
        raise _invalid(f"Annotation {key} cannot be {text[:64]!r}. Give {' or '.join(choices)}.")
    return text


def _annotations(body: Json) -> dict[str, str]:
    return dict(body.get("metadata", {}).get("annotations", {}))


def _labels(pod: Json) -> dict[str, str]:
    return dict(pod["metadata"].get("labels", {}))


def _pick(pod: Json, *keys: str) -> tuple[tuple[str, str], ...]:
    return tuple((key, value) for key, value in sorted(_labels(pod).items()) if key in keys)


def _name(body: Json) -> str:
    return str(body["metadata"].get("name", ""))


def _invalid(message: str) -> Refusal:
    return Refusal("InvalidGang", message)
