"""Moving Hosts between Slurm and Kubernetes, and what lies between two owners."""

import json
import pathlib
import threading

import pytest

from sluice.core import shipped
from sluice.lab import cgroups, services
from tests.e2e import harness as h
from tests.e2e import work

SLURM = {"slurmd", "slurmstepd"}
KUBERNETES = {"kubelet", "containerd-shim"}
# What Calico would add, which the lab has not, and a chain of the admin's.
POD_NETWORK = """
    touch /etc/cni/net.d/calico-kubeconfig; ip link add vxlan.calico type bridge
    iptables -N ADMIN; iptables -t nat -N cali-OUTPUT
    iptables -t nat -A OUTPUT -m comment --comment 'for pods' -j cali-OUTPUT
"""


class Sides(threading.Thread):
    """Samples a host's processes from outside, and records which schedulers it serves."""

    def __init__(self, host):
        super().__init__(daemon=True)
        self.host, self.history, self.done = host, [], threading.Event()
        self.start()

    def run(self):
        while not self.done.wait(0.05):
            names = set(map(self.name_of, cgroups.processes(self.host)))
            side = "slurm" * bool(names & SLURM) + "kubernetes" * bool(names & KUBERNETES)
            if side and [side] != self.history[-1:]:
                self.history.append(side)

    @staticmethod
    def name_of(pid):
        try:
            return pathlib.Path(f"/proc/{pid}/comm").read_text().strip()
        except OSError:
            return ""


def view(host):
    hosts = json.loads(h.sluice("status", "-o", "json").stdout)["hosts"]
    return next(item for item in hosts if item["name"] == host)


def until_move(host, phase, text=""):
    def probe():
        body = h.get("host", host)
        status = body["status"]["move"]
        current = body["spec"].get("move", status)["id"] == status["id"]
        return current and status["phase"] == phase and text in status["message"]

    h.until(f"the move of {host} to be {phase} {text}", probe)


def replicas():
    names = ("hpc-compute", "cloud-workers")
    return [h.get("machinedeployment", name)["spec"]["replicas"] for name in names]


def test_a_host_moves_under_a_job_serves_a_pod_and_comes_back_never_serving_both():
    host, other = h.hosts_in("hpc-compute")
    free, sides = h.free_hosts(), Sides(host)
    # Those from the start of the claim have gone, if the host has rebooted since.
    h.on(host, "admin-things add claim")
    job = h.Gate(f"-w {host}").wait("RUNNING")
    h.slurm(f"srun -w {host} sh -c 'touch /tmp/left /dev/shm/left'", "lab1")
    h.on(host, "setsid sleep 4321 >/dev/null 2>&1 &", "lab1")
    # An account with a low uid, of which no process is left to show that it ran a job.
    h.slurm(f"srun -w {host} sh -c 'mkdir /tmp/left.d; ipcmk -M 64'", "games")
    # As `kubeadm reset` leaves it.
    h.on(host, "mkdir -p /etc/kubernetes/pki")
    h.on(host, "echo pushed >/etc/slurm/gres.conf")
    removed, _, left = h.sluice("host", "clean", host, "--dry-run").stdout.partition("Would leave")
    assert "Slurm jobs" in removed and "file /tmp/left.d\n" in removed and "admin-" not in removed
    assert "mount /mnt/admin-claim" in left and "/etc/slurm/gres.conf" in left
    h.sluice("move", host, "--to", "cloud-workers", "--no-wait")
    until_move(host, "Draining", f"job {job.id}")
    services.kill("manager")
    services.resume("manager")
    seen = view(host)
    assert (seen["side"], seen["work"], seen["movingTo"]) == ("Slurm", [job.id], "cloud-workers")

    job.open()
    assert "Done" in h.sluice("move", host, "--to", "cloud-workers").stdout
    assert h.job_state(job.id) == "COMPLETED"
    h.run("apply", "--filename", shipped.EXAMPLES)
    assert (replicas(), h.hosts_in("hpc-compute"), h.free_hosts()) == ([1, 2], [other], free)
    traces = "pgrep -u lab1; ipcs | grep games; ls -d /tmp/left* /dev/shm/left /etc/munge/*"
    assert h.on(host, f"set +e; ({traces}) 2>/dev/null; true") == ""
    cleaning = h.get("host", host)["status"]["cleaning"]
    assert {"file /tmp/left", "service slurmd.service"} <= set(cleaning["removed"])
    assert any(item.startswith("mount /mnt/admin-claim") for item in cleaning["left"])
    assert h.on(host, "cat /etc/slurm/gres.conf; rm /etc/slurm/gres.conf") == "pushed"
    h.on(host, POD_NETWORK)
    assert h.until("the labels of a real Node", lambda: h.shows_profile(h.node_of(host), host))
    web = h.web("web", host)
    web["spec"]["template"]["spec"]["nodeSelector"]["profile.sluice.dev/cost-max-high"] = "true"
    h.apply(web)
    h.run("rollout", "status", "deployment/web", "--timeout=60s")
    assert view(host)["work"][0].startswith("default/web-")

    waiting = h.Gate("-N2").wait("PENDING")
    h.sluice("move", host, "--to", "hpc-compute")
    waiting.wait("RUNNING").open()
    sides.done.set()
    assert h.until("its features", lambda: h.has_profile_features(host))
    assert h.until(
        "the labels of a virtual Node", lambda: h.shows_profile(f"hpc-node-{host}", host)
    )
    assert sides.history == ["slurm", "kubernetes", "slurm"]
    assert (replicas(), h.free_hosts(), h.exists("node", h.node_of(host))) == ([2, 1], free, False)
    assert h.on(host, work.TRACES[work.KUBERNETES]) == ""
    assert h.on(host, "iptables -S ADMIN; iptables -X ADMIN; ls /etc/cni/net.d").split() == [
        *("-N", "ADMIN", "lab.conflist")
    ]
    # The folder was there before the claim, so only the keys in it have gone.
    h.on(host, "rmdir /etc/kubernetes/pki")
    h.run("delete", "deployment", "web")


def test_count_picks_the_soonest_and_a_dry_run_changes_nothing():
    late, soon = h.hosts_in("hpc-compute")
    jobs = [
        h.Gate(f"-w {host} -t {limit}").wait("RUNNING") for host, limit in ((late, 60), (soon, 5))
    ]
    h.until("the jobs to show", lambda: view(soon)["work"] == [jobs[1].id])
    plan = h.sluice("move", "--count", 3, "--to", "cloud-workers", "--dry-run").stdout
    assert [line.split()[0] for line in plan.splitlines()] == [*h.free_hosts(), soon]
    assert not [host for host in h.items("hosts") if "move" in host["spec"]]
    for job in jobs:
        job.open()


def test_a_request_that_cannot_work_is_refused_with_the_cause():
    for words, cause in [
        (["nowhere", "--to", "cloud-workers"], "no Host 'nowhere'"),
        (["host-5", "--to", "nothing"], "There are: cloud-workers, hpc-compute"),
        ([h.controller(), "--to", "cloud-workers"], "of no MachineDeployment"),
        (["--count", 9, "--to", "cloud-workers"], "Only 4 Hosts"),
    ]:
        assert cause in h.sluice("move", *words, check=False).stderr


def test_cancelling_undoes_sluices_drain_and_not_an_admins():
    ours, admins = hosts = h.hosts_in("hpc-compute")
    job = h.Gate("-N2").wait("RUNNING")
    h.slurm(f"scontrol update node={admins} state=drain reason='bad fan'")
    h.sluice("move", *hosts, "--to", "cloud-workers", "--no-wait")
    for host in hosts:
        until_move(host, "Draining", f"job {job.id}")
    h.sluice("move", *hosts, "--cancel")
    for host in hosts:
        h.until_condition("machine", h.machine_on(host), "SlurmDrained", reason="Serving")
    assert (h.drain_reason(ours), h.drain_reason(admins), replicas()) == ("none", "bad fan", [2, 1])
    assert h.job_state(job.id) == "RUNNING"
    job.open()
    h.slurm(f"scontrol update node={admins} state=resume")


def test_past_the_deadline_a_job_is_requeued_with_an_event():
    job = h.Gate("--array=1-2 --exclusive").wait("RUNNING\nRUNNING")
    # The last task has the array's own id, by which Slurm would requeue both.
    host = h.slurm(f"squeue -h -j {job.id}_2 -o %N")
    machine = h.machine_on(host)
    h.sluice("move", host, "--to", "cloud-workers", "--deadline", "2s")
    assert [h.job_state(f"{job.id}_{task}") for task in (1, 2)] == ["RUNNING", "PENDING"]
    assert f"Job {job.id}_2 was requeued" in h.event_messages(machine, "JobRequeued")[0]
    h.slurm(f"scancel {job.id}")


@pytest.mark.pool(compute=1, workers=2)
def test_leaving_kubernetes_honours_a_disruption_budget():
    host = h.hosts_in("cloud-workers")[-1]
    budget = {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "guarded", "labels": {"test": "e2e"}},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "guarded"}}},
    }
    h.apply(h.web("guarded", host), budget)
    h.run("rollout", "status", "deployment/guarded", "--timeout=60s")
    h.sluice("move", host, "--to", "hpc-compute", "--no-wait")
    until_move(host, "Draining", "PodDisruptionBudget")
    h.run("cordon", node := h.node_of(host))
    h.sluice("move", host, "--cancel")
    h.until("the taint to go", lambda: "sluice.dev/moving" not in str(h.get("node", node)["spec"]))
    assert h.get("node", node)["spec"]["unschedulable"] and view(host)["closed"]
    h.run("uncordon", node)
    assert h.get("deployment", "guarded")["status"]["readyReplicas"] == 1
    h.run("delete", "pdb", "guarded")
    h.sluice("move", host, "--to", "hpc-compute")
    assert replicas() == [2, 1]


@pytest.fixture
def released():
    """Bootstraps a free Host with a command, and then lets go of it."""
    host = h.free_hosts()[-1]

    def use(command, mounts=(), **spec):
        h.patch("host", host, {"spec": spec})
        config = json.dumps({"runcmd": [command], "mounts": mounts})
        h.plain_machine("tenant", f"#cloud-config\n{config}", host)
        h.until_condition("sluicemachine", "tenant", status="True")
        h.run("delete", "machine", "tenant", "--timeout=60s")
        return host

    yield use
    h.until("the Host to be free", lambda: host in h.free_hosts())
    h.patch("host", host, {"spec": {"reset": None}})


def test_a_host_that_cannot_be_cleaned_is_quarantined_until_retried_or_forced(released):
    # A process from before the claim is not Sluice's to end, and it keeps the mount busy.
    host = h.free_hosts()[-1]
    holder = "until cd /media/x/busy 2>/dev/null; do sleep 0.1; done; touch held; exec sleep 600"
    h.on(host, f"systemd-run -q --collect --unit=holder sh -c '{holder}'")
    wait = "mkdir /media/x/busy; until [ -e /media/x/busy/held ]; do sleep 0.1; done"
    earlier = len(h.event_messages(host, "Quarantined"))
    released(wait, mounts=[["x", "/media/x", "tmpfs"]])
    listed = h.sluice("host", "list", "--quarantined").stdout
    assert host in listed and "mount /media/x" in listed and host not in h.free_hosts()

    h.sluice("host", "retry", host)
    h.until("another quarantine", lambda: len(h.event_messages(host, "Quarantined")) == earlier + 2)
    assert "--force" in h.sluice("host", "release", host, check=False).stderr
    h.sluice("host", "release", host, "--force")
    h.until("the release", lambda: h.event_messages(host, "ForceReleased"))
    h.on(host, "systemctl stop holder; umount /media/x; rmdir /media/x")
    assert "in use" in h.sluice("host", "retry", h.controller(), check=False).stderr


@pytest.mark.parametrize(("reset", "survivors"), [("Reboot", "/root/left"), ("Hook", "")])
@pytest.mark.slow
@pytest.mark.promise
def test_a_host_can_be_rebooted_or_reimaged_between_owners(released, reset, survivors):
    host = released("touch /run/left /root/left", reset=reset)
    h.until("the Host to be free", lambda: host in h.free_hosts())
    assert h.on(host, "ls /run/left /root/left 2>/dev/null || true") == survivors
