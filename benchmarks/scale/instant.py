"""The baseline: a provider that keeps Cluster API's contracts and does nothing else.

For each Machine it makes a bootstrap Secret, and then a providerID and a Ready Node, at once.
"""

import asyncio
import pathlib

from sluice.core import names
from sluice.core.kube.client import Client
from sluice.core.kube.credentials import Credentials
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Key, Kind
from tests.simulated import watching

CLUSTER = Kind("infrastructure.cluster.x-k8s.io", "v1", "InstantCluster")
MACHINE = Kind("infrastructure.cluster.x-k8s.io", "v1", "InstantMachine")
MACHINE_TEMPLATE = Kind("infrastructure.cluster.x-k8s.io", "v1", "InstantMachineTemplate")
CONFIG = Kind("bootstrap.cluster.x-k8s.io", "v1", "InstantConfig")
CONFIG_TEMPLATE = Kind("bootstrap.cluster.x-k8s.io", "v1", "InstantConfigTemplate")
CONTROL_PLANE = Kind("controlplane.cluster.x-k8s.io", "v1", "InstantControlPlane")
KINDS = (CLUSTER, MACHINE, MACHINE_TEMPLATE, CONFIG, CONFIG_TEMPLATE, CONTROL_PLANE)


def definition(kind):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": "v1", "served": True, "storage": True, "subresources": {"status": {}}}
    return {
        "apiVersion": kinds.CRD.api_version,
        "kind": kinds.CRD.name,
        "metadata": {"name": f"{kind.plural}.{kind.group}", "labels": {names.CONTRACT_LABEL: "v1"}},
        "spec": {
            "group": kind.group,
            "scope": "Namespaced",
            "names": {"kind": kind.name, "plural": kind.plural},
            "versions": [version | {"schema": schema}],
        },
    }


async def report(api, kind, key, milestone, **status):
    status["initialization"] = {milestone: True}
    await api.patch(kind, key, {"status": status}, subresource="status")


async def _bootstrap(api, machine):
    key = Key.of(machine).sibling(machine["spec"]["bootstrap"]["configRef"]["name"])
    secret = {"metadata": key._asdict(), "stringData": {"value": "#cloud-config"}}
    await api.create(kinds.SECRET, secret)
    await report(api, CONFIG, key, "dataSecretCreated", dataSecretName=key.name)


async def _provision(api, machine):
    key = Key.of(machine).sibling(machine["spec"]["infrastructureRef"]["name"])
    spec = {"providerID": f"instant://{key.name}"}
    pressures = ("MemoryPressure", "DiskPressure", "PIDPressure")
    states = dict.fromkeys(pressures, "False") | {"Ready": "True"}
    status = {"conditions": [{"type": name, "status": value} for name, value in states.items()]}
    await api.create(kinds.NODE, {"metadata": {"name": key.name}, "spec": spec, "status": status})
    await api.patch(MACHINE, key, {"spec": spec})
    await report(api, MACHINE, key, "provisioned")


async def _serve():
    credentials, begun = Credentials(pathlib.Path("inside")), set()
    async with Client(credentials) as api, asyncio.TaskGroup() as group:
        pathlib.Path("instant.ready").touch()
        async for machine in watching.changes(credentials, kinds.MACHINE):
            step = _provision if "dataSecretName" in machine["spec"]["bootstrap"] else _bootstrap
            if (step, Key.of(machine)) not in begun:
                begun.add((step, Key.of(machine)))
                group.create_task(step(api, machine))


if __name__ == "__main__":
    asyncio.run(_serve())
