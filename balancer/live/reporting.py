"""Puts decisions into a Balancer's status, and says which are news."""

import collections
import math
from collections.abc import Sequence

from balancer import bounds
from balancer.model import Action, Snapshot, State, Verb, Wait
from sluice.core import clock
from sluice.core.resources.balancers import BalancerStatus, GroupStatus, Note, Step

_MAX_STEPS = 20
_MAX_WAITS = 20
_MAX_LENGTH = 500
# A busy queue changes far more often than anyone reads of it.
_STATUS_SECONDS = 2
_EVENT_SECONDS = 30


class Reporter:
    def __init__(self) -> None:
        self._written = -math.inf
        self._told: set[Wait | Action] = set()
        self._told_at: dict[str, float] = collections.defaultdict(lambda: -math.inf)

    def describe(
        self,
        status: BalancerStatus,
        snapshot: Snapshot,
        waits: Sequence[Wait],
        advice: Sequence[Action],
        *,
        urgent: bool,
    ) -> list[tuple[str, str]]:
        """Return the reason and message of each event that is due."""
        if not urgent and snapshot.now - self._written < _STATUS_SECONDS:
            return []
        before = status.model_copy()
        waits, advice = waits[:_MAX_WAITS], advice[:_MAX_STEPS]
        status.waits = notes(waits)
        status.recommendations = [_step(action, None) for action in advice] or None
        if not snapshot.standstill:
            status.groups = _groups(snapshot)
        if status != before:
            self._written = snapshot.now
        return self._news([*advice, *waits], snapshot.now)

    def _news(self, items: Sequence[Wait | Action], now: float) -> list[tuple[str, str]]:
        self._told.intersection_update(items)
        due = []
        for item in items:
            reason = "Recommended" if isinstance(item, Action) else item.reason
            since = now - self._told_at[reason]
            # One decision's recommendations belong together.
            together = isinstance(item, Action) and not since
            if item not in self._told and (since >= _EVENT_SECONDS or together):
                self._told.add(item)
                self._told_at[reason] = now
                due.append((reason, item.message))
        return due


def notes(waits: Sequence[Wait]) -> list[Note] | None:
    return [Note(reason=wait.reason, message=wait.message[:_MAX_LENGTH]) for wait in waits] or None


def record(status: BalancerStatus, action: Action, now: float) -> None:
    stamp = clock.format_time(now)
    status.decisions = [_step(action, stamp), *(status.decisions or ())][:_MAX_STEPS]
    if action.verb in (Verb.MOVE, Verb.RELEASE, Verb.MIGRATE):
        status.moves_begun = [*recent(status.moves_begun, now), stamp]


def recent(times: Sequence[str] | None, now: float) -> list[str]:
    since = clock.format_time(now - 3600)
    return [item for item in times or () if item > since]


def _step(action: Action, time: str | None) -> Step:
    return Step(
        action=action.verb,
        host=action.host,
        to=action.to,
        reason=action.reason,
        message=action.message[:_MAX_LENGTH],
        time=time,
    )


def _groups(snapshot: Snapshot) -> list[GroupStatus]:
    hosts = collections.Counter(bounds.homes(snapshot.hosts).values())
    serving = (host for host in snapshot.hosts if host.state is State.SERVING)
    idle = collections.Counter(host.group for host in serving if not host.jobs)
    waiting = collections.Counter(name for work in snapshot.waiting for name in work.where)
    surplus = collections.Counter(host.group for host in snapshot.hosts if host.avoided)
    return [
        GroupStatus(
            name=group.name,
            side=group.side,
            hosts=hosts[group.name],
            idle=idle[group.name],
            waiting=waiting[group.name],
            surplus=surplus.get(group.name),
        )
        for group in snapshot.groups
    ]
