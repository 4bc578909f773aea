"""What no decision may do, written without the decision's own code."""

import collections

from balancer.model import Side, State, Verb, VmState

FOR_VMS = (Verb.SUSPEND, Verb.RESUME, Verb.MIGRATE, Verb.DESTROY)


def check(snapshot, decision):
    hosts = {host.name: host for host in snapshot.hosts}
    groups = {group.name: group for group in snapshot.groups}
    touched = [action.host for action in decision.actions]
    assert len(touched) == len(set(touched))
    assert all(item.reason and item.message for item in (*decision.actions, *decision.waits))
    for action in decision.actions:
        _check_action(snapshot, action, hosts[action.host], groups)
    moves = [a for a in decision.actions if a.verb in (Verb.MOVE, Verb.RELEASE)]
    migrations = [action for action in decision.actions if action.verb is Verb.MIGRATE]
    _check_budget(snapshot, [hosts[action.host] for action in moves + migrations])
    _check_sites(snapshot, [(hosts[action.host], action) for action in moves])
    _check_hypervisors(snapshot, decision, hosts)
    cancelled = {action.host for action in decision.actions if action.verb is Verb.CANCEL}
    drains = [h for h in snapshot.hosts if h.state is State.DRAINING and h.name not in cancelled]
    steps = [(hosts[a.host].group, a.to) for a in moves] + [(h.group, h.target) for h in drains]
    _check_bounds(snapshot, steps)
    for name in decision.avoided:
        assert groups[hosts[name].group].side is Side.KUBERNETES
        assert not hosts[name].fixed or hosts[name].state is State.DRAINING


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
    if action.verb in FOR_VMS:
        _check_vm(snapshot, action, host)
        return
    assert not host.lease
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
        assert snapshot.now - host.moved_at >= snapshot.policy.cooldown_seconds
        if groups[host.group].side is Side.SLURM and action.to in snapshot.history:
            assert not host.jobs or groups[action.to].priority == groups[host.group].priority
        elif host.jobs:
            assert (action.reason, bool(action.work)) == ("Consolidating", True)
            for pod in snapshot.running[host.name]:
                assert pod.endless
                assert not pod.budget or snapshot.disruptions[pod.budget] > 0
        else:
            assert snapshot.now - host.idle_since >= snapshot.policy.idle_seconds


def _check_vm(snapshot, action, host):
    assert not host.jobs
    assert host.vm.state is not VmState.UNMADE
    sites = {site.name: site for site in snapshot.sites}
    assert host.site in sites or action.verb is Verb.DESTROY
    if action.verb is Verb.DESTROY:
        assert (host.vm.own, host.lease, host.group) == (True, "", None)
        if action.reason == "Idle":
            assert host.state is State.FREE
            assert snapshot.now - host.idle_since >= snapshot.policy.give_back_seconds
            assert host.site not in sites or not sites[host.site].suspends
        else:
            assert host.vm.state in (VmState.FAILED, VmState.SUSPENDED)
    elif action.verb is Verb.RESUME:
        assert host.vm.state is VmState.SUSPENDED
        assert host.lease in ("", *(lease.name for lease in snapshot.leases if lease.active))
    else:
        assert host.lease or host.state is State.FREE
        if action.verb is Verb.SUSPEND:
            assert not host.lease or host.vm.unused_since <= snapshot.now
            assert host.vm.own or action.reason == "Rule"


def _check_sites(snapshot, moves):
    paid = [host for host, _ in moves if host.vm and host.state is State.OFF]
    assert {host.site for host in paid} <= {s.name for s in snapshot.sites if not s.closed}
    for site in snapshot.sites:
        if any(host.site == site.name and host.unmade for host in paid):
            made = [
                h for h in snapshot.hosts if h.site == site.name and (h in paid or not h.unmade)
            ]
            assert len(made) <= site.machines
            assert sum(host.takes.cpu for host in made) <= site.cpu
    for work in snapshot.waiting:
        taken = [(host, action) for host, action in moves if action.work == work.name]
        assert all(host.name in work.where[action.to] for host, action in taken)
        assert not work.one_site or len({host.site for host, _ in taken}) <= 1


def _check_hypervisors(snapshot, decision, hosts):
    verbs = {action.host: action.verb for action in decision.actions}
    for item in snapshot.hypervisors:
        vms = [host for host in snapshot.hosts if host.vm and host.site == item.site]
        guests = [host for host in vms if host.vm.hypervisor == item.name]
        new = [
            hosts[a.host] for a in decision.actions if (a.verb, a.to) == (Verb.MIGRATE, item.name)
        ]
        woken = (Verb.RESUME, Verb.MOVE)
        awake = [
            h for h in guests if h.vm.state is not VmState.SUSPENDED or verbs.get(h.name) in woken
        ]
        assert verbs.get(item.host) is not Verb.MOVE
        assert not (awake or new) or verbs.get(item.host) not in (Verb.POWER_OFF, Verb.RELEASE)
        if new:
            assert {host.site for host in new} == {item.site}
            assert sum(host.takes.cpu for host in guests + new) <= item.room.cpu
            assert not item.host or hosts[item.host].state is State.FREE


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
