"""What if the pool had more hosts? Each is a copy of one that it has, perhaps of another size."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

from balancer.model import Group, Host, Size, Snapshot, State, Where
from simulator import model
from simulator.inputs import text, values
from sluice.core.errors import SluiceError

MAX_COUNT = 5000
_SIZES = ("cpu", "memory", "gpus")
_READERS: dict[str, Callable[[str], Any]] = {
    "count": lambda cell: values.count(cell, MAX_COUNT),
    "cpu": values.millicores,
    "memory": values.mebibytes,
    "gpus": lambda cell: values.count(cell, model.MAX_GPUS),
    "price": values.number,
    "like": str,
    "group": str,
}


@dataclasses.dataclass(frozen=True)
class Addition:
    count: int = 1
    cpu: float | None = None
    """Millicores. What is not given is as on the host that is copied."""
    memory: float | None = None
    """MiB."""
    gpus: int | None = None
    price: float | None = None
    like: str | None = None
    """The host to copy. By default, the one that is nearest in size."""
    group: str | None = None
    """The only group that gets them. By default they join the free pool."""


def parse(words: str) -> Addition:
    """From such as `4`, or `count=4,gpus=8`."""
    found: dict[str, Any] = {}
    for item in words.split(","):
        key, equals, cell = (part.strip() for part in item.partition("="))
        key, cell = (key.lower(), cell) if equals else ("count", key)
        if key not in _READERS or key in found:
            hint = "It is there twice." if key in found else text.suggest(key, _READERS)
            raise SluiceError(f"--add cannot take the field {text.quote(key)}. {hint}")
        try:
            found[key] = _READERS[key](cell)
        except ValueError as error:
            problem = f"{key} is {text.quote(cell)}, and must be {error}"
            raise SluiceError(f"In --add, {problem}. Write it as count=4,gpus=8.") from None
    if 0 in (found.get("count"), found.get("cpu")):
        raise SluiceError("In --add, count and cpu must be above 0.")
    return Addition(**found)


def applied(snapshot: Snapshot, addition: Addition) -> tuple[Snapshot, str]:
    """The larger pool, in which each maximum has grown as much, and a sentence about it."""
    groups = [group for group in snapshot.groups if addition.group in (None, group.name)]
    if addition.group and not groups:
        hint = text.suggest(addition.group, [group.name for group in snapshot.groups])
        raise SluiceError(f"There is no group {text.quote(addition.group)}. {hint}")
    like = _original(snapshot, groups, addition)
    prefix = "new"
    while any(host.name.startswith(f"{prefix}-") for host in snapshot.hosts):
        prefix += "er"
    names = [f"{prefix}-{index}" for index in range(addition.count)]
    rooms = {
        g.name: _resized(g.offers[like.name], addition) for g in groups if like.name in g.offers
    }
    room = next(iter(rooms.values()))
    copy = Host(
        "",
        State.MOVING if addition.group else State.FREE,
        target=addition.group,
        idle_since=snapshot.now,
        switchable=like.switchable,
        price=like.price if addition.price is None else addition.price,
        facts=like.facts,
        labels=like.labels,
        site=like.site,
    )
    widened: dict[int, Where] = {}

    def widen(item: Any) -> Any:
        if not item.where:
            return item
        if id(item.where) not in widened:
            widened[id(item.where)] = {
                group: hosts.union(names) if like.name in hosts and group in rooms else hosts
                for group, hosts in item.where.items()
            }
        return dataclasses.replace(item, where=widened[id(item.where)])

    larger = dataclasses.replace(
        snapshot,
        groups=[_grown(group, names, rooms.get(group.name)) for group in snapshot.groups],
        hosts=[*snapshot.hosts, *(dataclasses.replace(copy, name=name) for name in names)],
        waiting=list(map(widen, snapshot.waiting)),
        running={host: list(map(widen, items)) for host, items in snapshot.running.items()},
    )
    place = addition.group or "the free pool"
    return larger, f"{addition.count} more like {like.name}, with {describe(room)}, in {place}."


def describe(size: Size) -> str:
    parts = [f"{size.cpu / 1000:g} CPU" + "s" * (size.cpu != 1000), f"{size.memory:,.0f} MiB"]
    parts += [f"{size.gpus:g} GPU" + "s" * (size.gpus != 1)] * bool(size.gpus)
    return f"{', '.join(parts[:-1])} and {parts[-1]}"


def _original(snapshot: Snapshot, groups: list[Group], addition: Addition) -> Host:
    rooms = {host: room for group in reversed(groups) for host, room in group.offers.items()}
    hosts = [h for h in snapshot.hosts if h.name in rooms and addition.like in (None, h.name)]
    hosts = [host for host in hosts if not host.unmade] or hosts
    if not hosts:
        named = f" named {text.quote(addition.like)}" if addition.like else ""
        takers = " or ".join(group.name for group in groups) or "any group"
        raise SluiceError(f"There is no Host{named} to copy that {takers} accepts. Name another.")

    def distance(host: Host) -> tuple[float, ...]:
        room = rooms[host.name]
        wanted = _resized(room, addition)
        gpus = addition.gpus or 0
        gaps = (abs(room.gpus - gpus), math.dist(room[:2], wanted[:2]))
        return (bool(room.gpus) != bool(gpus), *gaps)

    return min(hosts, key=distance)


def _resized(room: Size, addition: Addition) -> Size:
    given = {name: getattr(addition, name) for name in _SIZES}
    return room._replace(**{name: value for name, value in given.items() if value is not None})


def _grown(group: Group, names: list[str], room: Size | None) -> Group:
    if room is None:
        return group
    offers = {**group.offers, **dict.fromkeys(names, room)}
    return dataclasses.replace(group, offers=offers, maximum=group.maximum + len(names))
