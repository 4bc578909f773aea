"""Plans which hosts measure each other, and groups them by the result."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator, Mapping, Sequence

from profiler import labels

Pair = tuple[str, str]

# Hosts are apart where the round trip jumps by this factor and by this many microseconds.
_GAP_FACTOR = 2
_GAP_MICROSECONDS = 50


def tournament(hosts: Sequence[str]) -> Iterator[list[Pair]]:
    """Each pair once, in no more rounds than hosts. No host is in two pairs of one round."""
    seats: list[str | None] = [*hosts, *[None] * (len(hosts) % 2)]
    for _ in range(len(seats) - 1):
        facing = zip(seats[: len(seats) // 2], reversed(seats))
        yield [(one, other) for one, other in facing if one and other]
        seats.insert(1, seats.pop())


def groups(latencies: Mapping[Pair, float]) -> list[set[str]]:
    """Join the nearest hosts first, and stop at the first gap between two steps.

    This is single linkage, so noise, which only ever adds to a round trip, splits no group.
    """
    group_of = {host: {host} for pair in latencies for host in pair}
    last = None
    for (one, other), latency in sorted(latencies.items(), key=lambda item: item[1]):
        if group_of[one] is group_of[other]:
            continue
        if last is not None and latency > max(_GAP_FACTOR * last, last + _GAP_MICROSECONDS):
            break
        last, joined = latency, group_of[one] | group_of[other]
        group_of.update(dict.fromkeys(joined, joined))
    return sorted({min(group): group for group in group_of.values()}.values(), key=min)


def named(found: Iterable[set[str]], before: Mapping[str, str]) -> dict[str, str]:
    """Each host's group. One keeps the name that most of its hosts had, or takes a host's."""
    names: dict[str, str] = {}
    for group in sorted(found, key=lambda group: (-len(group), min(group))):
        members = sorted(group)
        votes = collections.Counter(before[host] for host in members if host in before)
        fresh = (labels.safe_word(host + suffix) for suffix in ("", "-2", "-3") for host in members)
        unused = [name for name in fresh if name not in before.values()]
        choices = [*(name for name, _ in votes.most_common()), *unused]
        name = next((name for name in choices if name not in names.values()), "")
        names |= dict.fromkeys(members, name or labels.safe_word(" ".join(members)))
    return names
