"""What keeps a host in its group, or out of another."""

import copy
from collections.abc import Iterable, Mapping
from typing import Self

from balancer import forecasting
from balancer.model import Group, Host, Side, Snapshot, State
from balancer.quotas import Quotas
from balancer.rooms import Rooms, fullness
from balancer.terms import Terms

# Room is summed in floats.
SLACK = 1e-6


class Bounds:
    """Departures count against minimums and arrivals against maximums, and neither makes up for
    the other. So the bounds hold even if only some of a decision's actions are carried out."""

    def __init__(
        self, snapshot: Snapshot, terms: Terms, rooms: Rooms, homes: Mapping[str, str | None]
    ) -> None:
        self._terms = terms
        places = list(homes.values())
        self.least = {group.name: places.count(group.name) for group in snapshot.groups}
        # A Machine that waits for a host may get one, or may not.
        self.most = {g.name: self.least[g.name] + g.unfilled for g in snapshot.groups}
        self._kept = [0] * len(terms.keeps)
        for host in snapshot.hosts:
            if host.target in self.most and host.state is State.UNAVAILABLE:
                self.most[host.target] += 1
            elif terms.keeps and (own := homes[host.name]):
                for index in self._keeps(host, own):
                    self._kept[index] += 1
        self._rooms = rooms
        self._workers = {g.name: g.offers for g in snapshot.groups if g.side is Side.KUBERNETES}
        self.quotas = Quotas.of(snapshot)
        self._headroom = {g.name: rooms.headroom(g) for g in snapshot.groups if g.spare}
        self.forecasts = forecasting.forecasts(snapshot)
        self._expecting = [g for g in snapshot.groups if g.name in self.forecasts]
        self._pool = frozenset(h.name for h in snapshot.hosts if not homes[h.name] and _at_hand(h))
        self.vacated: dict[str, frozenset[str]] = {}
        """By group: the busy hosts that it gives up."""

    def trial(self) -> Self:
        other = copy.copy(self)
        other.least, other.most = self.least.copy(), self.most.copy()
        other._kept, other._headroom = self._kept.copy(), self._headroom.copy()
        return other

    def is_full(self, group: Group) -> bool:
        return self.most[group.name] >= self._terms.caps[group.name]

    def hold_on(self, host: Host, group: Group, *, outranked: bool) -> str:
        """Why the group cannot give up its host, if it cannot."""
        if self.least[group.name] <= group.minimum:
            return f"needed for the min of {group.name}"
        for index in self._keeps(host, group.name):
            if self._kept[index] <= self._terms.keeps[index].count:
                return f"kept by rule {self._terms.keeps[index].rule}"
        # A drain takes room away by itself, so to count that against it would start and stop it.
        if group.spare and not outranked and not (host.state is State.DRAINING and host.target):
            left = self._headroom[group.name] - self.room_lost(host)
            if left < group.spare - SLACK:
                return f"needed for the spare room of {group.name}"
        return ""

    def pooled(self, group: Group) -> int:
        """How many hosts it could have for the asking. For a forecast, they are as good as had."""
        return len(group.offers.keys() & self._pool)

    def reservation(self, host: Host, to: Group) -> str:
        """Why the host is kept for pods that are yet to come, if it is."""
        for group in self._expecting if self.most[to.name] >= to.minimum else ():
            pooled = to.side is Side.SLURM and host.name in self._pool and host.name in group.offers
            if (pooled or host.group == group.name) and to.priority <= group.priority:
                have = self.least[group.name] + self.pooled(group)
                if have <= self.forecasts[group.name].hosts:
                    return f"needed for the pods that {group.name} expects"
        return ""

    def leaves_a_third(self, source: Group, to: Group) -> bool:
        """Of the two groups' hosts. So no flood of pods starves a group of equal priority."""
        return 2 * (self.least[source.name] - 1) >= self.most[to.name] + 1

    def record(self, host: Host, to: Group | None) -> None:
        if to:
            self.most[to.name] += 1
        self._pool = self._pool - {host.name} if to else self._pool | {host.name}
        if host.unmade:
            self.quotas = self.quotas.after(host)
        if host.group:
            self.least[host.group] -= 1
            for index in self._keeps(host, host.group):
                self._kept[index] -= 1
            if host.group in self._headroom:
                self._headroom[host.group] -= self.room_lost(host)
            if host.jobs:
                before = self.vacated.get(host.group, frozenset())
                self.vacated = self.vacated | {host.group: before | {host.name}}

    def room_lost(self, host: Host) -> float:
        """A worker's pods go on to take room on the others."""
        offer = self._workers.get(host.group or "", {}).get(host.name)
        return self._rooms.share(host.name) + (fullness(host.used, offer) if offer else 0.0)

    def _keeps(self, host: Host, group: str) -> list[int]:
        return [
            index
            for index, keep in enumerate(self._terms.keeps)
            if keep.group == group and (keep.hosts is None or host.name in keep.hosts)
        ]


def _at_hand(host: Host) -> bool:
    unpaid = host.vm is not None and host.state is State.OFF
    return not (host.state is State.UNAVAILABLE or host.fixed or host.lease or unpaid)


def homes(hosts: Iterable[Host]) -> dict[str, str | None]:
    """The group that each host counts for, unless it may be on its way out."""
    moving, out = State.MOVING, State.UNAVAILABLE
    return {
        h.name: h.target if h.state is moving else None if h.target and h.state is out else h.group
        for h in hosts
    }
