"""The life of a lease, with fake machines."""

import asyncio
import collections
import json

import pytest
from aiohttp import test_utils, web
from hypothesis import given, settings
from hypothesis import strategies as st

from sluice.core import clock, names
from sluice.core.resources.kinds import Key
from sluice.leases import warning
from tests.unit.sluice.leases.fake_lending import GRACE, START, TERM, WARNING, Crash, World


@pytest.fixture
def world(monkeypatch):
    return World(monkeypatch)


def asleep(world, key):
    return [host["spec"]["instance"].get("suspended", False) for host in world.hosts_of(key)]


async def granted(world, **spec):
    key = world.ask(**spec)
    await world.settle()
    assert world.reason(key) == "Lent"
    return key


async def test_a_lease_that_is_moved_before_its_hosts_asks_for_no_new_machines(world):
    world.site()
    key = await granted(world)
    [host] = world.hosts_of(key)
    del world.api.objects["hosts", Key.of(host).name]
    world.edit(key, status=None)
    world.restart()
    await world.settle()
    assert (world.reason(key), world.hosts_of(key)) == ("WaitingForHosts", [])
    world.api.objects["hosts", Key.of(host).name] = host
    await world.settle()
    assert world.reason(key) == "Lent" and len(world.hosts_of(key)) == 1


async def test_an_expired_vm_sleeps_until_it_is_renewed_or_its_grace_is_over(world):
    world.site()
    key = await granted(world, count=2)
    [machine, _] = world.lease(key).status.machines
    assert (machine.address, machine.account) == (machine.host, "lease-ann")
    assert world.visits.accounts[machine.host] == ("lease-ann", False)
    await world.settle(500)
    assert asleep(world, key) == [True, True]
    assert world.lease(key).status.destroy_at == world.time(GRACE)
    world.edit(key, spec={"wake": "please"})
    await world.settle(GRACE - 1)
    assert asleep(world, key) == [True, True]
    world.edit(key, spec={"until": world.time(100)})
    await world.settle()
    assert (asleep(world, key), world.reason(key)) == ([False, False], "Lent")
    await world.settle(100)
    await world.settle(GRACE)
    assert world.api.all("hosts") == []
    world.edit(key, spec={"until": world.time(100)})
    await world.settle()
    assert (world.lease(key).status.phase, world.api.all("hosts")) == ("Ended", [])


async def test_an_outage_costs_neither_a_renewal_nor_the_grace_period(world):
    world.site(hosts=1)
    vm, whole = await granted(world, seconds=50), await granted(world, name="w", type="Host")
    world.edit(whole, spec={"until": world.time(900)})
    world.restart()
    await world.settle(800)
    assert (world.reason(whole), asleep(world, vm)) == ("Lent", [True])
    assert world.lease(vm).status.destroy_at == world.time(GRACE)


@pytest.mark.parametrize(
    ("until", "lending", "reason"),
    [
        (clock.format_time(START + TERM + 1), {}, "TermTooLong"),
        ("2027-02-30T00:00:00Z", {}, "InvalidTime"),
        (clock.format_time(START + TERM), {"namespaces": []}, "NotLent"),
        (
            clock.format_time(START + TERM),
            {"namespaces": [{"name": "a", "quota": {"cpus": 1}}]},
            "OverQuota",
        ),
    ],
)
async def test_a_refused_renewal_says_why_and_leaves_the_old_end(world, until, lending, reason):
    world.site()
    key = await granted(world)
    world.api.change("sites", "room", {"spec": {"lending": lending}})
    world.edit(key, spec={"until": until}, status={"startedAt": world.time(400)})
    await world.settle(400)
    assert (world.reason(key), world.reason(key, "Renewed")) == ("Lent", reason)
    await world.settle(100)
    assert asleep(world, key) == [True]


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ({"namespace": "c"}, "NotLent"),
        ({"site": "other"}, "NotLent"),
        ({"flavor": "huge"}, "NotLent"),
        ({"type": "Host", "count": 2}, "NotLent"),
        ({"seconds": TERM + 1}, "TermTooLong"),
        ({"count": 5}, "OverQuota"),
        ({"count": 3}, "NoRoom"),
        ({"sshKeys": ['command="id" ssh-ed25519 AAAA']}, "InvalidKey"),
        ({"until": "2027-13-01T00:00:00Z"}, "InvalidTime"),
        ({"seconds": -1}, "Ended"),
    ],
)
async def test_a_lease_that_cannot_be_served_says_why_and_takes_nothing(world, spec, reason):
    world.site(hosts=1, room=3)
    key = world.ask(**spec)
    await world.settle()
    assert (world.reason(key), world.hosts_of(key)) == (reason, [])


async def test_the_cheapest_site_is_asked_first_and_the_next_if_it_fails(world):
    for name, price in (("dear", 3), ("fair", 2), ("mean", 1)):
        world.site(name, price)
    assert world.lease(await granted(world)).status.site == "mean"
    world.broken.add("mean")
    key = await granted(world, name="next", count=2)
    assert [host["spec"]["site"] for host in world.hosts_of(key)] == ["fair", "fair"]


async def test_a_lease_that_keeps_failing_orders_machines_ever_more_rarely(world):
    world.site(maxTermSeconds=86400)
    world.broken.add("room")
    key, ordered = world.ask(seconds=86400), set()
    world.api.on_change = lambda: ordered.update(map(Key.of, world.hosts_of(key)))
    for _ in range(24):
        await world.settle(301)
    # After 0, 5, 15, 35 and 75 minutes.
    assert (len(ordered), world.reason(key)) == (5, "Failed")


async def test_one_host_that_refuses_sends_all_back(world):
    world.site(hosts=2)
    world.visits.refusing.add("room-1")
    key = world.ask(type="Host", count=2)
    await world.settle()
    assert (world.reason(key), world.hosts_of(key), world.visits.accounts) == ("Failed", [], {})


async def test_leases_that_come_together_share_the_quota(world):
    world.site(quota=4)
    keys = [world.ask(f"box-{index}", count=2) for index in range(5)]
    world.sync()
    await asyncio.gather(*map(world.leases._run, keys))
    assert sorted(len(world.hosts_of(key)) for key in keys) == [0, 0, 0, 2, 2]


async def test_root_on_a_whole_host_needs_one_that_is_reimaged(world):
    world.site(hosts=2, sudo="Always")
    world.api.change("hosts", "room-1", {"spec": {"reset": "Hook"}})
    await granted(world, type="Host")
    assert world.visits.accounts == {"room-1": ("lease-ann", True)}


async def test_a_status_that_names_anothers_host_releases_nothing(world):
    world.site(hosts=1)
    theirs = await granted(world, type="Host")
    mine = world.ask(namespace="b", type="Host")
    await world.settle()
    world.edit(mine, status=world.lease(theirs).status.to_json())
    world.api.remove("hostleases", str(mine))
    await world.settle()
    assert ("hostleases", str(mine)) not in world.api.objects
    assert (world.reason(theirs), list(world.visits.accounts)) == ("Lent", ["room-0"])


@pytest.mark.parametrize(
    "metadata",
    [
        {"annotations": {names.PAUSED_ANNOTATION: ""}},
        {"finalizers": [], "deletionTimestamp": "2027-01-01T00:00:00Z"},
    ],
)
async def test_a_lease_that_is_paused_or_gone_still_ends_on_time(world, metadata):
    world.site(hosts=1)
    key = await granted(world, type="Host")
    world.edit(key, metadata=metadata)
    await world.settle(499)
    assert world.hosts_of(key)
    await world.settle(1)
    assert (world.hosts_of(key), world.visits.accounts) == ([], {})


async def test_an_idle_vm_is_reported_and_can_be_woken(world):
    world.site()
    key = await granted(world)
    host = Key.of(world.hosts_of(key)[0])
    await world.settle(60)
    assert world.lease(key).status.machines[0].idle_since is None
    world.visits.idle.add(host.name)
    await world.settle(60)
    await world.settle(60)
    assert world.lease(key).status.machines[0].idle_since == world.time(-60)
    world.api.change("hosts", host.name, {"spec": {"instance": {"suspended": True}}})
    await world.settle()
    assert (world.reason(key), asleep(world, key)) == ("Suspended", [True])
    world.edit(key, spec={"wake": "now"})
    await world.settle()
    assert (world.reason(key), world.lease(key).status.machines[0].idle_since) == ("Lent", None)


@pytest.fixture
async def hook():
    calls, answers = [], []

    async def serve(request):
        calls.append((request.path, request.headers.get("Authorization"), await request.json()))
        return web.Response(status=answers.pop(0), headers={"Location": "/elsewhere"})

    app = web.Application()
    app.router.add_post("/{path}", serve)
    async with test_utils.TestServer(app) as server:
        yield str(server.make_url("/s3cret")), calls, answers


async def test_each_end_is_warned_of_once_across_restarts(world, hook):
    url, calls, answers = hook
    answers += [500, 200, 200]
    secret = {"metadata": {"name": "hook", "namespace": "default"}, "data": {"token": "dA0K"}}
    world.api.put("secrets", secret)
    world.site(webhook={"url": url, "secretRef": {"name": "hook"}})
    key = await granted(world, contact="ann@example.org")
    await world.settle(500 - WARNING - 1)
    assert (calls, world.events("Expiring")) == ([], [])
    for seconds in (1, 5, 20, 20):
        world.restart()
        await world.settle(seconds)
    assert (len(calls), len(world.events("Expiring"))) == (2, 1)
    assert calls[0] == calls[1]
    assert (calls[0][1], calls[0][2]["contact"]) == ("Bearer t", "ann@example.org")
    world.edit(key, spec={"until": world.time(WARNING)})
    await world.settle()
    assert (len(calls), len(world.events("Expiring"))) == (3, 2)


async def test_a_webhook_is_given_up_and_never_followed_or_named(world, hook, caplog):
    url, calls, answers = hook
    answers += [307] * 20
    world.site(webhook={"url": url}, warningSeconds=TERM)
    await granted(world, seconds=TERM)
    for _ in range(9):
        world.restart()
        await world.settle(100)
    assert [path for path, _, _ in calls] == ["/s3cret"] * (len(warning.PAUSES) + 1)
    assert len(world.events("WebhookFailed")) == 1
    assert "s3cret" not in json.dumps(world.api.all("events")) + caplog.text


LEASES = st.sampled_from([Key("a", "x"), Key("a", "y"), Key("b", "x")])
SECONDS = st.sampled_from([-50, 1, 200, 600, TERM, TERM + 1])
ACTIONS = st.one_of(
    st.tuples(st.just("ask"), LEASES, SECONDS, st.sampled_from(["VM", "Host"]), st.integers(1, 3)),
    st.tuples(st.just("renew"), LEASES, SECONDS),
    st.tuples(st.sampled_from(["release", "forge"]), LEASES),
    st.tuples(st.just("wait"), st.none(), st.sampled_from([0, 0, 0, 90, 250, 700])),
)


class Judge:
    """Looks at the Hosts after every write, by its own record of when it first saw each claim."""

    def __init__(self, world):
        self.world, self.released = world, set()
        self.first_seen, self.slept, self.live = {}, {}, {}

    def __call__(self):
        now, held, live = self.world.now, collections.Counter(), {}
        for host in self.world.api.all("hosts"):
            if not (claim := host["spec"].get("claim")):
                assert "instance" not in host["spec"]
                continue
            held[claim["lease"][0], host["spec"]["site"]] += 1
            if claim.get("released"):
                continue
            loan = json.loads(host["metadata"]["annotations"][names.LOAN_ANNOTATION])
            since = self.first_seen.setdefault(claim["id"], now)
            assert clock.parse_time(loan["until"]) <= since + TERM
            if host["spec"].get("instance", {}).get("suspended"):
                self.slept.setdefault(claim["id"], now)
            else:
                self.slept.pop(claim["id"], None)
            if loan["granted"] and not loan["ended"]:
                live[claim["id"]] = (claim["lease"], "instance" in host["spec"])
            elif claim["id"] in self.live and claim["lease"] not in self.released:
                assert now >= clock.parse_time(loan["until"])
                assert not self.live[claim["id"]][1] or now >= self.slept[claim["id"]] + GRACE
        self.live = live
        assert max(held.values(), default=0) <= 3


def act(world, judge, verb, key, *details):
    exists = ("hostleases", str(key)) in world.api.objects
    if verb == "wait":
        world.now += details[0]
    elif verb == "ask" and not exists:
        judge.released.discard(str(key))
        world.ask(key.name, key.namespace, details[0], type=details[1], count=details[2])
    elif verb == "renew" and exists:
        world.edit(key, spec={"until": world.time(details[0])})
    elif verb == "forge" and exists:
        machines = [
            {"host": Key.of(h).name, "namespace": "default"} for h in world.api.all("hosts")
        ]
        world.edit(key, status={"startedAt": None, "phase": "Active", "machines": machines})
    elif verb == "release" and exists:
        judge.released.add(str(key))
        world.api.remove("hostleases", str(key))


@settings(max_examples=40)
@given(
    st.lists(st.tuples(ACTIONS, st.integers(0, 4)), min_size=6, max_size=14),
    st.lists(st.sampled_from([None, None, None, None, "crash", "lost"]), max_size=40),
    st.booleans(),
)
def test_no_order_of_requests_and_crashes_breaks_the_terms(actions, faults, broken):
    async def run(world):
        world.site("cheap", 1, hosts=3, quota=3)
        world.site("dear", 2, quota=3)
        world.broken |= {"cheap"} if broken else set()
        coming = ({"crash": Crash(), "lost": True}.get(fault) for fault in faults)
        world.api.fault = lambda *_: next(coming, None)
        world.api.on_change = judge = Judge(world)
        for action, steps in actions:
            act(world, judge, *action)
            for _ in range(steps):
                await world.step()
        world.api.fault = lambda *_: None
        await world.settle()
        for key in map(Key.of, world.api.all("hostleases")):
            lease, hosts = world.lease(key), world.hosts_of(key)
            served = lease.status.phase in ("Active", "Expired")
            assert len(hosts) == (lease.spec.count if served else 0) or (
                world.reason(key) in ("MachineLost", "Expired") and faults
            )
            if lease.status.phase == "Active":
                assert all(Key.of(host).name in world.visits.accounts for host in hosts)
                assert lease.status.until > world.time(0)
        # A lease that had to wait may still begin.
        for seconds in (TERM + 1, TERM, GRACE):
            await world.settle(seconds)
        assert [host["spec"].get("claim") for host in world.api.all("hosts")] == [None] * 3
        assert world.visits.accounts == {}

    with pytest.MonkeyPatch.context() as monkeypatch:
        asyncio.run(run(World(monkeypatch)))
