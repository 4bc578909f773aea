"""The move reconciler on a fake API server, where Host h is to go from group a to group b."""

import contextlib
import copy
import itertools

from sluice.core import names
from sluice.core.control.runtime import Runtime, Scope
from sluice.core.kube.client import Conflict
from sluice.core.resources import kinds
from sluice.core.resources.hosts import Host
from sluice.core.resources.infrastructure import SluiceMachineTemplate
from sluice.core.resources.kinds import Key
from sluice.moves.reconciler import MoveReconciler
from tests.support import merged
from tests.unit import builders

HOST = Key("default", "h")


class Crash(Exception):
    pass


class FakeApi:
    """Merge patches with version checks. `crashes` says after which writes the caller dies."""

    def __init__(self, crashes=()):
        self.objects, self.crashes, self.versions = {}, iter(crashes), itertools.count(1)

    def put(self, kind, name, **body):
        metadata = {"name": name, "namespace": "default", "uid": name, **body.get("metadata", {})}
        metadata["resourceVersion"] = str(next(self.versions))
        self.objects[kind, name] = {**body, "metadata": metadata}

    def change(self, kind, name, patch):
        self.put(kind, name, **merged(self.objects[kind, name], patch))

    async def patch(self, kind, key, patch, subresource=""):
        current = self.objects[kind, key.name]["metadata"]["resourceVersion"]
        if patch.get("metadata", {}).get("resourceVersion", current) != current:
            raise Conflict(409, "changed")
        self.change(kind, key.name, patch)
        self.on_write(kind, copy.deepcopy(self.objects[kind, key.name]))
        if next(self.crashes, False):
            raise Crash
        return self.objects[kind, key.name]

    async def delete(self, kind, key, uid):
        await self.patch(kind, key, {"metadata": {"deletionTimestamp": "now"}})

    async def create(self, kind, body):
        assert kind == kinds.EVENT

    async def reconcile(self):
        """As a manager that has just started."""
        runtime = Runtime(self, Scope())
        reconciler = MoveReconciler(runtime)
        for (kind, _), body in self.objects.items():
            runtime.store(kind).put(copy.deepcopy(body))
        with contextlib.suppress(Crash):
            await reconciler._reconcile(HOST)

    def replicas(self):
        return [self.objects[kinds.MACHINE_DEPLOYMENT, n]["spec"]["replicas"] for n in "ab"]


def machine_spec(name, kind="SluiceMachine"):
    return {
        "clusterName": "c",
        "providerID": "sluice://h",
        "bootstrap": {"configRef": {"kind": "SlurmConfig"}},
        "infrastructureRef": {"kind": kind, "name": name},
    }


def pool(crashes=()):
    api = FakeApi(crashes)
    api.put(SluiceMachineTemplate.KIND, "t", spec={"template": {}})
    for group in "ab":
        template = {"spec": machine_spec("t", "SluiceMachineTemplate")}
        api.put(
            kinds.MACHINE_DEPLOYMENT,
            group,
            spec={"clusterName": "c", "replicas": 2, "template": template},
        )
    labels = {names.DEPLOYMENT_NAME_LABEL: "a"}
    api.put(kinds.MACHINE, "old", metadata={"labels": labels}, spec=machine_spec("old"))
    claim, move = {"id": "claim001", "machine": "old"}, {"id": "move0001", "to": "b"}
    body = builders.host("h", "Claimed", claim=claim, move=move).to_json()
    api.put(Host.KIND, "h", spec=body["spec"], status=body["status"], metadata={"generation": 1})
    return api


async def settle(api):
    for _ in range(14):
        await api.reconcile()
    return api.objects[Host.KIND, "h"]
