"""Remembers how much each group's pods have asked for, and says how many hosts they will need.

A Slurm node comes back only when its jobs have ended, so hosts must be asked for ahead of need.
"""

import dataclasses
import operator
from collections.abc import Sequence
from typing import NamedTuple

from balancer import rooms
from balancer.model import Group, History, Side, Snapshot

PERIOD_SECONDS = 1200
_HOUR, _DAY = 3600, 24
# How much is remembered, in periods and in days.
_RECENT, _DAYS = 18, 7
# A change is usual once it has been matched this often, so a rollout or two teach nothing.
_REPEATS = 4
# Spare room covers only this much of a swing, as pods that find none still get a host.
_COVER = 0.3
# Demand that changes by less, in hosts, is steady.
_STEADY = 0.25


class Forecast(NamedTuple):
    """All in hosts."""

    demand: float
    swing: float
    """By how much demand often changes within a period."""
    rise: float
    """By how much it grows in the coming hour, on a usual day."""

    @property
    def hosts(self) -> int:
        """How many the group should have."""
        return round(self.demand + _COVER * self.swing + self.rise)


def recorded(snapshot: Snapshot) -> Snapshot:
    """With the present demand in its `history`, which changes once in each period."""
    if snapshot.standstill:
        return snapshot
    history, period = {}, snapshot.now // PERIOD_SECONDS * PERIOD_SECONDS
    for group in snapshot.groups:
        if group.side is Side.KUBERNETES:
            past = snapshot.history.get(group.name)
            if past is None or past.at != period:
                past = _extended(past, period, _demand(snapshot, group))
            history[group.name] = past
    same = history == snapshot.history
    return snapshot if same else dataclasses.replace(snapshot, history=history)


def forecasts(snapshot: Snapshot) -> dict[str, Forecast]:
    """For each group whose demand is not steady."""
    found = {}
    for group in snapshot.groups:
        if (past := snapshot.history.get(group.name)) and past.recent:
            demand, swing, rise = past.recent[-1], _swing(past.recent), _rise(past.daily)
            if swing + rise >= _STEADY:
                # Following each pod would start and stop drains, but a steep fall counts at once.
                demand = min(demand, _demand(snapshot, group) + 2 * swing)
                found[group.name] = Forecast(demand, swing, rise)
    return found


def _demand(snapshot: Snapshot, group: Group) -> float:
    """How many hosts the group's running pods would fill."""
    name, offers = group.name, group.offers
    busy = [h for h in snapshot.hosts if h.group == name and h.jobs and h.name in offers]
    return sum([rooms.fullness(host.used, offers[host.name]) for host in busy])


def _swing(recent: Sequence[float]) -> float:
    changes: list[float] = sorted(map(abs, map(operator.sub, recent[1:], recent)))
    return changes[-_REPEATS] if len(changes) >= _REPEATS else 0.0


def _rise(hourly: Sequence[float]) -> float:
    if len(hourly) > _DAY:
        this_hour = range(len(hourly) - 1 - _DAY, -1, -_DAY)
        return max(0.0, sum([hourly[at + 1] - hourly[at] for at in this_hour]) / len(this_hour))
    # Until a day has been seen, what has grown for two hours is expected to go on.
    if len(hourly) < 3:
        return 0.0
    return max(0.0, min(hourly[-1] - hourly[-2], hourly[-2] - hourly[-3]))


def _extended(past: History | None, period: float, now: float) -> History:
    """`recent` has a figure for each period, and `daily` one for each hour."""
    now = round(now, 2)
    if past is None or not 0 < period - past.at <= _DAY * _HOUR:
        return History(period, (now,), (now,))
    # Hours that nobody saw are filled in, so that each keeps its place in the day.
    hours = int(period // _HOUR - past.at // _HOUR)
    daily = (*past.daily, *[now] * hours)[-(_DAYS * _DAY + 1) :] if hours else past.daily
    return History(period, (*past.recent, now)[-_RECENT:], daily)
