"""Which busy workers can be emptied, as their pods never end and would fit on the others."""

import collections
import functools
import heapq
from collections.abc import Callable, Iterable
from typing import NamedTuple

from balancer import rooms
from balancer.model import Group, Host, Size, Snapshot, State, Work
from balancer.rooms import Rooms

# Whether it is avoided, how full it is, its name, and what is free on it.
_Receiver = tuple[bool, float, str, Size]


class _Evicted(NamedTuple):
    host: str
    size: Size
    suited: frozenset[str]
    apart: str

    def clashes_with(self, other: "_Evicted") -> bool:
        """Two pods that avoid each other, or have one port, are barred from each other's host."""
        barred = self.host not in other.suited and other.host not in self.suited
        return (barred and self.host != other.host) or self.apart == other.apart != ""


class Consolidation:
    def __init__(self, snapshot: Snapshot, group: Group, claimed: Callable[[], Rooms]) -> None:
        """`claimed` gives the room that is left once the group's waiting pods have started."""
        self._snapshot, self._group, self._claimed = snapshot, group, claimed
        self._verdicts: dict[frozenset[str], bool] = {}

    def objection(self, host: Host) -> str:
        """Why the host's pods must stay, whatever room there is."""
        snapshot, name = self._snapshot, self._group.name
        pods, begun = snapshot.running.get(host.name, ()), host.state is State.DRAINING
        endless = all(pod.endless and pod.where for pod in pods)
        if host.anchored or not endless or not (pods or begun):
            return f"busy in {name}"
        if any(rooms.when_empty(work, host.name, self._group) for work in self._waiting):
            return f"needed by work that waits in {name}"
        spent = self.spent_budget(host)
        return f"held by PodDisruptionBudget {spent}" if spent else ""

    def spent_budget(self, host: Host) -> str:
        # A drain that has begun uses the budget up itself, and the API server holds it to that.
        pods = () if host.state is State.DRAINING else self._snapshot.running.get(host.name, ())
        budgets = (pod.budget for pod in pods if pod.budget)
        return min((b for b in budgets if self._snapshot.disruptions.get(b, 0) < 1), default="")

    def fits(self, leaving: frozenset[str]) -> bool:
        """Whether the pods of all these hosts have room on the group's other busy ones."""
        if leaving not in self._verdicts:
            self._verdicts[leaving] = self._adds_up(leaving) and self._can_place(leaving)
        return self._verdicts[leaving]

    def _adds_up(self, leaving: frozenset[str]) -> bool:
        lost = [self._claimed().free(host) for host in leaving if host in self._receivers]
        running = self._snapshot.running
        need = _total([*lost, *(pod.size for host in leaving for pod in running.get(host, ()))])
        return all(wanted <= left + 1e-6 for wanted, left in zip(need, self._room, strict=True))

    def _can_place(self, leaving: frozenset[str]) -> bool:
        """As kube-scheduler spreads them, and in the worst order: the largest pods last."""
        heap = [item for host, item in self._receivers.items() if host not in leaving]
        shunners: dict[str, list[_Evicted]] = collections.defaultdict(list)
        for pod in sorted(self._pods(leaving), key=lambda pod: (pod.size.gpus, pod.size)):
            shuns, passed = pod.apart or not leaving <= pod.suited, []
            while heap:
                avoided, _, host, free = heap[0]
                clashes = shuns and any(map(pod.clashes_with, shunners[host]))
                if host in pod.suited and not clashes and free.holds(pod.size, 1):
                    break
                passed.append(heapq.heappop(heap))
            else:
                return False
            if shuns:
                shunners[host].append(pod)
            heapq.heapreplace(heap, self._receiver(host, avoided, free.plus(pod.size, -1)))
            for item in passed:
                heapq.heappush(heap, item)
        return True

    def _pods(self, hosts: Iterable[str]) -> list[_Evicted]:
        group = self._group.name
        return [
            _Evicted(host, pod.size, (pod.where or {}).get(group, frozenset()), pod.apart)
            for host in sorted(hosts)
            for pod in self._snapshot.running.get(host, ())
        ]

    def _receiver(self, host: str, avoided: bool, free: Size) -> _Receiver:
        offer = self._group.offers[host]
        return avoided, rooms.fullness(offer.plus(free, -1), offer), host, free

    @functools.cached_property
    def _receivers(self) -> dict[str, _Receiver]:
        """In the scheduler's order. To fill an idle host would only swap one for another."""
        found = [
            self._receiver(host.name, host.avoided, self._claimed().free(host.name))
            for host in self._snapshot.hosts
            if host.group == self._group.name and host.state is State.SERVING
            if host.jobs and host.name in self._group.offers
        ]
        return {item[2]: item for item in sorted(found)}

    @functools.cached_property
    def _room(self) -> Size:
        return _total(item[3] for item in self._receivers.values())

    @functools.cached_property
    def _waiting(self) -> list[Work]:
        own = (work for work in self._snapshot.waiting if self._group.name in work.where)
        return list({rooms.shape(work): work for work in own}.values())


def _total(sizes: Iterable[Size]) -> Size:
    return functools.reduce(Size.plus, sizes, Size())
