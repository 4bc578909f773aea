"""Any pool, and anything that a rule could propose."""

import math

from hypothesis import strategies as st

from balancer.model import (
    Group,
    History,
    Host,
    Policy,
    Proposal,
    ProposalKind,
    Running,
    Side,
    Size,
    Snapshot,
    State,
    Work,
)

NOW = 1_800_000_000.0
GROUPS = {"batch": Side.SLURM, "web": Side.KUBERNETES, "gpu": Side.SLURM}
HOSTS = [f"h{index}" for index in range(9)]

_ages = st.sampled_from([NOW, NOW - 30, NOW - 1000, -math.inf])
_some_hosts = st.just(frozenset(HOSTS)) | st.frozensets(st.sampled_from(HOSTS))
_rarely = st.sampled_from([False] * 5 + [True])
_STATES = [*State, *[State.SERVING] * 5, State.FREE]


def size(cpus, gpus=0, side=Side.SLURM, pods=1):
    return Size(cpus * 1000, cpus * 1024, gpus, pods if side is Side.KUBERNETES else 0)


@st.composite
def snapshots(draw):
    names = list(GROUPS)[: draw(st.integers(2, 3))]
    shapes = {
        name: (draw(st.sampled_from([4, 8])), draw(st.sampled_from([0, 0, 2]))) for name in HOSTS
    }
    hosts = [draw(_host(name, names)) for name in HOSTS[: draw(st.integers(1, len(HOSTS)))]]
    groups = [draw(_group(name, hosts, shapes)) for name in names]
    waiting = [draw(_work(f"job {index}", names)) for index in range(draw(st.integers(0, 6)))]
    anywhere = {"web": frozenset(HOSTS)}
    running = {
        host.name: [
            Running(
                f"pod {host.name}",
                host.used,
                where=None if host.anchored else anywhere,
                endless=host.group == "web" and not draw(_rarely),
                budget=draw(st.sampled_from(["", "", "open", "spent"])),
            )
        ]
        for host in hosts
        if host.jobs
    }
    policy = Policy(
        idle_seconds=draw(st.sampled_from([0, 120])),
        cooldown_seconds=draw(st.sampled_from([0, 300])),
        power_off_seconds=draw(st.sampled_from([None, 0, 600])),
        moves_at_once=draw(st.sampled_from([100, 1, 3])),
        moves_per_hour=draw(st.sampled_from([100, 4])),
    )
    past = st.lists(st.sampled_from([0.0, 1.5, 4.0]), max_size=8).map(tuple)
    known = History(NOW, draw(past) * 3, draw(past) * 6, draw(st.integers(0, 6)))
    history = draw(st.sampled_from([{}, {"web": known}]))
    more = {"disruptions": {"open": 1, "spent": 0}, "history": history}
    return Snapshot(NOW, groups, hosts, waiting, running, policy, draw(st.integers(0, 4)), **more)


proposals = st.lists(
    st.builds(
        Proposal,
        wish=st.sampled_from(ProposalKind),
        rule=st.just("any"),
        group=st.sampled_from([*GROUPS, "nowhere"]),
        count=st.integers(-1, 4) | st.just(10**12),
        hosts=st.none() | st.frozensets(st.sampled_from([*HOSTS, "nobody"])),
        work=st.sampled_from(["job 0", "job 1", ""]),
        hypervisor=st.just("nowhere"),
    ),
    max_size=4,
)


@st.composite
def _host(draw, name, groups):
    state = draw(st.sampled_from(_STATES))
    group = None if state in (State.FREE, State.OFF) else draw(st.sampled_from(groups))
    elsewhere = st.sampled_from([None, *(other for other in groups if other != group)])
    target = None if state in (State.FREE, State.OFF, State.SERVING) else draw(elsewhere)
    busy = state is State.DRAINING or (state is State.SERVING and draw(st.booleans()))
    return Host(
        name,
        state,
        group,
        target,
        used=size(draw(st.sampled_from([1, 4])), 0, GROUPS[group]) if busy else Size(),
        jobs=int(busy),
        free_at=NOW + draw(st.sampled_from([60, 3600, math.inf])),
        idle_since=draw(_ages),
        moved_at=draw(_ages),
        fixed=draw(_rarely),
        anchored=busy and group == "web" and draw(_rarely),
        switchable=state is State.OFF or not draw(_rarely),
        price=draw(st.sampled_from([0.0, 1.0])),
    )


@st.composite
def _group(draw, name, hosts, shapes):
    accepted = draw(_some_hosts) | {h.name for h in hosts if name in (h.group, h.target)}
    minimum = draw(st.sampled_from([0, 0, 1, 3]))
    return Group(
        name,
        GROUPS[name],
        {h.name: size(*shapes[h.name], GROUPS[name], 110) for h in hosts if h.name in accepted},
        minimum,
        minimum + draw(st.sampled_from([9, 9, 0, 2])),
        priority=draw(st.integers(0, 1)),
        spare=draw(st.sampled_from([0, 0, 1, 2])),
        unfilled=int(draw(_rarely)),
    )


@st.composite
def _work(draw, name, groups):
    side = draw(st.sampled_from(Side))
    batch = side is Side.SLURM
    return Work(
        name,
        side,
        size(draw(st.sampled_from([1, 4, 8])), int(draw(_rarely)), side),
        {group: draw(_some_hosts) for group in groups if GROUPS[group] is side},
        tasks=draw(st.sampled_from([1, 1, 2, 4])) if batch else 1,
        per_host=draw(st.sampled_from([1, 4])) if batch else 1,
        exclusive=batch and draw(_rarely),
        apart="" if batch else draw(st.sampled_from(["", "port 80"])),
        since=NOW - draw(st.integers(0, 3)),
    )
