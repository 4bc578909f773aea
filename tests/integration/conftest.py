import os
import pathlib
import secrets
import tempfile

import pytest
import pytest_asyncio

from sluice.core.resources import kinds
from sluice.lab import preflight, scratch
from sluice.lab.build import debian, programs
from tests.integration.commands import ROOT, kubectl
from tests.simulated import objects
from tests.simulated.stage import Stage
from tests.support import own_network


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


@pytest.fixture(scope="session")
def downloads():
    """What a stage needs, fetched while there is still a network."""
    assert os.geteuid() == 0, "These tests need root."
    preflight.install_programs()
    for download in (programs.kubernetes, programs.cluster_api, debian.trees):
        download()


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def stage(downloads):
    """Its Slurm has nine processors."""
    with own_network(), tempfile.TemporaryDirectory(prefix="sluice-") as folder:
        pathlib.Path(folder).chmod(0o711)
        async with Stage(pathlib.Path(folder), starved=False) as running:
            running.patience = 90
            await running.start_cluster_api()
            await objects.start_site(running, 1)
            running.start_manager()
            running.start_vkubelet()
            yield running


@pytest_asyncio.fixture(loop_scope="session")
async def own_namespace(stage):
    name = f"test-{secrets.token_hex(4)}"
    await stage.api.fetch("POST", "/api/v1/namespaces", {"metadata": {"name": name}})
    for needed in ("serviceaccounts/default", "configmaps/kube-root-ca.crt"):
        path = f"/api/v1/namespaces/{name}/{needed}"
        await stage.until(needed, lambda path=path: stage.api.fetch("GET", path))
    yield name
    await stage.api.fetch("DELETE", kinds.POD.path(name))
