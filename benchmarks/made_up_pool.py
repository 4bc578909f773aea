"""Fills a bare control plane with a large pool. The objects are made up, but of real size."""

import asyncio
import random

from profiler import local
from profiler.machines import Machine
from sluice.core import clock, names
from sluice.core.resources import kinds
from sluice.core.resources.hosts import Host
from sluice.core.resources.kinds import Key

SITES = ("athens", "espoo", "garching", "lugano")
GROUPS = {"hpc": ("hpc-compute", "SlurmConfig"), "cloud": ("cloud-workers", "KubeadmConfig")}
_INFRASTRUCTURE = "infrastructure.cluster.x-k8s.io"
_AT_ONCE = 16


async def fill(api, hosts, jobs):
    chance, profile = random.Random(1), _profile()
    sides = chance.choices(["hpc", "cloud", None], [6, 3, 1], k=hosts)
    own = {side: [n for n in range(hosts) if sides[n] == side] for side in GROUPS}
    work = [(n, side := chance.choice([*GROUPS]), chance.choice([*own[side][8:], *[None] * 200]))
            for n in range(jobs)]  # fmt: skip
    running = {host: [] for host in range(hosts)} | {None: []}
    for number, _, host in work:
        running[host].append(str(number))
    await api.create(kinds.SERVICE_ACCOUNT, {"metadata": Key("default", "default")._asdict()})
    steps = [_host(api, n, sides[n], profile, running[n], hosts) for n in range(hosts)]
    steps += [_pod(api, *each) for each in work]
    waiting = iter(steps)

    async def worker():
        for step in waiting:
            await step

    await asyncio.gather(*(worker() for _ in range(_AT_ONCE)))


def _profile():
    """This machine's own, with a full history."""
    found = local.profile(local.Settings(Machine(), benchmark="never"), None)
    samples = {"usual": [123.456] * 20, "recent": [123.456] * 5}
    series = dict.fromkeys(("gflops", "cpuShare", "memoryBandwidth", "clock"), samples)
    return found | {"history": {"series": series}}


def _conditions(*types, **more):
    common = {"status": "True", "reason": "Fine", "message": "", "lastTransitionTime": clock.now()}
    return [{"type": type_, **common, **more} for type_ in types]


async def _made(api, kind, name, spec, status, **metadata):
    key = Key("default" if kind.namespaced else "", name)
    await api.create(kind, {"metadata": key._asdict() | metadata, "spec": spec})
    await api.patch(kind, key, {"status": status}, subresource="status")


async def _host(api, number, cluster, profile, jobs, count):
    name = f"host-{number}"
    spec = {"address": f"{name}.test", "sshKeySecretRef": {"name": "key"}}
    spec["site"] = SITES[number * len(SITES) // count]
    facts = {"hostname": name, "os": "Debian 13", "architecture": "amd64", "python": "3.13"}
    status = {"facts": facts | {"cpus": 64, "memoryMiB": 262144}, "profile": profile}
    status |= {"phase": "Claimed" if cluster else "Available", "conditions": _conditions("Ready")}
    if cluster:
        spec["claim"] = {"id": f"{number:08}", "machine": name, "cluster": cluster}
    await _made(api, Host.KIND, name, spec, status)
    if not cluster:
        return
    (group, bootstrap), identity = GROUPS[cluster], {"providerID": f"sluice://default/{name}"}
    machine = identity | {
        "clusterName": cluster,
        "bootstrap": {"configRef": {"apiGroup": "bootstrap.test", "kind": bootstrap, "name": name}},
        "infrastructureRef": {"apiGroup": _INFRASTRUCTURE, "kind": "SluiceMachine", "name": name},
    }
    types = ("Available", "Ready", "UpToDate", "BootstrapConfigReady", "InfrastructureReady")
    status = {
        "nodeRef": {"name": name},
        "conditions": _conditions(*types, "NodeHealthy", "NodeReady"),
    }
    labels = {names.DEPLOYMENT_NAME_LABEL: group, names.CLUSTER_NAME_LABEL: cluster}
    await _made(api, kinds.MACHINE, name, machine, status, labels=labels)
    notes = {names.JOBS_ANNOTATION: ",".join(jobs)} if cluster == "hpc" else {}
    status = {
        "conditions": _conditions("Ready", "SlurmReachable", "MemoryPressure", "DiskPressure")
    }
    await _made(api, kinds.NODE, name, identity, status, annotations=notes)


async def _pod(api, number, cluster, host):
    asks = {"requests": {"cpu": str(1 + number % 8), "memory": "4Gi"}}
    container = {"name": "main", "image": "lab.test/python:3", "resources": asks}
    spec = {"containers": [container], "restartPolicy": "Never", "schedulerName": "none"}
    state = {"waiting": {"reason": "ContainerCreating"}} if host is None else {"running": {}}
    status = {
        "phase": "Pending" if host is None else "Running",
        "conditions": _conditions("Initialized", "ContainersReady", "Ready"),
        "containerStatuses": [{"name": "main", "image": container["image"], "state": state}],
    }
    notes = {}
    if cluster == "hpc":
        spec |= {"runtimeClassName": names.RUNTIME_CLASS, "nodeName": "hpc-partition-batch"}
        notes = {names.JOB_ID_ANNOTATION: str(number)}
        where = "" if host is None else f" on host-{host}"
        told = f"Slurm job {number} of account lab1{where}."
        status["conditions"] += _conditions(names.SUBMITTED_CONDITION, message=told)
        status["message"] = "" if where else f"Slurm job {number} is queued: Priority."
    elif host is None:
        told = {"status": "False", "reason": "Unschedulable", "message": "Insufficient cpu."}
        status = {"phase": "Pending", "conditions": _conditions("PodScheduled", **told)}
    else:
        spec["nodeName"] = f"host-{host}"
    await _made(api, kinds.POD, f"job-{number}", spec, status, annotations=notes)
