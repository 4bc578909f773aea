"""The lease controllers on a fake API server, with fake machines and a clock that tests turn."""

import asyncio
import contextlib
import copy

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

from sluice.core import clock
from sluice.core.control.runtime import Runtime, Scope
from sluice.core.kube.client import ApiError
from sluice.core.remote.logins import SshError
from sluice.core.resources.hosts import Host
from sluice.core.resources.kinds import Key
from sluice.core.resources.leases import HostLease
from sluice.core.resources.sites import Site
from sluice.leases.reconciler import LeaseReconciler
from sluice.leases.renewing import AccountRenewer
from tests.unit import builders
from tests.unit.fake_api import FakeApi, relist

START = 1_800_000_000
TERM, GRACE, WARNING = 1000, 300, 100
KEY = (
    ed25519.Ed25519PrivateKey.from_private_bytes(bytes(32))
    .public_key()
    .public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
    .decode()
)
READY = [{"type": "Ready", "status": "True"}]


class Crash(BaseException):
    pass


class FakeSlowApi(FakeApi):
    async def request(self, *arguments, **options):
        # Others get their turn, as they would while a request is under way.
        await asyncio.sleep(0)
        return await super().request(*arguments, **options)


class FakeVisits:
    def __init__(self):
        self.accounts, self.refusing, self.idle = {}, set(), set()

    async def open(self, lent, spec):
        if lent.host.key.name in self.refusing:
            raise SshError("Refused", "Cannot open the account: it exists.")
        self.accounts[lent.host.key.name] = (spec.account, lent.loan.sudo)

    async def lock(self, lent):
        self.accounts.pop(lent.host.key.name, None)

    async def is_idle(self, lent):
        return lent.host.key.name in self.idle


class World:
    def __init__(self, monkeypatch):
        self.now, self.api, self.visits = START, FakeSlowApi(lifecycle=True), FakeVisits()
        # The Sites whose VMs never boot.
        self.broken = set()
        monkeypatch.setattr("time.time", lambda: self.now)
        self.restart()

    def restart(self):
        self.runtime = Runtime(self.api, Scope())
        # Tests say who runs when.
        self.runtime.watch = lambda *_: None
        self.leases = LeaseReconciler(self.runtime, self.visits)
        self.keeper = AccountRenewer(self.runtime, self.visits)
        self.sync()

    def sync(self):
        for kind in (Host.KIND, Site.KIND, HostLease.KIND):
            relist(self.runtime.store(kind), copy.deepcopy(self.api.all(kind.plural)))

    def site(self, name="room", price=0, hosts=0, quota=4, room=None, **lending):
        flavors = [{"name": "small", "cpus": 2, "memoryMiB": 1024}]
        hypervisor = {"name": "one", "uri": "qemu+tls://one/system", "cpus": 9, "memoryMiB": 9999}
        borrowers = [{"name": n, "quota": {"instances": quota}} for n in ("a", "b")]
        times = {"maxTermSeconds": TERM, "graceSeconds": GRACE, "warningSeconds": WARNING}
        spec = {
            "hourlyPrice": price,
            "quota": {"instances": room},
            "driver": {"libvirt": {"hypervisors": [hypervisor]}},
            "machines": {"image": "base", "flavors": flavors, "sshKeySecretRef": {"name": "key"}},
            "lending": {"namespaces": borrowers, "hostSelector": {}, **times, **lending},
        }
        metadata = {"name": name, "namespace": "default"}
        self.api.put("sites", {"metadata": metadata, "spec": spec, "status": {"conditions": READY}})
        for index in range(hosts):
            self.api.put("hosts", builders.host(f"{name}-{index}", site=name).to_json())

    def ask(self, name="box", namespace="a", seconds=500, **spec):
        spec = {"user": "ann", "sshKeys": [KEY], "until": self.time(seconds), **spec}
        metadata = {"name": name, "namespace": namespace}
        self.api.put("hostleases", {"metadata": metadata, "spec": spec})
        return Key(namespace, name)

    def time(self, seconds):
        return clock.format_time(self.now + seconds)

    def edit(self, key, **patch):
        self.api.change("hostleases", str(key), patch)

    def lease(self, key):
        return HostLease.model_validate(self.api.objects["hostleases", str(key)])

    def reason(self, key, type_="Ready"):
        return self.lease(key).status.condition(type_).reason

    def hosts_of(self, key):
        bodies = self.api.all("hosts")
        return [b for b in bodies if b["spec"].get("claim", {}).get("lease") == str(key)]

    def events(self, reason):
        return [event for event in self.api.all("events") if event["reason"] == reason]

    async def attempt(self, work, key):
        with contextlib.suppress(ApiError):
            await work(key)

    async def step(self):
        """One turn of each controller. A crash ends it."""
        try:
            for plural, work in (
                ("hosts", self.keeper.reconcile),
                ("hostleases", self.leases._run),
            ):
                self.sync()
                for key in list(map(Key.of, self.api.all(plural))):
                    await self.attempt(work, key)
        except Crash:
            self.restart()
        self.run_hosts()

    async def settle(self, seconds=0):
        self.now += seconds
        for _ in range(40):
            before = dict(self.api.objects)
            await self.step()
            if self.api.objects == before:
                return
        raise AssertionError("The controllers never come to rest.")

    def run_hosts(self):
        """In place of the Host controller and the drivers."""
        for body in self.api.all("hosts"):
            name, spec = Key.of(body).name, body["spec"]
            claim, instance = spec.get("claim", {}), spec.get("instance")
            phase = "Claimed" if claim else "Available"
            if claim.get("released"):
                self.visits.accounts.pop(name, None)
                patch = {"metadata": {"finalizers": []}} if instance else {"spec": {"claim": None}}
                self.api.change("hosts", name, patch)
                continue
            if instance:
                boot = {"address": name, "hostKey": KEY}
                self.api.change("hosts", name, {"metadata": {"finalizers": ["f"]}, "spec": boot})
                phase = "Off" if instance.get("suspended") else phase
                phase = "SetAside" if spec["site"] in self.broken else phase
            generation = self.api.objects["hosts", name]["metadata"]["generation"]
            ready = READY[0] | {"observedGeneration": generation}
            if phase in ("Off", "SetAside"):
                ready |= {"status": "False", "message": "It is not up."}
            self.api.change("hosts", name, {"status": {"phase": phase, "conditions": [ready]}})
