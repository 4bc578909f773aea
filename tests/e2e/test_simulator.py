"""The simulator against the real scheduler, and on the lab's real nodes."""

import csv
import json

import pytest

from simulator.clusters import emulating
from sluice.core import names
from sluice.core.errors import SluiceError
from sluice.lab import layout, scratch
from tests.e2e import harness as h
from tests.e2e import scheduler_scores


def test_the_default_policy_agrees_with_kube_scheduler():
    choices = []
    with scratch.control_plane() as plane:
        result = emulating.run(
            scheduler_scores.scenario(100, 1), plane.kubeconfig, on_choice=choices.append
        )
        agreed, contested = scheduler_scores.agreement(choices, plane.scheduler_log.read_text())
    assert result.shares["node"].tolist() == [choice.scheduler for choice in choices]
    assert contested >= 90 and agreed >= 0.95 * contested


def test_emulated_nodes_take_no_real_pod_and_go_after_a_failure():
    def fail_after_trying_to_bind(choice):
        node = h.items("nodes", f"--selector={names.SIMULATION_LABEL}")[0]["metadata"]["name"]
        binding = {"apiVersion": "v1", "kind": "Binding", "metadata": {"name": "real"}}
        h.run("create", "--filename=-", stdin=json.dumps(binding | {"target": {"name": node}}))

    with pytest.raises(SluiceError, match="That Node is emulated"):
        scenario = scheduler_scores.scenario(5, 1)
        emulating.run(scenario, layout.KUBECONFIG, on_choice=fail_after_trying_to_bind)
    left = "nodes,pods,validatingadmissionpolicies,validatingadmissionpolicybindings"
    assert not h.items(left, "--all-namespaces", f"--selector={names.SIMULATION_LABEL}")


@pytest.mark.slow
def test_a_workload_runs_live_on_the_pools_snapshot(tmp_path):
    (trace := tmp_path / "jobs.csv").write_text(
        "name,side,submit,duration,cpu,memory,after\nfirst,slurm,0,5,1,64,\nthen,slurm,0,5,1,64,first\n"
    )
    live = ("--backend=live", "--image=lab.test/busybox:1", "--set=simulation_speedup=10")
    h.sluice("sim", "run", "--trace", trace, "--nodes=live", *live, "--out", tmp_path / "out")
    with (tmp_path / "out/jobs.csv").open() as file:
        first, then = csv.DictReader(file)
    assert (first["outcome"], then["outcome"]) == ("completed", "completed")
    assert float(then["start_s"]) >= float(first["end_s"]) >= 5
    assert first["first_node"] in h.hosts_in("hpc-compute")
