"""The room that is left on hosts, as waiting work is pencilled in."""

import functools
from collections.abc import Hashable, Iterable, Mapping

from balancer.model import Group, Host, Size, State, Work

# How many tasks go on each host.
Spots = dict[str, int]

# Hosts are much alike, and few change from one decision to the next.
_remembered = functools.lru_cache(maxsize=4096)
_holds, _plus = _remembered(Size.holds), _remembered(Size.plus)


def shape(work: Work) -> Hashable:
    """Work of one shape fits the same hosts."""
    return work.size, id(work.where), work.per_host, work.exclusive, work.apart


def when_empty(work: Work, host: str, group: Group) -> int:
    """How many tasks the host would take in that group, with nothing else on it."""
    offer = group.offers.get(host)
    if offer is None or host not in work.where.get(group.name, ()):
        return 0
    return _holds(offer, work.size, work.per_host)


@_remembered
def fullness(used: Size, offer: Size) -> float:
    """What part of a host is used, by its scarcest resource."""
    cpu, memory, gpus, pods = offer
    most = max(
        used[0] / cpu if cpu else 0,
        used[1] / memory if memory else 0,
        used[2] / gpus if gpus else 0,
        used[3] / pods if pods else 0,
    )
    return most if most < 1 else 1.0


@_remembered
def _share(free: Size, offer: Size) -> float:
    return 1 - fullness(offer.plus(free, -1), offer) if any(offer) else 0.0


class Rooms:
    def __init__(self, hosts: Iterable[Host], groups: Mapping[str, Group]) -> None:
        self.used: set[str] = set()
        """The hosts that work has been pencilled in on."""
        self._names: list[str] = []
        self._groups: dict[str, Group] = {}
        self._free: dict[str, Size] = {}
        self._words: set[tuple[str, str]] = set()
        # Room only shrinks, so a host that has been found too full for a shape stays so.
        self._hopeful: dict[Hashable, tuple[list[str], int]] = {}
        """By shape: the hosts that may have room, last first, out of so many of `_names`."""
        # Idle hosts come after busy ones, so that they stay idle if they can.
        later, serving = [], State.SERVING
        for host in hosts:
            if host.jobs and host.state is serving and (group := groups.get(host.group or "")):
                self.open(host.name, group, host.used)
            else:
                later.append(host)
        moving = State.MOVING
        idle = [(host.name, host.group) for host in later if host.state is serving]
        coming = [(host.name, host.target) for host in later if host.state is moving]
        for name, home in idle + coming:
            if group := groups.get(home or ""):
                self.open(name, group)

    def open(self, host: str, group: Group, used: Size | None = None) -> None:
        if offer := group.offers.get(host):
            self._names.append(host)
            self._groups[host] = group
            self._free[host] = offer if used is None else _plus(offer, used, -1)

    def close(self, host: str) -> None:
        if self._free.pop(host, None):
            # A host that is opened again comes last.
            self._names[self._names.index(host)] = ""

    def find(self, work: Work, tasks: int) -> Spots:
        """Room for as many of the tasks as there is."""
        key, spots, rooms = shape(work), {}, self._free
        hosts, seen = self._hopeful.get(key) or ([], 0)
        if seen < len(self._names):
            new, cpu = self._names[seen:], work.size.cpu
            hosts[:0] = [h for h in reversed(new) if h in rooms and rooms[h][0] >= cpu]
            self._hopeful[key] = hosts, len(self._names)
        while tasks and hosts:
            host = hosts.pop()
            if host in rooms and host not in spots and (room := self._takes(host, work)):
                spots[host] = count = min(tasks, room)
                tasks -= count
        hosts += reversed(spots)
        return spots

    def fill(self, work: Work, spots: Spots) -> None:
        for host, count in spots.items():
            left = Size() if work.exclusive else _plus(self._free[host], work.size, -count)
            self._free[host] = left
            self._words.add((host, work.apart))
            self.used.add(host)

    def free(self, host: str) -> Size:
        return self._free[host]

    def share(self, host: str) -> float:
        """What part of the host is free, by its scarcest resource."""
        if host not in self._free:
            return 0.0
        return _share(self._free[host], self._groups[host].offers[host])

    def headroom(self, group: Group) -> float:
        """How many hosts' worth of room the group has."""
        groups, offers, rooms = self._groups, group.offers, self._free.items()
        return sum([_share(free, offers[host]) for host, free in rooms if groups[host] is group])

    def _takes(self, host: str, work: Work) -> int:
        group, free = self._groups[host], self._free[host]
        if work.exclusive and free != group.offers[host]:
            return 0
        if work.apart and (host, work.apart) in self._words:
            return 0
        suits = host in work.where.get(group.name, ())
        return _holds(free, work.size, work.per_host) if suits else 0
