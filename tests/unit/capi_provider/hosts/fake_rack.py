"""Fake machines with fake BMCs, under the real Host reconciler and a fake API server."""

import base64
import contextlib
import dataclasses
import functools
import itertools
import time
import uuid

from capi_provider.hosts import phases, reconciler
from capi_provider.hosts.power import bmcs, shells, wake_on_lan
from capi_provider.hosts.power.drivers import Command, Reading
from sluice.core import clock
from sluice.core.control.runtime import Runtime, Scope
from sluice.core.kube.client import Conflict
from sluice.core.remote import ssh
from sluice.core.remote.logins import SshError
from sluice.core.resources.hosts import Host
from sluice.core.resources.kinds import Key
from sluice.sites.instances import Instances
from sluice.sites.links import Links
from tests.unit import builders
from tests.unit.fake_api import FakeApi

CLAIM = {"id": "0123456789", "machine": "m"}
_HOST_KEY = "ssh-ed25519 AAAA"
_boots = map(str, itertools.count())


class Crash(BaseException):
    """The manager dies."""


def forbid_unforeseen_transitions(monkeypatch):
    """A real manager only logs them."""

    def fail(message, *arguments):
        raise AssertionError(message % arguments)

    monkeypatch.setattr(phases.log, "warning", fail)


@dataclasses.dataclass
class FakeMachine:
    name: str
    uuid: str | None
    on: bool = True
    up: bool = True
    boot: str = "first"
    # It serves a cluster, and has a week-long job.
    busy: bool = False
    boots: bool = True
    hangs: bool = False
    bmc_answers: bool = True
    stopping: bool = False
    # What its own check of Wake-on-LAN finds wrong.
    wake_obstacle: str = ""
    refuses_login: bool = False
    drops_requests: bool = False
    claim: str | None = None
    # Cleaning cannot remove all that the claim has left.
    dirty: bool = False
    # Another cluster's.
    schedulers: tuple = ()
    log: list = dataclasses.field(default_factory=list)

    def tick(self):
        if self.stopping:
            self.up, self.on = False, self.hangs
            self.stopping = self.hangs
        elif self.on and not self.up and self.boots:
            self.up, self.boot = True, next(_boots)

    def clean(self, force):
        if self.busy:
            return {"state": "busy", "cause": "Jobs run"}
        if self.dirty and not force:
            return {"state": "dirty", "residue": ["a mount"]}
        self.claim = None
        return {"state": "clean"}

    def command(self, command):
        self.log.append(command)
        if command != Command.ON:
            assert not self.busy, f"{command} ended the job on {self.name}"
            self.up = self.stopping = False
        self.on = command != Command.CUT


class FakeRack:
    def __init__(self, monkeypatch, names="a"):
        self.api, self.machines = FakeApi(), {}
        data = dict.fromkeys(
            ("ssh-privatekey", "username", "password"), base64.b64encode(b"x").decode()
        )
        self.api.put("secrets", {"metadata": {"name": "key"}, "data": data})
        for name in names:
            self.machines[name] = FakeMachine(name, str(uuid.uuid5(uuid.NAMESPACE_DNS, name)))
            host = builders.host(name, hostKey=_HOST_KEY, power={"address": f"redfish://{name}"})
            self.api.put("hosts", host.to_json() | {"status": {}})
        forbid_unforeseen_transitions(monkeypatch)
        monkeypatch.setattr(ssh, "check", self._check)
        monkeypatch.setattr(shells.Shells, "answers", self._answers)
        monkeypatch.setattr(shells.Shells, "run", self._run, raising=False)
        monkeypatch.setattr(wake_on_lan.WakeOnLan, "send", self._drop_packet)
        monkeypatch.setattr(bmcs, "DRIVERS", dict.fromkeys(bmcs.DRIVERS, self._driver))
        self.restart()

    def restart(self):
        self.runtime = Runtime(self.api, Scope())
        self.bmcs, self.shells = bmcs.Bmcs(self.runtime), shells.Shells(self.api, self)
        instances = functools.partial(Instances, Links(self.runtime), self.shells)
        self.reconciler = reconciler.HostReconciler(
            self.runtime, self, None, self.bmcs, self.shells, instances
        )
        self.reconciler.queue.add = lambda key: None
        for name in self.machines:
            self.runtime.store(Host.KIND).put(self.api.objects["hosts", name])

    def host(self, name="a"):
        return Host.model_validate(self.api.objects["hosts", name])

    def change(self, name="a", **patch):
        self.api.change("hosts", name, patch)

    def power(self, name="a", **settings):
        self.change(name, spec={"power": settings})

    def events(self, type_="Warning"):
        return [body["reason"] for body in self.api.all("events") if body["type"] == type_]

    def let_time_run_out(self, name="a", ago=1):
        host = self.host(name)
        power, status = host.spec.power, host.status.power
        if status and status.switched_at:
            stopping = host.status.phase == "PoweringOff"
            limit = power.shutdown_timeout_seconds if stopping else power.boot_timeout_seconds
            began = clock.format_time(time.time() - limit - ago)
            self.change(name, status={"power": {"switchedAt": began}})

    async def reconcile(self, name="a"):
        self.reconciler._checker._checks.clear()
        try:
            with contextlib.suppress(Conflict):
                await self.reconciler._run(Key("default", name))
        except Crash:
            self.restart()

    async def settle(self, rounds=6, *, slowly=False):
        """Return the first Host's phase."""
        for _ in range(rounds):
            for name, machine in self.machines.items():
                await self.reconcile(name)
                machine.tick()
                if slowly:
                    self.let_time_run_out(name)
        return self.host().status.phase

    async def ask(self, target, request):
        machine = self._reach(target.address)
        if machine.drops_requests:
            raise SshError("AgentFailed", "Ansible failed.")
        if request["action"] == "clean":
            return machine.clean(request["force"])
        if request["action"] == "may-reboot":
            return {"error": ", ".join(machine.schedulers)}
        if machine.busy and request["action"] == "poweroff":
            return {"error": "it serves a cluster"}
        assert not machine.busy
        machine.log.append(request["action"])
        machine.stopping = request["action"] == "poweroff"
        machine.up = machine.stopping
        return {"error": ""}

    def _reach(self, name):
        if not self.machines[name].up:
            raise SshError("Unreachable", "Cannot reach it.")
        if self.machines[name].refuses_login:
            raise SshError("HostKeyChanged", "It offers another key.")
        return self.machines[name]

    async def _run(self, host, source):
        return {"obstacle": self._reach(host.spec.address).wake_obstacle}

    async def _drop_packet(self, command):
        """A rehearsal's packets must not leave the test."""

    async def _answers(self, host):
        return self.machines[host.spec.address].up

    def _check(self, target):
        machine = self._reach(target.address)
        facts = builders.host(machine.name).status.facts.to_json() | {
            "claimID": CLAIM["id"] if machine.busy else machine.claim,
            "bootID": machine.boot,
            "systemUUID": machine.uuid,
            "systemd": True,
            "schedulers": list(machine.schedulers),
            "jobs": machine.busy,
        }
        return ssh.Findings(_HOST_KEY, facts)

    def _driver(self, endpoint):
        return FakeBmc(endpoint, self.machines[endpoint.parse().hostname])


@dataclasses.dataclass
class FakeBmc:
    endpoint: object
    machine: FakeMachine

    async def read(self):
        if self.endpoint.address.startswith("wol"):
            return Reading(None)
        if not self.machine.bmc_answers:
            raise self.endpoint.unreachable("no answer")
        return Reading(self.machine.on, tuple(filter(None, [self.machine.uuid])))

    async def send(self, command):
        assert command is Command.ON or not self.endpoint.address.startswith("wol")
        self.machine.command(command)
