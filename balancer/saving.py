"""A snapshot as a file: JSON with a version, in which what has its default is left out.

Like work shares one `where`, which can name every host. So each is stored once, in `wheres`, and
work refers to it by its number.
"""

import collections
import dataclasses
import json
import math
import pathlib
from collections.abc import Iterable, Iterator
from typing import Any

import pydantic
from pydantic.alias_generators import to_camel

from balancer.model import Snapshot, State, Where
from sluice.core.errors import SluiceError

VERSION = 2
MAX_BYTES = 64 << 20
_LAST_MOMENT = 2**36
_LARGEST = 1e18
_UNCOUNTED = (State.MOVING, State.UNAVAILABLE)
_REMEDY = "Correct it, or save a new one with `sluice rules snapshot`."


class _File(pydantic.BaseModel, alias_generator=to_camel, extra="forbid"):
    version: int
    snapshot: Snapshot
    wheres: list[Where]


def dump(snapshot: Snapshot) -> str:
    numbers: dict[str, int] = {}
    by_identity: dict[int, int] = {}

    def number(where: Where) -> int:
        if id(where) not in by_identity:
            text = json.dumps({group: sorted(hosts) for group, hosts in sorted(where.items())})
            by_identity[id(where)] = numbers.setdefault(text, len(numbers))
        return by_identity[id(where)]

    def plain(value: Any) -> Any:
        if not dataclasses.is_dataclass(value):
            return dict(value)
        changed = ((f.name, getattr(value, f.name), f.default) for f in dataclasses.fields(value))
        return {
            to_camel(name): number(item) if name == "where" else item
            for name, item, default in changed
            if item != default
        }

    body = json.dumps(snapshot, default=plain)
    return f'{{"version": {VERSION},\n"snapshot": {body},\n"wheres": [{", ".join(numbers)}]}}\n'


def load(data: bytes | str) -> Snapshot:
    if len(data) > MAX_BYTES:
        raise SluiceError(f"The snapshot exceeds {MAX_BYTES >> 20} MiB. Save a smaller pool's.")
    try:
        raw = json.loads(data, parse_float=_number, parse_int=_integer, parse_constant=_number)
    except (ValueError, RecursionError) as error:
        raise SluiceError(f"This is not a snapshot's JSON: {error}. {_REMEDY}") from None
    if not isinstance(raw, dict) or "version" not in raw:
        raise SluiceError(f"This is not a snapshot, as it has no version. {_REMEDY}")
    if raw["version"] != VERSION:
        raise SluiceError(
            f"The snapshot has version {raw['version']!r:.20}, and this Sluice reads "
            f"{VERSION}. Use the Sluice that saved it, or save a new one."
        )
    # Each number stands in as the name of a group, so that no `where` is checked or copied twice.
    for item in _work_in(raw.get("snapshot")):
        if item.get("where") is not None:
            item["where"] = {repr(item["where"]): []}
    try:
        file = _File.model_validate(raw)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise SluiceError(f"At {place!a:.200}: {first['msg']}. {_REMEDY}") from None
    snapshot = _with_wheres(file.snapshot, {str(n): where for n, where in enumerate(file.wheres)})
    if flaw := next(_flaws(snapshot), None):
        raise SluiceError(f"In the snapshot, {flaw}. {_REMEDY}")
    return snapshot


def read(path: pathlib.Path) -> Snapshot:
    try:
        with path.open("rb") as file:
            return load(file.read(MAX_BYTES + 1))
    except OSError as error:
        raise SluiceError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except SluiceError as error:
        raise SluiceError(f"{path}: {error}") from None


def _number(text: str) -> float:
    if math.isnan(value := float(text)):
        raise ValueError("NaN is no amount")
    return value


def _integer(text: str) -> int | float:
    value = int(text)
    return value if abs(value) < _LARGEST else float(text)


def _work_in(raw: Any) -> Iterator[dict[str, Any]]:
    if isinstance(raw, dict):
        running = raw.get("running")
        for items in (raw.get("waiting"), *(running.values() if isinstance(running, dict) else ())):
            if isinstance(items, list):
                yield from (item for item in items if isinstance(item, dict))


def _with_wheres(snapshot: Snapshot, wheres: dict[str, Where]) -> Snapshot:
    def restore(item: Any) -> Any:
        if item.where is None:
            return item
        (number,) = item.where
        if number not in wheres:
            raise SluiceError(f"The `where` of {item.name!a:.200} is not in `wheres`. {_REMEDY}")
        return dataclasses.replace(item, where=wheres[number])

    return dataclasses.replace(
        snapshot,
        waiting=[restore(work) for work in snapshot.waiting],
        running={host: [restore(i) for i in items] for host, items in snapshot.running.items()},
    )


def _flaws(snapshot: Snapshot) -> Iterator[str]:
    """What an edit by hand can break, and a decision relies on."""
    if not 0 <= snapshot.now < _LAST_MOMENT:
        yield "`now` is not a Unix time in seconds"
    named: Iterable[Any]
    for named in (snapshot.groups, snapshot.hosts, snapshot.waiting, snapshot.sites):
        counts = collections.Counter(item.name for item in named)
        yield from (f"{name!a:.200} stands twice" for name, n in counts.items() if n > 1)
    for host in snapshot.hosts:
        if host.jobs and host.group is None and host.state not in _UNCOUNTED:
            yield f"{host.name!a:.200} has jobs but no group"
        if host.unmade and (host.state is not State.OFF or host.group):
            yield f"{host.name!a:.200} is unmade, and so must be off and in no group"
    for work in snapshot.waiting:
        if min(work.tasks, work.per_host) < 1:
            yield f"{work.name!a:.200} has no tasks"
    sizes = [size for group in snapshot.groups for size in group.offers.values()]
    sizes += [host.used for host in snapshot.hosts] + [work.size for work in snapshot.waiting]
    sizes += [item.size for items in snapshot.running.values() for item in items]
    sizes += [host.takes for host in snapshot.hosts] + [h.room for h in snapshot.hypervisors]
    if not all(abs(amount) < _LARGEST for size in sizes for amount in size):
        yield "a size is infinite"
