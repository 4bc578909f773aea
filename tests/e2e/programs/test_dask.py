"""Dask's own operator, as PyPI has it, with its workers on Slurm."""

import shutil
import sys

import pytest

from sluice.lab import commands, layout, services
from sluice.lab.build import cache
from tests.e2e import harness as h
from tests.e2e.programs import teams

pytestmark = pytest.mark.slow

OPERATOR, DASK = "dask-kubernetes==2026.3.0", "distributed==2026.11.0"
# The workers exchange their parts of it with each other.
COMPUTE = """
from distributed import Client
with Client("tcp://sums-scheduler:8786") as client:
    client.wait_for_workers(2, timeout=120)
    workers = list(client.nthreads())
    count = lambda n: list(range(10**5 + n))
    parts = [client.submit(count, n, workers=[workers[n % 2]]) for n in range(4)]
    print(client.submit(lambda lists: sum(map(sum, lists)), parts).result())
"""


def install(folder):
    commands.run(sys.executable, "-m", "venv", folder / "operator")
    pip = (folder / "operator/bin/python", "-m", "pip", "install")
    commands.run(*pip, OPERATOR)
    for_the_image = ("--python-version=3.13", "--only-binary=:all:", f"--target={folder}/dask")
    commands.run(*pip, *for_the_image, DASK)


@pytest.fixture(scope="module", autouse=True)
def operator(labelled_namespace, tmp_path_factory):
    folder = cache.cached("dask", "Downloading Dask", [OPERATOR, DASK], install)
    shutil.copytree(folder / "dask", layout.SHARED / "dask")
    (crds,) = folder.glob("operator/lib/*/site-packages/dask_kubernetes/**/crds")
    h.run("apply", "--server-side", "--filename", crds)
    kopf = (folder / "operator/bin/python", "-m", "kopf", "run", "--all-namespaces", "--standalone")
    # The published port is not in the lab's network.
    kubeconfig = shutil.copy(layout.KUBECONFIG, tmp_path_factory.mktemp("dask"))
    redirect = ("config", "set-cluster", layout.NAME, f"--server={layout.SERVER}")
    h.run(*redirect, f"--kubeconfig={kubeconfig}")
    module = "--module=dask_kubernetes.operator.controller"
    services.start("dask-operator", ["env", f"KUBECONFIG={kubeconfig}", *kopf, module])
    yield
    h.run("delete", "--filename", crds)
    services.remove("dask-operator")
    shutil.rmtree(layout.SHARED / "dask")


def spec(program, *words):
    container = {
        "name": program,
        "image": "lab.test/python:3",
        "command": ["python3", "-m", "distributed.cli.dask_" + program, "--no-dashboard", *words],
        "env": [{"name": "PYTHONPATH", "value": "/dask"}],
        "volumeMounts": [{"name": "dask", "mountPath": "/dask"}],
    }
    volumes = [{"name": "dask", "hostPath": {"path": "/shared/dask"}}]
    return {
        "containers": [container],
        "volumes": volumes,
        "terminationGracePeriodSeconds": 1,
    }


@pytest.mark.parametrize("on_slurm", [False, True], ids=["on a kubelet", "on Slurm"])
def test_it_computes_a_result_with_its_scheduler(on_slurm):
    selector = {"dask.org/cluster-name": "sums", "dask.org/component": "scheduler"}
    service = {
        "type": "ClusterIP",
        "selector": selector,
        "ports": [{"name": "tcp-comm", "port": 8786}],
    }
    parts = {
        "scheduler": {
            "metadata": {"labels": {} if on_slurm else {"sluice.dev/slurm": "false"}},
            "spec": spec("scheduler"),
            "service": service,
        },
        "worker": {
            "replicas": 2,
            "spec": spec("worker", "--name", "$(DASK_WORKER_NAME)"),
        },
    }
    cluster = h.thing("DaskCluster", "sums", "kubernetes.dask.org/v1", spec=parts)
    cluster["metadata"]["namespace"] = teams.NAMESPACE
    h.apply(cluster)
    try:
        (scheduler,) = teams.until_ready("dask.org/component=scheduler")
        answer = teams.run("exec", "deployment/sums-scheduler", "--", "python3", "-c", COMPUTE)
        assert int(answer) == sum(sum(range(10**5 + n)) for n in range(4))
        assert teams.accounts(teams.pods("dask.org/component=worker")) == ["lab1"] * 2
        assert teams.slurm_job(scheduler) if on_slurm else teams.on_kubelet(scheduler)
    finally:
        teams.run("delete", "daskcluster", "sums", "--timeout=60s")
        h.delete("pods", teams.HERE, "--selector=dask.org/cluster-name=sums")
