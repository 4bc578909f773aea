"""What no decision may do, written without the decision's own code."""

import collections

from balancer.model import State, Verb


def check(snapshot, decision):
    hosts = {host.name: host for host in snapshot.hosts}
    groups = {group.name: group for group in snapshot.groups}
    touched = [action.host for action in decision.actions]
    assert len(touched) == len(set(touched))
    assert all(item.reason and item.message for item in (*decision.actions, *decision.waits))
    for action in decision.actions:
        _check_action(snapshot, action, hosts[action.host], groups)
    moves = [a for a in decision.actions if a.verb in (Verb.MOVE, Verb.RELEASE)]
    _check_budget(snapshot, [hosts[action.host] for action in moves])
    cancelled = {action.host for action in decision.actions if action.verb is Verb.CANCEL}
    drains = [h for h in snapshot.hosts if h.state is State.DRAINING and h.name not in cancelled]
    steps = [(hosts[a.host].group, a.to) for a in moves] + [(h.group, h.target) for h in drains]
    _check_bounds(snapshot, steps)


def sizes(snapshot):
    found = collections.Counter({group.name: group.unfilled for group in snapshot.groups})
    for host in snapshot.hosts:
        leaving = host.state is State.MOVING or (host.state is State.UNAVAILABLE and host.target)
        found[host.target if leaving else host.group] += 1
    return found


def _check_action(snapshot, action, host, groups):
    if action.verb is Verb.CANCEL:
        assert host.state is State.DRAINING
        return
    assert not host.fixed
    assert host.state in (State.FREE, State.OFF, State.SERVING)
    if action.verb in (Verb.POWER_OFF, Verb.POWER_ON):
        assert host.switchable
        assert host.state is (State.FREE if action.verb is Verb.POWER_OFF else State.OFF)
        return
    assert action.evicts == bool(host.jobs)
    assert not host.anchored
    if action.verb is Verb.RELEASE:
        assert host.group
        assert not host.jobs or (action.reason, host.group) == ("Packing", "web")
        return
    assert action.to != host.group
    assert host.name in groups[action.to].offers
    if host.group and groups[action.to].priority <= groups[host.group].priority:
        assert not host.jobs
        assert snapshot.now - host.idle_since >= snapshot.policy.idle_seconds
        assert snapshot.now - host.moved_at >= snapshot.policy.cooldown_seconds


def _check_budget(snapshot, moved):
    policy = snapshot.policy
    assert not moved or snapshot.recent_moves + len(moved) <= policy.moves_per_hour
    for state, busy in ((State.MOVING, False), (State.DRAINING, True)):
        new = sum(bool(host.jobs) == busy for host in moved)
        assert (
            not new or new + sum(h.state is state for h in snapshot.hosts) <= policy.moves_at_once
        )


def _check_bounds(snapshot, steps):
    """They hold even if only the departures, or only the arrivals, come about."""
    before = sizes(snapshot)
    for group in snapshot.groups:
        out = sum(source == group.name for source, _ in steps)
        into = sum(target == group.name for _, target in steps)
        assert not out or before[group.name] - out >= group.minimum
        assert not into or before[group.name] + into <= group.maximum
