"""The move reconciler on a fake API server, where Host h is to go from group a to group b."""

import contextlib
import copy

from sluice.core import names
from sluice.core.control.runtime import Runtime, Scope
from sluice.core.resources import kinds
from sluice.core.resources.hosts import Host
from sluice.core.resources.infrastructure import SluiceMachineTemplate
from sluice.core.resources.kinds import Key
from sluice.moves.reconciler import MoveReconciler
from tests.unit import builders
from tests.unit.fake_api import FakeApi

HOST = Key("default", "h")


class Crash(Exception):
    pass


def machine_spec(name, kind="SluiceMachine"):
    return {
        "clusterName": "c",
        "providerID": "sluice://h",
        "bootstrap": {"configRef": {"kind": "SlurmConfig"}},
        "infrastructureRef": {"kind": kind, "name": name},
    }


def pool(crashes=()):
    """`crashes` says after which writes, events aside, the manager dies."""
    api, crashes = FakeApi(), iter(crashes)
    api.fault = lambda _, path: not path.endswith("/events") and next(crashes, False) and Crash()
    api.add("sluicemachinetemplates", "t", spec={"template": {}})
    for group in "ab":
        template = {"spec": machine_spec("t", "SluiceMachineTemplate")}
        api.add(
            "machinedeployments",
            group,
            spec={"clusterName": "c", "replicas": 2, "template": template},
        )
    metadata = {"labels": {names.DEPLOYMENT_NAME_LABEL: "a"}, "finalizers": ["machine"]}
    api.add("machines", "old", metadata, spec=machine_spec("old"))
    claim, move = {"id": "claim001", "machine": "old"}, {"id": "move0001", "to": "b"}
    body = builders.host("h", "Claimed", claim=claim, move=move).to_json()
    api.add("hosts", "h", spec=body["spec"], status=body["status"])
    return api


def fill(runtime, api):
    for kind in (SluiceMachineTemplate.KIND, kinds.MACHINE_DEPLOYMENT, kinds.MACHINE, Host.KIND):
        for body in api.all(kind.plural):
            runtime.store(kind).put(copy.deepcopy(body))


async def settle(api):
    """Each turn is that of a manager that has just started."""
    for _ in range(14):
        reconciler = MoveReconciler(runtime := Runtime(api, Scope()))
        fill(runtime, api)
        with contextlib.suppress(Crash):
            await reconciler._reconcile(HOST)
    return api.objects["hosts", "h"]
