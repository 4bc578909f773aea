"""A Kubernetes cluster's groups, as its Nodes and pods show their load."""

import collections
import functools
import json
from collections.abc import Hashable, Iterable, Mapping, Sequence

from balancer.live import nodes, pods
from balancer.live.nodes import Node
from balancer.live.pods import Pod
from balancer.live.sides import LiveGroup, SideState, Use
from balancer.model import Running, Side, Size, Where, Work
from sluice.core.resources import scheduling
from sluice.core.resources.kinds import Json
from slurm_bridge.server.nodes.demand import MAX_WAITING


class Workers:
    def __init__(
        self,
        live_groups: Sequence[LiveGroup],
        actual: Mapping[str, Node],
        every_pod: Iterable[Pod],
        overheads: dict[str, Size],
    ) -> None:
        """`overheads` remembers, by group, how much of a Host is not for ordinary pods."""
        self._pods: dict[str, list[Pod]] = collections.defaultdict(list)
        for pod in every_pod:
            self._pods[pod.node].append(pod)
        self._places: dict[str, Where] = {}
        self._admitted: dict[str, Where] = {}
        self._joined: dict[str, Node] = {}
        self._nodes = {
            live_group.name: self._nodes_of(live_group, actual, overheads)
            for live_group in live_groups
        }

    def see(self, label: str = "") -> SideState:
        """`label` follows "pod" in each name, where there is more than one cluster."""
        seen = SideState(
            {g: {h: node.size for h, node in of.items()} for g, of in self._nodes.items()}
        )
        seen.uses = {host: self._use(node, label) for host, node in self._joined.items()}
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
                found[host.key.name] = self._joined[host.key.name] = node
        labels, taints = nodes.pattern(live_group, list(found.values()))
        for name, node in found.items():
            # Such a taint is an admin's, and would be lost with the Node.
            if any(taint not in taints for taint in node.taints):
                self._joined[name] = node._replace(closed=True)
        overhead = overheads.get(live_group.name, nodes.DEFAULT_OVERHEAD)
        for host in live_group.hosts:
            if host.key.name not in found:
                found[host.key.name] = nodes.imagined(host, labels, taints, overhead)
        return found

    def _use(self, node: Node, label: str) -> Use:
        own = [pod for pod in self._pods[node.name] if not pod.resident]
        staying = [pod for pod in own if not pod.leaving]
        running = [
            Running(
                f"pod {label}{pod.key}",
                pod.size,
                pod.key.namespace,
                pod.ends_at,
                where=self._where(pod) if pod.evictable else None,
            )
            for pod in staying
        ]
        anchored = not all(pod.evictable for pod in staying)
        return Use(not node.closed, _total(staying), len(own), running, anchored)

    def _where(self, pod: Pod) -> Where:
        if pod.needs not in self._places:
            needs = json.loads(pod.needs)
            barred = self._barred(needs.pop("ports"), needs.pop("avoids"))
            found = {
                group: hosts - barred if barred else hosts
                for group, hosts in self._admitting(needs).items()
            }
            self._places[pod.needs] = {group: hosts for group, hosts in found.items() if hosts}
        return self._places[pod.needs]

    def _admitting(self, needs: Json) -> Where:
        """By labels and taints alone, of which far more pods ask the same."""
        if (key := json.dumps(needs)) not in self._admitted:
            self._admitted[key] = {
                group: frozenset(
                    host
                    for host, node in of.items()
                    if scheduling.admits(needs, node.name, node.labels, node.taints)
                )
                for group, of in self._nodes.items()
            }
        return self._admitted[key]

    def _barred(self, ports: list[str], avoids: list[Json]) -> set[str]:
        """The Hosts that have a pod beside which it could not run."""
        tests, barred = [pods.avoider(term) for term in avoids], set()
        for other, hosts in self._neighbours if ports or avoids else ():
            avoided = any(test(other.key.namespace, other.labels) for test in tests)
            if avoided or not other.ports.isdisjoint(ports):
                barred |= hosts
        return barred

    @functools.cached_property
    def _neighbours(self) -> list[tuple[Pod, set[str]]]:
        """One of each set of like pods, and the Hosts that have any."""
        found: dict[Hashable, tuple[Pod, set[str]]] = {}
        for of in self._nodes.values():
            for host, node in of.items():
                for pod in self._pods.get(node.name, ()):
                    key = pod.key.namespace, frozenset(pod.labels.items()), pod.ports
                    found.setdefault(key, (pod, set()))[1].add(host)
        return list(found.values())


def _total(some: Iterable[Pod]) -> Size:
    return functools.reduce(Size.plus, (pod.size for pod in some), Size())
