"""Swaps the lab's two Sluice processes for Deployments on its real kubelet, and back."""

import contextlib
import pathlib
import tempfile

from sluice import release
from sluice.lab import providers, registry, services
from sluice.lab.build import product
from tests.e2e import clusterctl
from tests.e2e import harness as h

PARTS = ("manager", "vkubelet")
SYSTEM = f"--namespace={release.NAMESPACE}"


@contextlib.contextmanager
def installed(*more_tags):
    push_image(release.version(), *more_tags)
    clusterctl.write_repository()
    # The DaemonSet takes its place.
    (worker,) = h.hosts_in("cloud-workers")
    h.on(worker, "systemctl stop gateway")
    try:
        replace_processes()
        wait()
        yield
    finally:
        for kind in ("deployments", "daemonsets", "pods", "leases"):
            h.run("delete", kind, "--all", SYSTEM)
        h.on(worker, "systemctl start gateway")
        providers.install()
        providers.start()


def push_image(*tags):
    names = [f"sluice:{tag}" for tag in tags]
    with tempfile.TemporaryDirectory() as folder:
        product.write(pathlib.Path(folder), names)
        for name in names:
            registry.push(pathlib.Path(folder), name)


def replace_processes():
    for name in PARTS:
        services.kill(name)
    h.run("delete", "leases", "--all", SYSTEM)
    clusterctl.init()
    # The lab's own would hide a mistake in the installed ones.
    bindings = (f"sluice-{name}" for name in (*PARTS, "node-access"))
    h.run("delete", "clusterrolebindings", "lab-vkubelet-address", *bindings)


def wait():
    """Until both run, and the API server trusts the virtual kubelet at its new address."""
    for name in PARTS:
        h.until(f"the {name}'s pod to be ready", lambda: pod(name), 240)  # noqa: B023
    address = pod("vkubelet")["status"]["podIP"]

    def trusted():
        nodes = h.items("nodes", "--selector=sluice.dev/virtual-node")
        moved = all(node["status"]["addresses"][0]["address"] == address for node in nodes)
        health = f"--raw=/api/v1/nodes/{nodes[0]['metadata']['name']}/proxy/healthz"
        return moved and h.run("get", health) and "has its certificate" in log("vkubelet")

    h.until("the virtual kubelet to have its certificate", trusted)


def pod(name):
    """The one pod of a part, once it is ready."""
    found = h.items("pods", SYSTEM, f"--selector=app.kubernetes.io/name=sluice-{name}")
    settled = len(found) == 1 and "deletionTimestamp" not in found[0]["metadata"]
    return settled and h.condition(found[0], "Ready").get("status") == "True" and found[0]


def log(name):
    return h.run("logs", SYSTEM, f"deployment/sluice-{name}")


def inside(name, *command):
    return h.run("exec", SYSTEM, f"deployment/sluice-{name}", "--", *command).strip()
