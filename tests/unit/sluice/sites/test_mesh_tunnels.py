"""The manager's side of the tunnels, against a fake API server and fake hosts."""

import asyncio

import pytest

from sluice.core.control.reconciling import Problem, Waiting
from sluice.core.control.runtime import Runtime, Scope
from sluice.core.resources import kinds
from sluice.core.resources.hosts import Host
from sluice.core.resources.kinds import Key
from sluice.core.resources.sites import Site
from sluice.sites.mesh.tunnels import Tunnels
from tests.unit.fake_api import FakeApi
from tests.unit.sluice.sites.mesh_members import PUBLIC, key, member


class FakeHosts:
    """Two of them hear each other once each has the other's key."""

    def __init__(self):
        self.plans, self.asked, self.replies, self.stuck = {}, [], {}, set()

    async def ask(self, host, request):
        name = host.key.name
        self.asked.append((name, request["action"]))
        if name in self.stuck:
            await asyncio.Event().wait()
        if name in self.replies:
            return self.replies[name]
        if request["action"] == "leave":
            self.plans.pop(name, None)
            return {}
        own, self.plans[name] = key(int(name[1:])), request["plan"]
        knowing = {p["claim"] for p in self.plans.values() if own in [x["key"] for x in p["peers"]]}
        peers = request["plan"]["peers"]
        heard = [peer["claim"] for peer in peers if peer["key"] and peer["claim"] in knowing]
        return {"publicKey": own, "heard": heard}


class World:
    def __init__(self):
        self.api, self.hosts = FakeApi(), FakeHosts()
        self.runtime = Runtime(self.api, Scope())
        self.tunnels = Tunnels(self.runtime, self.hosts)
        self.put(kinds.CLUSTER, "hpc", {})
        self.put(Site.KIND, "far", {"wireguard": {}})

    def put(self, kind, name, spec, **rest):
        old = self.api.objects.get((kind.plural, name), {"metadata": {"name": name}})
        self.api.put(kind.plural, {**old, "spec": spec, **rest})
        self.runtime.store(kind).put(self.api.objects[kind.plural, name])

    def add(self, number, site, **traits):
        body = member(number, site, keyed=False, **traits).to_json()
        self.put(Host.KIND, f"h{number}", body["spec"], status=body["status"])

    async def change(self, name, patch):
        await self.api.patch(Host.KIND, Key("default", name), patch)

    def host(self, name):
        return Host.model_validate(self.api.objects["hosts", name])

    def warnings(self):
        events = self.api.all("events")
        return [event["reason"] for event in events if event["type"] == "Warning"]

    async def until(self, holds):
        async with asyncio.timeout(10):
            while not holds():  # noqa: ASYNC110
                await asyncio.sleep(0.005)

    async def until_reason(self, reason, *names):
        def shown(name):
            return getattr(self.host(name).status.mesh, "reason", None)

        await self.until(lambda: all(shown(name) == reason for name in names))

    async def look(self, *names):
        for name in names:
            await self.tunnels.reconcile(Key("default", name))


@pytest.fixture
async def world(monkeypatch):
    monkeypatch.setattr("sluice.sites.mesh.tunnels._SOONEST_SECONDS", 0.01)
    made = World()
    for queue in made.runtime._queues:
        queue.start()
    yield made
    await asyncio.gather(*(queue.stop() for queue in made.runtime._queues))


@pytest.fixture
async def joined(world):
    world.add(1, "room")
    world.add(2, "far")
    await world.until_reason("Connected", "h1", "h2")
    world.hosts.asked.clear()
    return world


async def test_without_wireguard_nothing_is_written_and_no_host_is_asked(world):
    world.put(Site.KIND, "far", {})
    world.add(1, "room")
    world.add(2, "far")
    await world.look("h1", "h2")
    world.tunnels.require_connected(world.host("h2"))
    assert (world.api.writes, world.hosts.asked) == (0, [])


async def test_the_gate_opens_with_the_tunnel_and_then_nothing_more_is_done(world):
    world.add(1, "room")
    world.add(2, "far")
    with pytest.raises(Waiting, match="h2 waits for its WireGuard"):
        world.tunnels.require_connected(world.host("h2"))
    await world.until_reason("Connected", "h1", "h2")
    world.tunnels.require_connected(world.host("h2"))
    before = (world.api.writes, len(world.hosts.asked))
    await world.look("h1", "h2")
    assert (world.api.writes, len(world.hosts.asked)) == before and world.warnings() == []


async def test_a_host_that_hangs_holds_up_no_other(joined):
    joined.hosts.stuck.add("h2")
    joined.add(3, "far")
    joined.add(4, "room")
    await joined.until(lambda: key(4) in str(joined.hosts.plans.get("h3")))
    await joined.until(lambda: key(3) in str(joined.hosts.plans["h1"]))
    assert joined.hosts.asked.count(("h2", "join")) == 1


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ({"reason": "ToolsMissing", "message": "It lacks wg."}, "ToolsMissing"),
        ({"publicKey": "remove", "heard": []}, "TunnelFailed"),
    ],
)
async def test_a_failure_is_told_once_and_holds_the_bootstrap_until_mended(joined, reply, reason):
    joined.hosts.replies["h3"] = reply
    joined.add(3, "far")
    await joined.until(lambda: joined.hosts.asked.count(("h3", "join")) > 2)
    with pytest.raises(Problem, match="wg"):
        joined.tunnels.require_connected(joined.host("h3"))
    assert joined.warnings() == [reason]
    assert joined.hosts.plans["h1"]["peers"][1]["key"] is None
    joined.hosts.replies.clear()
    await joined.until_reason("Connected", "h1", "h3")


async def test_a_deleted_host_that_still_serves_learns_of_new_peers(joined):
    waiting = {"conditions": [{"type": "Ready", "status": "False", "reason": "Claimed"}]}
    deleted = {"deletionTimestamp": "2026-01-01T00:00:00Z"}
    await joined.change("h1", {"metadata": deleted, "status": waiting})
    joined.add(3, "far")
    await joined.until_reason("Connected", "h1", "h3")
    assert key(3) in str(joined.hosts.plans["h1"])


async def test_the_end_of_the_last_far_claim_undoes_both_ends(joined):
    await joined.change("h2", {"spec": {"claim": {"released": True}}})
    await joined.look("h1", "h2")
    assert joined.hosts.asked == [], "jobs may still run there"
    await joined.change("h2", {"spec": {"claim": None}})
    await joined.until_reason(None, "h1", "h2")
    assert joined.hosts.plans == {}


async def test_a_new_claim_waits_until_a_forced_ones_tunnels_are_gone(joined):
    joined.hosts.replies["h2"] = {"reason": "Unreachable", "message": "No answer."}
    await joined.change("h2", {"spec": {"claim": {"id": "another1", "cluster": "other"}}})
    joined.put(kinds.CLUSTER, "other", {})
    await joined.until_reason("CannotLeave", "h2")
    with pytest.raises(Problem, match="not removed yet"):
        joined.tunnels.require_connected(joined.host("h2"))
    joined.hosts.replies.clear()
    await joined.look("h2")
    joined.tunnels.require_connected(joined.host("h2"))


async def test_a_paused_clusters_hosts_may_vanish_as_in_a_move(joined):
    joined.put(kinds.CLUSTER, "hpc", {"paused": True})
    joined.runtime.store(Host.KIND).remove(joined.api.objects["hosts", "h2"])
    await joined.look("h1", "h2")
    assert joined.hosts.asked == []
    joined.put(kinds.CLUSTER, "hpc", {})
    await joined.until_reason(None, "h1")


async def test_a_bootstrap_at_a_public_address_waits_for_a_tunnel_that_no_site_asked_for():
    world = World()
    world.put(Site.KIND, "far", {})
    world.add(1, None)
    world.add(2, "far", address=PUBLIC[0], encryptPublic=True)
    with pytest.raises(Waiting, match="WireGuard"):
        world.tunnels.require_connected(world.host("h2"))
