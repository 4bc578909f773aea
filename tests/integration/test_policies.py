"""The policies that the real manager installs, on a throwaway API server. It needs no lab."""

import asyncio
import json

import pytest

from sluice.core import shipped
from sluice.core.errors import SluiceError
from sluice.core.kube.client import Client
from sluice.core.kube.credentials import Credentials
from sluice.lab import commands
from sluice.registration import invitations
from tests.e2e import lone_manager

NODE_ACCESS = "--as=system:serviceaccount:sluice-system:sluice-node-access"
SIZE = "sluice.dev/initial-replicas"


def refusal(action, *words):
    try:
        action(*words)
    except SluiceError as error:
        return str(error)
    return ""


def deleting(manager, node):
    return refusal(manager.kubectl, "delete", "node", node, NODE_ACCESS, "--dry-run=server")


@pytest.fixture(scope="module")
def manager(tmp_path_factory):
    with lone_manager.running(tmp_path_factory.mktemp("manager")) as found:
        found.kubectl("apply", f"--filename={shipped.CONFIG}/rbac/node-access.yaml")
        found.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "real"}})
        commands.wait_for("the policies", lambda: "only for the" in deleting(found, "real"), 120)
        yield found


def test_node_access_changes_only_the_nodes_of_slurms_machines(manager):
    metadata = {"name": "virtual", "labels": {"sluice.dev/virtual-node": "machine"}}
    manager.create({"apiVersion": "v1", "kind": "Node", "metadata": metadata})
    assert "only for the" in refusal(manager.kubectl, "label", "node", "real", "a=b", NODE_ACCESS)
    assert "labeled" in manager.kubectl("label", "node", "virtual", "a=b", NODE_ACCESS)
    assert not deleting(manager, "virtual")


def test_invite_knows_whether_its_policy_is_in_force(manager):
    async def require():
        async with Client(Credentials(manager.admin)) as api:
            await invitations.require_policy(api, "default")

    def complaint():
        return refusal(asyncio.run, require())

    commands.wait_for("the policy", lambda: not complaint(), 60)
    manager.kubectl("delete", "validatingadmissionpolicybinding", invitations.POLICY)
    assert "not in force" in commands.wait_for("its end", complaint, 60)


def test_a_group_keeps_its_size_when_its_manifest_gives_up_replicas(manager):
    def apply(notes, *verb, **spec):
        reference = {"apiGroup": "a.test", "kind": "Thing", "name": "t"}
        machine = {"clusterName": "c", "bootstrap": {"dataSecretName": "s"}}
        spec |= {"clusterName": "c", "selector": {}}
        spec["template"] = {"spec": machine | {"infrastructureRef": reference}}
        body = {"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "MachineDeployment", "spec": spec}
        body["metadata"] = {"name": "g", "annotations": notes}
        manager.kubectl("apply", *verb, "--filename=-", stdin=json.dumps(body))

    def until_sized(count):
        def probe():
            body = json.loads(manager.kubectl("get", "machinedeployment", "g", "--output=json"))
            return body["metadata"]["annotations"].get(f"{SIZE}-applied") == count and body

        return commands.wait_for("the size", probe, 60)["spec"]["replicas"]

    apply({}, replicas=5)
    assert "set-last-applied" in refusal(apply, {SIZE: "2"})
    apply({SIZE: "2"}, "set-last-applied")
    apply({SIZE: "2"})
    assert until_sized("2") == 5
    assert "whole number" in refusal(apply, {SIZE: "two"})
    apply({SIZE: "0"})
    assert until_sized("0") == 0
