"""Small made-up snapshots with the groups `batch` and `web`, and what is decided on them."""

from balancer.deciding import decide
from balancer.model import (
    Group,
    Host,
    Policy,
    Side,
    Snapshot,
    State,
    Work,
)
from tests.unit.balancer.strategies import NOW, size

SIDES = {"batch": Side.SLURM, "web": Side.KUBERNETES}


def free(name, **more):
    return Host(name, State.FREE, switchable=True, **more)


def off(name):
    return Host(name, State.OFF, switchable=True)


def serving(name, group, cpus=0, **more):
    used = size(cpus, side=SIDES[group], pods=bool(cpus))
    return Host(name, State.SERVING, group, used=used, jobs=int(bool(cpus)), **more)


def work(name, group, cpus=8, gpus=0, among=None, **more):
    return lambda hosts: Work(
        name, SIDES[group], size(cpus, gpus, SIDES[group]), {group: among or hosts}, **more
    )


def pool(hosts, *waiting, batch=(), web=(), gpus=(), running=None, **policy):
    names = frozenset(host.name for host in hosts)
    groups = [
        Group(
            group,
            side,
            {name: size(8, 2 * (name in gpus), side, 110) for name in names},
            **{"maximum": 9, **dict(terms)},
        )
        for (group, side), terms in zip(SIDES.items(), (batch, web), strict=True)
    ]
    queue = [item(names) for item in waiting]
    return Snapshot(NOW, groups, hosts, queue, running or {}, Policy(**policy))


def moved(snapshot, *proposals):
    return [(a.host, a.to or a.verb) for a in decide(snapshot, proposals).actions]


def said(snapshot, *proposals):
    return " ".join(wait.message for wait in decide(snapshot, proposals).waits)


def jobs(count, **more):
    return [work(f"job {index}", "batch", **more) for index in range(count)]
