"""The Hosts, the SlurmBridge and the pods that stand for the simulated site's."""

import asyncio

from sluice.core import names, pki
from sluice.core.resources import kinds
from sluice.core.resources.hosts import Host
from sluice.core.resources.kinds import Key
from slurm_bridge.protocol import wellknown
from tests.simulated import watching
from vkubelet.nodes import virtual as virtual_nodes

# With ten pods for each node, one in ten has to wait.
CPUS_A_NODE = 9
_BRIDGE = Key("default", "hpc")


async def add_hosts(stage, count, namespace="default"):
    """Return their addresses by name, once they are Available."""
    await stage.until("the simulated site", lambda: stage.site("ping"))
    key = {"ssh-privatekey": "The simulated hosts ask for none."}
    metadata = {"namespace": namespace, "name": "ssh"}
    await stage.api.create(kinds.SECRET, {"metadata": metadata, "stringData": key})
    added = await stage.site("add_hosts", count=count)
    for address, name in added.items():
        spec = {"address": address, "sshKeySecretRef": {"name": "ssh"}}
        spec["profiling"] = {"enabled": False}
        labelled = metadata | {"name": name, "labels": {"sluice.dev/pool": "lab"}}
        await stage.api.create(Host.KIND, {"metadata": labelled, "spec": spec})
    hosts = {}

    def is_available(host):
        return host.get("status", {}).get("phase") == "Available"

    async with asyncio.TaskGroup() as group:
        watch = watching.follow(stage.api.credentials, Host.KIND, is_available, hosts)
        watch = group.create_task(watch)
        await stage.until("the Hosts", lambda: all(map(hosts.get, added.values())))
        watch.cancel()
    return {name: address for address, name in added.items()}


def node_name(slurm_name, role=names.MACHINE_ROLE):
    return virtual_nodes.node_name(_BRIDGE, role, slurm_name)


async def start_site(stage, count):
    stage.start_module("bridge", "tests.simulated.site")
    await stage.until("the simulated site", lambda: stage.site("ping"))
    await stage.site("add_nodes", count=count, cpus=CPUS_A_NODE)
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
            "nodeName": node_name("batch", names.PARTITION_ROLE),
            "restartPolicy": "Never",
            "containers": [container],
            "volumes": [{"name": "scratch", "emptyDir": {}}],
        },
    }


def pod_state(pod):
    status = pod["status"]
    if status["phase"] == "Running":
        return "Running" if watching.holds(pod, "Ready") and "podIP" in status else "Starting"
    return "Queued" if "is queued" in status.get("message", "") else status["phase"]
