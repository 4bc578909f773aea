"""The facts by which rules propose, and how the worker's account of them becomes Proposals."""

import collections
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from balancer.model import Proposal, ProposalKind
from balancer.rules import limits
from balancer.rules.limits import RuleError

_MOST_HOSTS = 100_000
_LONGEST_NAME = 1024
_ALL = [{"symbol": "all"}]
_REQUIRED_NAME = "(type STRING) (default ?NONE)"


class _Slot(NamedTuple):
    definition: str
    expected: str = "a name in double quotes"


_SLOTS = {
    "rule": _Slot("(slot rule (default-dynamic ?*sluice-rule*))"),
    "group": _Slot(f"(slot group {_REQUIRED_NAME})"),
    "host": _Slot(f"(slot host {_REQUIRED_NAME})"),
    "work": _Slot(f"(slot work {_REQUIRED_NAME})"),
    "hypervisor": _Slot(f"(slot hypervisor {_REQUIRED_NAME})"),
    "count": _Slot(
        f"(slot count (type INTEGER) (range 0 {_MOST_HOSTS}) (default ?NONE))",
        f"a whole number from 0 to {_MOST_HOSTS}",
    ),
    "hosts": _Slot(
        "(multislot hosts (type STRING SYMBOL) (allowed-symbols all) (default all))",
        "names in double quotes, or the word all",
    ),
    "per": _Slot("(slot per)", "a string, a symbol or a number"),
}
TEMPLATES = {
    "keep": ["rule", "group", "count", "hosts", "per"],
    "move": ["rule", "host", "group"],
    "cap": ["rule", "group", "count"],
    "pack": ["rule", "group"],
    "hold": ["rule", "hosts"],
    "power-off": ["rule", "hosts"],
    "power-on": ["rule", "hosts"],
    "ignore": ["rule", "work"],
    "suspend": ["rule", "hosts"],
    "resume": ["rule", "hosts"],
    "migrate": ["rule", "hosts", "hypervisor"],
}


def templates() -> Iterator[str]:
    yield "(defglobal ?*sluice-rule* = nil)"
    for name, slots in TEMPLATES.items():
        yield f"(deftemplate {name} {' '.join(_SLOTS[slot].definition for slot in slots)})"


def read(found: Any, lines: Mapping[str, int]) -> list[Proposal]:
    """In the order of the rules, whose lines are given by name. `found` may be anything.

    What one rule proposes for one host after another becomes one proposal for them all.
    """
    merged: dict[tuple[int, str, str, int, str, str, str], set[str] | None] = {}
    order = {rule: number for number, rule in enumerate(lines)}
    for name, row in _rows(found, lines):
        if name == "move":
            name, row = "keep", row | {"count": 1, "hosts": [row["host"]], "per": [row["host"]]}
        terms = row.get("group", ""), row.get("count", 0), row.get("work", "")
        key = (order[row["rule"]], name, *terms, row.get("hypervisor", ""), repr(row.get("per")))
        hosts = merged.setdefault(key, set())
        if hosts is None or row.get("hosts", _ALL) == _ALL:
            merged[key] = None
        else:
            hosts.update(row["hosts"])
    rules = list(lines)
    counts = collections.Counter(rules[key[0]] for key in merged if key[1] != ProposalKind.IGNORE)
    if counts.total() > limits.PROPOSALS:
        rule, count = counts.most_common(1)[0]
        raise RuleError(
            f"The rule {rule} made {count} proposals, and the rules may make {limits.PROPOSALS}. "
            "Narrow its patterns.",
            lines[rule],
        )
    return [
        Proposal(ProposalKind(name), rules[n], group, count, _frozen(hosts), work, hypervisor)
        for (n, name, group, count, work, hypervisor, _), hosts in sorted(merged.items())
    ]


def _frozen(hosts: set[str] | None) -> frozenset[str] | None:
    return None if hosts is None else frozenset(hosts)


def _rows(found: Any, lines: Mapping[str, int]) -> Iterator[tuple[str, dict[str, Any]]]:
    for name, slots in TEMPLATES.items():
        rows = found.get(name) if isinstance(found, dict) else None
        if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
            raise RuleError("The rules' process gave an answer that makes no sense. Report it.")
        for row in rows:
            rule = row.get("rule")
            if not isinstance(rule, str) or rule not in lines:
                problem = f"A `{name}` names no rule that exists. Leave its `rule` slot out."
                raise RuleError(problem)
            for slot in slots:
                if not _is_valid(slot, row.get(slot)):
                    raise RuleError(
                        f"The rule {rule} proposed `{name}` with a wrong `{slot}`. "
                        f"Give {_SLOTS[slot].expected}.",
                        lines[rule],
                    )
            yield name, {slot: row[slot] for slot in slots}


def _is_valid(slot: str, value: Any) -> bool:
    if slot == "count":
        return type(value) is int and 0 <= value <= _MOST_HOSTS
    if slot == "hosts":
        return value == _ALL or (isinstance(value, list) and all(map(_is_name, value)))
    if slot == "per":
        symbol = isinstance(value, dict) and list(map(type, value.values())) == [str]
        return symbol or isinstance(value, str | int | float)
    return _is_name(value)


def _is_name(value: Any) -> bool:
    return isinstance(value, str) and len(value) <= _LONGEST_NAME
