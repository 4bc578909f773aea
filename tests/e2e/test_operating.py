"""Takeovers, a long outage of the virtual kubelet, metrics, and the doctor."""

import contextlib
import json
import os
import pathlib
import signal
import warnings

import pytest
import urllib3
import yaml

from sluice.core import clock, local_lab
from sluice.lab import cgroups, hosts, layout, services
from tests.e2e import api
from tests.e2e import harness as h

PARTS = ("manager", "vkubelet")
LEASES = "/apis/coordination.k8s.io/v1/namespaces/sluice-system/leases"
HEALTH, METRICS = {"manager": 8181, "vkubelet": 8182}, {"manager": 8441, "vkubelet": 8442}
# Slurm has the job, and the virtual kubelet is still to hear of it.
SLOW_SBATCH = """#!/bin/sh
/etc/sluice/slurm/prefix/bin/sbatch "$@"; echo >>/shared/takeover-submits
until [ -e /shared/takeover-may-end ]; do sleep 0.1; done
"""


def other(part):
    return f"{part}-other"


def log_of(name):
    return services.log_file(name).read_text()


def holder(part):
    return api.request("GET", f"{LEASES}/sluice-{part}")["spec"].get("holderIdentity")


def send(name, number):
    """To the process itself, and not to its children."""
    for pid in cgroups.processes(name):
        with contextlib.suppress(ProcessLookupError):
            if os.getsid(pid) == pid and b"sluice.cli" in command_line(pid):
                os.kill(pid, number)


def command_line(pid):
    with contextlib.suppress(OSError):
        return pathlib.Path(f"/proc/{pid}/cmdline").read_bytes()
    return b""


def fetch(scheme, port, path, token=""):
    def ask():
        with (
            warnings.catch_warnings(action="ignore"),
            urllib3.PoolManager(cert_reqs="NONE") as pool,
        ):
            headers = {"Authorization": f"Bearer {token}"}
            url = f"{scheme}://{layout.ADDRESS}:{port}{path}"
            return pool.request("GET", url, headers=headers, timeout=30)

    return local_lab.run_inside(ask)


@contextlib.contextmanager
def second_processes():
    """They lead, on short Leases, and the lab's own stand by."""
    own = {"manager": f"--work-dir={layout.STATE}/other-manager", "vkubelet": "--port=10251"}
    try:
        for part in PARTS:
            services.kill(part)
            services.log_file(other(part)).unlink(missing_ok=True)
            flags = [own[part], "--lease-seconds=6", "--log-format=json"]
            flags += [f"--health-address=:{HEALTH[part]}", f"--metrics-address=:{METRICS[part]}"]
            services.start(other(part), [*services.command(part), *flags], namespace=None)
        for part in PARTS:
            h.until(f"{other(part)} to lead", lambda: '"Started"' in log_of(other(part)))  # noqa: B023
            services.resume(part)
        yield
    finally:
        for part in PARTS:
            services.remove(other(part))
            services.resume(part)


def check_metrics():
    binding = ["--clusterrole=sluice-metrics-reader", "--serviceaccount=team-b:default"]
    h.run("create", "clusterrolebinding", "scraper", *binding)
    try:
        reader, nobody = (
            h.run("create", "token", "default", "-n", n).strip() for n in ("team-b", "default")
        )
        text = ""
        for port in METRICS.values():
            assert [fetch("https", port, "/metrics", t).status for t in ("x", nobody)] == [401, 403]
            text += fetch("https", port, "/metrics", reader).data.decode()
    finally:
        h.run("delete", "clusterrolebinding", "scraper")
    values = dict(line.rsplit(" ", 1) for line in text.splitlines() if line.startswith("sluice_"))
    claimed = [host for host in h.items("hosts") if host["status"]["phase"] == "Claimed"]
    assert float(values['sluice_hosts{phase="Claimed"}']) == len(claimed)
    assert values['sluice_pods{bridge="default/hpc",phase="Pending"}'] == "1.0"
    assert values['sluice_bridge_up{bridge="default/hpc"}'] == "1.0"
    assert values['sluice_leader{component="manager"}'] == "1.0"
    ends = 'sluice_certificate_expiry_timestamp_seconds{bridge="",certificate="kubelet-port"}'
    assert float(values[ends]) > clock.parse_time(clock.now())


@pytest.mark.slow
@pytest.mark.promise
def test_standbys_take_over_from_frozen_leaders_and_repeat_nothing():
    free = h.free_hosts()
    runs, submits, gate = (layout.SHARED / f"takeover-{n}" for n in ("runs", "submits", "may-end"))
    for file in (runs, submits):
        file.write_text("")
        file.chmod(0o666)
    gate.unlink(missing_ok=True)
    (layout.SHARED / "slow-sbatch").write_text(SLOW_SBATCH)
    script = [f"echo >>/shared/{runs.name}", f"until [ -e /shared/{gate.name} ]; do sleep .1; done"]
    with second_processes():
        try:
            h.plain_machine("takeover", "#cloud-config\n" + yaml.safe_dump({"runcmd": script}))
            h.slurm("install slow-sbatch /usr/local/bin/sbatch")
            pod = api.create("default", h.shell("takeover", "echo once"))
            h.until("a bootstrap and a submit", lambda: runs.read_text() and submits.read_text())
            check_metrics()
            frozen = {part: holder(part) for part in PARTS}
            for part in PARTS:
                send(other(part), signal.SIGSTOP)
        finally:
            gate.touch()
            h.slurm("rm -f /usr/local/bin/sbatch")
        for part in PARTS:
            h.until("a takeover", lambda: holder(part) != frozen[part])  # noqa: B023
        asleep = {part: len(log_of(other(part))) for part in PARTS}
        for part in PARTS:
            send(other(part), signal.SIGCONT)

        h.until_phase("takeover", "Succeeded")
        # This goes to the address that the Nodes now give, and verifies its certificate.
        assert h.until("the log", lambda: api.log("default", "takeover")) == b"once\n"
        h.until_condition("sluicemachine", "takeover", status="True")
        assert (runs.read_text(), len(h.jobs_named_for(pod))) == ("\n", 1)
        h.run("delete", "machine", "takeover", "--wait=false")
        for part in PARTS:
            h.until("a standby", lambda: "Standing by" in log_of(other(part))[asleep[part] :])  # noqa: B023
            first = json.loads(log_of(other(part))[asleep[part] :].splitlines()[0])
            assert first["msg"].startswith("No longer sure of the Lease")
            assert fetch("http", HEALTH[part], "/readyz").data == b"ok"

        # The leader's Lease would last 20 s, but it gives it up.
        services.kill(other("vkubelet"))
        send("vkubelet", signal.SIGTERM)
        h.until("the Lease to be given up", lambda: holder("vkubelet") is None)
        h.until("the process to end", lambda: not services.running("vkubelet"))
    h.until("the Host to be free", lambda: h.free_hosts() == free)


def test_an_outage_evicts_no_running_pod_even_if_its_node_is_deleted():
    brief = [{"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 1}]
    api.create("default", h.idle("steady"))
    api.create("default", h.idle("impatient", spec={"tolerations": brief}))
    steady, _ = (h.until_phase(name, "Running") for name in ("steady", "impatient"))
    node = steady["spec"]["nodeName"]
    path = f"/api/v1/nodes/{node}"
    services.kill("vkubelet")
    try:
        # What the node controller writes after 50 s of silence. All that follows is its own doing.
        silent = {"type": "Ready", "status": "Unknown", "reason": "NodeStatusUnknown"}
        patch = json.dumps({"status": {"conditions": [silent]}})
        h.run("patch", "node", node, "--subresource=status", "--patch", patch)
        h.until(
            "an eviction", lambda: api.pod("default", "impatient")["metadata"]["deletionTimestamp"]
        )
        # A cloud's controller does this to a silent Node, and then the collector takes its pods.
        old = api.request("DELETE", path)["metadata"]["uid"]
        assert api.request("GET", path)["metadata"]["uid"] == old
    finally:
        services.resume("vkubelet")
    h.until("a new Node", lambda: api.request("GET", path)["metadata"]["uid"] != old)
    h.until("the evicted pod to go", lambda: not h.exists("pod", "impatient"))
    h.until_condition("pod", "steady", status="True")
    assert "deletionTimestamp" not in api.pod("default", "steady")["metadata"]
    assert h.job_state(h.job_of(steady)) == "RUNNING"


def doctor():
    done = h.sluice("doctor", "-o", "json", "--timeout=60", check=False)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)["findings"]


def test_the_doctor_finds_each_broken_link_and_nothing_once_they_are_mended():
    host, crd = h.free_hosts()[-1], "slurmconfigtemplates.bootstrap.cluster.x-k8s.io"
    schema = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties"

    def rename(kind, name, old, new):
        h.run(
            "patch",
            kind,
            name,
            "--type=json",
            "-p",
            json.dumps([{"op": "move", "from": old, "path": new}]),
        )

    with contextlib.ExitStack() as mend:
        rename("crd", crd, f"{schema}/template", f"{schema}/other")
        mend.callback(rename, "crd", crd, f"{schema}/other", f"{schema}/template")
        role = h.get("clusterrole", "sluice-vkubelet")
        fewer = [rule for rule in role["rules"] if "cronjobs" not in rule["resources"]]
        h.patch("clusterrole", "sluice-vkubelet", {"rules": fewer})
        mend.callback(h.patch, "clusterrole", "sluice-vkubelet", {"rules": role["rules"]})
        extra = hosts.manifest(int(host.removeprefix("host-")))
        h.apply({**extra, "metadata": {"name": "extra"}, "spec": extra["spec"] | {"port": 23}})
        mend.callback(h.run, "delete", "host", "extra")
        spool = layout.SHARED / "sluice/lab1"
        mend.callback(spool.chmod, spool.stat().st_mode)
        spool.chmod(0o500)
        h.slurm("systemctl stop sluice-bridge")
        mend.callback(h.slurm, "systemctl start sluice-bridge")
        status, found = doctor()
    failed = {item["link"]: item for item in found if item["verdict"] == "failed"}
    assert status == 1 and failed.keys() == {"crds", "rbac", "ssh", "bridge", "spool"}
    assert all(item["remedy"] for item in failed.values())
    assert "drops spec.template" in failed["crds"]["problem"]
    assert "may not get cronjobs" in failed["rbac"]["problem"]
    assert "port 23" in failed["ssh"]["problem"]
    assert "lab1 cannot use its spool" in failed["spool"]["problem"]

    h.until_condition("slurmbridge", "hpc", status="True")
    status, found = doctor()
    assert (status, [item for item in found if item["verdict"] == "failed"]) == (0, [])
    assert len({item["link"] for item in found}) == 9
