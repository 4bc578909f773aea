"""What goes wrong. Each fault yields its target, and is over when its block ends."""

import contextlib
import functools

from sluice.core.errors import SluiceError
from sluice.lab import commands, hosts, layout, services
from tests.e2e import harness as h
from tests.e2e.chaos import load


class Faults:
    def __init__(self, controller, history):
        self._controller, self._history = controller, history
        self.table = {
            "kill manager": functools.partial(self._kill, "manager"),
            "kill vkubelet": functools.partial(self._kill, "vkubelet"),
            "kill kube-apiserver": functools.partial(self._kill, "kube-apiserver"),
            "kill bridge": functools.partial(self._kill_unit, "sluice-bridge"),
            "kill slurmctld": functools.partial(self._kill_unit, "slurmctld"),
            "kill gateway": self._kill_gateways,
            "kill runner": self._kill_runner,
            "cut link": self._cut,
            "reboot": self._reboot,
            "fill spool": self._fill,
            "delete out of order": self._delete,
        }

    @contextlib.contextmanager
    def _kill(self, name, chance):
        services.kill(name)
        try:
            yield name
        finally:
            services.resume(name)
            h.until("the API server", lambda: h.run("get", "--raw=/readyz"))

    @contextlib.contextmanager
    def _kill_gateways(self, chance):
        """A worker's comes back by itself."""
        with self._kill("gateway", chance):
            for worker in h.hosts_in(load.KUBERNETES):
                with contextlib.suppress(SluiceError):  # It may be on its way to Slurm.
                    h.on(worker, "systemctl kill --signal=KILL gateway")
            yield "gateways"

    @contextlib.contextmanager
    def _kill_unit(self, unit, chance):
        with h.unit_killed(self._controller, unit):
            yield unit

    @contextlib.contextmanager
    def _kill_runner(self, chance):
        running = h.until("a pod to run", lambda: sorted(self._history.running.copy().values()))
        job = chance.choice(running)
        with contextlib.suppress(SluiceError):  # It may just have ended.
            h.on(self._controller, f"scancel --batch --signal=KILL {job}")
        yield job

    @contextlib.contextmanager
    def _cut(self, chance):
        host = chance.choice([self._controller, *sorted(h.hosts_in(load.SLURM))])
        link = ("ip", "-netns", layout.NAME, "link", "set", f"port{hosts.index_of(host)}")
        commands.run(*link, "down")
        try:
            yield host
        finally:
            commands.run(*link, "up")

    @contextlib.contextmanager
    def _reboot(self, chance):
        names = {name for name in services.names() if name.startswith("host-")}
        host = chance.choice(sorted(names - {self._controller}))
        services.kill(host)
        try:
            yield host
        finally:
            services.resume(host)
            hosts.wait(hosts.index_of(host))

    @contextlib.contextmanager
    def _fill(self, chance):
        with h.small_disk_full():
            yield "spool"

    @contextlib.contextmanager
    def _delete(self, chance):
        """Each of these is still in use, or belongs to something that is."""
        host = chance.choice(sorted(h.hosts_in(load.SLURM)))
        machine = h.machine_on(host)
        kind, name = chance.choice(
            [
                ("sluicemachine", machine),
                ("slurmconfig", machine),
                ("machine", machine),
                ("host", host),
                ("node", f"hpc-node-{host}"),
                ("node", "hpc-partition-batch"),
                ("secret", "hpc-slurm-bridge"),
                ("slurmbridge", "hpc"),
            ]
        )
        h.run("delete", kind, name, "--wait=false", "--ignore-not-found")
        yield f"{kind} {name}"
        if kind in ("host", "sluicemachine", "slurmconfig"):  # What should have come first.
            h.run("delete", "machine", machine, "--wait=false", "--ignore-not-found")


def mend():
    """What only an admin may do to Hosts and Machines. Slurm is left to itself."""
    registered = {host["metadata"]["name"] for host in h.items("hosts")}
    for name in services.names():
        if name.startswith("host-") and name not in registered:
            h.apply(hosts.manifest(hosts.index_of(name)))
    for machine in h.items("machines"):
        # A reboot in the middle of a bootstrap fails it for good.
        if h.condition(machine, "InfrastructureReady").get("reason") == "BootstrapFailed":
            h.run("delete", "machine", machine["metadata"]["name"], "--wait=false")
