"""Slurm's own jobs, as read-only pods."""

from tests.e2e import api
from tests.e2e import harness as h

NAMESPACE = "team-b"
HOSTILE = "<b>$(id) é"


def mirrors():
    return {
        body["metadata"]["name"]: body
        for body in h.items("pods", "-n", NAMESPACE, "-l", "sluice.dev/mirror-of-user")
    }


def shown(job, reason):
    def probe():
        body = mirrors()[f"hpc-job-{job.id}"]
        return body["status"]["reason"] == reason and body

    return h.until(f"the mirror to be {reason}", probe)


def test_jobs_appear_as_pods_and_nothing_done_to_those_reaches_them():
    h.apply(h.idle("real"))
    own = h.job_of(h.until_phase("real", "Running"))
    running, held = h.Gate(f"-N2 --mem=1536M -J '{HOSTILE}'").wait("RUNNING"), h.Gate("--hold")
    h.patch("slurmbridge", "hpc", {"spec": {"mirror": {"namespace": NAMESPACE}}})
    try:
        body = shown(running, "Running")
        name, notes = body["metadata"]["name"], body["metadata"]["annotations"]
        facts = [notes[f"job.sluice.dev/{fact}"] for fact in ("name", "user", "nodes")]
        assert facts == [HOSTILE, "lab1", h.slurm(f"squeue -h -j {running.id} -o %N")]
        assert body["spec"]["containers"][0]["resources"]["requests"] == {
            "cpu": "2",
            "memory": "3Gi",
        }
        assert "JobHeldUser" in shown(held, "Pending")["status"]["message"]
        assert f"hpc-job-{own}" not in mirrors()

        api.delete_pod(NAMESPACE, f"hpc-job-{held.id}")
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        api.request("POST", f"{api.path(NAMESPACE, 'pods', name)}/eviction", eviction)
        evicted = body["metadata"]["uid"]
        h.until("a new mirror", lambda: shown(running, "Running")["metadata"]["uid"] != evicted)
        assert [h.job_state(job.id) for job in (running, held)] == ["RUNNING", "PENDING"]

        running.open()
        assert shown(running, "Completed")["status"]["phase"] == "Succeeded"
    finally:
        h.patch("slurmbridge", "hpc", {"spec": {"mirror": None}})
    h.until("the mirrors to go", lambda: not mirrors())
    assert h.job_state(held.id) == "PENDING"
