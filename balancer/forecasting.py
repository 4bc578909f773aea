"""Remembers how much each group's pods have asked for, and says how many hosts they will need.

A Slurm node comes back only when its jobs have ended, so hosts must be asked for ahead of need.
The factors here were chosen with `benchmarks.balance_replay`.
"""

import bisect
import dataclasses
import functools
import math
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
# Demand that changes by less, in hosts, is steady.
_STEADY = 0.25
# Spare room covers only this much of a swing, as pods that find none still get a host.
_COVER = 0.1
# And this much of the day's height, as pods that wait there soon find room.
_PEAK = 0.92
# Of the jobs that wait, only this many will run for as long as they ask.
_LASTING = 0.5
# Until a day has been seen, the size that the admin chose is due in so many hours.
_UNSEEN_HOURS = 8


class Forecast(NamedTuple):
    """All in hosts."""

    demand: float
    swing: float
    """By how much demand often changes within a period."""
    soon: int
    """What it calls for in the coming hour."""
    peak: int
    """What it calls for at the height of the coming day, if it is due to grow."""
    outlasted: int
    """The most that it calls for at an hour when batch jobs may still hold the other hosts."""

    @property
    def hosts(self) -> int:
        """How many the group should have."""
        return max(self.soon, self.outlasted)


def recorded(snapshot: Snapshot) -> Snapshot:
    """With the present demand in its `history`, which changes once in each period."""
    if snapshot.standstill:
        return snapshot
    history, period = {}, snapshot.now // PERIOD_SECONDS * PERIOD_SECONDS
    for group in snapshot.groups:
        if group.side is Side.KUBERNETES:
            past = snapshot.history.get(group.name)
            if past is None or past.at != period:
                past = _extended(past, period, snapshot, group)
            history[group.name] = past
    same = history == snapshot.history
    return snapshot if same else dataclasses.replace(snapshot, history=history)


def forecasts(snapshot: Snapshot) -> dict[str, Forecast]:
    """For each group whose demand is not steady."""
    found = {}
    for group in snapshot.groups:
        past = snapshot.history.get(group.name)
        if not (past and past.recent and past.daily and group.offers):
            continue
        swing, (rise, heights) = _swing(past.recent), _usual_day(past.daily, past.first)
        if swing + rise >= _STEADY:
            # Following each pod would start and stop drains, but a steep fall counts at once.
            demand = min(past.recent[-1], _demand(snapshot, group) + 2 * swing)
            soon = round(demand + _COVER * swing + rise)
            peak = heights[-1][1] if heights else 0
            outlasted = _outlasted(snapshot, group, heights) if peak > soon else 0
            found[group.name] = Forecast(demand, swing, soon, peak, outlasted)
    return found


def _demand(snapshot: Snapshot, group: Group) -> float:
    """How many hosts the group's running pods would fill."""
    name, offers, fullness = group.name, group.offers, rooms.fullness
    busy = [h for h in snapshot.hosts if h.group == name and h.jobs and h.name in offers]
    return sum([fullness(host.used, offers[host.name]) for host in busy])


def _swing(recent: Sequence[float]) -> float:
    changes: list[float] = sorted(map(abs, map(operator.sub, recent[1:], recent)))
    return changes[-_REPEATS] if len(changes) >= _REPEATS else 0.0


@functools.lru_cache(maxsize=64)
def _usual_day(hourly: tuple[float, ...], first: int) -> tuple[float, list[tuple[int, int]]]:
    """By how much demand grows in the coming hour, and each new height in the hours after that:
    in how many hours it comes, and how many hosts it calls for."""
    if len(hourly) <= _DAY:
        return 0.0, [(_UNSEEN_HOURS, round(_PEAK * first))]
    days = [hourly[at : at + _DAY] for at in range(len(hourly) - 1 - _DAY, -1, -_DAY)]
    usual = [sum(figures) / len(days) for figures in zip(*days, strict=True)]
    # The days before give the shape, and the last one gives the level.
    shift = (sum(hourly[-_DAY:]) - sum(usual)) / _DAY
    heights, most = [], hourly[-1]
    for hours in range(2, _DAY):
        if (hosts := round(_PEAK * (usual[hours] + shift))) > most:
            heights.append((hours, most := hosts))
    return max(0.0, usual[1] - usual[0]), heights


def _outlasted(snapshot: Snapshot, group: Group, heights: list[tuple[int, int]]) -> int:
    """Slurm gives any host that it has to a job that waits, so those count beside what runs."""
    batch, offers = {g.name for g in snapshot.groups if g.side is Side.SLURM}, group.offers
    hosts = [h for h in snapshot.hosts if h.name in offers and not (h.fixed or h.vm or h.lease)]
    ends = sorted([h.free_at for h in hosts if h.jobs and h.group in batch])
    typical, jobs = next(iter(offers.values())), []
    for work in snapshot.waiting:
        if work.side is Side.SLURM:
            part = 1 / work.per_host if work.exclusive else rooms.fullness(work.size, typical)
            if part * work.tasks <= len(hosts):
                jobs.append((work.duration, part * work.tasks))
    for hours, needed in reversed(heights):
        held: float = len(ends) - bisect.bisect(ends, snapshot.now + hours * _HOUR)
        held += _LASTING * sum([size for limit, size in jobs if limit > hours * _HOUR])
        if held > len(hosts) - needed:
            # Or the widest job would never start.
            return min(needed, len(hosts) - math.ceil(max([size for _, size in jobs], default=0)))
    return 0


def _extended(past: History | None, period: float, snapshot: Snapshot, group: Group) -> History:
    """`recent` has a figure for each period, and `daily` one for each hour."""
    now = round(_demand(snapshot, group), 2)
    if past is None or not 0 < period - past.at <= _DAY * _HOUR:
        return History(period, (now,), (now,), sum(h.group == group.name for h in snapshot.hosts))
    # Hours that nobody saw are filled in, so that each keeps its place in the day.
    hours = int(period // _HOUR - past.at // _HOUR)
    daily = (*past.daily, *[now] * hours)[-(_DAYS * _DAY + 1) :] if hours else past.daily
    return History(period, (*past.recent, now)[-_RECENT:], daily, past.first)
