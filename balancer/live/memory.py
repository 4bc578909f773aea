"""How long each host has been idle, and in its place. A restart only makes both shorter."""

import dataclasses
import math

from balancer.guests import Guests
from balancer.live.evictions import Evictions
from balancer.model import Host, Snapshot, State, Wait

# After a longer gap, a host may have had work that was not seen.
_GAP_SECONDS = 30
# After this long, work stops counting on a move, and so does the budget.
_STUCK_MINUTES = 30
_LOST_MINUTES = 5


class Memory:
    def __init__(self) -> None:
        self._idle_since: dict[str, float] = {}
        self._moved_at: dict[str, float] = {}
        self._moving_since: dict[tuple[str, str | None], float] = {}
        self._lost_since: dict[str, float] = {}
        self._vms: dict[str, object] = {}
        self._evictions = Evictions()
        self._seen = -math.inf

    def applied_to(self, snapshot: Snapshot) -> Snapshot:
        if snapshot.standstill:
            return snapshot
        idle = self._idle_since if snapshot.now - self._seen < _GAP_SECONDS else {}
        moved = self._moved_at | self._follow_vms(snapshot)
        for name in Guests(snapshot).busy:
            idle.pop(name, None)
        self._idle_since, self._moved_at, self._seen = {}, {}, snapshot.now
        moves = ((h.name, h.target) for h in snapshot.hosts if h.state is State.MOVING)
        self._moving_since = {move: self._moving_since.get(move, snapshot.now) for move in moves}
        stuck = self._stuck()
        hosts = [
            dataclasses.replace(host, state=State.UNAVAILABLE, group=None)
            if host.name in stuck
            else host
            for host in (self._note(h, idle.get(h.name), moved.get(h.name)) for h in snapshot.hosts)
        ]
        snapshot = dataclasses.replace(snapshot, hosts=hosts)
        return dataclasses.replace(snapshot, running=self._evictions.running(snapshot))

    def waits(self) -> list[Wait]:
        text = "{} has been moving for over {} minutes, and is not counted on. See `sluice status`."
        waits = [Wait("Stuck", text.format(name, _STUCK_MINUTES)) for name in sorted(self._stuck())]
        text = "{} is out of service and may still cost money. See `sluice status`."
        before = self._seen - 60 * _LOST_MINUTES
        lost = sorted(name for name, since in self._lost_since.items() if since < before)
        waits += [Wait("NotGivenBack", text.format(name)) for name in lost]
        return waits + self._evictions.waits

    def _follow_vms(self, snapshot: Snapshot) -> dict[str, float]:
        """Return the time for each VM that has just started, stopped or migrated."""
        vms = [(host, host.vm) for host in snapshot.hosts if host.vm and not host.unmade]
        lost = (host.name for host, vm in vms if vm.own and host.state is State.UNAVAILABLE)
        self._lost_since = {name: self._lost_since.get(name, snapshot.now) for name in lost}
        last, self._vms = self._vms, {host.name: (vm.state, vm.hypervisor) for host, vm in vms}
        return {name: snapshot.now for name, now in self._vms.items() if last.get(name, now) != now}

    def _stuck(self) -> set[str]:
        before = self._seen - 60 * _STUCK_MINUTES
        return {name for (name, _), since in self._moving_since.items() if since < before}

    def _note(self, host: Host, idle_since: float | None, moved_at: float | None) -> Host:
        now = self._seen
        arriving = host.state is State.MOVING and host.target is not None
        if arriving or host.state in (State.OFF, State.DRAINING):
            idle_since, moved_at = None, now
        elif host.jobs or (host.state is State.UNAVAILABLE and host.group):
            idle_since = None
        elif idle_since is None and host.state in (State.SERVING, State.FREE):
            idle_since = now
        # Otherwise it is on its way back to the pool, and is no less idle for that.
        if idle_since is not None:
            self._idle_since[host.name] = idle_since
        self._moved_at[host.name] = max(host.moved_at, moved_at or -math.inf)
        return dataclasses.replace(
            host, idle_since=idle_since or now, moved_at=self._moved_at[host.name]
        )
