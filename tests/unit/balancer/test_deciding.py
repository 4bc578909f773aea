import dataclasses

import pytest

from balancer.deciding import decide
from balancer.model import (
    Host,
    Proposal,
    ProposalKind,
    Running,
    Side,
    State,
    Verb,
)
from tests.unit.balancer.small_pools import free, jobs, moved, off, pool, said, serving, work
from tests.unit.balancer.strategies import NOW, size


def test_it_takes_free_hosts_then_sleeping_then_idle_and_busy_ones_only_for_priority():
    hosts = [serving("a", "web", 1), serving("b", "web"), off("c"), free("d")]
    assert moved(pool(hosts, *jobs(4))) == [(name, "batch") for name in "dcb"]
    assert "For job 3: the Hosts that would do cannot be taken (1 busy in web)" in said(
        pool(hosts, *jobs(4))
    )
    decision = decide(pool(hosts, *jobs(4), batch={"priority": 1}))
    assert [(a.host, a.evicts) for a in decision.actions][2:] == [("b", False), ("a", True)]


def test_small_jobs_share_a_new_host_and_one_on_its_way_is_counted_on():
    assert len(moved(pool([free("a"), free("b"), free("c")], *jobs(5, cpus=2)))) == 2
    coming = Host("a", State.MOVING, target="batch")
    assert moved(pool([coming, free("b")], *jobs(4, cpus=2))) == []
    assert moved(pool([coming, free("b")], *jobs(2, cpus=1, exclusive=True))) == [("b", "batch")]


def test_pods_that_must_be_apart_get_a_host_each():
    pods = [work(f"pod {index}", "web", 1, apart="TCP/80") for index in range(2)]
    assert len(moved(pool([free("a"), free("b"), free("c")], *pods))) == 2


def test_shapes_and_gpus_are_matched_and_gpu_hosts_spared():
    hosts = [free("a"), free("b"), free("c", price=1.0)]
    assert moved(pool(hosts, *jobs(1), gpus="a")) == [("b", "batch")]
    assert moved(pool(hosts, *jobs(1, gpus=1), gpus="c")) == [("c", "batch")]
    assert moved(pool(hosts, *jobs(1, among=frozenset("c")))) == [("c", "batch")]
    assert moved(pool(hosts, *jobs(1, cpus=9))) == []
    assert "no other Host would do" in said(pool(hosts, *jobs(1, cpus=9)))


def test_a_multi_node_job_gets_all_its_hosts_or_none():
    hosts = [serving("a", "batch"), free("b"), serving("c", "web"), serving("d", "web", 1)]
    assert moved(pool(hosts, *jobs(1, tasks=3))) == [("b", "batch"), ("c", "batch")]
    assert moved(pool(hosts, *jobs(1, tasks=4))) == []
    assert moved(pool(hosts, *jobs(1, tasks=3), batch={"maximum": 2})) == []


def test_a_job_that_must_wait_anyway_gets_only_what_it_would_never_start_without():
    hosts = [
        serving("a", "batch", 8),
        serving("b", "batch", 8),
        serving("c", "batch", 8),
        free("d"),
        free("e"),
    ]
    assert moved(pool(hosts, *jobs(1, tasks=4))) == [("d", "batch")]
    assert moved(pool(hosts[:4], *jobs(1, tasks=3))) == []


def test_idle_hosts_that_a_job_is_gathering_stay_and_stay_on():
    hosts = [serving("a", "batch", 8), serving("b", "batch", switchable=True)]
    pod = work("pod p", "web", since=-1)
    assert moved(pool(hosts, pod, *jobs(1, tasks=2), power_off_seconds=0)) == []
    assert moved(pool(hosts, pod, *jobs(1, tasks=3))) == [("b", "web")]


def test_the_drain_that_ends_soonest_is_chosen_kept_and_called_off_when_not_needed():
    hosts = [
        serving("a", "batch", 8, free_at=NOW + 900),
        serving("b", "batch", 8, free_at=NOW + 60),
    ]
    pod, first = work("pod p", "web"), {"priority": 1}
    assert moved(pool(hosts, pod, web=first)) == [("b", "web")]
    hosts[0] = dataclasses.replace(hosts[0], state=State.DRAINING, target="web")
    assert moved(pool(hosts, pod, web=first)) == []
    assert moved(pool(hosts, web=first)) == [("a", Verb.CANCEL)]
    assert moved(pool([*hosts, free("c")], pod, web=first)) == [("a", Verb.CANCEL), ("c", "web")]


@pytest.mark.parametrize(
    ("host", "terms", "cause"),
    [
        ({"fixed": True}, {}, "1 fixed"),
        ({"idle_since": NOW - 5}, {}, "not idle for long enough"),
        ({"moved_at": NOW - 5}, {}, "moved too recently"),
        ({}, {"minimum": 1}, "needed for the min of web"),
        ({}, {"spare": 1}, "needed for the spare room of web"),
    ],
)
def test_each_reason_to_leave_an_idle_host_is_given(host, terms, cause):
    snapshot = pool([serving("a", "web", **host)], *jobs(1), web=terms)
    assert moved(snapshot) == []
    assert cause in said(snapshot)


def test_minimums_and_spare_room_are_filled_and_a_maximum_is_come_down_to():
    hosts = [serving("a", "web", 4), free("b"), free("c"), free("d")]
    assert moved(pool(hosts, batch={"minimum": 2})) == [("b", "batch"), ("c", "batch")]
    assert moved(pool(hosts, web={"spare": 1})) == [("b", "web")]
    assert moved(pool([hosts[0], serving("b", "web", 4), free("c")], web={"spare": 1})) == []
    assert moved(pool([hosts[0], serving("b", "web")], web={"maximum": 0})) == [("b", Verb.RELEASE)]


def test_a_gathering_beyond_the_budget_comes_in_instalments():
    snapshot = pool([free(name) for name in "abc"], *jobs(1, tasks=3), moves_at_once=2)
    assert len(moved(snapshot)) == 2
    assert "budget.atOnce" in said(snapshot)
    assert moved(dataclasses.replace(snapshot, recent_moves=60)) == []


def test_hosts_go_to_sleep_by_way_of_the_pool_unless_work_wants_them():
    hosts = [
        serving("a", "web", switchable=True),
        free("b"),
        free("c", idle_since=NOW),
        serving("d", "web"),
    ]
    assert moved(pool(hosts, power_off_seconds=60)) == [("b", Verb.POWER_OFF), ("a", Verb.RELEASE)]
    assert moved(pool(hosts)) == []
    assert moved(pool(hosts[1:2], *jobs(1), power_off_seconds=60)) == [("b", "batch")]


def test_packing_empties_one_host_whose_pods_fit_on_the_busy_others():
    hosts = [serving("a", "web", 2), serving("b", "web", 5), serving("c", "web")]
    anywhere, pack = {"web": frozenset("abc")}, Proposal(ProposalKind.PACK, "night", "web")
    running = {host.name: [Running("pod", host.used, where=anywhere)] for host in hosts[:2]}
    assert moved(pool(hosts[:2], running=running), pack) == [("a", Verb.RELEASE)]
    # Evicted pods would only go to the idle host, so that goes first, or nothing does.
    assert moved(pool(hosts, running=running), pack) == [("c", Verb.RELEASE)]
    assert moved(pool([*hosts[:2], serving("c", "web", fixed=True)], running=running), pack) == []
    newcomer = serving("c", "web", 8, moved_at=NOW)
    assert moved(pool([*hosts[:2], newcomer], running=running), pack) == []
    assert "never move" in said(pool(hosts), Proposal(ProposalKind.PACK, "night", "batch"))


def test_packing_closes_no_worker_whose_pods_could_not_leave_or_might_find_no_room():
    anywhere, pack = {"web": frozenset("abc")}, Proposal(ProposalKind.PACK, "night", "web")

    def pod(cpus, **more):
        return Running("pod", size(cpus, side=Side.KUBERNETES), where=anywhere, **more)

    hosts = [serving(name, "web", 2) for name in "ab"]
    assert moved(pool(hosts, running={n: [pod(2, budget="spent")] for n in "ab"}), pack) == []
    # The scheduler would spread the two small pods, and leave no room for the large one.
    hosts = [serving("a", "web", 6), *(serving(name, "web", 4, anchored=True) for name in "bc")]
    assert moved(pool(hosts, running={"a": [pod(1), pod(1), pod(4)]}), pack) == []


def test_packing_leaves_more_than_the_spare_room_so_that_the_next_pod_undoes_nothing():
    hosts, pack = (
        [serving(name, "web") for name in "abc"],
        Proposal(ProposalKind.PACK, "night", "web"),
    )
    assert len(moved(pool(hosts, web={"spare": 1}), pack)) == 1
    assert moved(pool(hosts[:2], web={"spare": 1}), pack) == []


def test_a_machine_without_a_host_does_not_make_up_a_minimum():
    assert moved(pool([serving("a", "web")], *jobs(1), web={"minimum": 1, "unfilled": 1})) == []


def test_a_job_that_needs_a_broken_host_keeps_no_other_idle():
    hosts = [serving("a", "batch"), Host("b", State.UNAVAILABLE, "batch")]
    assert moved(pool(hosts, *jobs(1, tasks=2), work("pod p", "web"))) == [("a", "web")]


def test_going_to_sleep_leaves_half_the_budget_for_work():
    hosts = [serving(name, "web", switchable=True) for name in "abcd"]
    snapshot = pool(hosts, power_off_seconds=0, moves_per_hour=4)
    assert len(moved(snapshot)) == 2
    assert "half of budget.perHour" in said(snapshot)
