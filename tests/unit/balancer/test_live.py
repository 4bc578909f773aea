"""The live controller and its parts, against fakes."""

import asyncio

import pytest

from balancer import controller, model
from balancer.live import feeds, inventory, observing, reporting, states
from balancer.live.memory import Memory
from balancer.live.rulebooks import Rulebook
from balancer.live.sides import Use
from balancer.model import Snapshot, State, Wait
from balancer.simulating import manifests
from capi_provider.members import Member
from sluice.core import clock, names
from sluice.core.control.runtime import Runtime, Scope
from sluice.core.resources.balancers import Balancer, BalancerStatus
from sluice.core.resources.hosts import Host
from sluice.core.resources.kinds import Key
from sluice.moves import requests
from tests.unit import builders
from tests.unit.sluice.moves import two_groups

NOW = 2_000_000_000
BUSY, IDLE, CLOSED = Use(True, jobs=1), Use(True), Use(False)


def balancer(**spec):
    metadata = {"name": "pool", "namespace": "default", "uid": "pool"}
    groups = [{"name": name, "max": 2} for name in "ab"]
    return Balancer.model_validate({"metadata": metadata, "spec": {"groups": groups, **spec}})


def seen(use, age=9999, group="a", kind="SlurmConfig", notes=(), **move):
    move = {"id": "move0001", "to": "b", **move} if move else None
    host = builders.host("h", "Claimed", claim={"id": "claim001", "machine": "m"}, move=move)
    host.metadata.annotations.update(notes)
    metadata = {
        "name": "m",
        "labels": {names.DEPLOYMENT_NAME_LABEL: group},
        "creationTimestamp": clock.format_time(NOW - age),
    }
    machine = Member({"metadata": metadata, "spec": {"bootstrap": {"configRef": {"kind": kind}}}})
    return states.of(host, machine, use, "pool", {"a", "b"}, NOW)


@pytest.mark.parametrize(
    ("use", "how", "state"),
    [
        (IDLE, {}, State.SERVING),
        (CLOSED, {}, State.UNAVAILABLE),
        (CLOSED, {"age": 5}, State.MOVING),
        (None, {"age": 5}, State.MOVING),
        (None, {}, State.UNAVAILABLE),
        (None, {"age": 5, "group": "login"}, State.UNAVAILABLE),
        (IDLE, {"by": "pool"}, State.MOVING),
        (BUSY, {"by": "pool"}, State.DRAINING),
        (BUSY, {"by": None}, State.UNAVAILABLE),
        (BUSY, {"by": "pool", "committed": True}, State.MOVING),
    ],
)
def test_a_hosts_state(use, how, state):
    assert seen(use, **how).state is state


def test_a_drain_that_might_never_end_is_given_up():
    assert seen(BUSY, kind="KubeadmConfig", by="pool", evict=False).fixed
    assert not seen(BUSY, kind="KubeadmConfig", by="pool").fixed
    assert not seen(BUSY, by="pool", evict=False).fixed
    held = seen(IDLE, notes={names.HOLD_ANNOTATION: ""}, by="pool")
    assert (held.state, held.fixed) == (State.DRAINING, True)


def recall(memory, after, state, **more):
    snapshot = Snapshot(NOW + after, [], [model.Host("h", state, "a", **more)])
    return memory.applied_to(snapshot).hosts[0]


def test_idle_time_starts_afresh_after_work_and_after_a_gap():
    memory, steps = Memory(), [(0, 0), (5, 0), (6, 1), (7, 0), (8, 0), (99, 0)]
    since = [recall(memory, at, State.SERVING, jobs=jobs).idle_since - NOW for at, jobs in steps]
    assert since == [0, 0, 6, 7, 7, 99]


def test_a_move_that_never_ends_is_not_counted_on_for_ever():
    memory = Memory()
    found = [recall(memory, after, State.MOVING, target="b") for after in (0, 1800, 1801)]
    assert [host.state for host in found] == [State.MOVING, State.MOVING, State.UNAVAILABLE]
    assert (found[-1].target, [wait.reason for wait in memory.waits()]) == ("b", ["Stuck"])
    assert recall(memory, 1802, State.SERVING).state is State.SERVING
    assert memory.waits() == []


async def test_the_last_good_rules_stay_even_across_a_restart():
    good, snapshot = '(defrule r => (assert (cap (group "a") (count 1))))', Snapshot(NOW, [], [])
    subject, first, second = balancer(rules=good), Rulebook(), Rulebook()
    try:
        proposals, fault = await first.consult(subject, snapshot)
        assert (len(proposals), fault) == (1, "")
        subject.spec.rules = "(defrule"
        for book in (first, first, second):
            kept, fault = await book.consult(subject, snapshot)
            assert (kept, subject.status.accepted_rules) == (proposals, good)
            assert fault.endswith("The last good rules stay in force.")
        subject.spec.rules = None
        assert await first.consult(subject, snapshot) == ([], "")
    finally:
        first.close()
        second.close()


async def test_rules_that_fail_are_not_run_again_at_once(monkeypatch):
    subject, book, runs = balancer(rules="(defrule new"), Rulebook(), []
    subject.status.accepted_rules, run = "(defrule old", book._run
    monkeypatch.setattr(book, "_run", lambda text, at: runs.append(text) or run(text, at))
    for _ in range(3):
        assert "now fail too" in (await book.consult(subject, Snapshot(NOW, [], [])))[1]
    assert runs == ["(defrule new", "(defrule old"]


def test_waits_of_one_reason_are_told_one_at_a_time_and_once():
    reporter, waits = reporting.Reporter(), [Wait("Draining", name) for name in "ab"]
    told = [
        reporter.describe(BalancerStatus(), Snapshot(NOW + after, [], []), waits, (), urgent=True)
        for after in (0, 1, 30, 60)
    ]
    assert told == [[("Draining", "a")], [], [("Draining", "b")], []]


class FakeFeed(feeds.Feed):
    async def _follow(self, changed):
        self.trouble = ""
        await asyncio.Future()


@pytest.fixture
async def live(monkeypatch):
    """Host h is in group a, and its node is not seen. Group b is free to have it."""
    api = two_groups.pool()
    api.change("machines", "old", {"metadata": {"creationTimestamp": "2020-01-01T00:00:00Z"}})
    for group in "ab":
        bootstrap = {"bootstrap": {"configRef": {"kind": "KubeadmConfigTemplate"}}}
        api.change("machinedeployments", group, {"spec": {"template": {"spec": bootstrap}}})
    monkeypatch.setattr(observing, "feed_of", lambda api, seat: FakeFeed(api, seat.cluster))
    monkeypatch.setattr(controller, "_LEAST_REST_SECONDS", 0)
    monkeypatch.setattr(controller, "_REST", 0)
    runtime = Runtime(api, Scope())
    reconciler = controller.BalancerReconciler(runtime)

    async def reconcile(status=(), **spec):
        subject = balancer(**spec)
        subject.status = BalancerStatus.model_validate(dict(status))
        for _ in range(2):
            two_groups.fill(runtime, api)
            await reconciler.reconcile(subject)
        return subject.status

    yield api, runtime, reconcile
    await reconciler.forget(Key("default", "pool"))


@pytest.mark.parametrize("mode", ["Act", "Recommend"])
@pytest.mark.parametrize("by", ["pool", "other", None])
async def test_it_calls_off_its_own_needless_drain_and_nobody_elses(live, mode, by):
    api, _, reconcile = live
    api.change("hosts", "h", {"spec": {"move": {"by": by}}})
    assert (await reconcile(mode=mode)).is_true("Ready")
    assert ("move" in api.objects["hosts", "h"]["spec"]) == (by != "pool")


async def test_a_group_that_is_missing_is_left_alone_and_a_pause_stops_all(live):
    api, _, reconcile = live
    api.change("hosts", "h", {"spec": {"move": {"by": "pool"}}})
    api.change("machinedeployments", "a", {"spec": {"paused": True}})
    before = api.all_but_events()
    status = await reconcile(groups=[{"name": name, "max": 1} for name in ("a", "gone")])
    assert "Group gone is left alone" in status.condition("Ready").message
    assert [wait.message for wait in status.waits] == ["a is paused."]
    assert api.all_but_events() == before


async def test_a_balancer_that_was_stored_with_the_field_simulate_opens(live):
    stale = {"conditions": [{"type": "Simulating", "status": "True"}]}
    status = await live[2](stale, simulate=True)
    assert status.is_true("Ready") and not status.condition("Simulating")
    saved = b"{apiVersion: sluice.dev/v1alpha1, kind: Balancer, metadata: {name: pool}, spec: "
    saved += b"{simulate: true, groups: [{name: a, max: 2}]}}"
    assert manifests.read(saved).spec.groups[0].max == 2


async def test_it_stands_still_while_the_managers_caches_are_stale(live):
    api, runtime, reconcile = live
    api.change("hosts", "h", {"spec": {"move": {"by": "pool"}}})
    runtime.staleness = lambda: 45.0
    assert "gone silent" in (await reconcile()).condition("Ready").message
    assert "move" in api.objects["hosts", "h"]["spec"]


async def test_a_person_who_asks_for_the_balancers_move_takes_it_over():
    api = two_groups.pool()
    api.change("hosts", "h", {"spec": {"move": {"by": "pool", "evict": False}}})
    assert await requests.start(api, two_groups.HOST, "b", None) == "move0001"
    move = Host.model_validate(api.objects["hosts", "h"]).spec.move
    assert (move.by, move.evict) == (None, True)


@pytest.mark.parametrize(
    ("age", "node", "failed"), [(60, "", False), (999, "n", False), (999, "", True)]
)
def test_a_machine_whose_node_never_comes_has_failed(age, node, failed):
    metadata = {"creationTimestamp": clock.format_time(NOW - age)}
    body = {
        "metadata": metadata,
        "spec": {"providerID": "x"},
        "status": {"nodeRef": {"name": node}},
    }
    assert inventory.has_failed(Member(body), NOW) == failed
