"""The strict site's file systems and its proxy: late, without locks, small and purged."""

import contextlib

import pytest

from sluice.lab.strict import logins
from tests.e2e import harness as h
from tests.e2e.strict import centre

SPOOL = "/scratch/robot/purged"
POLICY = {"spoolDir": SPOOL}


@pytest.fixture(scope="module")
def where(strict_site):
    with centre.attached("files", POLICY, squeueSeconds=3) as spec:
        yield spec
    centre.slurm(f"rm -rf {SPOOL}")


@contextlib.contextmanager
def queued(manifest):
    """Gives the pod's spool, and lets its job start afterwards."""
    name = manifest["metadata"]["name"]
    manifest["metadata"]["annotations"] = {"slurm.sluice.dev/begin": "now+1hour"}
    h.apply(manifest)
    h.until("its job", lambda: "sluice.dev/job-id" in h.get("pod", name)["metadata"]["annotations"])
    pod = h.get("pod", name)
    yield f"{SPOOL}/{logins.ROBOT}/pods/{pod['metadata']['uid']}"
    centre.slurm(f"scontrol update job={h.job_of(pod)} StartTime=now", "root")


def purge_a_layer():
    centre.slurm(f"rm $(ls {SPOOL}/robot/images/*/layer-* | head -1)")


def test_the_logins_proxy_fetches_an_image_also_after_a_purge_and_stays_out_of_it(where):
    assert "proxy" not in h.output_of(h.pod("first", "env", spec=where)).lower()
    purge_a_layer()
    assert h.output_of(h.pod("second", "echo", "again", spec=where)) == "again\n"


@pytest.mark.slow
def test_an_image_that_is_purged_while_its_pod_waits_is_fetched_by_the_jobs_proxy(where):
    with queued(h.pod("waits", "echo", "here", spec=where)):
        purge_a_layer()
    assert h.until_phase("waits", "Succeeded", "Failed")["status"]["phase"] == "Succeeded"
    assert h.run("logs", "waits") == "here\n"


@pytest.mark.slow
def test_a_workload_that_shows_late_is_waited_for(where):
    with queued(h.pod("late", "echo", "here", spec=where)) as spool:
        centre.slurm(f"mv {spool}/workload.json {spool}/aside")
    h.until("its job to run", lambda: centre.slurm(f"ls {spool} | grep runner.out || true"))
    centre.slurm(f"mv {spool}/aside {spool}/workload.json")
    assert h.until_phase("late", "Succeeded", "Failed")["status"]["phase"] == "Succeeded"


@pytest.mark.slow
def test_a_purged_spool_is_said_to_be_so_and_gets_no_second_job(where):
    with queued(h.pod("purged", "true", spec=where)) as spool:
        centre.slurm(f"rm {spool}/workload.json")
    pod = h.until_phase("purged", "Succeeded", "Failed")
    assert pod["status"]["reason"] == "SpoolPurged"
    name = f"pod-{pod['metadata']['uid']}"
    assert len(centre.slurm(f"squeue --all -h -t all -n {name} -o %A", "root").split()) == 1
