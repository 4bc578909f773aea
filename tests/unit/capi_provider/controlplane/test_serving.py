"""What the manager tells a controller's bridge."""

from unittest import mock

import pytest

from capi_provider.controlplane import serving
from capi_provider.controlplane.spares import Spares
from sluice.core.control.runtime import Runtime, Scope
from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.protocol import wellknown
from tests.unit.capi_provider.controlplane.made_up_cluster import arrived, machine
from tests.unit.fake_api import FakeApi


@pytest.mark.parametrize(
    ("served", "given_up", "needed"),
    [(False, False, False), (True, False, True), (True, True, False)],
)
async def test_a_controller_needs_the_queue_once_the_cluster_has_served(
    monkeypatch, served, given_up, needed
):
    body = machine("c")
    if given_up:
        body["metadata"]["annotations"][wellknown.START_EMPTY_ANNOTATION] = ""
    scope = arrived(body)
    if not served:
        scope.plane.spec.control_plane_endpoint = None
    runtime, fake_links = Runtime(FakeApi(), Scope()), mock.AsyncMock()
    fake_bridge = fake_links.open.return_value
    fake_bridge.sync_nodes.return_value = pb.SyncNodesReply()
    server = serving.Server(runtime, Spares(runtime))
    monkeypatch.setattr(server, "_render", mock.AsyncMock(return_value=pb.ConfigureRequest()))
    await server.serve(scope, fake_links, None)
    (request,) = fake_bridge.configure.call_args.args
    assert request.has_state == needed
