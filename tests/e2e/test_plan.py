"""`sluice plan` on the live pool, which has no Balancer."""

import concurrent.futures
import json

import yaml

from tests.e2e import harness as h


def test_a_plan_knows_the_real_queue_and_where_a_manifest_would_run(tmp_path):
    nodes = h.hosts_in("hpc-compute")
    whole = f"--exclusive --nodes={len(nodes)} --time=30"
    running = h.Gate(whole).wait("RUNNING")
    waiting = h.Gate(whole)
    sized = {"resources": {"limits": {"cpu": 1}}}
    pods = [
        h.pod("job", "true", **sized),
        h.pod("web", "true", spec={"runtimeClassName": None}, **sized),
        h.pod("lost", "true", spec={"runtimeClassName": None, "nodeSelector": {"disk": "none"}}),
    ]
    (file := tmp_path / "pods.yaml").write_text(yaml.safe_dump_all(pods))
    try:
        h.until("a reason", lambda: h.slurm(f"squeue -h -j {waiting.id} -o %r") == "Resources")
        with concurrent.futures.ThreadPoolExecutor() as threads:
            placing = threads.submit(h.sluice, "plan", "--place", file, "-o", "json", check=False)
            plan = json.loads(h.sluice("plan", "-o", "json").stdout)
    finally:
        h.slurm(f"scancel {waiting.id} {running.id}")

    nothing, proposed, _ = (outcome["starts"][f"job {waiting.id}"] for outcome in plan["outcomes"])
    assert 1700 < nothing <= 1800 and proposed < 30
    assert [action["to"] for action in plan["decision"]["actions"]] == ["hpc-compute"] * len(nodes)
    assert placing.result().returncode == 1, placing.result().stderr
    job, web, lost = json.loads(placing.result().stdout)["placements"]["nothing"]
    assert job["starts"][0]["hosts"][0] in nodes and 3500 < job["starts"][0]["seconds"] <= 3600
    assert (web["starts"][0]["seconds"], web["starts"][0]["group"]) == (0, "cloud-workers")
    assert "No Host suits its selectors" in lost["whyNot"]
