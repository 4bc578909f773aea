"""The work that a manifest would put in the queues."""

import dataclasses
from collections.abc import Sequence

from balancer.live import batch, pods
from balancer.live.observing import Observation
from balancer.model import Side, Snapshot, Where, Work
from balancer.simulating import requesting
from sluice.core import clock, names
from sluice.core.errors import SluiceError
from sluice.core.resources.kinds import Json
from sluice.core.resources.pods import PodPolicy
from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.server.nodes.demand import MAX_WAITING
from vkubelet.mapping import explanations, gangs, manifests


@dataclasses.dataclass(frozen=True)
class Candidate:
    title: str
    side: Side
    works: Sequence[Work] = ()
    """Its pods or jobs, which are alike."""
    refusal: str = ""
    """Why it has none."""


def read(
    data: bytes,
    namespace: str,
    pool: Observation | Snapshot,
    policy: PodPolicy | None = None,
) -> list[Candidate]:
    """A snapshot knows no labels, taints or features, so with one only sizes are matched.

    `policy` is that of the first Slurm cluster, which gets the pods that are meant for Slurm.
    """
    bodies = manifests.documents(data)
    # This also checks the types of the fields that the mapping reads.
    explained = explanations.explain(bodies, namespace, policy)
    workloads = (item for body in bodies for item in manifests.workloads(body, namespace))
    found: list[Candidate] = []
    for workload, explanation in zip(workloads, explained, strict=True):
        try:
            candidate = _candidate(workload, explanation, pool, f"#{len(found) + 1}")
        except (AttributeError, KeyError, TypeError, ValueError, ArithmeticError) as error:
            cause = f"A field is missing or has the wrong type ({str(error)[:200]})"
            advice = "Find it with: kubectl apply --dry-run=server"
            raise SluiceError(f"{workload.title}: {cause}. {advice}") from None
        found.append(candidate)
        if sum(len(item.works) for item in found) > MAX_WAITING:
            raise SluiceError(f"There are over {MAX_WAITING} pods. Try fewer at a time.")
    return found


def _candidate(
    workload: manifests.Workload,
    explanation: explanations.Explanation,
    pool: Observation | Snapshot,
    mark: str,
) -> Candidate:
    snapshot = pool if isinstance(pool, Snapshot) else pool.snapshot
    slurm = workload.pod["spec"].get("runtimeClassName") == names.RUNTIME_CLASS
    side, title = Side.SLURM if slurm else Side.KUBERNETES, workload.title
    if any(owner["kind"] == "DaemonSet" for owner in workload.owners):
        raise SluiceError(f"{title} has a pod for each Node, so it needs no placing. Leave it out.")
    if not any(group.side is side for group in snapshot.groups):
        return Candidate(title, side, refusal=f"None of the groups belongs to {side}.")
    if slurm and explanation.refusal:
        return Candidate(title, side, refusal=explanation.refusal)
    count = _count(workload)
    if slurm:
        gang = gangs.of(workload.pod, workload.owners)
        count = min(count, 1) if gang else count
        work = _job(requesting.job_of(explanation.arguments), pool)
    else:
        pod = _pod(workload, snapshot.now)
        if pod.hopeless:
            raise SluiceError(f"{title} waits for {pod.hopeless}, so no plan can place it.")
        work = _pod_work(pod, pool, workload.pod["spec"].get("nodeName"))
    copies = (
        dataclasses.replace(work, name=f"{title} {mark}.{number}", since=snapshot.now)
        for number in range(1, min(count, MAX_WAITING + 1) + 1)
    )
    return Candidate(title, side, list(copies))


def _count(workload: manifests.Workload) -> int:
    """How many of its pods are made at first."""
    owner: Json = workload.owners[0] if workload.owners else {"kind": "Pod", "spec": {}}
    spec = owner["spec"]
    wanted = [spec.get("replicas", 1)]
    if owner["kind"] == "Job":
        wanted = [spec.get("parallelism", 1), spec.get("completions", MAX_WAITING + 1)]
    if not all(type(number) is int and number >= 0 for number in wanted):
        raise ValueError("replicas, parallelism and completions must be whole numbers")
    return int(min(wanted))


def _pod(workload: manifests.Workload, now: float) -> pods.Pod:
    """With the defaults that the API server would give it."""
    spec = pods.defaulted(workload.pod["spec"])
    spec.pop("nodeName", None)
    specs = [spec, *(owner["spec"] for owner in workload.owners)]
    deadlines = [item["activeDeadlineSeconds"] for item in specs if "activeDeadlineSeconds" in item]
    if deadlines:
        spec["activeDeadlineSeconds"] = min(deadlines)
    metadata = workload.pod["metadata"] | {"name": "-", "creationTimestamp": clock.format_time(now)}
    pod = pods.imagined(metadata, spec)
    assert pod is not None
    return pod


def _pod_work(pod: pods.Pod, pool: Observation | Snapshot, node: str | None) -> Work:
    if isinstance(pool, Snapshot):
        where = _anywhere(pool, Side.KUBERNETES)
        work = Work("", Side.KUBERNETES, pod.size, where, apart=pod.apart, duration=pod.duration)
    else:
        work = pool.workers[0].work(pod)
    pinned = {group: hosts & {node} for group, hosts in work.where.items() if node in hosts}
    return dataclasses.replace(work, where=pinned) if node else work


def _job(job: pb.WaitingJob, pool: Observation | Snapshot) -> Work:
    if isinstance(pool, Snapshot):
        return next(batch.work(job, _anywhere(pool, Side.SLURM), ""))
    queue = pool.queues[0]
    if not job.partitions:
        job.partitions.extend(p.name for p in queue.load.cluster.partitions if p.is_default)
    alone = pb.Load(cluster=queue.load.cluster, waiting=[job])
    return batch.see(queue.live_groups, queue.partitions, alone, "").waiting[0]


def _anywhere(snapshot: Snapshot, side: Side) -> Where:
    return {group.name: frozenset(group.offers) for group in snapshot.groups if group.side is side}
