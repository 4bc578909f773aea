import pytest

from sluice.lab import scratch
from sluice.lab.build import programs
from tests.api.commands import ROOT, kubectl


@pytest.fixture(scope="module")
def kubeconfig():
    """Of a throwaway API server with Sluice's and Cluster API's schemas."""
    with scratch.control_plane() as plane:
        kinds = ("clusters", "machinedeployments")
        bases = programs.cluster_api() / "core/crd/bases"
        files = [ROOT / "config/crd", *(bases / f"cluster.x-k8s.io_{it}.yaml" for it in kinds)]
        kubectl(plane.kubeconfig, "create", *(f"--filename={file}" for file in files))
        kubectl(plane.kubeconfig, "wait", "crd", "--all", "--for=condition=Established")
        yield plane.kubeconfig
