"""What wakes the reconciler of SlurmControlPlanes."""

from capi_provider.controlplane.reconciler import ControlPlaneReconciler
from sluice.core import names
from sluice.core.control.runtime import Runtime, Scope
from sluice.core.resources import kinds
from sluice.core.resources.controlplane import SlurmControlPlane
from sluice.core.resources.kinds import Key
from tests.unit import builders
from tests.unit.fake_api import FakeApi

CLUSTER = Key("default", "hpc")


def test_a_new_group_gets_its_placeholders_at_once_though_it_has_no_machine(monkeypatch):
    runtime, woken = Runtime(FakeApi(), Scope()), []
    monkeypatch.setattr(ControlPlaneReconciler(runtime, "default").queue, "add", woken.append)
    labels = {names.CLUSTER_NAME_LABEL: CLUSTER.name}
    metadata = {**CLUSTER._asdict(), "uid": "u", "resourceVersion": "1", "labels": labels}
    plane = SlurmControlPlane(metadata=metadata, spec=builders.plane_spec())
    runtime.store(plane.KIND).put(plane.to_json())

    def wakes(name, version, **spec):
        woken.clear()
        metadata = {**CLUSTER.sibling(name)._asdict(), "uid": name, "resourceVersion": version}
        spec = {"clusterName": CLUSTER.name, "replicas": 0, "template": {}, **spec}
        runtime.store(kinds.MACHINE_DEPLOYMENT).put({"metadata": metadata, "spec": spec})
        return set(woken)

    assert wakes("burst", "2") == {CLUSTER}
    assert not wakes("burst", "3", replicas=1)
    assert wakes("burst", "4", template={"spec": {}}) == {CLUSTER}
    assert not wakes("workers", "5", clusterName="cloud")
