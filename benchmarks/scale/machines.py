"""A MachineDeployment grows from nothing, under Sluice or under the instant provider."""

import asyncio
import json
import statistics
import time

import yaml

from benchmarks.scale import instant, resting
from sluice.core import names, shipped
from sluice.core.resources import kinds
from sluice.core.resources.bootstrap import SlurmConfig
from sluice.core.resources.bridges import SlurmBridge
from sluice.core.resources.hosts import Host
from sluice.core.resources.infrastructure import SluiceMachine
from sluice.core.resources.kinds import Key
from sluice.lab import layout
from tests.simulated import audit, objects, watching

SIZE = 200
_CLUSTER, _GROUP = Key("default", "hpc"), Key("default", "hpc-compute")
_KINDS = [model.KIND for model in (Host, SluiceMachine, SlurmConfig, SlurmBridge)]
_KINDS += [kinds.MACHINE, kinds.SECRET, kinds.NODE]


async def measure_sluice(stage, size, rest_seconds):
    stage.start_module("bridge", "tests.simulated.site")
    await stage.start_cluster_api()
    stage.start_manager()
    stage.start_vkubelet()
    await objects.add_hosts(stage, size + 1)
    stage.apply(_example().values())
    figures = await _grow(stage, size, controllers=1)
    await resting.settle(stage)
    figures |= await resting.observe(stage, rest_seconds)
    return figures | {"megabytes": stage.peak_megabytes("manager"), "bytes": await _sizes(stage)}


async def _sizes(stage):
    """The median object of each kind, as JSON with its managedFields."""
    found = {}
    for kind in _KINDS:
        bodies = await stage.api.items(kind, "default")
        sizes = (len(json.dumps(body, separators=(",", ":"))) for body in bodies)
        found[kind.name] = statistics.median_low(sizes)
    return found


async def measure_instant(stage, size, rest_seconds):
    stage.apply(map(instant.definition, instant.KINDS))
    await stage.start_cluster_api()
    stage.start_module("instant", "benchmarks.scale.instant")
    await stage.until("the instant provider", (stage.folder / "instant.ready").exists)
    api, metadata = stage.api, _CLUSTER._asdict()
    secret = {
        "metadata": _CLUSTER.sibling("hpc-kubeconfig")._asdict()
        | {"labels": {names.CLUSTER_NAME_LABEL: _CLUSTER.name}},
        "stringData": {"value": stage.account("sluice-node-access").read_text()},
    }
    await api.create(kinds.SECRET, secret)
    endpoint = {"controlPlaneEndpoint": {"host": layout.ADDRESS, "port": layout.API_PORT}}
    for kind in (instant.CLUSTER, instant.CONTROL_PLANE):
        await api.create(kind, {"metadata": metadata, "spec": endpoint})
    for kind in (instant.MACHINE_TEMPLATE, instant.CONFIG_TEMPLATE):
        await api.create(kind, {"metadata": metadata, "spec": {"template": {"spec": {}}}})
    await instant.report(api, instant.CLUSTER, _CLUSTER, "provisioned")
    external = {"externalManagedControlPlane": True}
    await instant.report(
        api, instant.CONTROL_PLANE, _CLUSTER, "controlPlaneInitialized", **external
    )
    example = _example()
    cluster, group = example["Cluster"], example["MachineDeployment"]
    cluster["spec"]["infrastructureRef"] = _reference(instant.CLUSTER)
    cluster["spec"]["controlPlaneRef"] = _reference(instant.CONTROL_PLANE)
    group["spec"]["template"]["spec"] |= {
        "bootstrap": {"configRef": _reference(instant.CONFIG_TEMPLATE)},
        "infrastructureRef": _reference(instant.MACHINE_TEMPLATE),
    }
    stage.apply([cluster, group])
    return await _grow(stage, size, controllers=0)


async def _grow(stage, size, controllers):
    machines = {}

    async def is_up():
        cluster = await stage.api.get(kinds.CLUSTER, _CLUSTER)
        reached = watching.holds(cluster, "RemoteConnectionProbe")
        return reached and sum(machines.values()) == controllers

    def is_ready(machine):
        return watching.holds(machine, "Ready") and "nodeRef" in machine["status"]

    def progress():
        return f"{sum(machines.values())} of {len(machines)} are Ready."

    async with asyncio.TaskGroup() as group:
        watch = watching.follow(stage.api.credentials, kinds.MACHINE, is_ready, machines)
        watch = group.create_task(watch)
        await stage.until("the control plane", is_up)
        await resting.settle(stage)
        began, cpu = time.time(), stage.cpu_seconds()
        await stage.api.patch(kinds.MACHINE_DEPLOYMENT, _GROUP, {"spec": {"replicas": size}})
        wanted = size + controllers
        await stage.until("the Machines", lambda: sum(machines.values()) == wanted, progress)
        figures = {"seconds": time.time() - began, "cpu seconds": stage.cpu_seconds() - cpu}
        watch.cancel()
    requests = stage.audit.since(began)
    return figures | {
        "writes": audit.tally(audit.writes(requests)),
        "reads": audit.tally(request for request in requests if not request.is_write),
    }


def _example():
    """The demo's cluster by kind, with no compute node yet."""
    documents = yaml.safe_load_all((shipped.EXAMPLES / "hpc.yaml").read_text())
    objects = {item["kind"]: item for item in documents}
    objects["MachineDeployment"]["spec"]["replicas"] = 0
    del objects["MachineDeployment"]["metadata"]["annotations"]
    return objects


def _reference(kind):
    return {"apiGroup": kind.group, "kind": kind.name, "name": _CLUSTER.name}
