"""A namespace with a real pod, and with a client and two peers on the side under test."""

import collections
import contextlib
import json
import pathlib
import secrets

from sluice.lab import commands, hosts, layout
from tests.e2e import api
from tests.e2e import harness as h
from tests.e2e.network import cases

SLURM = {"runtimeClassName": "slurm"}
SOURCE = pathlib.Path(cases.__file__).read_text()
_ENDPOINTS = {"real-service": 1, "client-service": 1, "peers": 2, "sticky": 2, "set": 2}
_PROGRAM = ["python3", "/cases/cases.py"]
# An account may set the limit for its own user namespace, and so leave the machine's alone.
_WITHOUT_NAMESPACES = """#!/bin/sh
[ "$(id -u)" -ge 2001 ] || exec /usr/bin/python3 "$@"
exec unshare --map-current-user --keep-caps sh -ec '
  echo 0 >/run/whole-proc/sys/user/max_net_namespaces
  exec setpriv --ambient-caps=-all --inh-caps=-all /usr/bin/python3 "$@"' sh "$@"
"""


class World:
    def __init__(self, namespace, pods):
        self.namespace, self.pods = namespace, pods

    def add(self, name, placement, *ports, on_node=False, **labels):
        declared = [{"name": "talk", "containerPort": port} for port in ports[:1]]
        if on_node:
            declared[0]["hostPort"] = ports[0]
        container = {
            "name": "main",
            "image": "lab.test/python:3",
            "command": [*_PROGRAM, "serve", *map(str, ports)],
            "ports": declared,
            "volumeMounts": [{"name": "cases", "mountPath": "/cases"}],
            "readinessProbe": {"tcpSocket": {"port": ports[0]}, "periodSeconds": 1},
        }
        spec = {
            "containers": [container],
            "volumes": [{"name": "cases", "configMap": {"name": "cases"}}],
            "hostname": name,
            "subdomain": "set",
            "terminationGracePeriodSeconds": 0,
        }
        metadata = {"name": name, "labels": {"app": name.partition("-")[0], **labels}}
        self.create({"kind": "Pod", "metadata": metadata, "spec": spec | placement})

    def service(self, name, app, **spec):
        ports = [
            {"name": "talk", "port": 80, "targetPort": "talk"},
            {"name": "echo", "port": 80, "targetPort": cases.PORT, "protocol": "UDP"},
        ]
        spec = {"selector": {"app": app}, "ports": ports, **spec}
        return self.create({"kind": "Service", "metadata": {"name": name}, "spec": spec})

    def create(self, body):
        return api.create(self.namespace, {"apiVersion": "v1", **body})

    def ready(self, name):
        """Return its address."""
        h.until(
            f"{name} to be ready", lambda: h.condition(self.pods[name], "Ready")["status"] == "True"
        )
        return self.pods[name]["status"]["podIP"]

    def run(self, pod, *words):
        return h.run("exec", f"--namespace={self.namespace}", pod, "--", *words).strip()

    def call(self, pod, host, port=cases.PORT):
        """The name of whoever answers, or of the error."""
        return self.run(pod, *_PROGRAM, "call", host, str(port))

    def _ready_endpoints(self):
        found = collections.Counter()
        for item in h.items("endpointslices", f"--namespace={self.namespace}"):
            ready = sum(x["conditions"]["ready"] for x in item["endpoints"] or [])
            found[item["metadata"]["labels"]["kubernetes.io/service-name"]] += ready
        return +found

    def answers(self):
        at = {name: self.ready(name) for name in ("peer-0", "peer-1", "client", "real")}
        # Each Service gets its endpoints in its own time, a second later after a conflict.
        h.until("every Service's endpoints", lambda: self._ready_endpoints() == _ENDPOINTS)
        service = api.request("GET", api.path(self.namespace, "services", "real-service"))
        site = layout.host_address(hosts.index_of(h.controller()))
        at |= {"real-service": service["spec"]["clusterIP"], "site": site}
        known = json.dumps(at | {"namespace": self.namespace})
        found = {}
        for pod in ("client", "real"):
            found |= json.loads(self.run(pod, *_PROGRAM, pod, known))
        return found


@contextlib.contextmanager
def empty():
    namespace = f"network-{secrets.token_hex(3)}"
    h.run("create", "namespace", namespace)
    try:
        h.until("its certificate", lambda: h.get("configmap", "kube-root-ca.crt", "-n", namespace))
        h.until("its account", lambda: h.get("serviceaccount", "default", "-n", namespace))
        with api.watched(namespace, "pods") as pods:
            world = World(namespace, pods)
            data = {"cases.py": SOURCE}
            world.create({"kind": "ConfigMap", "metadata": {"name": "cases"}, "data": data})
            yield world
    finally:
        h.delete("pods", f"--namespace={namespace}", "--field-selector=metadata.name!=none")
        h.run("delete", "namespace", "--wait=false", namespace)


@contextlib.contextmanager
def peopled(placement, *, own_addresses=True):
    with empty() as world:
        world.service("real-service", "real")
        world.service("peers", "peer")
        world.service("sticky", "peer", sessionAffinity="ClientIP")
        world.service("set", "peer", clusterIP="None")
        world.service("client-service", "client")
        world.service("empty", "nobody")
        alias = {
            "type": "ExternalName",
            "externalName": f"real-service.{world.namespace}.svc.cluster.local",
        }
        world.create({"kind": "Service", "metadata": {"name": "alias"}, "spec": alias})
        world.add("real", {}, cases.PORT)
        world.add("client", placement, 8090)
        for name in ("peer-0", "peer-1"):
            world.add(name, placement, cases.PORT, *([80] if own_addresses else []))
            # Sluice learns from the first that the second must go to another node.
            if not own_addresses:
                world.ready(name)
        yield world


def check(placement, *, own_addresses=True):
    with peopled(placement, own_addresses=own_addresses) as world:
        found = world.answers()
    possible = {name: x[1] for name, x in cases.CASES.items() if own_addresses or not x[3]}
    wrong = {name: found[name] for name, expected in possible.items() if found[name] != expected}
    assert not wrong, str(wrong)


def _opening(protocol):
    port = f"--add-port={cases.PORT}/{protocol} --timeout=2m"
    return f"! systemctl -q is-active firewalld || firewall-cmd {port}"


def open_firewalls():
    for node in h.hosts_in("hpc-compute"):
        h.on(node, _opening("tcp"))


@contextlib.contextmanager
def site_server():
    """On the controller, as a licence server might be."""
    (layout.SHARED / "cases.py").write_text(SOURCE)
    controller = h.controller()
    h.on(
        controller,
        f"""systemd-run -q --collect --unit=site python3 /shared/cases.py serve {cases.PORT}
        {_opening("udp")}""",
    )
    try:
        yield
    finally:
        h.on(controller, "systemctl stop site; rm /shared/cases.py")


@contextlib.contextmanager
def no_route():
    """Between the compute nodes and the cluster. The tests' SSH and the registry stay."""
    cluster = [
        layout.ADDRESS,
        *(layout.host_address(hosts.index_of(x)) for x in h.hosts_in("cloud-workers")),
    ]
    rules = [
        f"priority 10 to {layout.ADDRESS} ipproto tcp {x} table main"
        for x in ("sport 22", "dport 443")
    ]
    rules += [f"priority 11 to {address} blackhole" for address in cluster]
    nodes = [layout.host_namespace(hosts.index_of(node)) for node in h.hosts_in("hpc-compute")]

    def change(verb):
        for node in nodes:
            steps = "".join(f"rule {verb} {rule}\n" for rule in rules)
            commands.run("ip", "-netns", node, "-batch", "-", stdin=steps)

    change("add")
    try:
        yield
    finally:
        change("delete")


@contextlib.contextmanager
def attached():
    h.sluice("attach", f"lab2@{h.controller()}", "--name=far", "--for=*", "--wait=0")
    try:
        yield SLURM | {"nodeSelector": {"sluice.dev/bridge": "far"}}
    finally:
        h.run("delete", "slurmbridge", "far", "--timeout=90s")


@contextlib.contextmanager
def no_network_namespaces():
    """Each job runs where user.max_net_namespaces is 0."""
    nodes, wrapper = h.hosts_in("hpc-compute"), layout.SHARED / "without-namespaces"
    wrapper.write_text(_WITHOUT_NAMESPACES)
    for node in nodes:
        h.on(
            node,
            f"""install /shared/{wrapper.name} /usr/local/bin/python3
            mkdir /run/whole-proc; mount -t proc proc /run/whole-proc""",
        )
    open_firewalls()
    try:
        yield
    finally:
        for node in nodes:
            h.on(node, "rm /usr/local/bin/python3; umount /run/whole-proc; rmdir /run/whole-proc")
        wrapper.unlink()
