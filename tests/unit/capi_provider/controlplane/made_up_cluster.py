"""The Machines and the control plane of a cluster that has just arrived."""

from capi_provider import members
from capi_provider.controlplane.scope import Scope
from sluice.core import clock, names
from sluice.core.control.caching import Store
from sluice.core.resources.controlplane import SlurmControlPlane
from sluice.core.resources.kinds import Key
from tests.unit import builders

CLUSTER = Key("default", "hpc")


def machine(name, *, controller=True, addressed=True, **metadata):
    metadata = {
        **CLUSTER.sibling(name)._asdict(),
        "uid": name,
        "resourceVersion": "1",
        "creationTimestamp": "2030-01-01T00:00:00Z",
        "labels": {names.CONTROL_PLANE_LABEL: ""} if controller else {},
        "annotations": {names.SLURM_DRAIN_HOOK: "Compute"},
        **metadata,
    }
    addresses = [{"type": type_, "address": name} for type_ in ("Hostname", "InternalIP")]
    status = {"addresses": addresses} if addressed else {}
    spec = {"clusterName": "hpc", "providerID": name}
    return {"metadata": metadata, "spec": spec, "status": status}


def arrived(*machines, resumed=None):
    spec = builders.plane_spec(replicas=2, controlPlaneEndpoint={"host": "a", "port": 1})
    plane = SlurmControlPlane(metadata=CLUSTER._asdict(), spec=spec)
    plane.set_condition("Paused", False, "NotPaused")
    plane.status.conditions[0].last_transition_time = resumed or clock.now()
    store = Store()
    for body in machines:
        store.put(body)
    return Scope(plane, CLUSTER, members.of_cluster(store, CLUSTER))
