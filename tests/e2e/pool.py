"""Gives a test the pool that it declares, and tells what a test has left changed."""

import contextlib

from sluice.core import names
from sluice.core.errors import SluiceError
from sluice.lab import layout
from tests.e2e import harness as h

# Those that tests make, and that would sway the next ones.
_KINDS = ("machinedeployments", "sites", "balancers")
# Sluice writes all but `controller`. Changing that replaces the controller, as would undoing it.
_PASSING_FIELDS = (
    "claim",
    "hostKey",
    "machines",
    "endpoints",
    "controlPlaneEndpoint",
    "controller",
)


def arrange(compute=2, workers=1):
    """By default as the demo leaves it. The last two Hosts are the last to be used."""
    sizes = {"hpc-compute": compute, "cloud-workers": workers}
    sizes = {group: size for group, size in sizes.items() if h.exists("machinedeployment", group)}
    free = layout.DEFAULT_HOSTS - 1 - sum(sizes.values())
    spare = [layout.host_name(layout.DEFAULT_HOSTS - 1 - n) for n in range(min(2, free))]

    def settle():
        h.until_condition("slurmcontrolplane", "hpc", "Available", 150, status="True")
        for group in sizes:
            h.settled(group)
        h.until(f"{free} free Hosts", lambda: len(h.free_hosts()) == free, 150)
        h.until_nodes(h.hosts_in("hpc-compute"))

    for machine in _machines_on(spare):
        h.run("annotate", "machine", machine, f"{names.DELETE_MACHINE_ANNOTATION}=", "--overwrite")
    for group, size in sizes.items():
        if h.get("machinedeployment", group)["spec"]["replicas"] != size:
            h.scale(group, size)
    settle()
    for machine in _machines_on(spare):
        # Its replacement takes the first free Host.
        h.run("delete", "machine", machine, "--timeout=120s")
        settle()
        # If it was the controller, a new node's `scontrol` may still dial it, for 10 s at most.
        h.until("the nodes to be done with it", lambda: not any(map(_asks, h.slurm_nodes())))


def _asks(node):
    return h.on(node, "pgrep -x scontrol || true")


def _machines_on(hosts):
    specs = (host["spec"] for host in h.items("hosts") if host["metadata"]["name"] in hosts)
    return [spec["claim"]["machine"] for spec in specs if "claim" in spec]


def state():
    """What the next test relies on. Sizes are no part of it, as that test declares its own."""
    found = {kind: [item["metadata"]["name"] for item in h.items(kind)] for kind in _KINDS}
    # The tests of a file share their labelled clusters, which go when it ends.
    clusters = h.items("clusters", "--selector=test!=e2e")
    found["clusters"] = [item["metadata"]["name"] for item in clusters]
    for kind in ("slurmcontrolplanes", "slurmbridges", "hosts"):
        for body in h.items(kind):
            spec = {key: value for key, value in body["spec"].items() if key not in _PASSING_FIELDS}
            found[f"{kind}/{body['metadata']['name']}"] = spec
    found["Slurm"] = h.slurm(
        "sinfo -hN -t drain,down -o '%N %E'; sinfo -h -o '%R %a' | sort -u; ls /usr/local/bin"
    )
    return found


def lasting_state(expected):
    """Sluice may still be undoing what a test has undone."""
    with contextlib.suppress(SluiceError):
        return h.until("the lab to be as before", lambda: state() == expected and expected, 30)
    return state()


def group(name, replicas=1, **config):
    """Add a MachineDeployment to the Cluster `hpc`."""
    metadata = {"name": name, "labels": {"test": "e2e"}}
    template = h.get("machinedeployment", "hpc-compute")["spec"]["template"]["spec"]
    template["bootstrap"]["configRef"]["name"] = name
    spec = {
        "clusterName": "hpc",
        "replicas": replicas,
        "selector": {},
        "template": {"spec": template},
    }
    h.apply(
        {
            "apiVersion": "bootstrap.cluster.x-k8s.io/v1alpha1",
            "kind": "SlurmConfigTemplate",
            "metadata": metadata,
            "spec": {"template": {"spec": config}},
        },
        {
            "apiVersion": "cluster.x-k8s.io/v1beta2",
            "kind": "MachineDeployment",
            "metadata": metadata,
            "spec": spec,
        },
    )
