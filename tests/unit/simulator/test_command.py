import csv
import json
import pathlib
import subprocess
import sys

import pyarrow.parquet
import pytest

import simulator as sim
from simulator import studies
from simulator.clusters import fences, snapshots, sweeping
from sluice.core import extras
from sluice.core.errors import SluiceError
from tests.unit.simulator.commands import CONTINUUM, EXAMPLES, sluice_sim
from tests.unit.simulator.traces import SWF


def test_an_swf_log_needs_no_other_flag(tmp_path):
    (tmp_path / "log").write_text(SWF)
    found = json.loads(
        sluice_sim("run", "--trace", tmp_path / "log", "--policy", "easy", "-o", "json")
    )
    assert (found["jobs"], found["skipped"], found["mean_wait_s"]) == (3, 3, pytest.approx(100 / 3))
    assert found["mean_bounded_slowdown"] == pytest.approx((2 + 130 / 30) / 3)


def test_names_stay_text_in_tables_and_the_report(tmp_path):
    (trace := tmp_path / "t.csv").write_text("name,submit,duration,cpu\n=1+<script>,0,5,1\n")
    usage = "simulation_save_node_utilization=true"
    words = ("run", "--trace", trace, "--nodes", "cpu=2", "--out", tmp_path, "--set", usage)
    sluice_sim(*words)
    with (tmp_path / "events.csv").open() as file:
        rows = [(row["time_s"], row["event"], row["job"]) for row in csv.DictReader(file)]
    assert rows[1:] == [("0", "started", "'=1+<script>"), ("5", "completed", "'=1+<script>")]
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;" in page and "<script" not in page and "//" not in page
    sluice_sim(*words, "--tables", "parquet")
    assert pyarrow.parquet.read_table(tmp_path / "jobs.parquet")["name"].to_pylist() == [
        "=1+<script>"
    ]
    used = pyarrow.parquet.read_table(tmp_path / "usage.parquet").to_pydict()
    assert used["allocated_cpu_millicores"] == [1000] * 5 + [0]
    assert all(0 < amount <= 1000 for amount in used["used_cpu_millicores"][:5])


def test_compare_gives_intervals_and_runs_a_users_policy(tmp_path):
    policies, page = f"ROUNDROBIN,{EXAMPLES}/policies.py:emptiest", tmp_path / "r.html"
    words = ("compare", CONTINUUM, "--policy", policies, "--seeds", 3, "--workers", 1)
    first, second = json.loads(sluice_sim(*words, "-o", "json", "--report", page))["variants"]
    assert [run["jobs"] for run in first["runs"]] == [run["jobs"] for run in second["runs"]]
    assert first["ci95"]["mean_wait_s"] > 0
    assert page.read_text().count("<h3>Gantt chart") == 2


def test_a_sweep_is_the_same_on_one_core_on_two_and_in_shards(tmp_path, monkeypatch, capsys):
    (nodes := tmp_path / "nodes.yaml").write_text("- {count: 9, cpu: 8}")
    settings = sim.Settings.read([CONTINUUM]).updated({"cluster_files": str(nodes)})
    trials = studies.plan(settings, {"workload_pods_duration_dist.mean": [30, 300]}, seeds=2)
    alone = studies.run(trials, workers=1)
    assert alone[0]["mean_wait_s"] < alone[2]["mean_wait_s"]
    assert studies.run(trials, workers=2) == alone
    for name, content in sweeping.pack(trials, shards=2).items():
        (tmp_path / name).write_bytes(content)
    nodes.unlink()
    monkeypatch.setenv("JOB_COMPLETION_INDEX", "1")
    sweeping.run_shard(tmp_path)
    assert json.loads(capsys.readouterr().out) == {"1": alone[1], "3": alone[3]}


def test_results_never_replace_an_input(tmp_path):
    (trace := tmp_path / "jobs.csv").write_text(text := "submit,duration,cpu\n0,5,1\n")
    with pytest.raises(SluiceError, match="is an input"):
        sluice_sim("run", "--trace", trace, "--nodes", "cpu=2", "--out", tmp_path)
    assert trace.read_text() == text


def test_a_setting_is_varied_only_once():
    with pytest.raises(SluiceError, match="names workload_tasks twice"):
        sluice_sim("sweep", CONTINUUM, "--vary", "workload_tasks=1", "--vary", "workload_tasks=2")


def test_a_pool_with_no_capacity_gets_a_report(tmp_path):
    sluice_sim("run", CONTINUUM, "--nodes", "cpu=0.0001", "--report", tmp_path / "r.html")
    assert "Never placed" in (tmp_path / "r.html").read_text()


def test_a_users_policy_may_print_and_have_defaults_but_not_misbehave(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pathlib.Path("log").write_text(SWF)
    pathlib.Path("own.py").write_text(
        "def widest(job, sign=-1): print(job); return sign * job.tasks\n"
        "def nan(job): return float('nan')\n"
        "def leaves(job): raise SystemExit\n"
        "def bare(): pass\n"
    )
    words = ("run", "--trace", "log", "-o", "json", "--policy")
    assert json.loads(sluice_sim(*words, "own.py:widest"))["mean_wait_s"] == 20
    for name, message in (("nan", "NaN"), ("leaves", "line 3: SystemExit"), ("bare", "must take")):
        with pytest.raises(SluiceError, match=message):
            sluice_sim(*words, f"own.py:{name}")


def test_the_pool_example_moves_hosts():
    found = json.loads(sluice_sim("run", EXAMPLES / "pool.yaml", "-o", "json"))
    assert found["moves"] == 4
    assert found["slurm"]["jobs"] + found["kubernetes"]["jobs"] == found["completed"]


def test_other_commands_do_not_import_the_simulator():
    code = "import sys, sluice.cli.main; print({'simulator', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_missing_extra_names_the_remedy():
    with pytest.raises(SluiceError, match=r"pip install 'cluster-api-provider-sluice\[sim\]'"):
        extras.require("sim", "no_such_module")


def test_a_snapshot_takes_sizes_from_profiles_and_time_left_from_deadlines():
    facts = {
        "hostname": "h",
        "os": "",
        "architecture": "",
        "cpus": 8,
        "memoryMiB": 64,
        "python": "",
    }
    watts = {"value": 90, "origin": "Estimated", "time": "2026-01-01T00:00:00Z"}
    host = {
        "metadata": {"name": "h", "namespace": "default"},
        "spec": {"address": "h", "sshKeySecretRef": {"name": "key"}},
        "status": {
            "phase": "Available",
            "facts": facts,
            "profile": {"values": {"idleWatts": watts}},
        },
    }
    (row,) = snapshots.node_rows([host], [], [])
    assert (row["cpu"], row["side"], row["idle_watts"]) == (8, "free", 90)
    containers = [{"resources": {"requests": {"cpu": "250m"}}}] * 2
    pod = {
        "metadata": {"name": "p", "namespace": "a"},
        "spec": {"nodeName": "h", "activeDeadlineSeconds": 100, "containers": containers},
        "status": {"phase": "Running", "startTime": "1970-01-01T00:00:10Z"},
    }
    (job,) = snapshots.job_rows([pod], {"h"}, now=40)
    assert (job["cpu"], job["duration"], job["on"]) == (0.5, 70, "h")


def test_only_a_daemon_set_that_goes_anywhere_wants_emulated_nodes():
    tolerant = {"tolerations": [{"operator": "Exists"}]}
    assert fences.goes_anywhere(tolerant)
    assert not fences.goes_anywhere(tolerant | {"nodeSelector": {"kubernetes.io/os": "linux"}})
    assert not fences.goes_anywhere(
        {"tolerations": [{"operator": "Exists", "effect": "NoExecute"}]}
    )
