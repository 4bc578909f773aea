"""Which of Kueue's Workloads more workers would let it admit, as waiting work."""

import collections
import dataclasses
import itertools
import json
import math
from collections.abc import Hashable, Iterator, Mapping

from balancer.live import kueue
from balancer.live.kueue import Cause, ClusterQueue, PodSet, Queues, Workload
from balancer.live.sides import SideState
from balancer.live.workers import Workers
from balancer.model import Size, Where, Work
from sluice.core import names
from sluice.core.resources.kinds import Key
from slurm_bridge.server.nodes.demand import MAX_WAITING

# By flavor and resource.
Quota = dict[tuple[str, str], float]

_MOST_CHOICES = 64
# Sums of millicores are not exact as floats.
_SLACK = 1e-6


class _Held(Exception):
    """No Host would cure what its argument names."""


def see(queues: Queues, workers: Workers, label: str = "") -> SideState:
    seen, lines = SideState(), dict[Key, _Line]()
    places = _Places(queues, workers, label)
    ranked = sorted(queues.workloads.values(), key=lambda w: (-w.priority, w.since, w.key))
    for workload in ranked[:MAX_WAITING]:
        key = queues.local_queues.get(workload.queue)
        if key is None or key not in queues.cluster_queues:
            seen.passed_over[Cause.QUEUE] += 1
            continue
        if key not in lines:
            lines[key] = _Line(queues.cluster_queues[key], places)
        try:
            seen.waiting += lines[key].demand(workload)
        except _Held as held:
            seen.passed_over[held.args[0]] += 1
    return seen


class _Line:
    """One ClusterQueue, as its Workloads are taken in order."""

    def __init__(self, queue: ClusterQueue, places: "_Places") -> None:
        self._queue, self._places, self._unused = queue, places, queue.unused
        self._begun = self._blocked = False

    def demand(self, workload: Workload) -> list[Work]:
        if workload.cause is Cause.CHECK:  # It has its quota, and has left the line.
            raise _Held(workload.cause)
        # Kueue may not look at those behind a Workload that lacks room.
        follows = workload.cause is Cause.TURN and self._begun
        blocked, self._blocked = self._blocked, self._queue.strict
        if workload.cause is not Cause.ROOM and not follows:
            raise _Held(workload.cause)
        if blocked:
            raise _Held(Cause.TURN)
        unused = dict(self._unused)
        try:
            works = [self._work(workload, pod_set, unused) for pod_set in workload.pod_sets]
        except kueue.MALFORMED:
            raise _Held(Cause.TEMPLATE) from None
        self._unused, self._begun, self._blocked = unused, True, False
        return works

    def _work(self, workload: Workload, pod_set: PodSet, unused: Quota) -> Work:
        """It takes its quota out of `unused`, as Kueue judges each Workload by itself."""
        if pod_set.pod.hopeless:
            raise _Held(pod_set.pod.hopeless)
        suited = []
        for taken in itertools.islice(self._choices(pod_set), _MOST_CHOICES):
            work = self._places.work(workload, pod_set, frozenset(name for name, _ in taken))
            suited += [(work, taken)] if work.where else []
        if not suited:
            raise _Held(Cause.FLAVOR)
        covered = [
            (work, taken)
            for work, taken in suited
            if all(amount <= unused.get(key, 0) + _SLACK for key, amount in taken.items())
        ]
        # Kueue has found quota for the first, if need be in its cohort. For more, that is unknown.
        if not covered and self._begun:
            raise _Held(Cause.QUOTA)
        work, taken = (covered or suited)[0]
        unused.update({key: unused.get(key, 0) - amount for key, amount in taken.items()})
        return work

    def _choices(self, pod_set: PodSet) -> Iterator[Quota]:
        """What it would take, with each way to choose its flavors."""
        asked = [
            (resources, flavors)
            for covered, flavors in self._queue.choices
            if (resources := covered & pod_set.amounts.keys())
        ]
        for chosen in itertools.product(*(flavors for _, flavors in asked)):
            yield {
                (flavor, resource): pod_set.amounts[resource]
                for flavor, (resources, _) in zip(chosen, asked, strict=True)
                for resource in resources
            }


class _Places:
    """The Hosts that would suit a pod set, with given flavors."""

    def __init__(self, queues: Queues, workers: Workers, label: str) -> None:
        self._queues, self._workers, self._label = queues, workers, label
        self._known: dict[Hashable, Work] = {}

    def work(self, workload: Workload, pod_set: PodSet, flavors: frozenset[str]) -> Work:
        pod = pod_set.pod
        like = pod.key.namespace, pod.needs, pod.ports, pod.avoids, pod.size, pod.duration
        shape = pod_set.pods, pod_set.level, pod_set.together
        key = like, shape, pod.apart, self._workers.against(pod), flavors
        if key not in self._known:
            self._known[key] = self._work(pod_set, flavors)
        part = f" ({pod_set.name})" if len(workload.pod_sets) > 1 else ""
        name = f"workload {self._label}{workload.key}{part}"
        return dataclasses.replace(self._known[key], name=name, since=workload.since)

    def _work(self, pod_set: PodSet, names_of_flavors: frozenset[str]) -> Work:
        found = (self._queues.flavors.get(Key("", name)) for name in sorted(names_of_flavors))
        flavors = list(filter(None, found))
        needs = json.loads(pod_set.pod.needs)
        borne = (toleration for flavor in flavors for toleration in flavor.tolerations)
        needs["tolerations"] = [*needs.get("tolerations", []), *borne]
        work = self._workers.work(dataclasses.replace(pod_set.pod, needs=json.dumps(needs)))
        size = Size().plus(work.size, pod_set.together)
        tasks = math.ceil(pod_set.pods / pod_set.together)
        per_host = 1 if work.apart else tasks
        one_site = pod_set.level == names.SITE_LABEL
        work = dataclasses.replace(
            work, size=size, tasks=tasks, per_host=per_host, one_site=one_site
        )
        labels = {pair for flavor in flavors for pair in flavor.labels.items()}
        topologies = (self._queues.topologies.get(Key("", f.topology), ()) for f in flavors)
        levels = set().union(*topologies)
        where = self._where(work, labels, levels, "" if one_site else pod_set.level)
        return dataclasses.replace(work, where=where)

    def _where(
        self, work: Work, labels: set[tuple[str, str]], levels: set[str], level: str
    ) -> Where:
        """Of the sets of Hosts that share a value of `level`, one that could hold all the tasks."""
        domains: dict[str, dict[str, set[str]]] = collections.defaultdict(dict)
        for group, hosts in work.where.items():
            for host in hosts:
                own = self._workers.nodes[group][host].labels
                if labels <= own.items() and levels <= own.keys():
                    domains[own.get(level, "")].setdefault(group, set()).add(host)

        def prospect(value: str) -> tuple[bool, int, str]:
            rooms = {
                host: self._workers.nodes[group][host].size.holds(work.size, work.per_host)
                for group, hosts in domains[value].items()
                for host in hosts
            }
            joined = sum(rooms[host] for host in rooms.keys() & self._workers.joined.keys())
            return sum(rooms.values()) >= work.tasks, joined, value

        best: Mapping[str, set[str]] = domains[max(domains, key=prospect)] if domains else {}
        return {group: frozenset(hosts) for group, hosts in best.items()}
