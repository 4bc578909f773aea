"""The last release builds clusters and starts work of every kind, and today's code takes over."""

import hashlib

import pytest

from sluice.lab import commands, layout, providers, services
from slurm_bridge import bundle
from tests.e2e import harness as h
from tests.upgrade.release import Release

HOSTS = [layout.host_name(index) for index in range(layout.DEFAULT_HOSTS)]
IN_TEAM = "--namespace=team-b"
DAEMONS = "slurmctld slurmdbd slurmd munge mariadb kubelet containerd"


@pytest.fixture
def release(tmp_path):
    release = Release(tmp_path)
    with release.lab():
        h.run("apply", f"--filename={release.folder}/examples")
        h.scale("hpc-compute", 3)
        h.settled("hpc-compute", timeout=240)
        h.settled("cloud-workers")
        yield release


def waiting_pod(name, exit_code=0):
    """It ends once /shared/NAME exists, and counts its starts in /shared/NAME.starts."""
    script = f"echo x >>/s/{name}.starts; until [ -e /s/{name} ]; do sleep 0.1; done; echo done"
    volumes = [{"name": "s", "hostPath": {"path": "/shared/upgrade"}}]
    mounts = [{"name": "s", "mountPath": "/s"}]
    return h.shell(
        name, f"{script}; exit {exit_code}", spec={"volumes": volumes}, volumeMounts=mounts
    )


def lend(release, host):
    lending = {"namespaces": [{"name": "team-b", "quota": {"instances": 1}}], "hostSelector": {}}
    h.apply(h.thing("Site", "lender", "sluice.dev/v1alpha1", spec={"lending": lending}))
    h.patch("host", host, {"spec": {"site": "lender"}})
    key = release.folder / "id"
    commands.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
    asking = ["--host", "--for=2h", "--user=ann", f"--key={key}.pub", "--timeout=60"]
    release.sluice("lease", "create", "box", *asking, IN_TEAM)
    h.on(host, "touch /tmp/mine; setsid sleep 9999 >/dev/null 2>&1 &", "lease-ann")


def identities():
    """All that a restart, a rollout or a second claim would change."""
    return {
        "machines": {item["metadata"]["uid"] for item in h.items("machines")},
        "claims": [host["spec"]["claim"]["id"] for host in h.items("hosts")],
        "daemons": [h.on(host, f"systemctl show -P InvocationID {DAEMONS}") for host in HOSTS],
        "sleepers": [h.on(host, "pgrep -xf 'sleep 9999' || true") for host in HOSTS],
    }


def test_nothing_restarts_all_work_ends_rightly_and_old_claims_are_cleaned_safely(release):
    gates = layout.SHARED / "upgrade"
    h.pod_policy(sbatch={"*": {"allow": ["standard", "dependency"]}})
    h.slurm("install -d -m 1777 /shared/upgrade")
    (lent,), (worker,) = h.free_hosts(), h.hosts_in("cloud-workers")
    moving = h.hosts_in("hpc-compute")[-1]
    lend(release, lent)
    job = h.Gate(f"-w {moving}").wait("RUNNING")
    release.sluice("move", moving, "--to=cloud-workers", "--no-wait")
    h.until("the drain", lambda: h.drain_reason(moving) != "none")
    queued = waiting_pod("queued")
    queued["metadata"]["annotations"] = {"sbatch.sluice.dev/dependency": f"afterok:{job.id}"}
    h.apply(h.web("web", worker), waiting_pod("running"), waiting_pod("unseen", 3), queued)
    pods = ("running", "unseen", "queued")
    jobs = {name: h.until("a job", lambda n=name: h.job_of(h.get("pod", n))) for name in pods}
    for name in ("running", "unseen"):
        h.until_phase(name, "Running")
    h.run("rollout", "status", "deployment/web", "--timeout=60s")
    before = identities()

    services.kill("manager")
    services.kill("vkubelet")
    (gates / "unseen").touch()
    h.until("a job to end unseen", lambda: h.job_state(jobs["unseen"]) == "FAILED")
    providers.install()
    providers.start()

    digest = hashlib.sha256(bundle.build()).hexdigest()
    installed = "readlink /opt/sluice/bridge/current"
    h.until("today's bridge", lambda: h.slurm(installed) == digest)
    assert h.output_of(h.pod("after", *h.HOST_UID)) == "2001\n"
    assert h.container_state(h.until_phase("unseen", "Failed"))["terminated"]["exitCode"] == 3
    assert h.run("exec", "running", "--", "id", "-un") == "lab1\n"
    assert h.job_state(job.id) == "RUNNING"
    assert identities() == before

    job.open()
    for name in ("running", "queued"):
        (gates / name).touch()
        h.until_phase(name, "Succeeded")
    for name in pods:
        assert h.jobs_named_for(h.get("pod", name)) == [jobs[name]]
        assert (gates / f"{name}.starts").read_text() == "x\n"
        assert h.run("logs", name) == "done\n"
    h.until("the move", lambda: h.get("host", moving)["status"]["move"]["phase"] == "Done", 150)
    assert sorted(h.hosts_in("cloud-workers")) == sorted([worker, moving])

    h.sluice("lease", "release", "box", IN_TEAM)
    h.delete("deployments,pods", "--selector=test=e2e")
    h.run("delete", "clusters", "--all", "--wait=false")
    h.until("the Clusters to go", lambda: not h.items("clusters"), 180)
    h.until("every Host to be free", lambda: h.free_hosts() == HOSTS)
    assert {host: h.residue(host) for host in HOSTS} == dict.fromkeys(HOSTS, "")
    assert h.on(lent, "grep lease- /etc/passwd || pgrep -xf 'sleep 9999' || true") == ""
    assert h.admins_losses() == {}
