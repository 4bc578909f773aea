"""The room that is left on hosts, as waiting work is pencilled in."""

import collections
from collections.abc import Hashable, Iterable, Mapping

from balancer.model import Group, Host, Size, State, Work

# How many tasks go on each host.
Spots = dict[str, int]


def shape(work: Work) -> Hashable:
    """Work of one shape fits the same hosts."""
    return work.size, id(work.where), work.per_host, work.exclusive, work.apart


def when_empty(work: Work, host: str, group: Group) -> int:
    """How many tasks the host would take in that group, with nothing else on it."""
    offer = group.offers.get(host)
    if offer is None or host not in work.where.get(group.name, ()):
        return 0
    return offer.holds(work.size, work.per_host)


class Rooms:
    def __init__(self, hosts: Iterable[Host], groups: Mapping[str, Group]) -> None:
        self.used: set[str] = set()
        """The hosts that work has been pencilled in on."""
        self._names: list[str] = []
        self._groups: dict[str, Group] = {}
        self._free: dict[str, Size] = {}
        self._words: dict[str, set[str]] = collections.defaultdict(set)
        # Room only shrinks, so the hosts before this index never suit that shape again.
        self._first: dict[Hashable, int] = {}
        # Idle hosts come after busy ones, so that they stay idle if they can.
        for host in sorted(hosts, key=lambda host: (host.state is State.MOVING, not host.jobs)):
            if host.state is State.SERVING and (group := groups.get(host.group or "")):
                self.open(host.name, group, host.used if host.jobs else None)
            elif host.state is State.MOVING and (group := groups.get(host.target or "")):
                self.open(host.name, group)

    def open(self, host: str, group: Group, used: Size | None = None) -> None:
        if offer := group.offers.get(host):
            self._names.append(host)
            self._groups[host] = group
            self._free[host] = offer if used is None else offer.plus(used, -1)

    def close(self, host: str) -> None:
        if self._free.pop(host, None):
            # A host that is opened again must come after every shape's first index.
            self._names[self._names.index(host)] = ""

    def find(self, work: Work, tasks: int) -> Spots:
        """Room for as many of the tasks as there is."""
        key, spots = shape(work), {}
        for index in range(self._first.get(key, 0), len(self._names)):
            if count := min(tasks, self._takes(self._names[index], work)):
                spots[self._names[index]] = count
                if not (tasks := tasks - count):
                    break
            elif not spots:
                self._first[key] = index + 1
        return spots

    def fill(self, work: Work, spots: Spots) -> None:
        for host, count in spots.items():
            self._free[host] = (
                Size() if work.exclusive else self._free[host].plus(work.size, -count)
            )
            self._words[host].add(work.apart)
            self.used.add(host)

    def share(self, host: str) -> float:
        """What part of the host is free, by its scarcest resource."""
        if host not in self._free:
            return 0.0
        pairs = zip(self._free[host], self._groups[host].offers[host], strict=True)
        return max(0.0, min((free / whole for free, whole in pairs if whole), default=0.0))

    def headroom(self, group: Group) -> float:
        """How many hosts' worth of room the group has."""
        return sum(self.share(host) for host in self._free if self._groups[host] is group)

    def _takes(self, host: str, work: Work) -> int:
        free = self._free.get(host)
        if free is None or free.cpu < work.size.cpu:
            return 0
        group = self._groups[host]
        if work.exclusive and free != group.offers[host]:
            return 0
        if work.apart and work.apart in self._words[host]:
            return 0
        suits = host in work.where.get(group.name, ())
        return free.holds(work.size, work.per_host) if suits else 0
