"""Keeps apart the pods that need the same port of a compute node.

To the scheduler a partition is one Node, with room for one pod of each hostPort. So Sluice binds
the others itself, and has Slurm leave out the nodes that have the port already.
"""

import collections
import contextlib
from collections.abc import Iterator

from sluice.core.control.reconciling import Waiting
from sluice.core.control.runtime import Runtime
from sluice.core.resources import bodies, kinds
from sluice.core.resources.kinds import Json, Key
from slurm_bridge.protocol import bridge_pb2 as pb
from vkubelet.bridges.links import Link
from vkubelet.bridges.placements import Placements
from vkubelet.mapping import partitions
from vkubelet.mapping.jobs import Job
from vkubelet.nodes import virtual
from vkubelet.pods import statuses, strays
from vkubelet.translation import networks

_RETRY_SECONDS = 1.0
_NOT_SERVING = {"FUTURE", "DOWN", "DRAIN"}
_NO_FREE_PORTS = "didn't have free ports"


class Ports:
    def __init__(self, runtime: Runtime, placements: Placements) -> None:
        self._api, self._placements = runtime.api, placements
        self._declarers: dict[tuple[str, int], set[Key]] = collections.defaultdict(set)
        self._submitting: set[Key] = set()
        queue = runtime.queue("HostPort", self._bind, concurrency=8)
        runtime.watch(kinds.POD, queue, lambda pod: [Key.of(pod)] if _lacks_only_ports(pod) else [])
        placements.pods.subscribe(self._pod_changed)

    @contextlib.contextmanager
    def claim(self, pod: Json, link: Link, job: Job, *, own: bool) -> Iterator[list[str] | None]:
        """Around a submission, the nodes to leave out, or None if any will do. Raises Waiting.

        `own` says that the pod is to have its own address. A site may turn out not to allow that.
        """
        ports = networks.declared_ports(pod)
        if not ports or job.gang or (own and not link.lacks_namespaces):
            yield None
            return
        taken = set()
        for key in set().union(*(self._declarers.get(port, ()) for port in ports)) - {Key.of(pod)}:
            rival = self._placements.pods.get(key) or pod
            record = link.pods.get(rival["metadata"]["uid"])
            status = rival["status"]
            has_its_own = status.get("podIP", "") not in ("", status.get("hostIP"))
            if record and record.job.node and not record.job.ended:
                taken |= set() if has_its_own and record.report else {record.job.node}
            elif key in self._submitting or (_is_queued(record) and (own or not has_its_own)):
                message = f"Pod {key} needs one of its ports too, and must get its node first."
                raise Waiting("WaitingForPorts", message, retry=_RETRY_SECONDS)
        partition = job.options.get("partition", "")
        serving = (node for node in link.cluster.nodes if _NOT_SERVING.isdisjoint(node.states))
        nodes = {node.name for node in serving if set(partition.split(",")) & set(node.partitions)}
        # In Slurm's queue, the job would go on leaving out nodes whose pods have ended.
        if taken and not nodes - taken:
            message = f"Each node of partition {partition} has a pod with one of this pod's ports."
            raise Waiting("WaitingForPorts", message, retry=_RETRY_SECONDS)
        self._submitting.add(Key.of(pod))
        try:
            yield sorted(taken)
        finally:
            self._submitting.discard(Key.of(pod))

    def _pod_changed(self, old: Json | None, new: Json | None) -> None:
        if old and not statuses.goes_on(old, new):
            for port in self._declarers.keys() & networks.declared_ports(old):
                self._declarers[port].discard(Key.of(old))
                if not self._declarers[port]:
                    del self._declarers[port]
        if new and strays.opted_in(new) and statuses.goes_on(new, new):
            for port in networks.declared_ports(new):
                self._declarers[port].add(Key.of(new))

    async def _bind(self, key: Key) -> None:
        pod = self._placements.pods.get(key)
        if pod is None or not _lacks_only_ports(pod):
            return
        nodes, shard = partitions.among(self._placements.nodes.all()), self._placements.shard
        ours = (node for node in nodes if shard.has(virtual.bridge_of(node)))
        if node := partitions.choose(pod["spec"], ours):
            await strays.bind(self._api, pod, node)


def _is_queued(record: pb.Pod | None) -> bool:
    return bool(record and record.HasField("job") and not record.job.ended and not record.job.gang)


def _lacks_only_ports(pod: Json) -> bool:
    """The scheduler has not got as far as rules about other pods, so a pod with those waits."""
    spec = pod["spec"]
    if spec.get("nodeName") or not strays.opted_in(pod):
        return False
    rules = (spec.get("affinity", {}).get(name, {}) for name in ("podAffinity", "podAntiAffinity"))
    related = any("requiredDuringSchedulingIgnoredDuringExecution" in rule for rule in rules)
    return not related and _NO_FREE_PORTS in bodies.condition(pod, "PodScheduled").get(
        "message", ""
    )
