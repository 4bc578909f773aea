"""A control plane's SlurmBridge stays with its pods when the control plane goes."""

import pytest

from capi_provider.bootstrap import keys
from capi_provider.controlplane.publishing import Publisher
from sluice.core import names
from sluice.core.control.reconciling import Waiting
from sluice.core.control.runtime import Runtime, Scope
from sluice.core.resources.bridges import SlurmBridge
from tests.unit.capi_provider.controlplane.made_up_cluster import CLUSTER, arrived, machine
from tests.unit.fake_api import FakeApi
from vkubelet.bridges import placements


@pytest.fixture
def api():
    return FakeApi(lifecycle=True)


@pytest.fixture
def publisher(api):
    """Of a stored SlurmBridge that its control plane owns."""
    runtime = Runtime(api, Scope())
    metadata = {"ownerReferences": [{"kind": "SlurmControlPlane"}], "finalizers": [names.FINALIZER]}
    runtime.store(SlurmBridge.KIND).put(api.add("slurmbridges", "hpc", metadata, spec={}))
    return Publisher(runtime)


async def test_neither_it_nor_its_secret_keeps_an_owner_that_would_be_moved(api, publisher):
    scope = arrived(machine("first"))
    key_store = keys.KeyStore(api, scope.plane, CLUSTER)
    found = await key_store.ensure_keys(in_use=False)
    await key_store.ensure_bridge_certificate(found)
    await key_store.ensure_bridge_certificate(found, publisher.reference(scope))
    await publisher.publish(scope)
    assert "ownerReferences" not in api.objects["slurmbridges", "hpc"]["metadata"]
    (owner,) = api.objects["secrets", "hpc-slurm-bridge"]["metadata"]["ownerReferences"]
    assert owner["kind"] == "SlurmBridge"


async def test_one_that_is_left_behind_is_kept_from_a_new_cluster_of_its_name(api, publisher):
    moved, new = arrived(machine("first")), arrived(machine("second"))
    await publisher.publish(moved)
    await publisher.leave(CLUSTER.sibling("another"))
    assert "deletionTimestamp" not in api.objects["slurmbridges", "hpc"]["metadata"]
    await publisher.leave(CLUSTER)
    metadata = api.objects["slurmbridges", "hpc"]["metadata"]
    assert "deletionTimestamp" in metadata and not placements.winds_down(metadata)
    with pytest.raises(Waiting, match="an earlier Cluster"):
        publisher.reference(new)
    assert publisher.own(moved) and not publisher.own(new)


async def test_one_that_is_closed_winds_down(api, publisher):
    await publisher.publish(arrived(machine("first")))
    await publisher.close(CLUSTER)
    assert placements.winds_down(api.objects["slurmbridges", "hpc"]["metadata"])


def test_a_stored_one_that_was_deleted_by_mistake_keeps_its_pods(api, publisher):
    metadata = api.objects["slurmbridges", "hpc"]["metadata"]
    assert not placements.winds_down(metadata | {"deletionTimestamp": "2030-01-01T00:00:00Z"})
