"""Which busy workers are emptied for waiting jobs. Each Host has 8 CPUs."""

import dataclasses

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from balancer.deciding import decide
from balancer.live.memory import Memory
from balancer.model import Host, Running, Side, State
from tests.unit.balancer.small_pools import jobs, moved, pool, said, serving, work
from tests.unit.balancer.strategies import NOW, size


def pod(cpus, among="abcd", **more):
    fields = {"where": {"web": frozenset(among)}, "endless": True} | more
    return Running("pod", size(cpus, side=Side.KUBERNETES), **fields)


def workers(*waiting, draining="", moving="", stopping="", after=0, allowed=None, **pods):
    """Each Host in `stopping` has one more pod, which has been evicted and has not ended."""
    hosts = [Host(name, State.MOVING, target="batch") for name in moving]
    for name, own in pods.items():
        host = serving(name, "web", sum(item.size.cpu for item in own) // 1000)
        changes = {"state": State.DRAINING, "target": "batch"} if name in draining else {}
        hosts.append(dataclasses.replace(host, jobs=len(own) + (name in stopping), **changes))
    snapshot = pool(hosts, *(waiting or jobs(1)), running={h: p for h, p in pods.items() if p})
    return dataclasses.replace(snapshot, now=NOW + after, disruptions=allowed or {})


def taken(snapshot):
    return "".join(host for host, to in moved(snapshot) if to == "batch")


def test_a_worker_is_emptied_only_for_work_that_waits():
    snapshot = workers(a=[pod(2)], b=[pod(2), pod(2)])
    (action,) = decide(snapshot).actions
    assert (action.host, action.reason, action.evicts) == ("a", "Consolidating", True)
    assert moved(dataclasses.replace(snapshot, waiting=[])) == []


@pytest.mark.parametrize(
    ("stays", "why"),
    [
        (pod(2, endless=False), "2 busy in web"),
        (pod(2, where=None), "2 busy in web"),
        (pod(2, budget="shop/web"), "held by PodDisruptionBudget shop/web"),
        (pod(5), "would not fit elsewhere"),
        (pod(2, "c"), "would not fit elsewhere"),
    ],
)
def test_a_pod_that_must_stay_keeps_its_worker(stays, why):
    snapshot = workers(a=[stays], b=[stays])
    assert moved(snapshot) == [] and why in said(snapshot)


def test_a_drain_that_uses_up_a_budget_goes_on():
    covered = [pod(2, budget="shop/web")]
    assert taken(workers(a=covered, b=covered, allowed={"shop/web": 1})) == "a"
    assert moved(workers(a=covered, b=covered, draining="a")) == []


def test_a_drain_is_called_off_when_a_pod_needs_its_host_or_the_room_is_gone():
    waiting = *jobs(1), work("pod late", "web", 7)
    assert moved(workers(*waiting, a=[pod(2)], b=[pod(2)], draining="a")) == [("a", "Cancel")]
    assert moved(workers(a=[pod(2)], b=[pod(7)], draining="a")) == [("a", "Cancel")]


def test_no_room_is_promised_twice():
    assert taken(workers(*jobs(2), a=[pod(3)], b=[pod(3)], c=[pod(4)])) == "a"
    assert taken(workers(*jobs(2), a=[pod(2)], b=[pod(2)], c=[pod(4)])) == "ab"


def test_room_that_the_scheduler_would_scatter_is_not_counted_on():
    full = [pod(4, where=None)]
    assert taken(workers(a=[pod(1), pod(1), pod(4)], b=full, c=full)) == ""
    assert taken(workers(a=[pod(1), pod(1), pod(3)], b=full, c=full)) == "a"


@pytest.mark.parametrize(
    ("first", "second", "hosts"),
    [
        (pod(1, apart="web"), pod(1, apart="web"), "a"),
        (pod(1, "ac"), pod(1, "bc"), "a"),
        (pod(1, "ac"), pod(1), "ab"),
    ],
)
def test_pods_that_avoid_each_other_are_not_sent_to_one_worker(first, second, hosts):
    assert taken(workers(*jobs(2), a=[first], b=[second], c=[pod(1, where=None)])) == hosts


def packable(sizes, rooms):
    return not sizes or any(
        packable(sizes[1:], [*rooms[:at], room - sizes[0], *rooms[at + 1 :]])
        for at, room in enumerate(rooms)
        if room >= sizes[0]
    )


@settings(max_examples=60, deadline=None)
@given(st.lists(st.lists(st.integers(1, 4), min_size=1, max_size=2), min_size=2, max_size=4))
def test_every_evicted_pod_has_a_place(loads):
    cpus = dict(zip("abcd", loads, strict=False))
    gone = taken(workers(*jobs(4), **{host: list(map(pod, own)) for host, own in cpus.items()}))
    rooms = [8 - sum(own) for host, own in cpus.items() if host not in gone]
    assert packable([each for host in gone for each in cpus[host]], rooms)


@pytest.mark.parametrize(
    "leaving", [{"a": [], "draining": "a", "stopping": "a"}, {"moving": "a"}], ids=["us", "capi"]
)
def test_room_is_kept_for_evicted_pods_whose_replacements_have_not_come(leaving):
    memory, others = Memory(), {"b": [pod(3)], "c": [pod(4)]}
    assert taken(memory.applied_to(workers(*jobs(2), a=[pod(3)], **others))) == "a"
    for after in (1, 25, 50):
        assert moved(memory.applied_to(workers(*jobs(2), after=after, **leaving, **others))) == []
    assert [wait.reason for wait in memory.waits()] == ["Settling"]
    later = (memory.applied_to(workers(after=after, **others)) for after in (51, 70))
    assert list(map(taken, later)) == ["", "b"]


def test_a_worker_whose_evicted_pods_come_back_is_tried_ever_more_seldom():
    memory, begun, rest = Memory(), [], {"b": [pod(1, where=None)]}
    for minute in range(24 * 60):
        evicted = {"a": [pod(1)], "draining": "a"} if minute - 1 in begun else {"a": [pod(1)] * 2}
        if taken(memory.applied_to(workers(after=60 * minute, **evicted, **rest))):
            begun.append(minute)
    assert 2 < len(begun) < 10
    assert "called off" in memory.waits()[0].message


def test_a_drain_that_is_called_off_before_it_evicts_is_not_held_against_the_worker():
    memory, pods = Memory(), {"a": [pod(1)], "b": [pod(1, where=None)]}
    steps = (0, ""), (1, "a"), (2, ""), (302, "")
    found = [taken(memory.applied_to(workers(after=t, draining=d, **pods))) for t, d in steps]
    assert found == ["a", "", "", "a"]


def test_a_drain_that_has_stalled_gives_way_to_another_worker():
    memory, pods = Memory(), {"a": [pod(1, budget="shop/db")], "b": [pod(1)], "c": [pod(1)]}
    found = [moved(memory.applied_to(workers(after=t, draining="a", **pods))) for t in (0, 1801)]
    assert found == [[], [("a", "Cancel"), ("b", "batch")]]


def test_a_pod_that_never_stops_does_not_hold_back_the_other_workers_for_ever():
    memory, others = Memory(), {"b": [pod(1)], "c": [pod(1)]}
    memory.applied_to(workers(a=[pod(1)], **others))
    stuck = {"a": [], "draining": "a", "stopping": "a", **others}
    found = [taken(memory.applied_to(workers(*jobs(2), after=t, **stuck))) for t in (1, 1790, 1810)]
    assert found == ["", "", "b"]
