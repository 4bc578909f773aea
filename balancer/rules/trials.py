"""Tries rules on a snapshot, and tells a person what difference they make."""

import dataclasses
import datetime
import re
from collections.abc import Iterator
from typing import NamedTuple

from balancer.deciding import decide
from balancer.model import Decision, Proposal, ProposalKind, Snapshot
from balancer.rules import engine, facts
from sluice.core.errors import SluiceError

_LISTED = 6
_SENTENCES = {
    ProposalKind.KEEP: "keep {count} of {hosts} in {group}",
    ProposalKind.CAP: "cap {group} at {count}",
    ProposalKind.PACK: "pack {group}",
    ProposalKind.HOLD: "hold {hosts}",
    ProposalKind.POWER_OFF: "power off {hosts}",
    ProposalKind.POWER_ON: "power on {hosts}",
    ProposalKind.SUSPEND: "suspend {hosts}",
    ProposalKind.RESUME: "resume {hosts}",
    ProposalKind.MIGRATE: "migrate {hosts} to {hypervisor}",
}


class Trial(NamedTuple):
    lines: list[str]
    refused: bool


def run(rules: engine.Rules, snapshot: Snapshot) -> Trial:
    moment = datetime.datetime.fromtimestamp(snapshot.now, facts.zone(snapshot.time_zone))
    lines = [
        f"The clock says {moment:%A %Y-%m-%d %H:%M} in {snapshot.time_zone}. "
        f"Hosts: {sum(not host.unmade for host in snapshot.hosts)}. "
        f"Waiting jobs and pods: {len(snapshot.waiting)}."
    ]
    if snapshot.standstill:
        lines += [f"The balancer stands still: {snapshot.standstill}", "This is as if it did not."]
        snapshot = dataclasses.replace(snapshot, standstill="")
    proposals = rules.propose(snapshot)
    decision = decide(snapshot, proposals)
    refusals = [wait.message for wait in decision.waits if wait.reason == "ProposalRefused"]
    refusals += _unknown_hosts(snapshot, proposals)
    before, after = _sentences(decide(snapshot)), _sentences(decision)
    sections = {
        "Printed": [f"  {line}" for line in rules.printed.splitlines()],
        "Proposals": [
            f"  {rule}: {sentence}"
            for rule in rules.lines
            for sentence in _describe([p for p in proposals if p.rule == rule]) or ["nothing"]
        ],
        "Refused": [f"  {refusal}" for refusal in refusals],
        "The decision (+ only with these rules, - only with none)": [
            *(f"- {sentence}" for sentence in before if sentence not in after),
            *(f"{' ' if sentence in before else '+'} {sentence}" for sentence in after),
        ],
    }
    for title, body in sections.items():
        lines += ["", f"{title}:", *body] if body else []
    if before == after:
        lines += ["", "The rules make no difference to this decision."]
    return Trial(lines, bool(refusals))


def parse_moment(text: str, snapshot: Snapshot) -> float:
    """A day and time without a zone are the snapshot's own."""
    zone = facts.zone(snapshot.time_zone)
    today = datetime.datetime.fromtimestamp(snapshot.now, zone)
    try:
        if short := re.fullmatch(r"([a-z]{3,} +)?(\d\d?):(\d\d)", text.strip().lower()):
            day = (short[1] or facts.WEEKDAYS[today.weekday()]).strip()
            (weekday,) = (n for n, name in enumerate(facts.WEEKDAYS) if name.startswith(day))
            moment = today.replace(hour=int(short[2]), minute=int(short[3]), second=0)
            moment += datetime.timedelta(days=(weekday - today.weekday()) % 7)
        else:
            moment = datetime.datetime.fromisoformat(text.strip().upper())
        if 1970 < moment.year < 4000:
            return moment.replace(tzinfo=moment.tzinfo or zone).timestamp()
    except ValueError:
        pass
    raise SluiceError(
        f"Cannot read the time {text!r}. Write 23:00, 'sat 9:30' or 2030-01-31T12:00, "
        "the last with Z or an offset if it is not in the Balancer's zone."
    )


def at(snapshot: Snapshot, now: float) -> Snapshot:
    """The same pool at another time. Nothing in it has grown older."""
    step = now - snapshot.now
    replace = dataclasses.replace
    return replace(
        snapshot,
        now=now,
        hosts=[
            replace(
                host,
                free_at=host.free_at + step,
                idle_since=host.idle_since + step,
                moved_at=host.moved_at + step,
                vm=host.vm and replace(host.vm, unused_since=host.vm.unused_since + step),
            )
            for host in snapshot.hosts
        ],
        leases=[replace(lease, until=lease.until + step) for lease in snapshot.leases],
        waiting=[replace(work, since=work.since + step) for work in snapshot.waiting],
        running={
            host: [replace(item, ends_at=item.ends_at + step) for item in items]
            for host, items in snapshot.running.items()
        },
    )


def _sentences(decision: Decision) -> dict[str, None]:
    waits = (wait.message for wait in decision.waits if wait.reason != "ProposalRefused")
    return dict.fromkeys([*(action.message for action in decision.actions), *waits])


def _describe(proposals: list[Proposal]) -> list[str]:
    ignored = [proposal.work for proposal in proposals if proposal.wish is ProposalKind.IGNORE]
    sentences = [
        _SENTENCES[p.wish].format(
            count=p.count,
            group=p.group,
            hypervisor=p.hypervisor,
            hosts="all Hosts" if p.hosts is None else _list(sorted(p.hosts)),
        )
        for p in proposals
        if p.wish is not ProposalKind.IGNORE
    ]
    return sentences + [f"ignore {_list(ignored)}"] * bool(ignored)


def _unknown_hosts(snapshot: Snapshot, proposals: list[Proposal]) -> Iterator[str]:
    known = {host.name for host in snapshot.hosts}
    for proposal in proposals:
        if unknown := (proposal.hosts or frozenset()) - known:
            yield f"Rule {proposal.rule}: the pool has no Host {_list(sorted(unknown))}."


def _list(names: list[str]) -> str:
    more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return (", ".join(names[:_LISTED]) or "no Hosts") + more
