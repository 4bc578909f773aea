"""The controller's taints and history, on a fake API server and under a made-up decision."""

import contextlib
import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from balancer import controller, deciding, forecasting
from balancer.live import feeds, observing, tainting
from balancer.model import Decision
from sluice.core import names
from sluice.core.control.runtime import Runtime, Scope
from sluice.core.kube import workloads
from sluice.core.kube.client import ApiError
from sluice.core.resources.kinds import Key
from tests.unit import builders
from tests.unit.fake_api import FakeApi
from tests.unit.sluice.moves import two_groups
from tests.unit.sluice.moves.two_groups import Crash

KEY = Key("default", "pool")
OWN = {"key": "sluice.dev/surplus", "value": "default.pool", "effect": "PreferNoSchedule"}
OTHERS = OWN | {"value": "default.other"}
ADMINS = {"key": "slow-disk", "effect": "PreferNoSchedule"}
GROUPS = {"web": ("c", "ab"), "db": ("c", "d"), "far": ("distant", "e")}


class FakeFeed(feeds.KubernetesFeed):
    async def run(self, changed):
        """The world reads it before each reconcile, in place of the watches."""


class World:
    """Each group's Hosts are workers of the same names, and each has a taint of the admin's."""

    def __init__(self, monkeypatch):
        self.api, self.avoided, self.down = FakeApi(lifecycle=True), set("bde"), set()
        self.clusters = {"c": FakeApi(), "distant": FakeApi()}
        self.api.add("sluicemachinetemplates", "t", spec={"template": {}})
        for group, (cluster, hosts) in GROUPS.items():
            self._add(group, cluster, hosts)
        self.api.add("balancers", "pool", spec={"groups": terms(*GROUPS)})
        monkeypatch.setattr(workloads, "connect", self._connect)
        monkeypatch.setattr(observing, "feed_of", lambda api, g: FakeFeed(api, g.cluster))
        monkeypatch.setattr(deciding, "decide", self._decide)
        monkeypatch.setattr(controller, "_LEAST_REST_SECONDS", 0)
        monkeypatch.setattr(controller, "_REST", 0)
        monkeypatch.setattr(tainting, "RETRY_SECONDS", 0)
        self.restart()

    def _add(self, group, cluster, hosts):
        spec = two_groups.machine_spec("t", "SluiceMachineTemplate") | {"bootstrap": {}}
        spec["bootstrap"]["configRef"] = {"kind": "KubeadmConfigTemplate"}
        deployment = {"clusterName": cluster, "replicas": len(hosts), "template": {"spec": spec}}
        self.api.add("clusters", cluster, spec={})
        self.api.add("machinedeployments", group, spec=deployment)
        ready = {"conditions": [{"type": "Ready", "status": "True"}]}
        for name in hosts:
            labels = {"labels": {names.DEPLOYMENT_NAME_LABEL: group}}
            machine, joined = two_groups.machine_spec(name), {"nodeRef": {"name": name}}
            self.api.add("machines", name, labels, spec=machine, status=joined)
            host = builders.host(name, "Claimed", claim={"id": "claim001", "machine": name})
            self.api.add("hosts", name, spec=host.spec.to_json(), status=host.status.to_json())
            self.clusters[cluster].add("nodes", name, spec={"taints": [ADMINS]}, status=ready)

    @contextlib.asynccontextmanager
    async def _connect(self, api, cluster, reuse=False):
        if cluster.name in self.down:
            raise ApiError(0, "It does not answer")
        yield self.clusters[cluster.name]

    def _decide(self, snapshot, proposals=()):
        self.snapshot = snapshot
        return Decision(avoided=frozenset(() if snapshot.standstill else self.avoided))

    def restart(self):
        self.reconciler = controller.BalancerReconciler(Runtime(self.api, Scope()))
        self.reconciler.queue.add = lambda key: None

    async def run(self, times=2):
        for _ in range(times):
            two_groups.fill(self.reconciler.runtime, self.api)
            for session in self.reconciler._sessions.values():
                for feed in session.sources.values():
                    await feed.read_once()
            await self.reconciler._run(KEY)

    def change(self, **patch):
        self.api.change("balancers", "pool", patch)

    def status(self):
        return self.api.objects["balancers", "pool"]["status"]

    def tainted(self, taint=OWN):
        nodes = [node for cluster in self.clusters.values() for node in cluster.all("nodes")]
        assert all(ADMINS in node["spec"]["taints"] for node in nodes)
        return {node["metadata"]["name"] for node in nodes if taint in node["spec"]["taints"]}


def terms(*groups):
    return [{"name": name, "max": 9} for name in groups]


@pytest.fixture
async def world(monkeypatch):
    await (made := World(monkeypatch)).run()
    assert made.tainted() == set("bde")
    return made


async def test_the_taints_follow_the_decision_which_sees_them(world):
    world.avoided = {"a"}
    await world.run()
    assert world.tainted() == {host.name for host in world.snapshot.hosts if host.avoided} == {"a"}
    assert {host.state for host in world.snapshot.hosts} == {"serving"}
    writes = world.clusters["c"].writes
    await world.run()
    assert world.clusters["c"].writes == writes


STOPS = {
    "deleted": (lambda w: w.api.remove("balancers", "pool"), ""),
    "paused": (lambda w: w.change(metadata={"annotations": {names.PAUSED_ANNOTATION: ""}}), ""),
    "recommending": (lambda w: w.change(spec={"mode": "Recommend"}), ""),
    "without a group": (lambda w: w.change(spec={"groups": terms("web", "far")}), "be"),
    "without a cluster": (lambda w: w.change(spec={"groups": terms("web", "db")}), "bd"),
    "with a group gone": (lambda w: w.api.remove("machinedeployments", "far"), "bd"),
}


@pytest.mark.parametrize("stop", STOPS)
async def test_its_taints_go_when_it_stops_acting_even_if_the_manager_was_down(world, stop):
    change, left = STOPS[stop]
    change(world)
    world.restart()
    await world.run()
    assert world.tainted() == set(left)


@settings(max_examples=15, deadline=None)
@given(st.integers(0, 8), st.integers(0, 8), st.sampled_from(sorted(STOPS)))
async def test_no_crash_leaves_a_taint_behind(first, second, stop):
    with pytest.MonkeyPatch.context() as monkeypatch:
        world, (change, left) = World(monkeypatch), STOPS[stop]

        def allow(count):
            writes = itertools.count()

            def fault(method, path):
                if next(writes) >= count:
                    raise Crash

            for api in (world.api, *world.clusters.values()):
                api.fault = fault

        for count, then in ((first, change), (second, id), (999, id)):
            allow(count)
            with contextlib.suppress(Crash):
                await world.run()
            then(world)
            world.restart()
        assert world.tainted() == set(left)


async def test_a_short_standstill_keeps_the_taints_and_a_long_one_does_not(world, monkeypatch):
    world.api.change("machinedeployments", "web", {"spec": {"paused": True}})
    world.restart()
    await world.run()
    assert world.tainted() == set("bde")
    monkeypatch.setattr(controller, "_STANDSTILL_SECONDS", 0)
    await world.run()
    assert world.tainted() == set() and "NotSteering" in world.api.events


async def test_anothers_taint_is_left_unless_it_is_on_a_group_that_this_one_has(world):
    world.change(spec={"groups": terms("web")})
    for node in "abd":
        world.clusters["c"].change("nodes", node, {"spec": {"taints": [ADMINS, OTHERS]}})
    world.change(spec={"mode": "Recommend"})
    await world.run()
    assert world.tainted(OTHERS) == set("abd")
    world.change(spec={"mode": "Act"})
    await world.run()
    assert (world.tainted(), world.tainted(OTHERS)) == ({"b"}, {"d"})


async def test_a_deletion_waits_for_a_cluster_that_is_down_but_not_for_one_that_is_gone(world):
    world.down = {"distant"}
    world.api.remove("balancers", "pool")
    await world.run()
    assert world.tainted() == {"e"} and "remove the finalizer" in str(world.status()["conditions"])
    world.api.remove("clusters", "distant")
    await world.run()
    assert not world.api.all("balancers")


async def test_a_node_that_is_refused_is_reported_and_holds_up_nothing_else(world):
    def refuse(method, path):
        if path.endswith("/a"):
            raise ApiError(403, "A webhook forbids it")

    world.clusters["c"].fault, world.avoided = refuse, {"a"}
    world.restart()
    await world.run(1)
    world.change(spec={"idleSeconds": 5})
    await world.run(1)
    assert world.tainted() == set() and "A webhook forbids it" in str(world.status()["waits"])


async def test_the_history_outlives_a_restart_and_a_groups_absence(world, monkeypatch):
    monkeypatch.setattr(forecasting, "recorded", lambda snapshot: snapshot)
    await world.run()
    before = world.snapshot.history
    assert before.keys() == GROUPS.keys()
    world.api.remove("machinedeployments", "far")
    world.restart()
    await world.run()
    assert world.snapshot.history == before


def test_a_long_name_still_makes_a_value_that_kubernetes_takes():
    values = {tainting.taint_of(Key("default", "a" * 99 + end))["value"] for end in "xy"}
    assert len(values) == 2 and all(map(names.is_label_text, values))
