"""Follows the workers whose pods are evicted, and holds back further evictions where they failed.

It does so by promising those pods no place, so a group of higher priority is not held back.
"""

import dataclasses
from collections.abc import Mapping, Sequence

from balancer.model import Host, Running, Snapshot, State, Wait

# For a controller to replace a pod that has ended, and for the scheduler to place that.
_SETTLE_SECONDS = 15
_STALL_SECONDS = 1800
_FIRST_REST_SECONDS, _LONGEST_REST_SECONDS = 600, 86400


@dataclasses.dataclass
class _Drain:
    group: str
    pods: int
    """How many are yet to be evicted."""
    changed_at: float
    has_evicted: bool = False


class Evictions:
    def __init__(self) -> None:
        self.waits: list[Wait] = []
        self._last: dict[str, tuple[str, Sequence[Running]]] = {}
        self._drains: dict[str, _Drain] = {}
        self._settled_at: dict[str, float] = {}
        self._rests: dict[str, tuple[float, float]] = {}
        """By Host: when its last rest ends, and how long that is."""

    def running(self, snapshot: Snapshot) -> Mapping[str, Sequence[Running]]:
        """The snapshot's, with no place for the pods that must stay for now."""
        now, running = snapshot.now, snapshot.running
        followed = ((host.name, self._follow(host, snapshot)) for host in snapshot.hosts)
        self._drains = {name: drain for name, drain in followed if drain}
        self._last = {h.name: (h.group, running.get(h.name, ())) for h in snapshot.hosts if h.group}
        busy = [host for host in snapshot.hosts if host.name in running]
        resting = {h.name for h in busy if h.name in self._rests and now < self._rests[h.name][0]}
        settling = {group for group, at in self._settled_at.items() if now < at}
        held = resting | {h.name for h in busy if h.group in settling and h.state is State.SERVING}
        text = "The pods on {} stay for now, as its last drain stalled or was called off midway."
        self.waits = [Wait("DrainFailed", text.format(name)) for name in sorted(resting)]
        text = "No more workers of {} are emptied until the evicted pods have been replaced."
        self.waits += [Wait("Settling", text.format(name)) for name in sorted(settling)]
        stay = {name: [dataclasses.replace(p, where=None) for p in running[name]] for name in held}
        return {**running, **stay}

    def _follow(self, host: Host, snapshot: Snapshot) -> _Drain | None:
        now, drain = snapshot.now, self._drains.get(host.name)
        if host.state not in (State.DRAINING, State.MOVING):
            if drain and drain.has_evicted and host.group == drain.group:
                self._rest(host.name, now)
            return None
        pods = snapshot.running.get(host.name, ())
        if drain is None:
            group, before = self._last.get(host.name, (host.group or "", pods))
            if not any(pod.endless for pod in before):
                return None
            drain = _Drain(group, len(before), now)
        if host.state is State.MOVING:
            # With a MachineDrainRule, Cluster API evicts what is left, and that is not seen.
            unplaced = drain.pods > 0
        else:
            unplaced = len(pods) < max(drain.pods, host.jobs)
            if len(pods) < drain.pods:
                drain.changed_at, drain.has_evicted = now, True
            elif now - drain.changed_at > _STALL_SECONDS:
                # A pod may never finish stopping, and must not hold back the whole group.
                unplaced = False
                self._rest(host.name, now)
            drain.pods = len(pods)
        if unplaced:
            self._settled_at[drain.group] = now + _SETTLE_SECONDS
        return drain

    def _rest(self, host: str, now: float) -> None:
        """Twice as long as the last time, as whatever went wrong may do so again."""
        ends_at, seconds = self._rests.get(host, (0, 0))
        if now >= ends_at:
            again = now - ends_at < _LONGEST_REST_SECONDS
            seconds = min(2 * seconds, _LONGEST_REST_SECONDS) if again else _FIRST_REST_SECONDS
            self._rests[host] = now + seconds, seconds
