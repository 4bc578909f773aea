"""The simulator's state, as the snapshot that the live balancer would take of it."""

import collections
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

import simulator as sim
from balancer import forecasting
from balancer.model import (
    Decision,
    Host,
    Running,
    Side,
    Size,
    Snapshot,
    State,
    Verb,
    VmState,
    Work,
)
from balancer.simulating.stages import SIDES, Stage
from simulator.hosts import Change
from simulator.model import CPU, GPUS, MEMORY, SLOTS, Array

_HOUR = 3600.0
_SIZE = np.array([CPU, MEMORY, GPUS, SLOTS])
_VM_STATES = {Verb.SUSPEND: VmState.SUSPENDED, Verb.DESTROY: VmState.UNMADE}
_REMEMBERED = 64
# What is used of a host, as a Size, then how many jobs it has and when they will have ended.
_Load = tuple[float, ...]
_Describe = Callable[[int, int, float], Running | None]
_Seen = dict[_Load, Host]


class Viewer:
    """Follows one run, and looks again only at the hosts on which something has happened."""

    def __init__(self, stage: Stage, *, lists_running: bool) -> None:
        """What runs on each host matters only to rules, and where pods can be consolidated."""
        start, self._lists_running = stage.start, lists_running
        self._stage, self._origin = stage, start.now - stage.begins
        self._hosts = [_as_staged(host) for host in start.hosts]
        self._left_alone = {i for i in range(len(start.hosts)) if self._is_outside(i)}
        moving = (State.DRAINING, State.MOVING)
        self._targets = {i: h.target for i, h in enumerate(self._hosts) if h.state in moving}
        self._phases = [sim.Phase.READY] * len(start.hosts)
        # A worker passes through the same few loads again and again, open or avoided.
        self._seen: list[tuple[_Seen, _Seen]] = [({}, {}) for _ in start.hosts]
        self._stale = set(range(len(start.hosts)))
        self._avoided: frozenset[str] = frozenset()
        self._works: dict[int, Work | None] = {}
        self._moves = collections.deque([start.now] * start.recent_moves)
        self._history = start.history
        self._describe = functools.lru_cache(maxsize=1 << 16)(self._running)
        self._changes = 0
        self._last = -math.inf

    def look(self, pool: sim.Snapshot) -> Snapshot:
        """Its `running` is good only until the simulation goes on."""
        now, start = self._origin + pool.now, self._stage.start
        self._refresh(pool)
        while self._moves and self._moves[0] <= now - _HOUR:
            self._moves.popleft()
        snapshot = Snapshot(
            now,
            start.groups,
            list(self._hosts),
            self._waiting(pool),
            _Running(self._stage, pool, self._describe) if self._lists_running else {},
            start.policy,
            len(self._moves),
            start.time_zone,
            sites=start.sites,
            hypervisors=start.hypervisors,
            leases=start.leases,
            disruptions=start.disruptions,
            history=self._history,
        )
        snapshot = forecasting.recorded(snapshot)
        self._history = snapshot.history
        return snapshot

    def note(self, now: float, decision: Decision) -> Iterator[sim.Action]:
        """The decision is being carried out. Yields the changes of taints that it takes."""
        for name in decision.avoided ^ self._avoided:
            host = self._stage.places[name]
            self._stale.add(host)
            yield sim.Action(sim.Verb.TAINT, host, taints=int(name in decision.avoided))
        self._avoided = decision.avoided
        for action in decision.actions:
            host = self._stage.places[action.host]
            self._forget(host)
            if action.verb in (Verb.MOVE, Verb.RELEASE):
                self._targets[host] = action.to
                self._moves.append(now)
            elif action.verb is Verb.CANCEL:
                del self._targets[host]
            if vm := self._hosts[host].vm:
                # Once destroyed, it stands for the next machine that may be ordered.
                after = _VM_STATES.get(action.verb, VmState.RUNNING)
                after = VmState.CHANGING if host in self._left_alone else after
                here = action.to or "" if action.verb is Verb.MIGRATE else vm.hypervisor
                here = "" if after is VmState.UNMADE else here
                vm = dataclasses.replace(vm, state=after, hypervisor=here)
                self._hosts[host] = dataclasses.replace(self._hosts[host], vm=vm)

    def budget_renews_at(self) -> float:
        spent = len(self._moves) >= self._stage.start.policy.moves_per_hour / 2
        return self._moves[0] + _HOUR if spent and self._moves else math.inf

    def _forget(self, host: int) -> None:
        self._stale.add(host)
        self._seen[host] = {}, {}

    def _refresh(self, pool: sim.Snapshot) -> None:
        for change in pool.changes[self._changes :]:
            self._follow(change)
        touched = pool.touched_at
        self._stale.update((touched >= self._last).nonzero()[0].tolist())
        self._last, self._changes = pool.now, len(pool.changes)
        stale = list(self._stale - self._left_alone)
        self._stale.clear()
        loads = np.empty((6, len(touched)))
        loads[:4] = (pool.capacity - pool.free).take(_SIZE, axis=0)
        loads[4], loads[5] = pool.running, pool.batch_limits
        rows = zip(*loads.take(stale, axis=1).tolist(), strict=True)
        for index, load in zip(stale, rows, strict=True):
            seen = self._seen[index][self._hosts[index].name in self._avoided]
            if not (host := seen.get(load)):
                host = self._host(index, load, float(touched[index]))
                if host.jobs and host.free_at == math.inf and len(seen) < _REMEMBERED:
                    seen[load] = host
            self._hosts[index] = host

    def _is_outside(self, index: int) -> bool:
        host, stage = self._stage.start.hosts[index], self._stage
        group = host.target if host.state is State.MOVING else host.group
        return host.state is State.UNAVAILABLE or group not in (None, *stage.groups)

    def _follow(self, change: Change) -> None:
        index, time = change.host, self._origin + change.time
        before, self._phases[index] = self._phases[index], change.phase
        self._forget(index)
        if change.phase == sim.Phase.FAILED:
            self._targets.pop(index, None)
        if change.phase != sim.Phase.READY:
            return
        host = self._hosts[index]
        # A script may move hosts too, and names only their side.
        known = (self._targets.pop(index, host.group), host.group, *self._stage.groups)
        group = next((g for g in known if self._stage.side_of(g) == change.side), None)
        if before != sim.Phase.DRAINING and host.name in self._avoided:
            self._avoided -= {host.name}
        if group is None and before == sim.Phase.MOVING:
            emptied = time if host.jobs else host.idle_since
            self._hosts[index] = _copy(host, None, 0, emptied, host.moved_at)
        else:
            self._hosts[index] = _copy(host, group, host.jobs, time, time)

    def _host(self, index: int, load: _Load, touched: float) -> Host:
        old, jobs = self._hosts[index], int(load[4])
        idle_since = old.idle_since
        if touched > self._stage.begins or old.jobs:
            idle_since = max(idle_since, self._origin + touched)
        return Host(
            old.name,
            self._state(index, old.group),
            old.group,
            self._targets.get(index),
            Size(*load[:4]),
            jobs,
            self._origin + load[5] if load[5] > -math.inf else math.inf,
            idle_since,
            old.moved_at,
            old.fixed,
            old.anchored and jobs > 0,
            old.switchable,
            old.price,
            old.facts,
            old.labels,
            old.site,
            old.takes,
            old.vm,
            avoided=old.name in self._avoided,
        )

    def _state(self, index: int, group: str | None) -> State:
        phase = self._phases[index]
        if phase == sim.Phase.READY:
            return State.SERVING if group else State.FREE
        if index in self._targets:
            return State.DRAINING if phase == sim.Phase.DRAINING else State.MOVING
        return State.OFF if phase == sim.Phase.OFF and not group else State.UNAVAILABLE

    def _running(self, job: int, tasks: int, limit: float) -> Running | None:
        if (known := self._stage.endless.get(job)) or not (work := self._stage.work(job)):
            return known
        ends = self._origin + limit if work.duration < math.inf else math.inf
        where = work.where if work.side is Side.KUBERNETES and work.where else None
        return Running(work.name, Size().plus(work.size, tasks), work.user, ends, where)

    def _waiting(self, pool: sim.Snapshot) -> list[Work]:
        known, describe = self._works, self._stage.work
        sides = SIDES.values() if pool.queued else ()
        jobs = [job for side in sides for job in pool.waiting(side).tolist()]
        self._works = {job: known.get(job) or describe(job) for job in jobs}
        return list(filter(None, self._works.values()))


def _copy(host: Host, group: str | None, jobs: int, idle_since: float, moved_at: float) -> Host:
    return dataclasses.replace(
        host, group=group, jobs=jobs, idle_since=idle_since, moved_at=moved_at
    )


def _as_staged(host: Host) -> Host:
    """A host that is on its way back to the pool begins there."""
    returning = host.state is State.MOVING and not host.target
    return dataclasses.replace(host, state=State.FREE, group=None) if returning else host


class _Running(Mapping[str, Sequence[Running]]):
    """Worked out on demand, as few decisions read it."""

    def __init__(self, stage: Stage, pool: sim.Snapshot, describe: _Describe) -> None:
        self._stage, self._pool, self._describe = stage, pool, describe

    def __getitem__(self, host: str) -> list[Running]:
        nodes, *columns = self._shares
        here = nodes == self._stage.places[host]
        shares = zip(*(column[here].tolist() for column in columns), strict=True)
        return [item for share in shares if (item := self._describe(*share))]

    @functools.cached_property
    def _shares(self) -> tuple[Array, ...]:
        runs, indexes = self._pool.present()
        shares = self._pool.shares[indexes]
        return shares["node"].copy(), runs["job"], shares["tasks"], runs["limit"]

    def __iter__(self) -> Iterator[str]:
        return iter(self._stage.places)

    def __len__(self) -> int:
        return len(self._stage.places)
