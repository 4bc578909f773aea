"""The bridge's authority is prolonged at half of its life, and reaches controllers by a rollout."""

import asyncio

import grpclib.server
import pytest
import yaml

from capi_provider import members
from capi_provider.bootstrap import bootstrap_data, keys
from capi_provider.controlplane import controllers
from capi_provider.controlplane.reconciler import ControlPlaneReconciler
from capi_provider.controlplane.scope import Scope
from sluice.core import pki
from sluice.core.control import runtime
from sluice.core.resources.bootstrap import SlurmConfigSpec
from sluice.core.resources.controlplane import SlurmControlPlane
from slurm_bridge.protocol import client, wellknown
from slurm_bridge.server import main
from tests.support import free_port
from tests.unit import builders
from tests.unit.capi_provider.controlplane.made_up_cluster import CLUSTER, machine
from tests.unit.fake_api import FakeApi

PLANE = SlurmControlPlane(metadata={**CLUSTER._asdict(), "uid": "u"}, spec=builders.plane_spec())


@pytest.fixture
async def key_store(monkeypatch):
    """Of a cluster whose authority is six years old."""
    key_store = keys.KeyStore(FakeApi(), PLANE, CLUSTER)
    with monkeypatch.context() as past:
        past.setattr(pki, "_BACKDATE", 6 * pki.YEAR)
        past.setattr(pki, "YEAR", 0.4 * pki.YEAR)
        await key_store.ensure_bridge_certificate(await key_store.ensure_keys(in_use=False))
    return key_store


def controller(name, scope):
    notes = {"sluice.dev/controller-revision": controllers.revision(scope)}
    return members.Member(machine(name, annotations=notes))


async def test_the_warning_lasts_until_the_last_old_controller_is_gone_and_the_queue_stays(
    key_store,
):
    api, first = key_store._api, await key_store.ensure_keys(in_use=True)
    reconciler = ControlPlaneReconciler(runtime.Runtime(api, runtime.Scope()), "default")

    async def reconcile(*machines):
        scope, found = await reconciler._with_keys(Scope(PLANE, CLUSTER, list(machines)), key_store)
        await key_store.ensure_bridge_certificate(found)
        assert found.state_folder(CLUSTER, "/s") == first.state_folder(CLUSTER, "/s")
        trusted = (await api.read_secret(keys.bridge_secret(CLUSTER)))["ca.crt"].decode()
        return scope, trusted

    old = controller("old", Scope(PLANE, CLUSTER, []))
    scope, trusted = await reconcile(old)
    assert not controllers.is_up_to_date(scope, old) and trusted == first.authority.certificate
    new = controller("new", scope)
    scope, trusted = await reconcile(old, new)
    assert controllers.is_up_to_date(scope, new) and trusted == first.authority.certificate
    scope, trusted = await reconcile(new)
    assert controllers.is_up_to_date(scope, new) and not pki.past_half_life(trusted)
    writes = api.writes
    assert await reconcile(new) == (scope, trusted) and api.writes == writes


async def test_a_young_authority_replaces_no_controller():
    key_store = keys.KeyStore(FakeApi(), PLANE, CLUSTER)
    found = await key_store.ensure_keys(in_use=False)
    assert await key_store.renew_authority(found, rolled_out=True) == found and not found.renewal


@pytest.mark.parametrize("server_is_new", [False, True])
async def test_old_and_new_accept_each_other(key_store, tmp_path, server_is_new):
    old = await key_store.ensure_keys(in_use=True)
    rolling = await key_store.renew_authority(old, rolled_out=True)
    new = await key_store.renew_authority(rolling, rolled_out=True)
    served, calling = (rolling, old) if server_is_new else (old, new)
    assert served.newest != calling.authority
    facts = bootstrap_data.ClusterFacts(PLANE.spec, b"", served.newest, [], "/s")
    data = yaml.safe_load(bootstrap_data.render(SlurmConfigSpec(role="Controller"), facts))
    for file in data["write_files"]:
        folder, _, name = file["path"].rpartition("/")
        if folder == wellknown.TLS_FOLDER:
            (tmp_path / name).write_text(file["content"])
    server, port = grpclib.server.Server([]), free_port()
    await server.start("127.0.0.1", port, ssl=main._context(tmp_path))
    bridge = client.Client("127.0.0.1", calling.identity(wellknown.MANAGER), port)
    try:
        # A server with no methods says so only after the handshake.
        with pytest.raises(client.BridgeError, match="unimplemented"):
            await asyncio.wait_for(bridge.list_jobs(), 60)
    finally:
        await bridge.close()
        server.close()
