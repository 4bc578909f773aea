"""Which facts and slots some rules could look at. No others are worked out, sent or compared."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from balancer.model import Snapshot
from balancer.rules import facts, proposals, source
from balancer.rules.limits import RuleError

_TEMPLATES = {*facts.KINDS, *proposals.TEMPLATES}


class Need(NamedTuple):
    slots: list[str]
    names: frozenset[str] | None
    """Of labels and profile values, which are many, the only ones that can match."""


def find(constructs: Sequence[source.Construct]) -> dict[str, Need]:
    forms = [form for construct in constructs for form in construct.form.walk()]
    known = _TEMPLATES | {c.name for c in constructs if c.kind == "deftemplate"}
    # In (work (user ?u)), `user` is a slot of `work` alone. Elsewhere a word could mean anything.
    owners = {id(slot): f.word(0) for f in forms if f.word(0) in known for slot in f.children()}
    slots: set[tuple[str, str]] = set()
    uses: dict[str, list[source.Form]] = {}
    for form in forms:
        for index, word in _words(form):
            if index == 0 and id(form) in owners:
                slots.add((owners[id(form)], word))
            else:
                uses.setdefault(word, []).append(form)
    _check(constructs, forms, uses)
    return {
        name: Need(
            [s for s in kind.slots if s in kind.key or s in uses or (name, s) in slots],
            _names(name, uses[name]) if name in ("label", "profile") else None,
        )
        for name, kind in facts.KINDS.items()
        if name in uses
    }


def templates(needs: dict[str, Need]) -> Iterator[str]:
    for name in needs:
        slots = " ".join(
            f"({'multislot' if slot.many else 'slot'} {title} {slot.type})"
            for title, slot in facts.KINDS[name].slots.items()
        )
        yield f"(deftemplate {name} {slots})"


def tables(needs: dict[str, Need], snapshot: Snapshot) -> dict[str, Any]:
    found = {}
    # A rule about each host would order a machine for every place in a quota.
    if any(host.vm for host in snapshot.hosts):
        snapshot = dataclasses.replace(snapshot, hosts=[h for h in snapshot.hosts if not h.unmade])
    for name, need in needs.items():
        kind = facts.KINDS[name]
        subjects = kind.subjects(snapshot)
        if need.names is not None:
            subjects = (row for row in subjects if row[1] in need.names)
        values = [kind.slots[slot].value for slot in need.slots]
        found[name] = {
            "slots": need.slots,
            "symbols": [slot for slot in need.slots if "SYMBOL" in kind.slots[slot].type],
            "rows": [[value(snapshot, subject) for value in values] for subject in subjects],
        }
    return found


def _words(form: source.Form) -> Iterator[tuple[int, str]]:
    """Symbols, and the slot in ?fact:slot."""
    for index in range(len(form.items)):
        text = form.word(index)
        if not text.startswith('"'):
            yield from ((index, word) for word in text.split(":") if word)


def _names(kind: str, uses: list[source.Form]) -> frozenset[str] | None:
    names = set()
    for form in uses:
        given = [slot for slot in form.children() if slot.word(0) == "name"]
        if form.word(0) != kind or len(given) != 1 or len(given[0].items) != 2:
            return None
        if not (literal := re.fullmatch(r'"([^\\]*)"', given[0].word(1))):
            return None
        names.add(literal[1])
    return frozenset(names)


def _check(
    constructs: Sequence[source.Construct],
    forms: list[source.Form],
    uses: dict[str, list[source.Form]],
) -> None:
    """Mistakes about facts that CLIPS would take in silence."""
    for construct in constructs:
        if construct.kind in ("deftemplate", "deffunction") and construct.name in _TEMPLATES:
            problem = f"Sluice defines `{construct.name}`. Give this {construct.kind} another name."
            raise RuleError(problem, construct.form.line)
        for fact in construct.form.children() if construct.kind == "deffacts" else ():
            if fact.word(0) in proposals.TEMPLATES:
                problem = "Only a rule can propose. Write (defrule NAME => (assert ...))."
                raise RuleError(problem, fact.line)
    for form in forms:
        for fact in form.children() if form.word(0) == "assert" else ():
            name = fact.word(0)
            if name not in _TEMPLATES and len(uses.get(name, ())) == 1:
                known = ", ".join(proposals.TEMPLATES)
                problem = f"Nothing reads the fact `{name[:40]}`. To propose, use one of {known}."
                raise RuleError(problem, fact.line)
