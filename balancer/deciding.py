"""The decision: a pure function, which the live balancer and the simulator both call.

It keeps no memory. A drain goes on only while each new decision would choose it again.
"""

import collections
import math
from collections.abc import Iterable, Iterator

from balancer import bounds, instances, releasing, reserving, serving, terms
from balancer.drafts import Cause, Draft
from balancer.model import Action, Decision, Group, Proposal, Snapshot, State, Verb, Wait, Work
from balancer.siting import Siting


def decide(
    snapshot: Snapshot, proposals: Iterable[Proposal] = (), *, explains: bool = True
) -> Decision:
    """Without `explains`, it acts the same, but spends no time on why work must go on waiting."""
    if snapshot.standstill:
        return Decision(waits=[Wait("StandingStill", snapshot.standstill)])
    agreed = terms.of(snapshot, proposals)
    waiting = [work for work in snapshot.waiting if work.name not in agreed.ignored]
    siting = Siting(snapshot.hosts)
    draft = Draft(snapshot, agreed, waiting, lambda: serving.claims(snapshot, waiting, siting))
    groups = sorted(snapshot.groups, key=lambda group: -group.priority)
    for group in groups:
        releasing.trim(draft, group)
    for group in groups:
        lacking = group.minimum - draft.bounds.most[group.name]
        _add(draft, group, lacking, None, Cause("BelowMinimum", f"for the min of {group.name}"))
    server = serving.Server(draft, siting, explains=explains)
    for priority in sorted({group.priority for group in groups}, reverse=True):
        peers = [group for group in groups if group.priority == priority]
        for group in peers:
            _keep(draft, group)
        if explains or not draft.is_settled():
            for work, takers in _queue(waiting, groups, priority):
                server.serve(work, takers)
        for group in peers:
            _top_up(draft, group)
            reserving.reserve(draft, group)
    for name, rule in agreed.packed.items():
        releasing.pack(draft, draft.groups[name], rule)
    instances.tend(draft)
    releasing.sleep(draft)
    avoided = frozenset(host for group in groups for host in reserving.steer(draft, group))
    waits = [*server.waits(), *agreed.refusals, *draft.waits, *_ignored(snapshot, agreed)]
    return Decision([*_cancellations(draft), *draft.actions], list(dict.fromkeys(waits)), avoided)


def _queue(
    waiting: Iterable[Work], groups: list[Group], priority: int
) -> Iterator[tuple[Work, list[Group]]]:
    """Work has the priority of the highest group that could run it. Equals go by age."""
    # No work passes what is ahead of it in its own queue.
    ages: dict[object, float] = collections.defaultdict(lambda: -math.inf)
    aged = []
    for work in waiting:
        ages[work.side] = max(ages[work.side], work.since)
        aged.append((ages[work.side], work))
    for _, work in sorted(aged, key=lambda pair: pair[0]):
        takers = [group for group in groups if group.name in work.where]
        if takers and takers[0].priority == priority:
            yield work, takers


def _keep(draft: Draft, group: Group) -> None:
    for keep in draft.terms.keeps:
        if keep.group == group.name:
            own = [host for host, home in draft.homes.items() if home == group.name]
            have = len(own if keep.hosts is None else keep.hosts.intersection(own))
            _add(
                draft, group, keep.count - have, keep.hosts, Cause("Rule", f"for rule {keep.rule}")
            )


def _top_up(draft: Draft, group: Group) -> None:
    if group.spare:
        lacking = math.ceil(group.spare - draft.rooms.headroom(group) - bounds.SLACK)
        cause = Cause("SpareRoom", f"for the spare room of {group.name}")
        _add(draft, group, lacking, None, cause)


def _add(draft: Draft, group: Group, count: int, among: frozenset[str] | None, why: Cause) -> None:
    def worth(host: str, _: Group) -> int:
        return host in group.offers and (among is None or host in among)

    if count <= 0:
        return
    picks = draft.gather([group], worth, count)
    draft.take(picks, why)
    if len(picks) < count:
        cause = draft.why_not([group], worth)
        sentence = f"{why.text[0].upper()}{why.text[1:]}: {cause.message}."
        draft.waits.append(Wait(cause.reason, sentence))


def _cancellations(draft: Draft) -> list[Action]:
    text = "Calling off the move of {}, as it is held up, and nothing now calls for waiting."
    return [
        Action(Verb.CANCEL, host.name, "NoLongerNeeded", text.format(host.name))
        for host in draft.by_state[State.DRAINING]
        if host.name not in draft.spoken_for
    ]


def _ignored(snapshot: Snapshot, agreed: terms.Terms) -> list[Wait]:
    by_rule = collections.defaultdict(list)
    for work in snapshot.waiting if agreed.ignored else ():
        if rule := agreed.ignored.get(work.name):
            by_rule[rule].append(work.name)
    return [
        Wait("Ignored", f"For {serving.summary(names)}: no Host moves, by rule {rule}.")
        for rule, names in by_rule.items()
    ]
