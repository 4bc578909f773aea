"""A snapshot, with its running and waiting work, as a scenario. All work runs to its limit."""

import dataclasses
import functools
import math
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

import simulator as sim
from balancer.model import Group, Host, Running, Side, Size, Snapshot, State, Where, Work
from balancer.simulating.stages import BEGINS, SIDES, Stage
from simulator import model
from sluice.core.errors import SluiceError

# The engine knows of no exclusive job and no anti-affinity. Two resources that a snapshot lacks
# stand in. Each task takes a seat of "bandwidth", and an exclusive job all the seats of its hosts.
# Pods that keep apart take a host's one unit of "storage".
_SEAT, _SEATS = 2**16, 2**36
_UNLIMITED_PODS = 10**6
_LARGEST_GANG = 10_000


class _Row(NamedTuple):
    work: Work
    submit: float
    kind: int
    home: int = 0
    running: Running | None = None


class _Kinds:
    """Gives a bit to each distinct set of hosts that some work is confined to."""

    def __init__(self, groups: Sequence[Group]) -> None:
        self.wheres: list[Where] = []
        self._groups = groups
        self._bits: dict[Hashable, int | None] = {}

    def bit(self, side: Side, where: Where) -> int | None:
        """Zero for work that runs anywhere, and None once the engine's bits have run out."""
        key = (side, frozenset(where.items()))
        if key not in self._bits:
            own = (group for group in self._groups if group.side is side)
            if all(where.get(g.name, frozenset()).issuperset(g.offers) for g in own):
                self._bits[key] = 0
            elif len(self.wheres) < model.MAX_GPU_MODELS:
                self._bits[key] = 1 << len(self.wheres)
                self.wheres.append(where)
            else:
                self._bits[key] = None
        return self._bits[key]

    def traits(self, host: str, group: str) -> frozenset[str]:
        suited = (host in where.get(group, ()) for where in self.wheres)
        return frozenset(str(index) for index, suits in enumerate(suited) if suits)


def stage(snapshot: Snapshot, delays: sim.Delays | None = None, runtime: float = math.inf) -> Stage:
    """`runtime` is how much longer a Slurm job runs if it has no limit, or is past it."""
    if not snapshot.hosts:
        raise SluiceError("The pool has no Hosts. Add some with `sluice host add`.")
    groups, kinds = {group.name: group for group in snapshot.groups}, _Kinds(snapshot.groups)
    bits = ((work, kinds.bit(work.side, work.where)) for work in snapshot.waiting)
    waiting = [_Row(work, BEGINS, bit) for work, bit in bits if bit is not None]
    homes = [_home(host, groups) for host in snapshot.hosts]
    rows = [
        row
        for index, group in enumerate(homes)
        if group
        for row in _running(snapshot, index, group, kinds)
    ]
    queued = {}
    for row in waiting:
        rows += (row._replace(work=part) for part in _parts(row.work))
        queued[row.work.name] = len(rows) - 1

    @functools.cache
    def node(index: int, group: str) -> sim.Node:
        host = snapshot.hosts[index]
        return _node(host, groups[group], kinds.traits(host.name, group))

    nodes = [
        node(index, group.name) if group else _unclaimed(host, snapshot.groups)
        for index, (host, group) in enumerate(zip(snapshot.hosts, homes, strict=True))
    ]
    workload = _workload(rows, snapshot, len(kinds.wheres), runtime)
    scenario = sim.Scenario(nodes, workload, delays=delays or sim.Delays())
    made = Stage(
        snapshot, scenario, lambda job: rows[job].work if rows else None, node, BEGINS, queued
    )
    under_way = (
        made.move(index, host.target, off=False, evicts=True)
        for index, host in enumerate(snapshot.hosts)
        if host.state is State.DRAINING or (host.state is State.MOVING and host.target)
    )
    endless = {
        job: row.running for job, row in enumerate(rows) if row.running and row.running.endless
    }
    return dataclasses.replace(made, scenario=made.ordered(under_way), endless=endless)


def _parts(work: Work) -> Iterator[Work]:
    """The engine has no gangs of pods. They queue one by one, and the last stands for them all."""
    if work.side is Side.SLURM or work.tasks == 1:
        yield work
        return
    one = dataclasses.replace(work, tasks=1, per_host=1)
    for number in range(1, min(work.tasks, _LARGEST_GANG)):
        yield dataclasses.replace(one, name=f"{work.name} #{number}")
    yield one


def _home(host: Host, groups: dict[str, Group]) -> Group | None:
    working = host.state in (State.SERVING, State.DRAINING)
    group = groups.get(host.group or "") if working else None
    return group if group and host.name in group.offers else None


def _node(host: Host, group: Group, traits: frozenset[str]) -> sim.Node:
    def fact(name: str) -> float:
        value = host.facts.get(name, 0)
        return 0.0 if isinstance(value, str) else value

    room = group.offers.get(host.name, Size())
    return sim.Node(
        host.name,
        room.cpu,
        room.memory,
        storage=1,
        bandwidth=_SEATS,
        gpus=int(room.gpus),
        pods=int(room.pods) or _UNLIMITED_PODS,
        side=SIDES[group.side],
        idle_watts=fact("idleWatts"),
        busy_watts=max(fact("fullWatts"), fact("idleWatts")),
        gpu_watts=fact("gpuFullWatts") / max(room.gpus, 1),
        price=host.price,
        boot_seconds=fact("bootSeconds") or None,
        traits=traits,
    )


def _unclaimed(host: Host, groups: Sequence[Group]) -> sim.Node:
    """A host that no group would take is no part of the pool, and uses nothing."""
    taker = next((group for group in groups if host.name in group.offers), None)
    node = _node(host, taker, frozenset()) if taker else sim.Node(host.name, 0, 0)
    return dataclasses.replace(node, side=sim.Side.FREE, on=host.state is not State.OFF)


def _running(snapshot: Snapshot, index: int, group: Group, kinds: _Kinds) -> Iterator[_Row]:
    host = snapshot.hosts[index]
    unlisted = Running(f"the work on {host.name}", host.used, ends_at=host.free_at)
    listed = snapshot.running.get(host.name) or [unlisted][: host.jobs]
    items = sorted(listed, key=lambda item: _left(item, snapshot))
    for item, size in zip(items, _squared(items, host.used, group.offers[host.name]), strict=True):
        where = item.where or {}
        at_home = host.name in where.get(group.name, ())
        kind = kinds.bit(group.side, where) if at_home else 0
        left = _left(item, snapshot) + BEGINS
        work = Work(
            item.name, group.side, size, where, user=item.user, since=snapshot.now, duration=left
        )
        yield _Row(work, 0.0, kind or 0, index + 1, item)


def _left(item: Running, snapshot: Snapshot) -> float:
    """Nobody can say when work that is past its limit will end."""
    return item.ends_at - snapshot.now if item.ends_at > snapshot.now else math.inf


def _squared(items: Sequence[Running], used: Size, room: Size) -> list[Size]:
    """Sizes that add up to no less than is used, and that fit. The last takes what is missing."""
    if not items:
        return []
    sizes = np.ceil(np.array([item.size for item in items], float))
    sizes[-1] += np.maximum(np.floor(used) - sizes.sum(axis=0), 0)
    sizes *= np.minimum(np.floor(room) / np.maximum(sizes.sum(axis=0), 1), 1)
    return [Size(*row) for row in np.floor(sizes).tolist()]


def _workload(rows: Sequence[_Row], snapshot: Snapshot, kinds: int, runtime: float) -> sim.Workload:
    if not rows:  # A workload cannot be empty, so it gets a pod that fits nowhere.
        return sim.Workload.of([BEGINS], 0, cpu=model.MAX_AMOUNT)
    works = [row.work for row in rows]
    cpu, memory, gpus, _ = np.array([work.size for work in works]).T
    batch = np.array([work.side is Side.SLURM for work in works])
    submits, limits = np.array([(row.submit, row.work.duration) for row in rows]).T
    return sim.Workload.of(
        submits,
        np.where(batch & (limits == np.inf), runtime + BEGINS - submits, limits),
        model_names=[str(index) for index in range(kinds)],
        homes=[host.name for host in snapshot.hosts],
        home=[row.home for row in rows],
        gpu_models=[row.kind for row in rows],
        side=batch,
        tasks=[work.tasks for work in works],
        per_node=[min(work.per_host, model.MAX_TASKS) for work in works],
        cpu=np.maximum(cpu, batch),
        memory=memory,
        gpus=gpus,
        storage=[bool(work.apart) for work in works],
        bandwidth=[_SEATS // _most_on_a_host(w, snapshot) if w.exclusive else _SEAT for w in works],
    )


def _most_on_a_host(work: Work, snapshot: Snapshot) -> int:
    most = min(work.tasks, work.per_host)
    if most == 1:
        return 1
    rooms = {
        group.offers.get(host, Size())
        for group in snapshot.groups
        for host in work.where.get(group.name, ())
    }
    return max((room.holds(work.size, most) for room in rooms), default=1) or 1
