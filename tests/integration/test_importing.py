"""Against a throwaway API server with Sluice's and Cluster API's schemas, and no controllers.

It needs root, but no lab. No cloud is called.
"""

import json
import sys

import pytest
import yaml

from capi_provider.infrastructure.clusters import InfrastructureReconciler
from sluice.core.control.runtime import Runtime, Scope
from sluice.core.kube.client import Client
from sluice.core.kube.credentials import Credentials
from sluice.core.resources.infrastructure import SluiceCluster
from sluice.core.resources.kinds import Key
from sluice.core.resources.sites import Site
from tests.integration.commands import ROOT, kubectl, run

RADL = (ROOT / "examples/recipes/hybrid.radl").read_text()
RECIPES = {
    "hybrid": RADL,
    "elastic": (ROOT / "examples/recipes/elastic.yaml").read_text(),
    "gpus": RADL.replace("cpu.count = 8", "gpu.count = 1").replace("c6i.2xlarge", "g5.xlarge"),
    "driverless": RADL.replace("ost://", "one://").replace("aws://", "gce://"),
    "machines": RADL.replace("'slurm'", "'torque'"),
}


def sluice(*words, text=None):
    return run(sys.executable, "-m", "sluice.cli", *words, text=text)


def apply(kubeconfig, name, namespace):
    manifests = sluice("import", "-", "--name", name, text=RECIPES[name])
    kubectl(kubeconfig, "create", "namespace", namespace)
    said = kubectl(kubeconfig, "apply", "-n", namespace, "--validate=strict", "-f-", text=manifests)
    return list(yaml.safe_load_all(manifests)), said


@pytest.mark.parametrize("name", RECIPES)
def test_the_server_takes_every_field_of_an_import(kubeconfig, name):
    manifests, said = apply(kubeconfig, name, name)
    assert said.count(" created\n") == len(manifests) > 2


async def test_imported_sites_are_listed_and_become_failure_domains(kubeconfig):
    apply(kubeconfig, "hybrid", "seen")
    shown = json.loads(sluice("sites", "-n", "seen", "-o", "json", f"--kubeconfig={kubeconfig}"))
    assert (shown["total"]["used"]["instances"], shown["total"]["quota"]["instances"]) == (1, 27)
    label = "cluster.x-k8s.io/cluster-name=hybrid"
    kubectl(kubeconfig, "label", "-n", "seen", "sluicecluster/hybrid", label)
    key = Key("seen", "hybrid")
    async with Client(Credentials(kubeconfig)) as api:
        runtime = Runtime(api, Scope("seen"))
        reconciler = InfrastructureReconciler(runtime)
        await runtime._fill()
        await reconciler._run(key)
        domains = (await api.get(SluiceCluster.KIND, key))["status"]["failureDomains"]
        assert len(await api.items(Site.KIND, "seen")) == len(domains)
    found = [(domain["attributes"]["driver"], domain["controlPlane"]) for domain in domains]
    assert found == [("openstack", True), ("ec2", False)]
