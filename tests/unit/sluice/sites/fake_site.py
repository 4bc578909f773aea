"""A fake provider with fake guests, under the real Site and Host reconcilers and a fake clock."""

import base64
import contextlib
import dataclasses
import functools
import itertools
import time

import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

from capi_provider.hosts import ordering
from capi_provider.hosts.power import bmcs, shells
from capi_provider.hosts.reconciler import HostReconciler
from sluice.core import clock
from sluice.core.control.runtime import Runtime, Scope
from sluice.core.kube.client import ApiError
from sluice.core.remote import ssh
from sluice.core.remote.logins import SshError
from sluice.core.resources.hosts import Host
from sluice.core.resources.instances import InstanceState as State
from sluice.core.resources.kinds import Key
from sluice.core.resources.sites import Site
from sluice.sites import consoles, links
from sluice.sites.drivers import interface
from sluice.sites.drivers.interface import DriverError, Guest, Image
from sluice.sites.instances import Instances
from sluice.sites.reconciler import SiteReconciler
from tests.support import merged
from tests.unit import builders
from tests.unit.capi_provider.hosts.fake_rack import (
    Crash,
    FakeBmc,
    FakeMachine,
    forbid_unforeseen_transitions,
)
from tests.unit.fake_api import FakeApi, relist

CLOUD = {"ec2": {"region": "here"}}
LIBVIRT = {
    "libvirt": {
        "hypervisors": [
            {"name": name, "uri": f"qemu+tls://{name}/system", "cpus": 4, "memoryMiB": 4096}
            for name in "ab"
        ]
    }
}
CLAIM = {"id": "0123456789", "machine": "m"}
LOAN = CLAIM | {"lease": "team/work"}
PRIVATE_KEY = ed25519.Ed25519PrivateKey.from_private_bytes(bytes(32)).private_bytes(
    serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
)
_KINDS = {"hosts": Host.KIND, "sites": Site.KIND}


@dataclasses.dataclass
class FakeGuest:
    order: interface.Order
    region: str | None
    hypervisor: str | None
    address: str
    listed_from: float
    host_keys: set
    state: State = State.STARTING
    errors: tuple = ()
    sealed: bool = False
    clock_behind: bool = False
    claim: str | None = None
    job: bool = False

    @property
    def user_data(self):
        return yaml.safe_load(self.order.user_data)


class FakeProvider:
    """Like the worst of clouds, it lists late, and takes a repeated order for a new one."""

    def __init__(self, world):
        self.world, self.guests, self.images, self.calls = world, [], {}, []
        self.lag, self.boots, self.errors = 0, True, ()
        # By call: the reason that it fails with, and whether it takes effect all the same.
        self.faults = {}
        self._addresses = (f"guest-{number}" for number in itertools.count())

    def tick(self):
        self.guests = [guest for guest in self.guests if guest.state is not State.DESTROYING]
        for guest in self.guests:
            steps = {State.STARTING: State.RUNNING, State.SUSPENDING: State.SUSPENDED}
            guest.state = steps.get(guest.state, guest.state)
        for label, (source, ready) in self.images.items():
            assert ready or source.sealed, "an image has a machine's identity"
            self.images[label] = source, True

    def new_address(self):
        return next(self._addresses)


@dataclasses.dataclass
class FakeDriver:
    provider: FakeProvider
    site: Site
    credentials: dict
    dark: frozenset

    async def guests(self):
        with self._call("guests"):
            return [Guest(g.order.id, g.state, g.address, g.hypervisor) for g in self._listed()]

    async def create(self, order):
        with self._call("create"):
            if self._find(order.id):
                return
            provider, hypervisor = self.provider, self._place(order.flavor, order.hypervisor)
            lag = 0 if hypervisor else provider.lag
            key = yaml.safe_load(order.user_data)["ssh_keys"]["ecdsa_public"]
            place = (self._region(), hypervisor, provider.new_address(), time.time() + lag)
            provider.guests.append(FakeGuest(order, *place, {key}, errors=provider.errors))

    async def destroy(self, guest):
        with self._call("destroy"):
            if found := self._find(guest):
                assert not found.job, "a job was destroyed"
                found.state = State.DESTROYING

    async def suspend(self, guest):
        with self._call("suspend"):
            found = self._find(guest)
            assert not found.job and not found.claim, "a cluster's machine was suspended"
            found.state, found.clock_behind = State.SUSPENDING, True

    async def resume(self, guest):
        with self._call("resume"):
            found = self._find(guest)
            found.state, found.address = State.STARTING, self.provider.new_address()

    async def migrate(self, guest, hypervisor, *, live):
        with self._call("migrate"):
            found = self._find(guest)
            assert not found.job and not found.claim, "a cluster's machine was migrated"
            found.hypervisor = self._place(found.order.flavor, hypervisor)
            found.clock_behind |= not live

    async def images(self):
        with self._call("images"):
            images = self.provider.images.items()
            return [Image(label, f"golden-{label}", ready) for label, (_, ready) in images]

    async def capture(self, guest, label):
        with self._call("capture"):
            found = self._find(guest)
            assert found.sealed and len(found.host_keys) == 1
            self.provider.images.setdefault(label, (found, found.hypervisor is not None))

    async def delete_image(self, label):
        with self._call("delete_image"):
            users = [
                g for g in self._listed() if g.order.image == f"golden-{label}" and g.hypervisor
            ]
            if not users:
                self.provider.images.pop(label, None)
            return not users

    @contextlib.contextmanager
    def _call(self, name):
        self.provider.calls.append(name)
        self.provider.world.step()
        if self.credentials.get("password") != b"right":
            raise DriverError(interface.LOGIN_REFUSED, "It refuses the login.")
        reason, acts = self.provider.faults.get(name, (None, True))
        if not acts:
            raise DriverError(reason, f"It cannot {name}.")
        yield
        self.provider.world.step()
        if reason:
            raise DriverError(reason, f"It cannot {name}.")

    def _region(self):
        return self.site.spec.driver.ec2 and self.site.spec.driver.ec2.region

    def _hypervisors(self):
        libvirt = self.site.spec.driver.libvirt
        return (
            {h.name: h for h in libvirt.hypervisors if h.name not in self.dark} if libvirt else {}
        )

    def _listed(self):
        asked = [None] if self._region() else self._hypervisors()
        here = (g for g in self.provider.guests if g.region == self._region())
        return [g for g in here if g.hypervisor in asked and g.listed_from <= time.time()]

    def _find(self, guest):
        return next((item for item in self._listed() if item.order.id == guest), None)

    def _place(self, flavor, wanted):
        if self._region():
            return None
        for name, hypervisor in self._hypervisors().items():
            used = sum(g.order.flavor.cpus for g in self._listed() if g.hypervisor == name)
            if wanted in (None, name) and used + flavor.cpus <= hypervisor.cpus:
                return name
        raise DriverError(interface.NO_CAPACITY, "No hypervisor has room.")


class FakeSite:
    def __init__(self, monkeypatch, driver=CLOUD, quota=None, **machines):
        self.api, self.provider = FakeApi(lifecycle=True), FakeProvider(self)
        self.metal, self.offset = {}, 0
        # The manager dies after this many more steps: writes, calls and logins, before and after.
        self.fuse = None
        self.api.fault = self._fault
        self.secret("key", **{"ssh-privatekey": PRIVATE_KEY})
        self.secret("login", password=b"right")
        flavors = [{"name": "small", "cpus": 2, "memoryMiB": 1024}]
        stock = {"image": "stock", "flavors": flavors, "sshKeySecretRef": {"name": "key"}}
        spec = {"driver": driver, "machines": stock | machines, "quota": quota or {}}
        spec |= {"credentialsSecretRef": {"name": "login"}, "hourlyPrice": 0.5}
        self.api.put("sites", {"metadata": {"name": "s"}, "spec": spec})
        wall, steady = time.time, time.monotonic
        monkeypatch.setattr(time, "time", lambda: wall() + self.offset)
        monkeypatch.setattr(time, "monotonic", lambda: steady() + self.offset)
        monkeypatch.setattr(links, "SOONEST_SECONDS", 0)
        monkeypatch.setattr(links, "connect", lambda *given: FakeDriver(self.provider, *given))
        forbid_unforeseen_transitions(monkeypatch)
        monkeypatch.setattr(ssh, "check", self._check)
        monkeypatch.setattr(consoles, "run", self._run)
        monkeypatch.setattr(shells.Shells, "answers", self._answers)
        monkeypatch.setattr(bmcs, "DRIVERS", dict.fromkeys(bmcs.DRIVERS, self._bmc))
        self.restart()

    def restart(self):
        self.runtime = Runtime(self.api, Scope())
        shared, logins = links.Links(self.runtime), shells.Shells(self.api, self)
        boards = bmcs.Bmcs(self.runtime)
        instances = functools.partial(Instances, shared, logins)
        self.reconcilers = {
            "sites": SiteReconciler(self.runtime, shared),
            "hosts": HostReconciler(self.runtime, self, None, boards, logins, instances),
        }
        for reconciler in self.reconcilers.values():
            reconciler.queue.add = lambda key: None
        self.watch()

    def watch(self):
        for plural, kind in _KINDS.items():
            bodies = [merged({}, body) for body in self.api.all(plural)]
            relist(self.runtime.store(kind), bodies)

    def step(self):
        if self.fuse is not None:
            self.fuse -= 1
            if self.fuse < 0:
                raise Crash

    def secret(self, name, **data):
        entries = {key: base64.b64encode(value).decode() for key, value in data.items()}
        self.api.put("secrets", {"metadata": {"name": name}, "data": entries})

    def add_metal(self, name):
        """A Host with a BMC, which is the hypervisor of the same name."""
        self.metal[name] = FakeMachine(name, None)
        power = {"address": f"redfish://{name}", "credentialsSecretRef": {"name": "bmc"}}
        self.secret("bmc", username=b"x", password=b"x")
        host = builders.host(name, hostKey="ssh-ed25519 AAAA", power=power)
        self.api.put("hosts", host.to_json() | {"status": {}})
        listed = self.api.objects["sites", "s"]["spec"]["driver"]["libvirt"]["hypervisors"]
        named = [item | {"host": name} if item["name"] == name else item for item in listed]
        self.change_site(spec={"driver": {"libvirt": {"hypervisors": named}}})

    def order(self, name="h", instance_id=None, **spec):
        site = self.site()
        body = ordering.new_host(site, site.spec.machines.flavors[0], instance_id or name * 8)
        self.api.put("hosts", merged(body, {"metadata": {"name": name}, "spec": spec}))

    def site(self):
        return Site.model_validate(self.api.objects["sites", "s"])

    def names(self):
        return [name for plural, name in self.api.objects if plural == "hosts"]

    def host(self, name="h"):
        return Host.model_validate(self.api.objects["hosts", name])

    def guest(self, name="h"):
        [found] = [guest for guest in self.provider.guests if guest.order.id == name * 8]
        return found

    def reason(self, name="h", type_="Ready"):
        return (self.site() if name == "s" else self.host(name)).status.condition(type_).reason

    def change(self, name="h", plural="hosts", **patch):
        self.api.change(plural, name, patch)

    def change_site(self, **patch):
        self.change("s", "sites", **patch)

    def wish(self, name="h", **instance):
        self.change(name, spec={"instance": instance})

    def delete(self, name="h", plural="hosts"):
        self.change(name, plural, metadata={"deletionTimestamp": clock.now()})

    def serve(self, name="h"):
        """A cluster claims it, and starts a job."""
        self.change(name, spec={"claim": CLAIM})
        self.guest(name).claim, self.guest(name).job = CLAIM["id"], True

    async def reconcile(self, name="h", plural="hosts"):
        self.watch()
        self.reconcilers["hosts"]._checker._checks.clear()
        try:
            with contextlib.suppress(ApiError):
                await self.reconcilers[plural]._run(Key("default", name))
        except Crash:
            self.fuse = None
            self.restart()

    def tick(self, seconds):
        self.offset += seconds
        self.provider.tick()
        for machine in self.metal.values():
            machine.tick()

    async def settle(self, rounds=5, seconds=2):
        for _ in range(rounds):
            await self.reconcile("s", "sites")
            for name in self.names():
                await self.reconcile(name)
            self.tick(seconds)
        await self.reconcile("s", "sites")

    async def ask(self, target, request):
        if request["action"] == "poweroff":
            here = (g for g in self.provider.guests if g.hypervisor == target.address)
            assert all(guest.state is State.SUSPENDED for guest in here), "guests lost their power"
            self.metal[target.address].stopping = True
            return {"error": ""}
        guest = self._reach(target)
        if guest.job:
            return {"state": "busy", "cause": "Jobs run"}
        guest.claim = None
        return {"state": "clean"}

    def _fault(self, method, path):
        self.step()
        # The next step is the crash, so this write takes effect and its answer is never seen.
        return self.fuse == 0

    def _at(self, address):
        up = (g for g in self.provider.guests if g.state is State.RUNNING and self.provider.boots)
        return next((guest for guest in up if guest.address == address), None)

    async def _answers(self, host):
        address = host.spec.address
        return self.metal[address].up if address in self.metal else bool(self._at(address))

    def _reach(self, target):
        if (guest := self._at(target.address)) is None:
            raise SshError("Unreachable", "Cannot reach it.")
        if target.host_key not in (None, *guest.host_keys):
            raise SshError("HostKeyChanged", "It has another key.")
        return guest

    def _check(self, target):
        facts = builders.host(target.address).status.facts.to_json()
        facts |= {"systemd": True, "schedulers": [], "claimID": None, "jobs": False, "bootID": "0"}
        if machine := self.metal.get(target.address):
            if not machine.up:
                raise SshError("Unreachable", "Cannot reach it.")
            return ssh.Findings(target.host_key, facts | {"bootID": machine.boot})
        guest = self._reach(target)
        key = target.host_key or max(guest.host_keys)
        return ssh.Findings(key, facts | {"claimID": guest.claim, "jobs": guest.job})

    def _run(self, target, action, arguments):
        assert target.host_key, "the first contact is pinned too"
        guest, own = self._reach(target), "ssh-ed25519 " + "A" * 8
        self.step()
        if action in ("make_key", "finish_boot"):
            guest.host_keys.add(own)
        if action == "retire_keys":
            guest.host_keys &= {own}
        guest.sealed = action == "seal"
        guest.clock_behind &= action != "set_clock"
        self.step()
        key = {"hostKey": own} if own in guest.host_keys else {}
        return {"done": True, "errors": list(guest.errors), **key}

    def _bmc(self, endpoint):
        return FakeBmc(endpoint, self.metal[endpoint.parse().hostname])
