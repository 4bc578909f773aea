"""A Kubernetes cluster's groups, as its Nodes and pods show their load."""

import bisect
import collections
import functools
import json
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence

from balancer.live import nodes, pods
from balancer.live.budgets import Budget, Budgets
from balancer.live.nodes import Node
from balancer.live.pods import Pod
from balancer.live.sides import LiveGroup, SideState, Use
from balancer.model import Running, Side, Size, Where, Work
from sluice.core.resources import scheduling
from slurm_bridge.server.nodes.demand import MAX_WAITING


class Workers:
    def __init__(
        self,
        live_groups: Sequence[LiveGroup],
        actual: Mapping[str, Node],
        every_pod: Iterable[Pod],
        overheads: dict[str, Size],
        budgets: Iterable[Budget] | None = (),
    ) -> None:
        """`overheads` remembers, by group, how much of a Host is not for ordinary pods."""
        self._pods: dict[str, list[Pod]] = collections.defaultdict(list)
        for pod in every_pod:
            self._pods[pod.node].append(pod)
        self._budgets = Budgets(budgets)
        self._places: dict[Hashable, Where] = {}
        self._against: dict[str, tuple[str, ...]] = {}
        self._shunned: dict[str, bool] = {}
        self._admitted: dict[str, Where] = {}
        self.joined: dict[str, Node] = {}
        """By Host."""
        self.nodes = {
            live_group.name: self._nodes_of(live_group, actual, overheads)
            for live_group in live_groups
        }
        """By group, and then by Host: the Node that it has there, or would have."""

    def see(self, label: str = "") -> SideState:
        """`label` follows "pod" in each name, where there is more than one cluster."""
        seen = SideState(
            {g: {h: node.size for h, node in of.items()} for g, of in self.nodes.items()}
        )
        seen.uses = {host: self._use(node, label) for host, node in self.joined.items()}
        seen.disruptions = {label + name: count for name, count in self._budgets.allowed.items()}
        # A DaemonSet's pod is bound to its Node in all but name.
        stuck = [
            p for p in self._pods[""] if p.unschedulable_since and not (p.leaving or p.resident)
        ]
        seen.passed_over.update(pod.hopeless for pod in stuck if pod.hopeless)
        wanted = (pod for pod in stuck if not pod.hopeless)
        ranked = sorted(wanted, key=lambda pod: (-pod.priority, pod.unschedulable_since, pod.key))
        seen.waiting = [self.work(pod, label) for pod in ranked[:MAX_WAITING]]
        return seen

    def work(self, pod: Pod, label: str = "") -> Work:
        return Work(
            name=f"pod {label}{pod.key}",
            side=Side.KUBERNETES,
            size=pod.size,
            where=self._where(pod),
            apart=pod.apart,
            user=pod.key.namespace,
            since=pod.unschedulable_since or 0,
            duration=pod.duration,
        )

    def against(self, pod: Pod) -> tuple[str, ...]:
        """The terms by which pods that have a Node avoid this one."""
        if pod.likeness not in self._against:
            near, namespace = self._repellers, pod.key.namespace
            terms = (*near.get(namespace, ()), *near.get(None, ()))
            found = (term for term in terms if pods.is_avoided(term, namespace, pod.labels))
            self._against[pod.likeness] = tuple(found)
        return self._against[pod.likeness]

    def _nodes_of(
        self, live_group: LiveGroup, actual: Mapping[str, Node], overheads: dict[str, Size]
    ) -> dict[str, Node]:
        found = {}
        for host in live_group.hosts:
            machine = live_group.machines.get(host.key.name)
            node = actual.get(machine.node) if machine else None
            if node and node.joined:
                whole = nodes.whole(host)
                room = node.size.plus(_total(p for p in self._pods[node.name] if p.resident), -1)
                overheads[live_group.name] = whole.plus(room, -1)._replace(gpus=0)
                # A device plugin announces its GPUs some time after the Node is ready.
                room = room._replace(gpus=max(room.gpus, whole.gpus))
                # The manager, too, labels a Node some time after it is ready.
                node = node._replace(size=room, labels=node.labels | nodes.site_label(host))
                found[host.key.name] = self.joined[host.key.name] = node
        labels, taints = nodes.pattern(live_group, list(found.values()))
        for name, node in found.items():
            # Such a taint is an admin's, and would be lost with the Node.
            if any(taint not in taints for taint in node.taints):
                self.joined[name] = node._replace(closed=True)
        overhead = overheads.get(live_group.name, nodes.DEFAULT_OVERHEAD)
        for host in live_group.hosts:
            if host.key.name not in found:
                found[host.key.name] = nodes.imagined(host, labels, taints, overhead)
        return found

    def _use(self, node: Node, label: str) -> Use:
        own = [pod for pod in self._pods[node.name] if not pod.resident]
        staying = [pod for pod in own if not pod.leaving]
        covered = [(pod, self._budgets.of(pod) if pod.evictable else []) for pod in staying]
        cramped = self._lacking(sum(pod.storage for pod in staying))
        running = [self._running(pod, budgets, cramped, label) for pod, budgets in covered]
        # The API server refuses to evict a pod that has two budgets.
        anchored = any(not pod.evictable or len(budgets) > 1 for pod, budgets in covered)
        avoided = node.surplus is not None
        return Use(not node.closed, _total(staying), len(own), running, anchored, avoided=avoided)

    def _running(self, pod: Pod, budgets: list[str], cramped: set[str], label: str) -> Running:
        movable = pod.evictable and pod.predictable and len(budgets) < 2
        where = self._where(pod) if movable and not self._is_avoided_widely(pod) else None
        if where and pod.storage and cramped:
            where = {group: hosts - cramped for group, hosts in where.items()}
        return Running(
            f"pod {label}{pod.key}",
            pod.size,
            pod.key.namespace,
            pod.ends_at,
            where=where,
            endless=pod.evictable,
            budget=label + budgets[0] if budgets else "",
            apart=pod.apart,
        )

    def _lacking(self, storage: float) -> set[str]:
        """The Hosts that have less ephemeral storage left. A decision does not count it."""
        left = self._storage_left if storage else []
        return {host for _, host in left[: bisect.bisect(left, (storage, ""))]}

    def _is_avoided_widely(self, pod: Pod) -> bool:
        if pod.likeness not in self._shunned:
            found = (pods.is_avoided(t, pod.key.namespace, pod.labels) for t in self._wide_terms)
            self._shunned[pod.likeness] = any(found)
        return self._shunned[pod.likeness]

    def _where(self, pod: Pod) -> Where:
        against = self.against(pod)
        key = pod.needs, pod.ports, pod.avoids, against
        if key not in self._places:
            barred = self._barred(pod, against)
            found = {
                group: hosts - barred if barred else hosts
                for group, hosts in self._admitting(pod.needs).items()
            }
            self._places[key] = {group: hosts for group, hosts in found.items() if hosts}
        return self._places[key]

    def _admitting(self, needs: str) -> Where:
        """By labels and taints alone, of which far more pods ask the same."""
        if needs not in self._admitted:
            spec = json.loads(needs)
            self._admitted[needs] = {
                group: frozenset(
                    host
                    for host, node in of.items()
                    if scheduling.admits(spec, node.name, node.labels, node.taints)
                )
                for group, of in self.nodes.items()
            }
        return self._admitted[needs]

    def _barred(self, pod: Pod, against: Collection[str]) -> set[str]:
        """The Hosts that have a pod that it avoids, or one that avoids it by those terms."""
        barred = set()
        for other, hosts in self._neighbours if pod.ports or pod.avoids or against else ():
            avoided = any(pods.is_avoided(t, other.key.namespace, other.labels) for t in pod.avoids)
            if avoided or other.ports & pod.ports or any(t in against for t in other.avoids):
                barred |= hosts
        return barred

    @functools.cached_property
    def _storage_left(self) -> list[tuple[float, str]]:
        return sorted(
            (node.storage - sum(pod.storage for pod in self._pods[node.name]), host)
            for host, node in self.joined.items()
        )

    @functools.cached_property
    def _wide_terms(self) -> set[str]:
        placed = (pod for node, own in self._pods.items() if node for pod in own)
        return {term for pod in placed for term in pod.avoids_widely}

    @functools.cached_property
    def _repellers(self) -> dict[str | None, set[str]]:
        """What the pods that have a Node avoid, by the namespace that it is in. None is any."""
        terms = {t for node, own in self._pods.items() if node for pod in own for t in pod.avoids}
        found = collections.defaultdict(set)
        for term in terms:
            for namespace in json.loads(term)["namespaces"] or [None]:
                found[namespace].add(term)
        return found

    @functools.cached_property
    def _neighbours(self) -> list[tuple[Pod, set[str]]]:
        """One of each set of like pods, and the Hosts that have any."""
        found: dict[Hashable, tuple[Pod, set[str]]] = {}
        for of in self.nodes.values():
            for host, node in of.items():
                for pod in self._pods.get(node.name, ()):
                    key = pod.likeness, pod.ports, pod.avoids
                    found.setdefault(key, (pod, set()))[1].add(host)
        return list(found.values())


def _total(some: Iterable[Pod]) -> Size:
    return functools.reduce(Size.plus, (pod.size for pod in some), Size())
