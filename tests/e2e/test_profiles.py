"""Profiles: measured on the hosts, and used by Slurm and Kubernetes."""

import json
import os

import pytest
import yaml

from sluice.core import shipped
from sluice.core.errors import SluiceError
from sluice.lab import layout
from tests.e2e import harness as h

SYSTEM = "--namespace=sluice-system"


def measure(host, request="now"):
    """As `sluice profile HOST --refresh` does, without the second that it takes to start."""
    key = "sluice.dev/profile-request"
    h.run("annotate", "host", host, f"{key}={request}", "--overwrite")
    h.until("the round", lambda: key not in h.get("host", host)["metadata"].get("annotations", {}))
    return h.profile(host)["values"]


@pytest.fixture
def configure():
    changed = set()

    def change(host, **profiling):
        changed.add(host)
        h.patch("host", host, {"spec": {"profiling": profiling}})

    yield change
    for host in changed:
        h.patch("host", host, {"spec": {"profiling": None}})
    for host in changed:
        h.until("the estimate", lambda host=host: "low" in h.profile(host)["values"]["price"])


def test_every_host_was_profiled_and_a_free_one_is_benchmarked_with_a_blas_that_it_lacks():
    for body in h.items("hosts"):
        assert body["status"]["profile"]["values"]["threads"]["value"] == os.cpu_count()
    host = h.free_hosts()[-1]

    def benchmarked():
        found = json.loads(h.sluice("profile", host, "--refresh=now", "-ojson").stdout)["values"]
        return "value" in found["gflops"] and "stale" not in found["gflops"] and found["gflops"]

    gflops = h.until("a benchmark", benchmarked)
    assert gflops["value"] > 1 and gflops["origin"] == "Measured" and "OpenBLAS" in gflops["note"]
    assert (
        h.on(host, "/sbin/ldconfig -p | grep -iE 'blas[^t]|blis|mkl' || true")
        == h.residue(host)
        == ""
    )
    status = h.get("sluicemachinetemplate", "hpc")["status"]
    assert status["capacity"]["cpu"] == str(os.cpu_count())


def test_a_pods_selector_steers_its_job_and_a_host_with_a_job_is_not_benchmarked(configure):
    dear, cheap = sorted(h.hosts_in("hpc-compute"))
    configure(dear, hourlyPrice=50)
    h.until("the price", lambda: h.profile(dear)["values"]["costTier"]["value"] == "very-high")
    for host in (dear, cheap):
        h.until("the features", lambda host=host: h.has_profile_features(host))
    assert h.slurm(f"sinfo -h -n {dear} -o %w") == "50"
    h.until("the labels", lambda: h.shows_profile(f"hpc-node-{dear}", dear))
    notes = h.get("node", f"hpc-node-{dear}")["metadata"]["annotations"]
    assert notes["profile.sluice.dev/price"] == "50 USD/h"

    # The cheap node is full, so only the selector keeps the job off the dear one.
    job = h.Gate(f"-w {cheap} --exclusive").wait("RUNNING")
    selector = {"nodeSelector": {"profile.sluice.dev/cost-max-high": "true"}}
    h.apply(h.pod("thrifty", "true", spec=selector))
    steered = h.until("its job", lambda: h.job_of(h.get("pod", "thrifty")))
    gflops = measure(cheap)["gflops"]
    assert "runs a Slurm job" in gflops.get("stale", gflops["note"])
    assert h.job_state(steered) == "PENDING"
    job.open()
    h.until_phase("thrifty", "Succeeded")
    assert h.slurm(f"squeue -h -t all -j {steered} -o '%N %f'") == f"{cheap} sluice.cost-max-high"


def test_an_anomalous_host_is_drained_only_by_policy_and_its_job_goes_on(configure):
    host = h.hosts_in("hpc-compute")[0]
    job = h.Gate(f"-w {host}").wait("RUNNING")
    # As if it had once had more processors.
    past = {"status": {"profile": {"history": {"series": {"threads": {"usual": [4096]}}}}}}
    h.run("patch", "host", host, "--subresource=status", "--type=merge", "-p", json.dumps(past))
    try:
        measure(host)
        found = h.until_condition("host", host, "Anomalous", reason="Reported")
        assert "and was 4096" in found["message"] and h.drain_reason(host) == "none"
        configure(host, onAnomaly="Drain")
        h.until("the drain", lambda: h.drain_reason(host) == "sluice:cordoned")
        assert h.job_state(job.id) == "RUNNING"
    finally:
        measure(host, "afresh")
        job.open()
    h.until("the drain to end", lambda: h.drain_reason(host) == "none")
    h.until_condition("host", host, "Anomalous", status="False")


def test_the_network_is_measured_and_becomes_slurms_topology():
    found = measure(h.free_hosts()[0], "network")
    assert found["latency"]["value"] > 0 and found["bandwidth"]["value"] > 0
    node = h.hosts_in("hpc-compute")[0]
    try:
        assert h.plane(settings={"TopologyPlugin": "topology/tree"})["status"] == "True"
        switch = f"SwitchName=net-{h.profile(node)['values']['networkGroup']['value']} "
        h.until("the switch", lambda: switch in h.slurm(f"scontrol show topology {node}"))
        # Slurm takes this only if the placeholders have their places too.
        h.slurm("scancel $(sbatch --parsable -N3 -o /dev/null --wrap true)", "lab1")
    finally:
        assert h.plane(settings={"TopologyPlugin": None})["status"] == "True"


def test_the_daemonset_serves_a_node_that_the_manager_does_not_and_can_write_no_other(
    configure, tmp_path
):
    (host,) = h.hosts_in("cloud-workers")
    node = h.node_of(host)
    folder = shipped.CONFIG / "profiler"
    h.sluice("profile", "--pack", tmp_path / "profiler.pyz")
    h.run("create", "configmap", "sluice-profiler", SYSTEM, f"--from-file={tmp_path}")
    daemons = yaml.safe_load((folder / "daemonset.yaml").read_text())
    (container,) = daemons["spec"]["template"]["spec"]["containers"]
    container["image"] = "lab.test/python:3"
    # The lab has no kube-proxy.
    for name, value in {"HOST": layout.ADDRESS, "PORT": "6443"}.items():
        container["env"].append({"name": f"KUBERNETES_SERVICE_{name}", "value": value})
    h.run("apply", "--filename", folder / "access.yaml")
    h.apply(daemons)
    try:
        configure(host, enabled=False)
        key = "profile.sluice.dev/json"
        whole = h.until("the pod", lambda: h.get("node", node)["metadata"]["annotations"][key])
        assert h.profile_labels(node) == json.loads(whole)["labels"] != []
        (pod,) = h.items("pods", SYSTEM)
        bound = ["--bound-object-kind=Pod", f"--bound-object-name={pod['metadata']['name']}"]
        token = h.run("create", "token", "sluice-profiler", SYSTEM, *bound).strip()
        config = yaml.safe_load(layout.KUBECONFIG.read_text())
        config["users"][0]["user"] = {"token": token}
        (tmp_path / "kubeconfig").write_text(yaml.safe_dump(config))
        for words, cause in [
            (["label", "node", "hpc-partition-batch", "profile.sluice.dev/a=b"], "its pod runs on"),
            (["label", "node", node, "a=b"], "only labels and annotations"),
            (
                ["patch", "node", node, "-p", '{"spec": {"unschedulable": true}}'],
                "only labels and annotations",
            ),
        ]:
            with pytest.raises(SluiceError, match=cause):
                h.run(*words, f"--kubeconfig={tmp_path}/kubeconfig")
    finally:
        h.run("delete", "daemonset,configmap", "sluice-profiler", SYSTEM, "--cascade=foreground")
        h.run("delete", "--filename", folder / "access.yaml")
