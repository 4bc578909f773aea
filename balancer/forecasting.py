"""Remembers how much the pods of each group have asked for."""

import dataclasses

from balancer.model import History, Side, Snapshot

PERIOD_SECONDS = 600
_RECENT = 12


def recorded(snapshot: Snapshot) -> Snapshot:
    """With the present demand in its `history`, which changes once in each period at most."""
    if snapshot.standstill:
        return snapshot
    history, period = {}, snapshot.now // PERIOD_SECONDS * PERIOD_SECONDS
    for group in snapshot.groups:
        if group.side is Side.KUBERNETES:
            past = snapshot.history.get(group.name, History(0))
            if past.at != period:
                busy = sum(host.group == group.name and host.jobs > 0 for host in snapshot.hosts)
                past = History(period, (*past.recent, busy)[-_RECENT:], past.daily)
            history[group.name] = past
    return dataclasses.replace(snapshot, history=history)
