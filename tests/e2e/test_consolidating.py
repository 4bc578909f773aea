"""A Balancer that has only its groups and their max, on the stock kube-scheduler."""

import collections
import contextlib
import json
import subprocess
import tempfile
import time

import pytest

from sluice.lab import kubectl, lab
from tests.e2e import harness as h

pytestmark = [pytest.mark.slow, pytest.mark.pool(compute=2, workers=3)]
ADMINS = "example.com/slow-disk:PreferNoSchedule"


@pytest.fixture
def balancer(declared_pool):
    def start():
        groups = [{"name": name, "max": 5} for name in ("hpc-compute", "cloud-workers")]
        h.apply(h.thing("Balancer", "lab", "sluice.dev/v1alpha1", spec={"groups": groups}))
        h.until_condition("balancer", "lab", reason="Balancing")

    yield start
    h.run("delete", "balancer", "lab", "--ignore-not-found")
    h.slurm("scancel --user=lab1")
    h.delete("deployments,pdb,jobs", "--selector=test=e2e")
    h.until("the moves to end", lambda: not any("move" in i["spec"] for i in h.items("hosts")))


def status():
    return h.get("balancer", "lab")["status"]


def workers():
    return {h.node_of(host) for host in h.hosts_in("cloud-workers")}


def tainted(key="sluice.dev/surplus"):
    nodes = ((n["metadata"]["name"], n["spec"].get("taints", [])) for n in h.items("nodes"))
    return {name for name, taints in nodes if any(taint["key"] == key for taint in taints)}


def deploy(replicas, share):
    """Each pod takes this share of a worker's CPUs."""
    cpus = int(h.get("node", min(workers()))["status"]["allocatable"]["cpu"])
    shop = h.web("shop", "")
    spec = shop["spec"]["template"]["spec"]
    del spec["nodeSelector"]
    spec["containers"][0]["resources"] = {"requests": {"cpu": f"{round(1000 * cpus * share)}m"}}
    shop["spec"]["replicas"] = replicas
    h.apply(shop)

    def is_ready():
        ready = [h.condition(pod, "Ready").get("status") for pod in pods()]
        return ready == ["True"] * replicas

    h.until(f"{replicas} pods to be ready", is_ready)


def pods():
    return h.items("pods", "--selector=app=shop")


def placement():
    return collections.Counter(pod["spec"]["nodeName"] for pod in pods())


@contextlib.contextmanager
def ready_counts():
    """Fills a list with how many of the pods were ready after each change of any."""
    counts = []
    version = json.loads(h.run("get", "--raw=/api/v1/namespaces/default/pods"))["metadata"]
    ready = {pod["metadata"]["name"]: True for pod in pods()}
    query = f"watch=1&labelSelector=app=shop&resourceVersion={version['resourceVersion']}"
    command = kubectl.command("get", f"--raw=/api/v1/namespaces/default/pods?{query}")
    with tempfile.TemporaryFile() as log, subprocess.Popen(command, stdout=log) as watch:
        try:
            yield counts
        finally:
            watch.kill()
        log.seek(0)
        for pod in (json.loads(line)["object"] for line in log):
            staying = "deletionTimestamp" not in pod["metadata"]
            up = h.condition(pod, "Ready").get("status") == "True"
            ready[pod["metadata"]["name"]] = staying and up
            counts.append(sum(ready.values()))


def test_a_deployment_that_shrinks_to_one_workers_worth_gives_two_hosts_to_jobs(balancer):
    budget = {"maxUnavailable": 1, "selector": {"matchLabels": {"app": "shop"}}}
    h.apply(h.thing("PodDisruptionBudget", "shop", "policy/v1", spec=budget))
    deploy(9, 0.3)
    balancer()
    jobs = [h.Gate("--exclusive") for _ in range(4)]
    h.until("two jobs to wait", lambda: status()["groups"][0]["waiting"] == 2)
    assert sorted(placement().values()) == [3, 3, 3]

    began = time.monotonic()
    with ready_counts() as counts:
        deploy(3, 0.3)
        for job in jobs:
            job.wait("RUNNING", 120)
        seconds = time.monotonic() - began
        deploy(3, 0.3)
    print(f"Both jobs ran {seconds:.0f} s after the Deployment shrank.")
    assert seconds < 120 and len(h.hosts_in("hpc-compute")) == 4
    assert list(placement().values()) == [3]
    # At least one pod was evicted, and never two at once.
    assert min(counts) == 2
    assert {step["reason"] for step in status()["decisions"]} == {"Consolidating"}


def test_new_pods_avoid_surplus_workers_until_the_balancer_stops_acting(balancer):
    everyone = workers()
    h.run("taint", "nodes", *everyone, ADMINS)
    try:
        deploy(1, 0.1)
        balancer()
        surplus = h.until("a surplus worker", tainted)
        deploy(5, 0.1)
        assert surplus.isdisjoint(placement())
        pause = "cluster.x-k8s.io/paused"
        for stop, resume in (
            ({"spec": {"mode": "Recommend"}}, {"spec": {"mode": "Act"}}),
            ({"metadata": {"annotations": {pause: ""}}}, {"metadata": {"annotations": None}}),
        ):
            h.patch("balancer", "lab", stop)
            h.until("the taints to go", lambda: not tainted(), 10)
            h.patch("balancer", "lab", resume)
            h.until("the taints to be back", tainted)
        assert "cloud-workers" in [item["name"] for item in status()["history"]]

        h.sluice("lab", "kill", "manager")
        h.run("delete", "balancer", "lab", "--wait=false")
        assert tainted()
        lab.up()
        h.until("the Balancer to go", lambda: not h.exists("balancer", "lab"))
        assert (tainted(), tainted("example.com/slow-disk")) == (set(), everyone)
    finally:
        lab.up()
        h.run("taint", "nodes", *workers(), f"{ADMINS}-")
