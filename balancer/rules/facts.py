"""What rules see of a snapshot: each kind of fact, with the type and the value of each slot."""

import collections
import datetime
import zoneinfo
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from balancer import guests
from balancer.model import Host, Hypervisor, Running, Side, Size, Snapshot, State, VmState, Work
from balancer.rules.limits import RuleError

WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_SIDES = [side.lower() for side in Side]
_MADE = [state for state in VmState if state is not VmState.UNMADE]
_TEXT, _NUMBER = "(type STRING)", "(type NUMBER)"


def _one_of(*symbols: str) -> str:
    return f"(type SYMBOL) (allowed-symbols {' '.join(symbols)})"


_FLAG = _one_of("FALSE", "TRUE")


class Slot(NamedTuple):
    type: str
    value: Callable[[Snapshot, Any], object]
    many: bool = False


class Kind(NamedTuple):
    subjects: Callable[[Snapshot], Iterable[Any]]
    """Each becomes one fact."""
    key: tuple[str, ...]
    """The slots that tell its facts apart."""
    slots: Mapping[str, Slot]


class _Account(NamedTuple):
    name: str
    side: Side
    waiting: list[Work]
    running: list[tuple[str, Running]]


class _Landlord(NamedTuple):
    hypervisor: Hypervisor
    guests: list[Host]
    free: Size
    up: bool


def zone(name: str) -> datetime.tzinfo:
    try:
        return datetime.UTC if name == "UTC" else zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        problem = f"There is no time zone {name!r}. Set timeZone to one such as Europe/Athens."
        raise RuleError(problem) from None


def _side(snapshot: Snapshot, host: Host) -> Side | None:
    return next((group.side for group in snapshot.groups if group.name == host.group), None)


def _size(snapshot: Snapshot, host: Host, part: int) -> float:
    """The most that any group would get of it."""
    offers = (group.offers.get(host.name) for group in snapshot.groups)
    return max((offer[part] for offer in offers if offer), default=0)


def _is_idle(host: Host) -> bool:
    return host.state in (State.FREE, State.SERVING) and not host.jobs


def _vm_idle_seconds(snapshot: Snapshot, host: Host) -> float:
    if host.vm is None or host.vm.state is not VmState.RUNNING:
        return 0
    if host.lease:
        return max(0, snapshot.now - host.vm.unused_since)
    return snapshot.now - host.idle_since if _is_idle(host) else 0


def _landlords(snapshot: Snapshot) -> list[_Landlord]:
    known = guests.Guests(snapshot)
    usable = _usable(snapshot, snapshot.hypervisors)
    return [_Landlord(item, known.on(item), known.free(item), known.is_up(item)) for item in usable]


def _usable(snapshot: Snapshot, items: Iterable[Any]) -> list[Any]:
    sites = {site.name for site in snapshot.sites}
    return [item for item in items if item.site in sites]


def _members(snapshot: Snapshot, group: str) -> list[Host]:
    leaving = (State.DRAINING, State.MOVING)
    return [h for h in snapshot.hosts if (h.target if h.state in leaving else h.group) == group]


def _running(snapshot: Snapshot) -> list[tuple[str, Running]]:
    return [(host, item) for host, items in snapshot.running.items() for item in items]


def _queues(snapshot: Snapshot) -> list[_Account]:
    return [
        _Account("", side, [w for w in snapshot.waiting if w.side == side], []) for side in Side
    ]


def _users(snapshot: Snapshot) -> list[_Account]:
    waiting, running = collections.defaultdict(list), collections.defaultdict(list)
    for work in snapshot.waiting:
        waiting[work.user, work.side].append(work)
    for host in snapshot.hosts:
        if side := _side(snapshot, host):
            for item in snapshot.running.get(host.name, ()):
                running[item.user, side].append((host.name, item))
    return [_Account(*key, waiting[key], running[key]) for key in sorted({*waiting, *running})]


def _amounts(prefix: str, sizes: Callable[[Any], list[tuple[Size, int]]]) -> dict[str, Slot]:
    def total(part: int, unit: int) -> Slot:
        return Slot(_NUMBER, lambda _, x: sum(size[part] * n for size, n in sizes(x)) / unit)

    return {
        f"{prefix}cpus": total(0, 1000),
        f"{prefix}memory": total(1, 1),
        f"{prefix}gpus": total(2, 1),
    }


def _named_values(of: Callable[[Host], Mapping[str, object]], value_type: str) -> Kind:
    return Kind(
        lambda s: ((host.name, *pair) for host in s.hosts for pair in of(host).items()),
        ("host", "name"),
        {
            "host": Slot(_TEXT, lambda _, row: row[0]),
            "name": Slot(_TEXT, lambda _, row: row[1]),
            "value": Slot(value_type, lambda _, row: row[2]),
        },
    )


_NAME = Slot(_TEXT, lambda _, x: x.name)
_SIDE = Slot(_one_of(*_SIDES), lambda _, x: x.side.lower())
_WAITING = {
    "waiting": Slot(_NUMBER, lambda _, a: len(a.waiting)),
    **_amounts("waiting-", lambda a: [(work.size, work.tasks) for work in a.waiting]),
    "longest-wait-seconds": Slot(
        _NUMBER, lambda s, a: max((s.now - work.since for work in a.waiting), default=0)
    ),
}

KINDS = {
    "clock": Kind(
        lambda s: [datetime.datetime.fromtimestamp(s.now, zone(s.time_zone))],
        (),
        {
            "year": Slot("(type INTEGER)", lambda _, t: t.year),
            "month": Slot("(type INTEGER) (range 1 12)", lambda _, t: t.month),
            "day": Slot("(type INTEGER) (range 1 31)", lambda _, t: t.day),
            "weekday": Slot(_one_of(*WEEKDAYS), lambda _, t: WEEKDAYS[t.weekday()]),
            "weekend": Slot(_FLAG, lambda _, t: t.weekday() >= 5),
            "hour": Slot("(type INTEGER) (range 0 23)", lambda _, t: t.hour),
            "minute": Slot("(type INTEGER) (range 0 59)", lambda _, t: t.minute),
        },
    ),
    "host": Kind(
        lambda s: s.hosts,
        ("name",),
        {
            "name": _NAME,
            "state": Slot(_one_of(*State), lambda _, h: h.state),
            "group": Slot(_TEXT, lambda _, h: h.group or ""),
            "target": Slot(_TEXT, lambda _, h: h.target or ""),
            "side": Slot(_one_of("none", *_SIDES), lambda s, h: (_side(s, h) or "none").lower()),
            "cpus": Slot(_NUMBER, lambda s, h: _size(s, h, 0) / 1000),
            "memory": Slot(_NUMBER, lambda s, h: _size(s, h, 1)),
            "gpus": Slot(_NUMBER, lambda s, h: _size(s, h, 2)),
            **_amounts("used-", lambda h: [(h.used, 1)]),
            "jobs": Slot(_NUMBER, lambda _, h: h.jobs),
            "idle-seconds": Slot(_NUMBER, lambda s, h: s.now - h.idle_since if _is_idle(h) else 0),
            "settled-seconds": Slot(_NUMBER, lambda s, h: s.now - h.moved_at),
            "fixed": Slot(_FLAG, lambda _, h: h.fixed),
            "anchored": Slot(_FLAG, lambda _, h: h.anchored),
            "switchable": Slot(_FLAG, lambda _, h: h.switchable),
            "price": Slot(_NUMBER, lambda _, h: h.price),
        },
    ),
    "profile": _named_values(lambda host: host.facts, "(type STRING NUMBER)"),
    "label": _named_values(lambda host: host.labels, _TEXT),
    "vm": Kind(
        lambda s: [host for host in _usable(s, s.hosts) if host.vm],
        ("name",),
        {
            "name": _NAME,
            "site": Slot(_TEXT, lambda _, h: h.site),
            "flavor": Slot(_TEXT, lambda _, h: h.vm.flavor),
            "state": Slot(_one_of(*_MADE), lambda _, h: h.vm.state),
            "own": Slot(_FLAG, lambda _, h: h.vm.own),
            "group": Slot(_TEXT, lambda _, h: h.group or h.target or ""),
            "lease": Slot(_TEXT, lambda _, h: h.lease),
            "hypervisor": Slot(_TEXT, lambda _, h: h.vm.hypervisor),
            "destination": Slot(_TEXT, lambda _, h: h.vm.destination),
            **_amounts("", lambda h: [(h.takes, 1)]),
            "idle-seconds": Slot(_NUMBER, _vm_idle_seconds),
            "price": Slot(_NUMBER, lambda _, h: h.price),
        },
    ),
    "hypervisor": Kind(
        _landlords,
        ("site", "name"),
        {
            "name": Slot(_TEXT, lambda _, x: x.hypervisor.name),
            "site": Slot(_TEXT, lambda _, x: x.hypervisor.site),
            "host": Slot(_TEXT, lambda _, x: x.hypervisor.host),
            "up": Slot(_FLAG, lambda _, x: x.up),
            "cpus": Slot(_NUMBER, lambda _, x: x.hypervisor.room.cpu / 1000),
            "memory": Slot(_NUMBER, lambda _, x: x.hypervisor.room.memory),
            "free-cpus": Slot(_NUMBER, lambda _, x: x.free.cpu / 1000),
            "free-memory": Slot(_NUMBER, lambda _, x: x.free.memory),
            "guests": Slot(_NUMBER, lambda _, x: len(x.guests)),
            "awake": Slot(_NUMBER, lambda _, x: sum(map(guests.is_awake, x.guests))),
        },
    ),
    "lease": Kind(
        lambda s: s.leases,
        ("name",),
        {
            "name": _NAME,
            "user": Slot(_TEXT, lambda _, x: x.user),
            "active": Slot(_FLAG, lambda _, x: x.active),
            "left-seconds": Slot(_NUMBER, lambda s, x: x.until - s.now),
            "hosts": Slot(
                _TEXT, lambda s, x: [h.name for h in s.hosts if h.lease == x.name], many=True
            ),
        },
    ),
    "group": Kind(
        lambda s: s.groups,
        ("name",),
        {
            "name": _NAME,
            "side": _SIDE,
            "minimum": Slot(_NUMBER, lambda _, g: g.minimum),
            "maximum": Slot(_NUMBER, lambda _, g: g.maximum),
            "priority": Slot(_NUMBER, lambda _, g: g.priority),
            "spare": Slot(_NUMBER, lambda _, g: g.spare),
            "size": Slot(_NUMBER, lambda s, g: len(_members(s, g.name))),
            "idle": Slot(_NUMBER, lambda s, g: sum(map(_is_idle, _members(s, g.name)))),
        },
    ),
    "queue": Kind(_queues, ("side",), {"side": _SIDE, **_WAITING}),
    "work": Kind(
        lambda s: s.waiting,
        ("name",),
        {
            "name": _NAME,
            "side": _SIDE,
            "user": Slot(_TEXT, lambda _, w: w.user),
            "groups": Slot(_TEXT, lambda _, w: sorted(g for g in w.where if w.where[g]), many=True),
            "tasks": Slot(_NUMBER, lambda _, w: w.tasks),
            **_amounts("", lambda w: [(w.size, w.tasks)]),
            "exclusive": Slot(_FLAG, lambda _, w: w.exclusive),
            "wait-seconds": Slot(_NUMBER, lambda s, w: s.now - w.since),
            "limit-seconds": Slot(_NUMBER, lambda _, w: w.duration),
        },
    ),
    "running": Kind(
        _running,
        ("host", "name"),
        {
            "host": Slot(_TEXT, lambda _, r: r[0]),
            "name": Slot(_TEXT, lambda _, r: r[1].name),
            "user": Slot(_TEXT, lambda _, r: r[1].user),
            **_amounts("", lambda r: [(r[1].size, 1)]),
            "left-seconds": Slot(_NUMBER, lambda s, r: r[1].ends_at - s.now),
        },
    ),
    "user": Kind(
        _users,
        ("name", "side"),
        {
            "name": _NAME,
            "side": _SIDE,
            **_WAITING,
            **_amounts("used-", lambda a: [(item.size, 1) for _, item in a.running]),
            "used-hosts": Slot(_NUMBER, lambda _, a: len({host for host, _ in a.running})),
        },
    ),
}
