"""Keeps as many workers as pods are expected to need, and steers new pods away from the rest."""

import math
from collections.abc import Iterable

from balancer import rooms
from balancer.bounds import SLACK
from balancer.drafts import Cause, Draft
from balancer.model import Group, Host, Side, State, Wait

# So that a Deployment's replicas can still be spread.
_FEWEST_OPEN = 2
# How much fuller an avoided worker must be than an open one for the two to change places.
_PLAY = 0.3
# Part of the demand runs on avoided workers, so fewer need to be open: by this much of a swing.
_TIGHTNESS = 0.6
# How long Slurm keeps an idle node that pods will need later in the day.
_UNUSED_SECONDS = 1200


def reserve(draft: Draft, group: Group) -> None:
    """Nothing is evicted, bought or woken for a forecast."""
    if not (expected := draft.bounds.forecasts.get(group.name)):
        return
    hosts, name = draft.snapshot.hosts, group.name
    batch = {other.name for other in draft.snapshot.groups if other.side is Side.SLURM}

    def lacking(size: int) -> int:
        return size - draft.bounds.most[name] - draft.bounds.pooled(group)

    def grow(size: int, when: str, among: Iterable[Host]) -> None:
        names = {host.name for host in among if host.group}
        picks = draft.gather([group], lambda host, _: host in names, lacking(size))
        text = f"as the pods of {name} fill {expected.demand:.1f} Hosts, and may need {size} {when}"
        draft.take(picks, Cause("Forecast", text))

    if lacking(expected.hosts) > 0:
        soon = expected.soon == expected.hosts
        when = "within the hour" if soon else "before Slurm's jobs have ended"
        grow(expected.hosts, when, (h for h in hosts if not h.jobs or h.group in batch))
    if lacking(expected.peak) > 0:
        # Slurm would start a job of any length there, before a decision could keep it.
        since = draft.snapshot.now - _UNUSED_SECONDS
        idle = [h for h in hosts if not h.jobs and h.idle_since <= since and h.group != name]
        if unused := [host for host in idle if not draft.is_wanted(host)]:
            grow(expected.peak, "within a day", unused)


def steer(draft: Draft, group: Group) -> list[str]:
    """The emptiest workers, which new pods should avoid so that they can be given up."""
    if group.name not in draft.snapshot.history:
        return []
    name, offers, homes = group.name, group.offers, draft.homes
    own = [host for host in draft.snapshot.hosts if host.group == name and host.name in offers]
    serving, draining = State.SERVING, State.DRAINING
    # Should its move be called off, it is still the one to empty.
    avoided = [host.name for host in own if host.state is draining and host.avoided]
    staying = [host for host in own if host.state is serving and homes[host.name] == name]
    fullness = [rooms.fullness(host.used, offers[host.name]) for host in staying]
    needed = _needed(draft, group, sum(fullness), sum([not host.avoided for host in staying]))
    surplus = len(staying) - max(needed, group.minimum, _FEWEST_OPEN)
    if surplus <= 0:
        return avoided
    ranks = [full - _PLAY * host.avoided for host, full in zip(staying, fullness, strict=True)]
    for index in sorted(range(len(staying)), key=ranks.__getitem__):
        if surplus and _has_other_use(draft, staying[index], group):
            avoided.append(staying[index].name)
            surplus -= 1
    if avoided:
        message = f"{name} has more workers than it needs, so new pods should avoid the emptiest."
        draft.waits.append(Wait("Steering", message))
    return avoided


def _needed(draft: Draft, group: Group, filled: float, open_now: int) -> int:
    """How many workers stay open to new pods."""
    if expected := draft.bounds.forecasts.get(group.name):
        return round(expected.demand - _TIGHTNESS * expected.swing) + group.spare
    # Half a host of play keeps one pod from turning a taint on and off.
    fewest, most = math.ceil(filled - 0.5), math.ceil(filled - SLACK)
    spare = max(group.spare, 1)
    return max(fewest + spare, min(open_now, most + spare))


def _has_other_use(draft: Draft, host: Host, group: Group) -> bool:
    if host.fixed or host.name in draft.terms.held:
        return False
    for other in draft.snapshot.groups:
        if other is not group and other.maximum and host.name in other.offers:
            return True
    sleeps = host.switchable and draft.snapshot.policy.power_off_seconds is not None
    return sleeps or bool(host.vm and host.vm.own)
