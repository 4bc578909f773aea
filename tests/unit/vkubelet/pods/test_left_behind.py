"""A SlurmBridge whose control plane has moved stays for as long as a pod needs it."""

import contextlib
from unittest import mock

import pytest

from sluice.core import names
from sluice.core.control.reconciling import Waiting
from sluice.core.resources.bridges import SlurmBridge
from tests.unit.vkubelet.fake_kubelet import FakeKubelet
from vkubelet.bridges.reconciler import BridgeReconciler
from vkubelet.nodes.writer import NodeWriter


@pytest.mark.parametrize(
    ("pod", "stays"),
    [
        ({}, True),
        ({"metadata": {"labels": {names.MIRROR_LABEL: "ada"}}}, False),
        ({"spec": {"runtimeClassName": None}}, False),
    ],
    ids=["a pod with no job yet", "a mirror", "a pod that is not for Slurm"],
)
async def test_only_a_pod_that_may_still_get_a_job_holds_it(pod, stays):
    kubelet = FakeKubelet()
    runtime, links = kubelet.runtime, kubelet.reconciler._placements.links
    reconciler = BridgeReconciler(runtime, NodeWriter(runtime, "", 0), links, None, None)
    reconciler.reconcile = mock.AsyncMock()
    bridge = SlurmBridge.model_validate(kubelet.set_policy())
    bridge.metadata.annotations = {names.PLANE_ANNOTATION: ""}
    bridge.metadata.deletion_timestamp = "2030-01-01T00:00:00Z"
    kubelet.add_pod("waiting", status={"phase": "Pending"}, **pod)
    with pytest.raises(Waiting, match="has moved") if stays else contextlib.nullcontext():
        await reconciler.finalize(bridge)
