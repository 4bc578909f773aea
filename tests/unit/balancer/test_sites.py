"""Decisions about Sites, their machines and hypervisors."""

import dataclasses

import pytest

from balancer.deciding import decide
from balancer.model import (
    Host,
    Hypervisor,
    Lease,
    Proposal,
    ProposalKind,
    Site,
    State,
    Verb,
    Vm,
    VmState,
)
from tests.unit.balancer import small_pools
from tests.unit.balancer.small_pools import free, jobs, moved, off, said, serving, work
from tests.unit.balancer.strategies import NOW, size

SITES = (Site("dear"), Site("cheap"))


def vm(name, site, state=State.FREE, being=VmState.RUNNING, *, own=True, on="", **more):
    more = {"price": 1 if site == "cheap" else 2, "takes": size(8), **more}
    return Host(name, state, site=site, vm=Vm(being, "small", own, on), **more)


def room(site, count=3, **more):
    return [vm(f"{site}/{n}", site, State.OFF, VmState.UNMADE, **more) for n in range(count)]


def asleep(name, site, **more):
    return vm(name, site, State.OFF, VmState.SUSPENDED, **more)


def pool(hosts, *waiting, sites=SITES, hypervisors=(), leases=(), **more):
    plain = small_pools.pool(hosts, *waiting, **more)
    return dataclasses.replace(plain, sites=sites, hypervisors=hypervisors, leases=leases)


def taken(snapshot):
    return [host for host, _ in moved(snapshot)]


def test_own_hosts_come_first_then_suspended_machines_the_cheapest_new_ones_and_busy_hosts():
    hosts = [serving("busy", "web", 8), *room("dear", 1), *room("cheap", 1), asleep("z", "dear")]
    hosts += [serving("idle", "web"), off("off"), free("free", price=9)]
    found = taken(pool(hosts, *jobs(8), batch={"priority": 1}))
    assert found == ["free", "off", "idle", "z", "cheap/0", "dear/0", "busy"]


def test_of_one_price_the_site_that_is_named_first_is_taken():
    assert taken(pool(room("cheap") + room("dear", price=1), *jobs(1))) == ["dear/0"]


@pytest.mark.parametrize(
    ("quota", "words"),
    [
        ({"machines": 2}, "2 machines"),
        ({"cpu": 23000}, "23 CPUs"),
        ({"memory": 20000}, "20000 MiB of memory"),
        ({"gpus": 2}, "2 GPUs"),
    ],
)
def test_a_quota_counts_what_is_there_and_what_this_decision_orders(quota, words):
    hosts = [serving("old", "batch", 8, site="cheap", takes=size(8, 1))]
    hosts += room("cheap", takes=size(8, 1))
    snapshot = pool(hosts, *jobs(3), sites=[Site("cheap", **quota)])
    assert taken(snapshot) == ["cheap/0"]
    assert f"site cheap has a quota of {words}" in said(snapshot)


def test_no_more_is_ordered_than_the_hypervisors_hold():
    hosts = [vm("guest", "cheap", own=False, on="x", fixed=True), *room("cheap")]
    hypervisors = [Hypervisor(name, "cheap", size(8)) for name in "xy"]
    snapshot = pool(hosts, *jobs(2), hypervisors=hypervisors)
    assert taken(snapshot) == ["cheap/0"]
    assert "the hypervisors of site cheap are full" in said(snapshot)


def test_larger_machines_are_ordered_where_small_ones_would_use_up_the_quota():
    hosts = [*room("cheap"), vm("large", "cheap", State.OFF, VmState.UNMADE, price=9)]
    job = work("job", "batch", cpus=8, tasks=3, per_host=3)
    snapshot = pool(hosts, job, sites=[Site("cheap", machines=2)])
    snapshot.groups[0].offers["large"] = size(32)
    assert taken(snapshot) == ["large"]


def test_nothing_is_resumed_in_a_site_that_is_closed_or_not_named():
    hosts = [asleep("a", "cheap"), asleep("b", "other", own=False), *room("dear", 1)]
    sites = [Site("cheap", closed="rests"), Site("dear")]
    assert taken(pool(hosts, *jobs(3), sites=sites)) == ["dear/0"]


def test_a_job_gets_all_its_hosts_in_one_site():
    hosts = [free("home"), serving("half", "batch", site="dear"), *room("cheap"), *room("dear")]
    assert taken(pool(hosts, *jobs(1, tasks=2))) == ["home"]
    hosts[1:2] = [serving("half", "batch", site="dear", fixed=True)]
    assert taken(pool(hosts, *jobs(1, tasks=2, one_site=True))) == ["dear/0"]
    assert taken(pool(hosts, *jobs(1, tasks=3, one_site=True))) == [f"cheap/{n}" for n in range(3)]
    assert taken(pool([*hosts, off("more")], *jobs(1, tasks=2, one_site=True))) == ["home", "more"]
    assert "must be in one site" in said(pool(hosts, *jobs(1, tasks=5, one_site=True)))


def test_a_job_that_the_budget_cut_short_gets_the_rest_in_the_same_site():
    coming = [vm(name, "dear", State.MOVING, VmState.CHANGING, target="batch") for name in "ab"]
    hosts = [*coming, *room("cheap"), *room("dear")]
    assert taken(pool(hosts, *jobs(1, tasks=3, one_site=True))) == ["dear/0"]


def test_nothing_is_paid_for_that_would_only_wait_for_other_hosts():
    hosts = [serving("busy", "batch", 8), *room("cheap", 1)]
    assert taken(pool(hosts, *jobs(1, tasks=2))) == []


def test_idle_machines_are_not_kept_for_a_job_that_they_could_start_only_across_sites():
    hosts = [vm(site, site, State.SERVING, group="batch") for site in ("cheap", "dear")]
    assert taken(pool(hosts, *jobs(1, tasks=2))) == []
    assert taken(pool(hosts, *jobs(1, tasks=2, one_site=True))) == ["dear", "cheap"]


def test_only_its_own_machines_that_have_been_idle_are_given_back():
    hosts = [
        vm("idle", "dear", State.SERVING, group="batch"),
        vm("busy", "dear", State.SERVING, group="batch", jobs=1, used=size(1)),
        vm("fresh", "dear", idle_since=NOW - 599),
        vm("admins", "dear", own=False),
        vm("fixed", "dear", fixed=True),
        vm("free", "dear"),
        vm("kept", "cheap"),
    ]
    snapshot = pool(hosts, sites=[Site("dear"), Site("cheap", suspends=True)], power_off_seconds=0)
    expected = [("free", Verb.DESTROY), ("idle", Verb.RELEASE), ("kept", Verb.SUSPEND)]
    assert moved(snapshot) == expected
    assert moved(dataclasses.replace(snapshot, recent_moves=59)) == expected


def test_no_leased_host_and_no_hypervisor_with_a_guest_is_moved_or_switched_off():
    hosts = [free(name) for name in ("full", "dormant", "foreign")] + [free("lent", lease="a/b")]
    hosts += [vm("guest", "dear", own=False, on="x", fixed=True), asleep("z", "dear", on="y")]
    hypervisors = [
        Hypervisor("x", "dear", size(8), "full"),
        Hypervisor("y", "dear", size(8), "dormant"),
        Hypervisor("x", "other", size(8), "foreign"),
    ]
    terms = {"hypervisors": hypervisors, "power_off_seconds": 0}
    assert moved(pool(hosts, **terms)) == [("dormant", Verb.POWER_OFF)]
    assert moved(pool(hosts, *jobs(9), **terms)) == [("z", "batch")]
    unplaced = vm("new", "dear", State.MOVING, VmState.CHANGING, target="batch")
    assert moved(pool([*hosts, unplaced], **terms)) == []


def test_two_proposals_do_not_pass_a_vm_back_and_forth():
    hypervisors = [Hypervisor(name, "dear", size(8)) for name in "xy"]
    proposals = [Proposal(ProposalKind.MIGRATE, "r", hypervisor=name) for name in "xy"]
    for on, expected in (("y", [("v", "x")]), ("x", [])):
        snapshot = pool([vm("v", "dear", own=False, on=on)], hypervisors=hypervisors)
        assert moved(snapshot, *proposals) == expected


@pytest.mark.parametrize(
    ("wish", "host", "words"),
    [
        (ProposalKind.SUSPEND, free("v"), "v is no VM"),
        (ProposalKind.RESUME, asleep("v", "other", own=False), "which spec.sites lacks"),
        (ProposalKind.RESUME, asleep("v", "dear", lease="a/over"), "lease a/over is not active"),
        (ProposalKind.MIGRATE, vm("v", "cheap", own=False), "site cheap has no hypervisor y"),
        (ProposalKind.MIGRATE, vm("v", "dear", own=False, takes=size(9)), "that is full"),
        (ProposalKind.MIGRATE, vm("v", "dear", own=False, moved_at=NOW), "too recently"),
        (
            ProposalKind.MIGRATE,
            vm("v", "dear", State.SERVING, group="web", jobs=1),
            "neither free nor",
        ),
    ],
)
def test_a_proposal_for_a_vm_is_checked(wish, host, words):
    terms = {"hypervisors": [Hypervisor("y", "dear", size(8))]}
    snapshot = pool([host], leases=[Lease("a/over", active=False)], **terms)
    decision = decide(snapshot, [Proposal(wish, "r", hosts={"v"}, hypervisor="y")])
    assert (decision.actions, [words in wait.message for wait in decision.waits]) == ([], [True])
