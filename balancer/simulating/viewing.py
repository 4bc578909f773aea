"""The simulator's state, as the snapshot that the live balancer would take of it."""

import collections
import dataclasses
import heapq
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

import simulator as sim
from balancer.model import Action, Host, Running, Side, Size, Snapshot, State, Verb, VmState, Work
from balancer.simulating.stages import SIDES, Stage
from simulator.engine import state
from simulator.hosts import Change
from simulator.model import CPU, GPUS, MEMORY, SLOTS

_HOUR = 3600.0
_SIZE = (CPU, MEMORY, GPUS, SLOTS)
_VM_STATES = {Verb.SUSPEND: VmState.SUSPENDED, Verb.DESTROY: VmState.UNMADE}


class Viewer:
    """Follows one run, and looks again only at the hosts on which something has happened."""

    def __init__(self, stage: Stage) -> None:
        start = stage.start
        self._stage, self._origin = stage, start.now - stage.begins
        self._hosts = [_as_staged(host) for host in start.hosts]
        self._left_alone = {i for i in range(len(start.hosts)) if self._is_outside(i)}
        moving = (State.DRAINING, State.MOVING)
        self._targets = {i: h.target for i, h in enumerate(self._hosts) if h.state in moving}
        self._phases = [sim.Phase.READY] * len(start.hosts)
        self._runs: list[list[tuple[int, int]]] = [[] for _ in start.hosts]
        self._works: dict[int, Work | None] = {}
        self._moves = collections.deque([start.now] * start.recent_moves)
        self._alarms: list[float] = []
        self._changes = self._shares = 0
        self._last = -math.inf

    def look(self, pool: sim.Snapshot) -> Snapshot:
        """Its `running` is good only until the simulation goes on."""
        now, runs = self._origin + pool.now, pool.runs
        changed = set(np.flatnonzero(pool.touched_at >= self._last).tolist())
        for change in pool.changes[self._changes :]:
            self._follow(change)
            changed.add(change.host)
        for run, host, tasks in pool.shares[self._shares :].tolist():
            self._runs[host].append((run, tasks))
            self._shares += 1
        self._last, self._changes = pool.now, len(pool.changes)
        endings = runs["ending"]
        for host in changed - self._left_alone:
            self._runs[host] = [s for s in self._runs[host] if endings[s[0]] == state.RUNNING]
            self._hosts[host] = self._host(host, pool, runs)
        while self._moves and self._moves[0] <= now - _HOUR:
            self._moves.popleft()
        start = self._stage.start
        return Snapshot(
            now,
            start.groups,
            list(self._hosts),
            self._waiting(pool),
            _Running(self._stage, self._runs, runs, self._origin),
            start.policy,
            len(self._moves),
            start.time_zone,
            sites=start.sites,
            hypervisors=start.hypervisors,
            leases=start.leases,
        )

    def note(self, now: float, actions: Iterable[Action]) -> None:
        """These are being carried out."""
        for action in actions:
            host = self._stage.places[action.host]
            if action.verb in (Verb.MOVE, Verb.RELEASE):
                self._targets[host] = action.to
                self._moves.append(now)
                self._ring(now + _HOUR)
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

    def alarm(self) -> float:
        """When one of the policy's times next runs out."""
        while self._alarms and self._alarms[0] <= self._last:
            heapq.heappop(self._alarms)
        return self._alarms[0] if self._alarms else math.inf

    def _ring(self, at: float) -> None:
        # A little late, so that rounding cannot make it early.
        if (time := at - self._origin + 1e-3) > self._last:
            heapq.heappush(self._alarms, time)

    def _is_outside(self, index: int) -> bool:
        host, stage = self._stage.start.hosts[index], self._stage
        group = host.target if host.state is State.MOVING else host.group
        return host.state is State.UNAVAILABLE or group not in (None, *stage.groups)

    def _follow(self, change: Change) -> None:
        index, time = change.host, self._origin + change.time
        before, self._phases[index] = self._phases[index], change.phase
        if change.phase == sim.Phase.FAILED:
            self._targets.pop(index, None)
        if change.phase != sim.Phase.READY:
            return
        host = self._hosts[index]
        # A script may move hosts too, and names only their side.
        known = (self._targets.pop(index, host.group), host.group, *self._stage.groups)
        group = next((g for g in known if self._stage.side_of(g) == change.side), None)
        if group is None and before == sim.Phase.MOVING:
            emptied = time if host.jobs else host.idle_since
            self._hosts[index] = dataclasses.replace(host, group=None, jobs=0, idle_since=emptied)
        else:
            self._hosts[index] = dataclasses.replace(
                host, group=group, moved_at=time, idle_since=time
            )
            self._ring(time + self._stage.start.policy.cooldown_seconds)

    def _host(self, index: int, pool: sim.Snapshot, runs: sim.model.Array) -> Host:
        old, shares, policy = self._hosts[index], self._runs[index], self._stage.start.policy
        used = (pool.capacity[:, index] - pool.free[:, index]).tolist()
        batch = shares and pool.sides[index] == sim.Side.SLURM
        limit = float(max(runs["limit"][run] for run, _ in shares)) if batch else math.inf
        idle_since, touched = old.idle_since, float(pool.touched_at[index])
        if touched > self._stage.begins or old.jobs:
            idle_since = max(idle_since, self._origin + touched)
        if not shares:
            self._ring(old.moved_at + policy.cooldown_seconds)
            self._ring(idle_since + policy.idle_seconds)
            self._ring(idle_since + (policy.power_off_seconds or 0))
            if old.vm:
                self._ring(idle_since + policy.give_back_seconds)
        return Host(
            old.name,
            self._state(index, old.group),
            old.group,
            self._targets.get(index),
            Size(*(used[resource] for resource in _SIZE)),
            len(shares),
            self._origin + limit,
            idle_since,
            old.moved_at,
            old.fixed,
            old.anchored and bool(shares),
            old.switchable,
            old.price,
            old.facts,
            old.labels,
            old.site,
            old.takes,
            old.vm,
        )

    def _state(self, index: int, group: str | None) -> State:
        phase = self._phases[index]
        if phase == sim.Phase.READY:
            return State.SERVING if group else State.FREE
        if index in self._targets:
            return State.DRAINING if phase == sim.Phase.DRAINING else State.MOVING
        return State.OFF if phase == sim.Phase.OFF and not group else State.UNAVAILABLE

    def _waiting(self, pool: sim.Snapshot) -> list[Work]:
        known, describe = self._works, self._stage.work
        jobs = (job for side in SIDES.values() for job in pool.waiting(side).tolist())
        self._works = {job: known.get(job) or describe(job) for job in jobs}
        return list(filter(None, self._works.values()))


def _as_staged(host: Host) -> Host:
    """A host that is on its way back to the pool begins there."""
    returning = host.state is State.MOVING and not host.target
    return dataclasses.replace(host, state=State.FREE, group=None) if returning else host


class _Running(Mapping[str, Sequence[Running]]):
    """Worked out on demand, as few decisions read it."""

    def __init__(
        self,
        stage: Stage,
        shares: Sequence[Sequence[tuple[int, int]]],
        runs: sim.model.Array,
        origin: float,
    ) -> None:
        self._stage, self._shares, self._runs, self._origin = stage, shares, runs, origin

    def __getitem__(self, host: str) -> list[Running]:
        found = []
        for run, tasks in self._shares[self._stage.places[host]]:
            if work := self._stage.work(int(self._runs["job"][run])):
                limited = work.duration < math.inf
                ends = self._origin + float(self._runs["limit"][run]) if limited else math.inf
                where = work.where if work.side is Side.KUBERNETES and work.where else None
                size = Size().plus(work.size, tasks)
                found.append(Running(work.name, size, work.user, ends, where))
        return found

    def __iter__(self) -> Iterator[str]:
        return iter(self._stage.places)

    def __len__(self) -> int:
        return len(self._shares)
