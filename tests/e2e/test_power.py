"""Hosts are really stopped and started, through sushy-tools, ipmi_sim and magic packets.

The scenarios use different hosts, and mostly wait, so they all run at once.
"""

import concurrent.futures
import json
import types

import pytest

from sluice.lab import bmcs, layout, services
from tests.e2e import harness as h

pytestmark = pytest.mark.story
BROKEN = layout.SHARED / "cannot-boot"
BOOT = "cat /proc/sys/kernel/random/boot_id"


def index(host):
    return int(host.removeprefix("host-"))


def power(host, **settings):
    h.patch("host", host, {"spec": {"power": settings}})


def restore(host):
    change = [{"op": "replace", "path": "/spec/power", "value": bmcs.settings(index(host))}]
    h.run("patch", "host", host, "--type=json", "--patch", json.dumps(change))


def until_phase(host, phase):
    def probe():
        status = h.get("host", host)["status"]
        return status["phase"] == phase and status

    return h.until(f"{host} to be {phase}", probe)


def watch_emulators():
    """Return a function that tells what they have done to a host since."""
    log = services.log_file("power")
    start = len(log.read_text())
    return lambda host: [
        line.split(f" {host} ")[1]
        for line in log.read_text()[start:].splitlines()
        if f" {host} " in line
    ]


def a_claimed_host_stays_on(rack):
    assert "in use" in h.sluice("host", "power", rack.busy, "off", check=False).stderr
    power(rack.busy, online=False)
    h.until_condition("host", rack.busy, "PowerManaged", reason="Claimed")
    restore(rack.busy)


def slurms_own_power_saving_stays_off(rack):
    saving = {"SuspendProgram": "/bin/true", "ResumeProgram": "/bin/true", "SuspendTime": 1}
    try:
        assert "spec.power" in h.plane(settings=saving)["message"]
        assert h.slurm("scontrol show config | grep ^SuspendProgram").endswith("(null)")
    finally:
        h.plane(settings=dict.fromkeys(saving))


def a_hung_shutdown_is_cut_by_ipmi_and_a_machine_wakes_the_host_by_magic_packet(rack):
    host = rack.ipmi
    stuck = "-p RemainAfterExit=yes -p TimeoutStopSec=infinity -p ExecStop='/bin/sleep 999'"
    h.on(host, f"systemd-run --quiet {stuck} true")
    known = h.get("host", host)["status"]["facts"]
    power(host, **bmcs.settings(index(host), "ipmi"), shutdownTimeoutSeconds=3, online=False)
    status = until_phase(host, "Off")
    assert not services.running(host) and rack.switched(host) == ["cut by ipmi"]
    assert status["facts"] == known and "profile" in status
    assert f"spare-{host}" in h.slurm("scontrol show nodes --future")
    views = json.loads(h.sluice("status", "-o", "json").stdout)["hosts"]
    assert [(v["phase"], v["waitingFor"]) for v in views if v["name"] == host] == [("Off", None)]

    power(host, **bmcs.settings(index(host), "wol"))
    h.plain_machine("waker", "#cloud-config\n", host)
    until_phase(host, "Claimed")
    assert rack.switched(host) == ["cut by ipmi", "on by wol"]
    assert h.event_messages("waker", "WakingHost")
    assert h.get("host", host)["status"]["power"]["bootSeconds"] > 0
    h.run("delete", "machine", "waker")
    until_phase(host, "Available")

    # It hears this address only while it is on.
    mac, own = layout.host_mac(index(host)), layout.host_address(index(host))
    power(host, address=f"wol://{own}?mac={mac}", shutdownTimeoutSeconds=None, online=False)
    assert (
        "broadcast"
        in h.until_condition("host", host, "PowerManaged", reason="CannotWake")["message"]
    )
    power(host, **bmcs.settings(index(host), "wol"))
    until_phase(host, "Off")
    h.until("the shutdown to end", lambda: not services.running(host))


def a_typo_is_refused_and_a_host_that_cannot_boot_is_set_aside_by_redfish(rack):
    host = rack.redfish
    power(host, **bmcs.settings(index(rack.busy), "redfish"), online=False)
    h.until_condition("host", host, "PowerManaged", reason="WrongMachine")
    folder = "/etc/systemd/system/ssh.service.d"
    unless = f"[Unit]\\nConditionPathExists=!/shared/{BROKEN.name}\\n"
    h.on(host, f"mkdir -p {folder}; printf '{unless}' >{folder}/broken.conf")
    BROKEN.touch()
    power(host, **bmcs.settings(index(host), "redfish"), bootTimeoutSeconds=1, bootAttempts=2)
    until_phase(host, "Off")
    assert not services.running(host) and rack.switched(host) == []

    h.sluice("host", "power", host, "on")
    assert until_phase(host, "SetAside")["power"]["attempts"] == 2
    assert rack.switched(host) == ["on by redfish", "cut by redfish", "on by redfish"]
    power(host, bootTimeoutSeconds=None)
    generation = h.get("host", host)["metadata"]["generation"]
    h.until_condition("host", host, reason="SetAside", observedGeneration=generation)
    BROKEN.unlink()
    h.sluice("host", "retry", host)
    until_phase(host, "Available")
    h.on(host, f"rm -r {folder}")


def a_health_check_has_a_node_rebooted_but_only_once_its_job_has_ended(rack):
    job = h.Gate().wait("RUNNING")
    host = h.slurm(f"squeue -h -j {job.id} -o %N")
    machine, boot = h.machine_on(host), h.on(host, BOOT)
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
    assert h.on(host, BOOT) == boot
    job.open()
    h.until_condition("sluiceremediation", machine, reason="Rebooted")
    h.run("annotate", "machine", machine, "cluster.x-k8s.io/remediate-machine-")
    assert h.job_state(job.id) == "COMPLETED" and h.on(host, BOOT) != boot
    assert h.slurm(f"srun -w {host} hostname -s", "lab1") == host
    h.until("Cluster API to find it healthy", lambda: not h.exists("sluiceremediation", machine))
    assert h.machine_on(host) == machine
    h.run("delete", "machinehealthcheck/reboot", "sluiceremediationtemplate/reboot")


SCENARIOS = (
    a_claimed_host_stays_on,
    slurms_own_power_saving_stays_off,
    a_hung_shutdown_is_cut_by_ipmi_and_a_machine_wakes_the_host_by_magic_packet,
    a_typo_is_refused_and_a_host_that_cannot_boot_is_set_aside_by_redfish,
    a_health_check_has_a_node_rebooted_but_only_once_its_job_has_ended,
)


@pytest.fixture(scope="module")
def outcomes(demo_clusters):
    free = h.free_hosts()
    rack = types.SimpleNamespace(busy=h.controller(), switched=watch_emulators())
    rack.ipmi, rack.redfish = free[-2:]
    with concurrent.futures.ThreadPoolExecutor(len(SCENARIOS)) as threads:
        yield {scenario: threads.submit(scenario, rack) for scenario in SCENARIOS}
    BROKEN.unlink(missing_ok=True)
    for host in (rack.busy, rack.ipmi, rack.redfish):
        restore(host)
    h.until("the Hosts to be free", lambda: h.free_hosts() == free)
    assert rack.switched(rack.busy) == []
    seen = services.log_file("manager").read_text() + h.run("get", "events,hosts", "-o", "json")
    assert layout.BMC_LOGIN[1] not in seen


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_that(outcomes, scenario):
    outcomes[scenario].result()
