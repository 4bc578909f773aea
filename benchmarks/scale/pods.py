"""One virtual kubelet takes on Nodes and pods, is killed, catches up, and rests."""

import asyncio
import collections
import json
import time

from benchmarks.scale import audit, resting, watching
from sluice.core import names, pki
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Key
from slurm_bridge.protocol import wellknown
from vkubelet.nodes import virtual as virtual_nodes

SIZE = 10_000
PODS_A_NODE = 10
# So one pod in ten has to wait.
_CPUS_A_NODE = 9
_ENDING_ONE_IN = 100
_CREATORS = 8
_BRIDGE = Key("default", "hpc")


def _node(slurm_name, role=names.MACHINE_ROLE):
    return virtual_nodes.node_name(_BRIDGE, role, slurm_name)


async def measure(stage, size, rest_seconds):
    count, nodes, pods = size // PODS_A_NODE, {}, {}
    credentials = stage.api.credentials
    async with asyncio.TaskGroup() as group:
        watches = [
            group.create_task(watching.follow(credentials, kinds.NODE, _node_state, nodes)),
            group.create_task(watching.follow(credentials, kinds.POD, pod_state, pods)),
        ]
        await start_site(stage, count)
        figures = await _load(stage, count, nodes, pods)
        figures |= await _restart(stage, nodes, pods, rest_seconds)
        for watch in watches:
            watch.cancel()
    return figures


async def _load(stage, count, nodes, pods):
    began, cpu = time.time(), stage.cpu_seconds()
    stage.start_vkubelet()
    await stage.until("the Nodes", lambda: sum(s["ready"] for s in nodes.values()) == count + 1)
    nodes_at, size = time.time(), count * PODS_A_NODE
    numbers = iter(range(size))

    async def create():
        for number in numbers:
            await stage.api.fetch("POST", kinds.POD.path("default"), bound_pod(f"work-{number}"))

    await asyncio.gather(*(create() for _ in range(_CREATORS)))
    wanted = {"Running": count * _CPUS_A_NODE, "Queued": size - count * _CPUS_A_NODE}

    def census():
        return collections.Counter(pods.values())

    await stage.until("the pods", lambda: census() == wanted, lambda: f"{dict(census())}.")
    shown_at = time.time()
    settled_at = await resting.settle(stage)
    requests = [request for request in stage.audit.since(began) if request.is_sluices]
    sample = await stage.api.get(kinds.POD, Key("default", "work-0"))
    return {
        "nodes seconds": nodes_at - began,
        "pods seconds": shown_at - nodes_at,
        "load seconds": settled_at - began,
        "load cpu seconds": stage.cpu_seconds() - cpu,
        "load writes": audit.tally(audit.writes(requests)),
        "load megabytes": stage.peak_megabytes("vkubelet"),
        "lease gap seconds": audit.longest_lease_gap(requests),
        "pod bytes": len(json.dumps(sample, separators=(",", ":"))),
    }


async def _restart(stage, nodes, pods, rest_seconds):
    stage.kill("vkubelet")
    news = await stage.site("churn", every=_ENDING_ONE_IN)
    await stage.api.create(kinds.POD, bound_pod("latecomer"))
    wanted, drained = news["pods"] | {"latecomer": "Queued"}, _node(news["drained"])
    began, cpu = time.time(), stage.cpu_seconds()
    stage.start_vkubelet()

    def is_in_step():
        shown = wanted.items() <= pods.items() and nodes[drained]["drained"]
        return shown and all(state["ready"] for state in nodes.values())

    def has_renewed():
        return nodes.keys() <= {r.name for r in stage.audit.since(began) if r.resource == "leases"}

    await stage.until("the virtual kubelet to catch up", lambda: is_in_step() and has_renewed())
    figures = {"restart seconds": time.time() - began}
    await resting.settle(stage)
    figures["restart cpu seconds"] = stage.cpu_seconds() - cpu
    figures |= await resting.observe(stage, rest_seconds)
    writes = [request for request in audit.writes(stage.audit.since(began)) if request.is_sluices]
    needless = _needless(writes, wanted.keys() | set(map(_node, news["nodes"])) | {drained})
    spools = await stage.site("spools", since=began)
    # The latecomer's is due.
    extra = {"spools rewritten": spools["written"] - 1, "second jobs": spools["jobs"] - len(pods)}
    return figures | {
        "restart writes": audit.tally(writes),
        "restart needless": audit.tally(needless) | {k: n for k, n in extra.items() if n},
        "restart megabytes": stage.peak_megabytes("vkubelet"),
    }


def _needless(writes, changed):
    """All but the writes on what has changed, and the latecomer's token."""
    tokens = [request for request in writes if request.resource == "serviceaccounts/token"]
    others = [request for request in writes if request.resource != "serviceaccounts/token"]

    def subject(request):
        return request.name.rpartition(".")[0] if request.resource == "events" else request.name

    return [request for request in others if subject(request) not in changed] + tokens[1:]


async def start_site(stage, count):
    stage.start_module("bridge", "benchmarks.scale.site")
    await stage.until("the simulated site", lambda: stage.site("ping"))
    await stage.site("add_nodes", count=count, cpus=_CPUS_A_NODE)
    authority = pki.new_authority("bridge")

    def files(pair):
        return {"ca.crt": authority.certificate, "tls.crt": pair.certificate, "tls.key": pair.key}

    server = pki.issue(authority, wellknown.SERVER_NAME, serves=[wellknown.SERVER_NAME])
    await stage.site("start_bridge", files=files(server))
    client, metadata = files(pki.issue(authority, wellknown.VKUBELET)), _BRIDGE._asdict()
    await stage.api.create(kinds.SECRET, {"metadata": metadata, "stringData": client})
    (spool := stage.folder / "spool").mkdir()
    spool.chmod(0o1777)
    spec = {
        "endpoints": [{"host": "127.0.0.1", "port": wellknown.PORT}],
        "tlsSecretRef": {"name": _BRIDGE.name},
        "pods": {"spoolDir": str(spool), "accounts": {"*": "nobody"}},
    }
    typed = {"apiVersion": "sluice.dev/v1alpha1", "kind": "SlurmBridge"}
    stage.apply([typed | {"metadata": metadata, "spec": spec}])


def bound_pod(name, namespace="default"):
    """Bound already, as the scheduler is not what is measured. Admission adds a token's volume."""
    own_name = {"fieldRef": {"fieldPath": "metadata.name"}}
    container = {
        "name": "main",
        "image": "lab.test/python:3",
        "command": ["python3", "-m", "train", f"--output=/scratch/{name}"],
        "env": [{"name": "EPOCHS", "value": "100"}, {"name": "RUN", "valueFrom": own_name}],
        "resources": {"requests": {"cpu": "1", "memory": "1Gi"}, "limits": {"memory": "1Gi"}},
        "volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}],
    }
    return {
        "metadata": {"namespace": namespace, "name": name, "labels": {"app": "train", "run": name}},
        "spec": {
            "runtimeClassName": names.RUNTIME_CLASS,
            "nodeName": _node("batch", names.PARTITION_ROLE),
            "restartPolicy": "Never",
            "containers": [container],
            "volumes": [{"name": "scratch", "emptyDir": {}}],
        },
    }


def _node_state(node):
    return {"ready": watching.holds(node, "Ready"), "drained": watching.holds(node, "SlurmDrain")}


def pod_state(pod):
    status = pod["status"]
    if status["phase"] == "Running":
        return "Running" if watching.holds(pod, "Ready") and "podIP" in status else "Starting"
    return "Queued" if "is queued" in status.get("message", "") else status["phase"]
