"""What keeps `clusterctl move` from changing Slurm, and what it must take along."""

import asyncio

import pytest

from capi_provider.controlplane import arrivals
from capi_provider.move_labels import MoveLabeller
from sluice.core import names
from sluice.core.control import runtime
from sluice.core.control.reconciling import Waiting
from sluice.core.resources.controlplane import Initialization, SlurmControlPlane
from tests.unit import builders
from tests.unit.capi_provider.controlplane.made_up_cluster import CLUSTER, arrived, machine
from tests.unit.fake_api import FakeApi


async def test_the_primary_stays_the_primary_in_whichever_order_the_machines_are_made_again():
    api = FakeApi()
    before = [machine("z", creationTimestamp="2029-01-01T00:00:00Z"), machine("a")]
    for body in before:
        api.put("machines", body)
    await arrivals.record_ages(api, arrived(*before))
    after = [
        machine(name, annotations=body["metadata"]["annotations"])
        for (_, name), body in api.objects.items()
    ]
    assert [member.key.name for member in arrived(*after).ranked] == ["z", "a"]


@pytest.mark.parametrize("resumed", [None, "2020-01-01T00:00:00Z"])
def test_slurm_is_left_alone_until_every_controller_has_its_address(resumed):
    with pytest.raises(Waiting, match="Machine a has"):
        arrivals.require_addresses(
            arrived(machine("a", addressed=False), machine("b"), resumed=resumed)
        )


def test_a_worker_is_waited_for_only_briefly_and_only_after_a_move():
    machines = machine("a"), machine("w", controller=False, addressed=False)
    scope = arrived(*machines)
    with pytest.raises(Waiting, match="Machine w has"):
        arrivals.require_addresses(scope)
    arrivals.require_addresses(arrived(*machines, resumed="2020-01-01T00:00:00Z"))
    scope.plane.status.initialization = Initialization(control_plane_initialized=True)
    arrivals.require_addresses(scope)


async def test_what_hosts_and_control_planes_refer_to_is_labelled_and_nothing_else():
    api, contract = FakeApi(), {"labels": {names.CONTRACT_LABEL: "v1"}}
    api.add("customresourcedefinitions", "anytemplates.example.org", contract)
    for name in ("key", "bmc", "database", "unrelated"):
        api.put("secrets", {"metadata": {"name": name}})
    api.put("secrets", {"metadata": {"name": "owned", "ownerReferences": [{"kind": "Other"}]}})
    api.put("anytemplates", {"kind": "AnyTemplate", "metadata": {"name": "any"}})
    power = {"address": "ipmi://bmc", "credentialsSecretRef": {"name": "bmc"}}
    database = {"externalDatabase": {"host": "db", "credentialsSecretRef": {"name": "database"}}}
    spec = builders.plane_spec(accounting=database)
    running = runtime.Runtime(api, runtime.Scope())
    MoveLabeller(running)
    for resource in (
        builders.host("b", sshKeySecretRef={"name": "owned"}),
        builders.host("a", power=power),
        SlurmControlPlane(metadata=CLUSTER._asdict(), spec=spec),
    ):
        resource.metadata.resource_version = "1"
        running.store(resource.KIND).put(resource.to_json())
    for queue in running._queues:
        queue.start()
    async with asyncio.timeout(30):
        while api.writes < 4:  # noqa: ASYNC110
            await asyncio.sleep(0)

    labelled = [
        name
        for (_, name), body in api.objects.items()
        if names.MOVE_LABEL in body["metadata"].get("labels", {})
    ]
    assert labelled == ["key", "bmc", "database", "any"]


async def test_a_key_cannot_be_deleted_while_a_claimed_host_needs_it_for_cleaning():
    api = FakeApi()
    api.put("secrets", {"metadata": {"name": "key", "finalizers": ["other"]}})
    running = runtime.Runtime(api, runtime.Scope())
    MoveLabeller(running)
    for queue in running._queues:
        queue.start()
    claim = {"id": "abcdefgh", "machine": "m"}
    for version, (spec, wanted) in enumerate([({"claim": claim}, [names.FINALIZER]), ({}, [])], 1):
        host = builders.host("a", **spec)
        host.metadata.resource_version = str(version)
        running.store(host.KIND).put(host.to_json())
        async with asyncio.timeout(30):
            while api.objects["secrets", "key"]["metadata"]["finalizers"] != ["other", *wanted]:  # noqa: ASYNC110
                await asyncio.sleep(0)
    assert api.writes == 3
