"""Hosts are really stopped and started, through sushy-tools, ipmi_sim and magic packets."""

import concurrent.futures
import json

from sluice_lab import bmcs, layout, services
from tests.e2e import harness as h

BROKEN = layout.SHARED / "cannot-boot"


def side_by_side(*steps):
    with concurrent.futures.ThreadPoolExecutor(len(steps)) as threads:
        for outcome in [threads.submit(step) for step in steps]:
            outcome.result()


def index(host):
    return int(host.removeprefix("host-"))


def power(host, **settings):
    h.patch("host", host, {"spec": {"power": settings}})


def restore(host):
    usual = {"bootTimeoutSeconds": None, "bootAttempts": None, "shutdownTimeoutSeconds": None}
    unset = {"tls": None, "credentialsSecretRef": None, "online": True}
    power(host, **usual | unset | bmcs.settings(index(host)))


def until_phase(host, phase):
    def probe():
        status = h.get("host", host)["status"]
        return status["phase"] == phase and status

    return h.until(f"{host} to be {phase}", probe, 60)


def switched(host):
    """What the emulators have done to it."""
    lines = services.log_file("power").read_text().splitlines()
    return [line.split(f" {host} ")[1] for line in lines if f" {host} " in line]


def with_ipmi(hosts):
    return next(host for host in hosts if bmcs.scheme(index(host)) == "ipmi")


def test_free_hosts_go_off_and_come_back_and_a_busy_one_is_never_touched():
    free = h.free_hosts()
    hung = with_ipmi(free)
    broken = next(host for host in free if host != hung)
    job = h.Gate().wait("RUNNING")
    busy = h.slurm(f"squeue -h -j {job.id} -o %N")
    before = {host: len(switched(host)) for host in (hung, broken, busy)}

    def news(host):
        return switched(host)[before[host] :]

    def a_claimed_host_stays_on():
        assert "in use" in h.sluice("host", "power", busy, "off", check=False).stderr
        power(busy, online=False)
        h.until_condition("host", busy, "PowerManaged", reason="Claimed")
        restore(busy)

    def a_hung_shutdown_is_cut_and_a_machine_wakes_the_host():
        stuck = "-p RemainAfterExit=yes -p TimeoutStopSec=infinity -p ExecStop='/bin/sleep 999'"
        h.on(hung, f"systemd-run --quiet {stuck} true")
        known = h.get("host", hung)["status"]["facts"]
        power(hung, shutdownTimeoutSeconds=3, online=False)
        status = until_phase(hung, "Off")
        assert not services.running(hung) and news(hung) == ["cut by ipmi"]
        assert status["facts"] == known and "profile" in status
        assert f"spare-{hung}" in h.slurm("scontrol show nodes --future")
        h.plain_machine("waker", "#cloud-config\n", hung)
        h.until_condition("sluicemachine", "waker", status="True")
        assert news(hung) == ["cut by ipmi", "on by ipmi"]
        assert h.event_messages("waker", "WakingHost")
        assert 0 < h.get("host", hung)["status"]["power"]["bootSeconds"] < 60
        h.run("delete", "machine", "waker")

    def a_typo_is_refused_and_a_host_that_cannot_boot_is_set_aside():
        power(broken, **bmcs.settings(index(busy), "redfish"), online=False)
        h.until_condition("host", broken, "PowerManaged", reason="WrongMachine")
        folder = "/etc/systemd/system/ssh.service.d"
        unless = f"[Unit]\\nConditionPathExists=!/shared/{BROKEN.name}\\n"
        h.on(broken, f"mkdir -p {folder}; printf '{unless}' >{folder}/broken.conf")
        BROKEN.touch()
        redfish = bmcs.settings(index(broken), "redfish")
        power(broken, **redfish, bootTimeoutSeconds=1, bootAttempts=2)
        until_phase(broken, "Off")
        assert not services.running(broken) and news(broken) == []
        h.sluice("host", "power", broken, "on")
        assert until_phase(broken, "SetAside")["power"]["attempts"] == 2
        assert news(broken) == ["on by redfish", "cut by redfish", "on by redfish"]
        power(broken, bootTimeoutSeconds=None)
        generation = h.get("host", broken)["metadata"]["generation"]
        h.until_condition("host", broken, reason="SetAside", observedGeneration=generation)
        BROKEN.unlink()
        h.sluice("host", "retry", broken)
        until_phase(broken, "Available")
        h.on(broken, f"rm -r {folder}")

        power(broken, **bmcs.settings(index(broken), "wol"), online=False)
        until_phase(broken, "Off")
        h.until("the power to go", lambda: not services.running(broken))
        views = json.loads(h.sluice("status", "-o", "json").stdout)["hosts"]
        view = next(view for view in views if view["name"] == broken)
        assert (view["phase"], view["waitingFor"]) == ("Off", None)
        power(broken, online=True)
        until_phase(broken, "Available")
        assert news(broken)[-1] == "on by wol"

    try:
        side_by_side(
            a_claimed_host_stays_on,
            a_hung_shutdown_is_cut_and_a_machine_wakes_the_host,
            a_typo_is_refused_and_a_host_that_cannot_boot_is_set_aside,
        )
        assert h.job_state(job.id) == "RUNNING" and news(busy) == []
    finally:
        BROKEN.unlink(missing_ok=True)
        job.open()
        side_by_side(*(lambda host=host: restore(host) for host in before))
    h.until("the Hosts to be free", lambda: h.free_hosts() == free)
    seen = services.log_file("manager").read_text() + h.run("get", "events,hosts", "-o", "json")
    assert layout.BMC_LOGIN[1] not in seen


def test_a_health_check_has_a_node_rebooted_but_only_once_its_job_has_ended():
    job = h.Gate().wait("RUNNING")
    host = h.slurm(f"squeue -h -j {job.id} -o %N")
    machine, boot = h.machine_on(host), h.on(host, "cat /proc/sys/kernel/random/boot_id")
    template = {"apiVersion": f"{h.INFRASTRUCTURE}/v1alpha1", "kind": "SluiceRemediationTemplate"}
    check = {
        "clusterName": "hpc",
        "selector": {"matchLabels": {"cluster.x-k8s.io/deployment-name": "hpc-compute"}},
        "checks": {"nodeStartupTimeoutSeconds": 0},
        "remediation": {"templateRef": {**template, "name": "reboot"}},
    }
    h.run("annotate", "machine", machine, "cluster.x-k8s.io/remediate-machine=")
    h.apply(
        {**template, "metadata": {"name": "reboot"}, "spec": {"template": {"spec": {}}}},
        h.thing("MachineHealthCheck", "reboot", "cluster.x-k8s.io/v1beta2", spec=check),
    )
    h.until_condition("machine", machine, "SlurmDrained", reason="WaitingForJobs")
    h.until_condition("sluiceremediation", machine, reason="WaitingForSlurm")
    assert h.on(host, "cat /proc/sys/kernel/random/boot_id") == boot
    job.open()
    h.until_condition("sluiceremediation", machine, reason="Rebooted")
    assert h.job_state(job.id) == "COMPLETED"
    assert h.on(host, "cat /proc/sys/kernel/random/boot_id") != boot
    h.run("annotate", "machine", machine, "cluster.x-k8s.io/remediate-machine-")
    assert h.slurm(f"srun -w {host} hostname", "lab1") == host
    h.until("Cluster API to find it healthy", lambda: not h.exists("sluiceremediation", machine))
    assert h.machine_on(host) == machine
    h.run("delete", "machinehealthcheck/reboot", "sluiceremediationtemplate/reboot")
