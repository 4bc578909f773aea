"""The live controller with Sites, against a fake API server and a made-up Slurm."""

import asyncio
import copy

import pytest

from balancer import controller
from balancer.live import feeds, observing
from balancer.model import VmState
from capi_provider.controlplane.spares import Spares
from sluice.core import clock, names
from sluice.core.control.runtime import Runtime, Scope
from sluice.core.kube.client import ApiError
from sluice.core.resources.balancers import Balancer
from sluice.core.resources.hosts import Host
from sluice.core.resources.kinds import Key
from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.server.nodes import demand
from tests.unit import builders
from tests.unit.balancer.queue_rows import JOB
from tests.unit.fake_api import FakeApi, relist
from tests.unit.sluice.moves import two_groups

READY = {"conditions": [{"type": "Ready", "status": "True"}]}
LONG_AGO = "2020-01-01T00:00:00Z"


class FakeSlurm(feeds.SlurmFeed):
    async def _follow(self, changed):
        if changed:
            await asyncio.Future()


class World:
    """Group `batch` is empty, the pool has no Host, and there are two Sites."""

    def __init__(self):
        self.api, self.reconciler = FakeApi(), None
        self.slurm = FakeSlurm(self.api, Key("default", "c"))
        self.slurm.trouble = ""
        self.spec = {
            "groups": [{"name": "batch", "max": 4}],
            "sites": [{"name": "dear"}, {"name": "cheap"}],
            "cooldownSeconds": 0,
            "giveBackSeconds": 0,
        }
        self.api.add("sluicemachinetemplates", "t", spec={"template": {}})
        self.api.add("slurmconfigtemplates", "t", spec={"template": {}})
        machine = two_groups.machine_spec("t", "SluiceMachineTemplate")
        machine["bootstrap"] = {"configRef": {"kind": "SlurmConfigTemplate", "name": "t"}}
        group = {"clusterName": "c", "replicas": 0, "template": {"spec": machine}}
        self.api.add("machinedeployments", "batch", spec=group)
        for name, price in (("cheap", 1), ("dear", 2)):
            machines = {
                "image": "debian",
                "sshKeySecretRef": {"name": "key"},
                "flavors": [{"name": "small", "cpus": 2, "memoryMiB": 2048}],
            }
            hypervisors = [
                {"name": n, "uri": f"qemu+tls://{n}/system", "cpus": 8, "memoryMiB": 8192}
                for n in "xy"
            ]
            spec = {"hourlyPrice": price, "quota": {"instances": 2}, "machines": machines}
            spec["driver"] = {"libvirt": {"hypervisors": hypervisors}}
            self.api.add("sites", name, spec=spec, status=READY)

    def change(self, plural, name, **patch):
        self.api.change(plural, name, patch)

    def queue(self, *jobs):
        plain = JOB | {"Partition": "batch"}
        rows = [plain | {"JobArrayID": str(n)} | job for n, job in enumerate(jobs)]
        self.slurm.load = demand.load(rows, [], 102)

    def hosts(self):
        return {Key.of(body).name: Host.model_validate(body) for body in self.api.all("hosts")}

    def events(self):
        return [(body["reason"], body["message"]) for body in self.api.all("events")]

    def writes(self):
        return self.api.writes - len(self.api.events)

    def sites(self):
        return sorted(host.spec.site for host in self.hosts().values())

    def boot(self, name, memory_mib=1980, **spec):
        status = builders.host(name).status.to_json()
        status["facts"] |= {"cpus": 2, "memoryMiB": memory_mib}
        status["instance"] = {"state": "Running", "hypervisor": "x"}
        self.change("hosts", name, status=status, spec={"address": name, **spec})

    def join(self, name):
        self.boot(name, move=None, claim={"id": "claim001", "machine": name})
        self.change("hosts", name, status={"phase": "Claimed"})
        metadata = {"labels": {names.DEPLOYMENT_NAME_LABEL: "batch"}, "creationTimestamp": LONG_AGO}
        status = {"addresses": [{"type": "Hostname", "address": name}], "nodeRef": {"name": name}}
        self.api.add("machines", name, metadata, spec=two_groups.machine_spec(name), status=status)
        self.change("machinedeployments", "batch", spec={"replicas": 1})

    def show(self, name, *, busy):
        node = pb.Node(name=name, cpus=2, memory_mib=1980, states=["IDLE"], partitions=["batch"])
        job = pb.StartedJob(job=pb.RunningJob(id="0"), nodes=[name])
        self.slurm.load = pb.Load(cluster=pb.Cluster(nodes=[node]), running=[job] * busy)

    def leave(self, name):
        self.change("machinedeployments", "batch", spec={"replicas": 0})
        self.boot(name, move=None, claim=None)

    async def restart(self):
        if self.reconciler:
            await self.reconciler.forget(Key("default", "pool"))
        self.reconciler = controller.BalancerReconciler(Runtime(self.api, Scope()))

    def balancer(self):
        metadata = {"name": "pool", "namespace": "default", "uid": "pool", "generation": 1}
        return Balancer.model_validate({"metadata": metadata, "spec": self.spec})

    async def reconcile(self, *, watching=True):
        for kind, store in self.reconciler.runtime._stores.items() if watching else ():
            relist(store, copy.deepcopy(self.api.all(kind.plural)))
        await self.reconciler.reconcile(subject := self.balancer())
        return subject.status

    async def waits(self):
        return " ".join(wait.message for wait in (await self.reconcile()).waits or ())


@pytest.fixture
async def world(monkeypatch):
    made = World()
    monkeypatch.setattr(observing, "feed_of", lambda *_: made.slurm)
    monkeypatch.setattr(controller, "_LEAST_REST_SECONDS", 0)
    monkeypatch.setattr(controller, "_REST", 0)
    await made.restart()
    yield made
    await made.reconciler.forget(Key("default", "pool"))


def nodes(count, **fields):
    return {"NumNodes": str(count), "NumCPUs": str(count), "tres-alloc": f"node={count}", **fields}


async def ordered(world):
    world.queue({})
    await world.reconcile()
    (name,) = world.hosts()
    return name


@pytest.mark.parametrize("when_idle", ["Destroy", "Suspend"])
async def test_a_job_gets_one_machine_which_is_given_back_only_once_it_is_empty(world, when_idle):
    world.change("sites", "cheap", spec={"machines": {"whenIdle": when_idle}})
    name = await ordered(world)
    host = world.hosts()[name]
    assert (host.spec.site, host.metadata.labels[names.MADE_BY_LABEL]) == ("cheap", "pool")
    assert (host.spec.move.to, host.spec.move.by) == ("batch", "pool")

    async def is_left_alone():
        before = world.api.all_but_events()
        await world.reconcile()
        await world.restart()
        await world.reconcile()
        return world.api.all_but_events() == before

    assert await is_left_alone()
    for phase in ("PoweringOn", "Unavailable"):
        world.change("hosts", name, status={"phase": phase})
        assert await is_left_alone()
    world.boot(name)
    assert await is_left_alone()
    world.join(name)
    world.show(name, busy=True)
    assert await is_left_alone()
    world.show(name, busy=False)
    await world.reconcile()
    move = world.hosts()[name].spec.move
    assert (move.to, move.evict) == (None, False)
    world.leave(name)
    await world.reconcile()
    if when_idle == "Destroy":
        assert world.hosts() == {}
        return
    assert world.hosts()[name].spec.instance.suspended
    world.change("hosts", name, status={"phase": "Off", "instance": {"state": "Suspended"}})
    assert await is_left_alone()
    assert await ordered(world) == name
    assert world.hosts()[name].spec.move.to == "batch"
    assert await is_left_alone()


async def test_a_full_quota_and_a_failure_each_lead_to_the_next_site(world):
    world.queue(*[{"NumCPUs": "2"}] * 3)
    await world.reconcile()
    assert world.sites() == ["cheap", "cheap", "dear"]
    name = min(world.hosts())
    ready = {"type": "Ready", "status": "False", "message": "It never booted."}
    world.change("hosts", name, status={"phase": "SetAside", "conditions": [ready]})
    for _ in range(2):
        await world.reconcile()
    assert world.sites() == ["cheap", "dear", "dear"]
    assert ("Destroy", f"Destroying {name}, as it failed: It never booted.") in world.events()


@pytest.mark.parametrize(
    ("status", "said"),
    [
        ({"conditions": []}, "site cheap is not Ready"),
        ({"restingUntil": "2999-01-01T00:00:00Z"}, "site cheap rests after a failure until 2999"),
    ],
)
async def test_a_site_that_is_closed_gets_no_order(world, status, said):
    world.spec["sites"] = [{"name": "cheap"}]
    world.change("sites", "cheap", status=status)
    world.queue({})
    assert said in await world.waits()
    assert world.hosts() == {}


@pytest.mark.parametrize(
    "spec",
    [{"sites": None}, {"mode": "Recommend"}, {"sites": [{"name": "cheap", "flavors": []}]}],
)
async def test_nothing_is_ordered_unless_the_balancer_is_told_to(world, spec):
    world.spec |= spec
    world.queue({})
    status = await world.reconcile()
    assert world.hosts() == {}
    assert bool(status.recommendations) == ("mode" in spec)


@pytest.mark.parametrize(
    ("terms", "said"),
    [({"name": "moon"}, "no Site moon"), ({"name": "dear", "flavors": ["big"]}, "no flavor big")],
)
async def test_a_wrong_name_is_reported_and_the_other_sites_go_on(world, terms, said):
    world.spec["sites"] = [terms, {"name": "cheap"}]
    world.queue({})
    assert said in (await world.reconcile()).condition("Ready").message
    assert world.sites() == ["cheap"]


async def test_an_order_whose_answer_is_lost_is_not_made_twice(world):
    world.queue({})
    world.api.fault = lambda method, path: method == "POST"
    with pytest.raises(ApiError):
        await world.reconcile()
    world.api.fault = lambda method, path: None
    for _ in range(3):
        await world.reconcile(watching=False)
    assert world.sites() == ["cheap"]


async def test_an_order_that_the_api_server_refuses_is_reported_and_not_repeated(world):
    def refuse(method, path):
        if not path.endswith("/events"):
            raise ApiError(422, "a label is invalid")

    world.api.fault = refuse
    world.queue({})
    for _ in range(4):
        waits = await world.waits()
    assert "that the API server refuses: a label is invalid" in waits
    assert world.writes() == 2


@pytest.mark.parametrize(
    ("job", "sites"),
    [
        ({"Feature": "sluice.site-dear"}, ["dear"]),
        ({"Feature": "sluice.no-site"}, []),
        ({"Feature": "sluice.avx512"}, []),
        ({"ReqNodes": "other"}, []),
        ({"MinMemory": "2G"}, []),
        (nodes(2), ["dear", "dear"]),
        (nodes(2, Feature="[sluice.site-cheap|sluice.site-dear]"), ["dear", "dear"]),
        (nodes(2, Feature="sluice.any-site"), ["cheap", "dear"]),
        (nodes(3), []),
    ],
)
async def test_where_a_job_gets_its_machines(world, job, sites):
    world.change("sites", "cheap", spec={"quota": {"instances": 1}})
    world.queue(job)
    for _ in range(2):
        await world.reconcile()
    assert world.sites() == sites


@pytest.mark.parametrize(
    ("plural", "name", "spec", "sites"),
    [
        ("machinedeployments", "batch", {"failureDomain": "dear"}, ["dear"]),
        ("sluicemachinetemplates", "t", {"hostSelector": {"matchLabels": {"a": "b"}}}, ["dear"]),
        ("sluicemachinetemplates", "t", {"hostRequirements": {"minMemoryMiB": 2000}}, ["cheap"]),
        ("sluicemachinetemplates", "t", {"hostRequirements": {"minGFLOPS": 1}}, []),
        ("sluicemachinetemplates", "t", {"hostRequirements": {"maxCost": "very-high"}}, ["cheap"]),
        ("slurmconfigtemplates", "t", {"gpus": {"count": 1}}, []),
    ],
)
async def test_only_what_the_group_would_take_is_ordered(world, plural, name, spec, sites):
    world.change("sites", "dear", spec={"machines": {"labels": {"a": "b"}}})
    world.change(plural, name, spec={"template": {"spec": spec}})
    world.queue({})
    for _ in range(2):
        await world.reconcile()
    assert world.sites() == sites


async def test_slurm_accepts_the_largest_job_that_a_machine_is_ordered_for(world):
    spares = Spares(world.reconciler.runtime)
    wanted = {"template": {"spec": {"hostRequirements": {"minCores": 2}}}}
    world.change("sluicemachinetemplates", "t", spec=wanted)
    await world.reconcile()
    (memory,) = {spare.memory_mib for spare in spares.of(Key("default", "c"))}
    for more, sites in ((1, []), (0, ["cheap"])):
        world.queue({"MinMemory": f"{memory + more}M"})
        await world.reconcile()
        assert world.sites() == sites


async def test_many_flavors_leave_slurm_room_for_real_nodes(world):
    flavors = [{"name": f"f{n}", "cpus": n + 1, "memoryMiB": 2048} for n in range(32)]
    for name in ("cheap", "dear"):
        world.change("sites", name, spec={"quota": None, "machines": {"flavors": flavors}})
    spares = Spares(world.reconciler.runtime)
    await world.reconcile()
    found = spares.of(Key("default", "c"))
    assert len(found) == 256
    assert len({(spare.cpus, *spare.features) for spare in found}) == 64


async def test_a_flavor_that_turns_out_too_small_is_not_ordered_again(world):
    world.spec["sites"] = [{"name": "cheap"}]
    world.boot(await ordered(world), memory_mib=900, move=None)
    for _ in range(3):
        await world.reconcile()
    assert world.hosts() == {}


@pytest.mark.parametrize("labels", [{names.MADE_BY_LABEL: None}, {names.MADE_BY_LABEL: "other"}])
async def test_it_gives_back_no_machine_but_its_own(world, labels):
    world.boot(name := await ordered(world), move=None)
    world.change("hosts", name, metadata={"labels": labels})
    world.queue()
    await world.reconcile()
    await world.reconciler.finalize(world.balancer())
    assert list(world.hosts()) == [name]


async def test_a_machine_that_is_claimed_after_the_look_is_not_destroyed(world):
    world.boot(name := await ordered(world), move=None)
    world.queue()
    claim = {"claim": {"id": "claim001", "machine": "m"}}
    world.api.fault = lambda method, path: world.change("hosts", name, spec=claim)
    await world.reconcile()
    assert (world.writes(), list(world.hosts())) == (2, [name])


async def test_deleting_the_balancer_destroys_only_the_machines_that_are_in_no_group(world):
    world.queue(*[{"NumCPUs": "2"}] * 2)
    await world.reconcile()
    world.join(name := min(world.hosts()))
    await world.reconcile()
    await world.reconciler.finalize(world.balancer())
    assert list(world.hosts()) == [name]
    assert [text for why, text in world.events() if why == "NotGivenBack" and name in text]


@pytest.mark.parametrize(("lease", "idle"), [("default/mine", True), ("default/other", False)])
async def test_a_lease_is_believed_only_about_the_vm_that_it_holds(world, lease, idle):
    claim = {"id": "claim001", "machine": "lease", "lease": lease}
    world.boot(name := await ordered(world), move=None, claim=claim)
    machines = [{"host": name, "namespace": "default", "idleSince": LONG_AGO}]
    spec = {"user": "ada", "sshKeys": ["key"], "until": LONG_AGO}
    world.api.add("hostleases", "mine", spec=spec, status={"phase": "Active", "machines": machines})
    snapshot = (await observing.look(world.api, world.balancer())).snapshot
    (host,) = (host for host in snapshot.hosts if not host.unmade)
    assert (host.lease, host.vm.state, host.vm.hypervisor) == (lease, VmState.RUNNING, "x")
    assert (host.vm.unused_since == clock.parse_time(LONG_AGO)) == idle
