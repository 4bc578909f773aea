"""An installation's life, in order: a Cluster from the ClusterClass, an upgrade, a move, an end.

It needs a fresh demo, and uses it up. hack/test-clusterctl runs it.
"""

import base64
import contextlib
import datetime
from unittest import mock

import pytest

from capi_provider.bootstrap.keys import Keys
from sluice import release
from sluice.core import pki
from sluice.lab import lab, layout
from tests.clusterctl import second
from tests.e2e import clusterctl, in_cluster, management
from tests.e2e import harness as h

NEXT = f"{release.version().rpartition('.')[0]}.999"
HOSTS = [layout.host_name(index) for index in range(layout.DEFAULT_HOSTS)]
HPC = "--selector=cluster.x-k8s.io/cluster-name=hpc"
CONTROLLERS = f"{HPC},cluster.x-k8s.io/control-plane"


@pytest.fixture(scope="module", autouse=True)
def installed():
    lab.require_up()
    with in_cluster.installed(NEXT):
        yield


@pytest.fixture(scope="module")
def target():
    with second.running() as kubeconfig:
        yield kubeconfig


def all_ready():
    def ready():
        machines = h.items("machines")
        return machines and all(h.condition(m, "Ready").get("status") == "True" for m in machines)

    h.until_condition("cluster", "hpc", "Available", 300, status="True")
    h.settled("hpc-compute", 300)
    h.until("every Machine to be ready", ready, 300)


def until_off(host):
    h.until(f"{host} to be off", lambda: h.get("host", host)["status"]["phase"] == "Off")


def on_record():
    """What the management cluster knows, and must not lose."""
    secrets = ["hpc-slurm-keys", layout.SSH_SECRET, layout.BMC_SECRET]
    kinds = "hosts,balancers,sluicemachines,slurmcontrolplanes,clusterclasses"
    found = {(body["kind"], body["metadata"]["name"]): body["spec"] for body in h.items(kinds)}
    return found | {name: h.secret(name) for name in secrets}


def on_machines(asleep):
    """What any bootstrap, cleaning, restart or change of settings would alter."""
    script = """
        stat -c '%n %y' /var/lib/sluice/claim/* /etc/slurm/slurm.conf 2>/dev/null || true
        systemctl show -p Id,InvocationID slurmd slurmctld munge kubelet ssh"""
    return {host: h.on(host, script) for host in HOSTS if host != asleep}


def test_a_cluster_from_the_cluster_class_is_built_once_although_the_manager_is_killed():
    h.run("delete", "pod", "hello", "--ignore-not-found")
    h.run("delete", "cluster", "hpc", "--timeout=200s")
    counts = ("--control-plane-machine-count=2", "--worker-machine-count=2")
    h.run("apply", "--filename=-", stdin=clusterctl.generate("hpc", "--flavor=topology", *counts))

    def bootstrapping():
        reasons = (h.condition(m, "Ready").get("reason") for m in h.items("sluicemachines", HPC))
        return "Bootstrapping" in reasons

    h.until("a bootstrap", bootstrapping)
    h.run(
        "delete", "pod", in_cluster.pod("manager")["metadata"]["name"], in_cluster.SYSTEM, "--now"
    )
    all_ready()
    h.until("both controllers", lambda: h.slurm("scontrol ping").count("is UP") == 2, 200)
    all_ready()
    h.until_condition("cluster", "hpc", "TopologyReconciled", status="True")
    claimed = h.hosts_of(HPC.removeprefix("--selector="))
    assert len(set(claimed)) == 4 and len(h.free_hosts()) == 1
    assert len(h.slurm("srun -N2 hostname", "lab1").split()) == 2
    assert h.output_of(h.pod("classy", *h.HOST_UID)) == "2001\n"


def test_a_variable_changes_slurm_in_place():
    machines = [body["metadata"]["uid"] for body in h.items("machines")]
    variables = h.get("cluster", "hpc")["spec"]["topology"]["variables"]
    slurm = next(item for item in variables if item["name"] == "slurm")
    slurm["value"]["settings"] = {"MaxArraySize": 77}
    h.patch("cluster", "hpc", {"spec": {"topology": {"variables": variables}}})
    h.until("the setting", lambda: h.slurm("scontrol show config | grep 'MaxArraySize *= 77'"))
    assert [body["metadata"]["uid"] for body in h.items("machines")] == machines


def test_an_ageing_authority_is_prolonged_under_a_running_pod():
    h.apply(h.idle("lasting"))
    job = h.job_of(h.until_phase("lasting", "Running"))
    old = {body["metadata"]["uid"] for body in h.items("machines", CONTROLLERS)}
    # Certificates are backdated, so one this short is past half of its life at once.
    with mock.patch.object(pki, "YEAR", datetime.timedelta(minutes=2)):
        aged = pki.prolong(Keys.from_secret(h.secret("hpc-slurm-keys")).authority).certificate
    data = {"current.crt": base64.b64encode(aged.encode()).decode()}
    h.patch("secret", "hpc-slurm-keys", {"data": data})

    def renewed():
        trusted = h.secret("hpc-slurm-bridge")["ca.crt"].decode()
        now = {body["metadata"]["uid"] for body in h.items("machines", CONTROLLERS)}
        return len(now) == 2 and not now & old and not pki.past_half_life(trusted)

    h.until("new controllers, and clients that follow", renewed, 400)
    all_ready()
    assert h.job_state(job) == "RUNNING"
    assert h.until("exec", lambda: h.run("exec", "lasting", "--", "echo", "here")) == "here\n"
    h.run("delete", "pod", "lasting")


def test_an_upgrade_leaves_a_running_pod_alone_and_renews_cluster_apis_token():
    h.apply(h.idle("steady"))
    job = h.job_of(h.until_phase("steady", "Running"))
    kubeconfig = h.secret("hpc-kubeconfig")
    release.write(clusterctl.FOLDER, clusterctl.IMAGE, NEXT)
    clusterctl.run("upgrade", "apply", *(f"{flag}:{NEXT}" for flag in clusterctl.PROVIDERS))
    in_cluster.wait()
    for part in in_cluster.PARTS:
        assert in_cluster.pod(part)["spec"]["containers"][0]["image"].endswith(f":{NEXT}")
    h.until("a new token", lambda: h.secret("hpc-kubeconfig") != kubeconfig)
    assert h.job_state(job) == "RUNNING" and h.jobs_named_for(h.get("pod", "steady")) == [job]
    assert h.run("exec", "steady", "--", "echo", "here") == "here\n"
    h.run("delete", "pod", "steady")


def test_a_move_carries_everything_and_touches_no_machine(target):
    terms = {"mode": "Recommend", "groups": [{"name": "cloud-workers", "min": 1, "max": 1}]}
    h.apply(h.thing("Balancer", "moved", "sluice.dev/v1alpha1", spec=terms))
    (asleep,) = h.free_hosts()
    h.patch("host", asleep, {"spec": {"power": {"online": False}}})
    until_off(asleep)
    all_ready()
    job, controller = h.Gate().wait("RUNNING"), h.controller()
    h.apply(h.shell("running", "until [ -e /tmp/end ]; do sleep 0.1; done; echo done; exit 3"))
    pods_job = h.job_of(h.until_phase("running", "Running"))
    held = h.shell("queued", "echo started")
    held["metadata"]["annotations"] = {"slurm.sluice.dev/hold": "true"}
    h.apply(held)
    held_job = h.until("the held job", lambda: h.jobs_named_for(h.get("pod", "queued")))[0]
    before = on_record(), on_machines(asleep)
    clusterctl.run("move", f"--to-kubeconfig={clusterctl.from_inside(target)}")

    assert [body["kind"] for body in h.items("sluice,clusters,machines")] == ["SlurmBridge"]
    h.until_condition("slurmbridge", "hpc", reason="LeftBehind")
    with management.at(target):
        all_ready()
        until_off(asleep)
        assert (on_record(), on_machines(asleep)) == before
        assert not h.items(
            "events", "--field-selector=involvedObject.kind=SluiceMachine,reason=Provisioned"
        )
        assert (
            h.on(controller, f"squeue -h -j {job.id},{pods_job} -o %T").split() == ["RUNNING"] * 2
        )
        h.patch("host", asleep, {"spec": {"power": {"online": True}}})
        job.open()
        assert h.output_of(h.pod("moved", *h.HOST_UID)) == "2001\n"
        h.slurm(f"scontrol release {held_job}")

    # The pod's end may cut the command short.
    with contextlib.suppress(h.SluiceError):
        h.run("exec", "running", "--", "touch", "/tmp/end")
    (status,) = h.until_phase("running", "Failed")["status"]["containerStatuses"]
    assert (status["state"]["terminated"]["exitCode"], h.run("logs", "running")) == (3, "done\n")
    assert h.job_of(h.until_phase("queued", "Succeeded")) == held_job
    spools = [h.spool_of(h.get("pod", name)) for name in ("running", "queued")]
    h.delete("pods", "--all-namespaces", "--field-selector=spec.nodeName=hpc-partition-batch")
    h.until("the old Nodes to go", lambda: not h.items("nodes", "-lsluice.dev/virtual-node"))
    h.until("the old Secret to go", lambda: not h.exists("secret", "hpc-slurm-bridge"))
    assert not h.items("sluice") and not any(spool.exists() for spool in spools)


def test_the_new_management_cluster_can_end_what_the_old_one_built(target):
    with management.at(target):
        (worker,) = h.hosts_in("cloud-workers")
        rest = [host for host in HOSTS if host != worker]
        h.run("delete", "cluster", "hpc", "--timeout=200s")
        h.until("every Host to be free", lambda: h.free_hosts() == rest)
        assert {host: h.residue(host) for host in rest} == dict.fromkeys(rest, "")
        assert not h.items("nodes")
