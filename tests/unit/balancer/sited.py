"""Any pool with Sites, and proposals for it, from a seed. The site `other` may not be used."""

import dataclasses
import math
import random

from balancer.model import (
    Group,
    Host,
    Hypervisor,
    Lease,
    Policy,
    Proposal,
    ProposalKind,
    Side,
    Site,
    Snapshot,
    State,
    Vm,
    VmState,
    Work,
)
from tests.unit.balancer.strategies import GROUPS, NOW, size

NAMES = [f"h{index}" for index in range(12)]
_AGES = [NOW, NOW - 1000, -math.inf, -math.inf]
_WISHES = [
    *ProposalKind,
    ProposalKind.SUSPEND,
    ProposalKind.MIGRATE,
    ProposalKind.MIGRATE,
    ProposalKind.POWER_OFF,
]
_VM_STATES = {
    State.OFF: [VmState.UNMADE, VmState.UNMADE, VmState.SUSPENDED],
    State.UNAVAILABLE: [VmState.RUNNING, VmState.RUNNING, VmState.SUSPENDED, VmState.FAILED],
}


def case(seed):
    chance = random.Random(seed)
    pick = chance.choice
    hosts = [_host(chance, name) for name in NAMES]
    metal = [host.name for host in hosts if not host.vm] + ["", "", ""]
    named = zip("xy", chance.sample(metal, 2), strict=True)
    sites = [
        Site(
            name,
            machines=pick([math.inf, 3, 5]),
            cpu=pick([math.inf, 24000]),
            suspends=pick([True, False]),
            closed=pick(["", "", "", "rests"]),
        )
        for name in ("north", "south")
    ]
    policy = Policy(
        cooldown_seconds=pick([0, 300]),
        power_off_seconds=pick([None, 0]),
        moves_at_once=pick([100, 100, 3]),
        moves_per_hour=pick([100, 100, 2]),
        give_back_seconds=pick([0, 600]),
    )
    snapshot = Snapshot(
        NOW,
        [_group(chance, name, hosts) for name in GROUPS],
        hosts,
        [_work(chance, f"job {index}") for index in range(chance.randrange(6))],
        policy=policy,
        sites=sites,
        hypervisors=[Hypervisor(name, "north", size(20), host) for name, host in named],
        leases=[Lease("team/on"), Lease("team/over", active=False)],
    )
    proposals = [
        Proposal(
            pick(_WISHES),
            "any",
            pick([*GROUPS]),
            chance.randrange(4),
            pick([None, _some(chance)]),
            "job 0",
            pick("xxxyz"),
        )
        for _ in range(chance.randrange(4))
    ]
    return snapshot, proposals


def _some(chance):
    return frozenset(chance.sample(NAMES, chance.choice([6, 12])))


def _host(chance, name):
    pick = chance.choice
    state = pick([*State, State.OFF, State.OFF, State.FREE, State.SERVING, State.UNAVAILABLE])
    group = pick([*GROUPS]) if state in (State.SERVING, State.DRAINING) else None
    moving = state in (State.MOVING, State.DRAINING)
    busy = state is State.DRAINING or (state is State.SERVING and pick([True, False]))
    lendable = state in (State.UNAVAILABLE, State.FREE) and chance.random() < 0.4
    host = Host(
        name,
        state,
        group,
        pick([other for other in GROUPS if other != group]) if moving else None,
        used=size(4 * busy),
        jobs=int(busy),
        idle_since=pick(_AGES),
        moved_at=pick(_AGES),
        fixed=chance.random() < 0.1,
        switchable=True,
        price=pick([1, 2]),
        site=pick(["north", "north", "north", "south", "other", ""]),
        takes=size(pick([4, 8])),
        lease=pick(["team/on", "team/over"]) if lendable else "",
    )
    if not host.site or chance.random() < 0.2:
        return host
    being = pick(_VM_STATES.get(state, [VmState.RUNNING]))
    vm = Vm(
        being,
        own=being is VmState.UNMADE or chance.random() < 0.7,
        hypervisor=pick("xy") if host.site == "north" and being is not VmState.UNMADE else "",
        unused_since=pick([math.inf, NOW - 5]),
    )
    return dataclasses.replace(host, vm=vm, switchable=False)


def _group(chance, name, hosts):
    accepted = _some(chance) | {host.name for host in hosts if name in (host.group, host.target)}
    side, least = GROUPS[name], chance.choice([0, 0, 0, 2])
    offers = {h.name: size(h.takes.cpu // 1000, 0, side, 9) for h in hosts if h.name in accepted}
    most, priority = least + chance.choice([9, 9, 2]), chance.randrange(2)
    return Group(name, side, offers, least, most, priority, spare=chance.choice([0, 0, 0, 1]))


def _work(chance, name):
    side = chance.choice([*Side, Side.SLURM])
    tasks = chance.choice([1, 2, 2, 3]) if side is Side.SLURM else 1
    where = {group: _some(chance) for group in GROUPS if GROUPS[group] is side}
    need, per_host = size(chance.choice([1, 4, 8]), 0, side), chance.choice([1, tasks])
    return Work(name, side, need, where, tasks, per_host, one_site=chance.random() < 0.7)
