"""Replacing the Cluster's nodes, deleting it, and then the lab."""

import pathlib

import pytest

from sluice.lab import cgroups, layout, services
from tests.e2e import harness as h

pytestmark = pytest.mark.ends_lab


@pytest.mark.pool(compute=2, workers=3)
def test_a_template_change_rolls_through_a_full_pool_without_ending_a_job():
    """It is here so that no other rollout has to undo it."""
    assert not h.free_hosts()
    job = h.Gate("-N2").wait("RUNNING")
    config = {"template": {"spec": {"features": ["renewed"], "cpus": 8, "memoryMiB": 16384}}}
    version = "bootstrap.cluster.x-k8s.io/v1alpha1"
    h.apply(h.thing("SlurmConfigTemplate", "renewed", version, spec=config))
    h.patch(
        "machinedeployment",
        "hpc-compute",
        {"spec": {"template": {"spec": {"bootstrap": {"configRef": {"name": "renewed"}}}}}},
    )
    found = h.until_condition("slurmcontrolplane", "hpc", "Draining", status="True")
    assert f"job {job.id}" in found["message"]
    job.open()
    job.wait("COMPLETED")
    # The group's own counts may still be those from before the change.
    h.until("two new nodes", lambda: h.slurm("sinfo -hN -o %f").count("renewed") == 2, 150)
    h.settled("hpc-compute")
    assert len(h.slurm("srun -N2 -C renewed hostname", "lab1").split()) == 2


def test_deleting_the_cluster_waits_for_jobs_then_leaves_every_host_clean():
    job = h.Gate().wait("RUNNING")
    machine = h.machine_on(h.slurm(f"squeue -h -j {job.id} -o %N"))
    h.run("delete", "clusters", "--all", "--wait=false")
    found = h.until_condition("machine", machine, "SlurmDrained", reason="WaitingForJobs")
    assert f"job {job.id}" in found["message"]
    # As a foreground cascade would.
    h.run("delete", "sluicemachine", h.machine_on(h.controller()), "--wait=false")
    h.until_condition("sluicemachine", h.machine_on(h.controller()), reason="WaitingForDrain")
    assert h.job_state(job.id) == "RUNNING"
    job.open()
    h.until("the Clusters to go", lambda: not h.items("clusters"), 180)

    everyone = [layout.host_name(index) for index in range(layout.DEFAULT_HOSTS)]
    h.until("every Host to be free", lambda: h.free_hosts() == everyone)
    assert {host: h.residue(host) for host in everyone} == dict.fromkeys(everyone, "")
    assert h.items("nodes") == h.items("slurmbridges,sluicemachines,slurmconfigs") == []
    h.until("the keys to go", lambda: not h.exists("secret", "hpc-slurm-keys"))
    assert not list(layout.SHARED.glob("sluice/*/pods/*"))


def test_down_leaves_nothing_behind_after_a_crash():
    processes = cgroups.processes()
    services.kill("etcd")
    (layout.STATE / "complete").unlink()
    h.sluice("lab", "down")

    def alive(pid):
        try:
            return ") Z " not in pathlib.Path(f"/proc/{pid}/stat").read_text()
        except OSError:
            return False

    assert len(processes) > 20
    # A process leaves its cgroup a moment before it has ended.
    h.until("the processes to end", lambda: not any(map(alive, processes)), 10)
    assert layout.NAME not in pathlib.Path("/proc/mounts").read_text()
    assert not list(pathlib.Path("/sys/fs/cgroup").rglob(layout.NAME))
    assert not layout.STATE.exists()
    assert "The lab is down" in h.sluice("lab", "status", check=False).stderr
