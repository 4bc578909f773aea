"""Which processes and mounts are a claim's, among fake ones."""

import contextlib
import json
import subprocess

import pytest

from capi_provider.bootstrap import bootstrap_data
from sluice.agent import claims, facts, kubernetes, main, ownership, power, slurm, system
from sluice.agent.system import Process

ANN, LOW, BOB = 2001, 5, 2002
SLURM_FILES = ["/etc/sluice/slurm/munge.key", "/etc/systemd/system/slurmd.service.d/sluice.conf"]


def process(name, uid, group, pid=7):
    return Process(pid, 1, "100", uid, name, name, f"0::/{group}")


@pytest.fixture
def claim(tmp_path, monkeypatch):
    """Makes the records of a claim whose cloud-config wrote these files."""
    for module, name in ((claims, "BASELINE"), (ownership, "_RECORD"), (facts, "CLAIM_FILE")):
        monkeypatch.setattr(module, name, tmp_path / name)
    monkeypatch.setattr(claims, "FOLDER", tmp_path)
    monkeypatch.setattr(slurm, "accounts", lambda before: {ANN, LOW, 0})
    monkeypatch.setattr(facts, "lasting", lambda found: found)

    def make(files, *running):
        survey = {"units": {}, "mounts": [], "processes": [], "entries": []}
        claims.BASELINE.write_text(json.dumps(survey))
        facts.CLAIM_FILE.write_text('{"id": "abc"}')
        entries = [{"kind": "file", "path": path, "backup": None} for path in files]
        (tmp_path / "changes.json").write_text(json.dumps(entries))
        monkeypatch.setattr(system, "processes", lambda: list(running))
        monkeypatch.setattr(facts, "scan", lambda: {item.pid: item.name for item in running})
        return ownership.Ownership()

    return make


@pytest.mark.parametrize(
    ("uid", "group", "held"),
    [
        (0, "system.slice/slurmd.service", True),
        (BOB, "system.slice/slurmstepd.scope/job_1/step_0", True),
        (ANN, "user.slice/user-2001.slice/session-4.scope", True),
        (LOW, "system.slice/cron.service", True),
        (0, "user.slice/user-0.slice/session-1.scope", False),
        (BOB, "user.slice/user-2002.slice/session-5.scope", False),
        (64045, "system.slice/system-ceph\\x2dosd.slice/ceph-osd@3.service", False),
        (64055, "machine.slice/machine-qemu.scope", False),
        (ANN, "system.slice/docker-1f.scope", False),
        (0, "system.slice/slurmctld.service", False),
        (0, "kubepods.slice/pod1", False),
    ],
)
def test_a_process_is_tied_by_its_cgroup_or_by_an_account_that_ran_jobs(claim, uid, group, held):
    assert claim(SLURM_FILES).holds(process("any", uid, group)) == held


@pytest.mark.parametrize(
    ("path", "kind", "options", "held"),
    [
        ("/mnt/beegfs", "beegfs", "rw", False),
        ("/tank/new", "zfs", "rw", False),
        ("/mnt/archive", "nfs4", "rw", False),
        ("/mnt/memory", "tmpfs", "rw", False),
        ("/tmp/bobs", "fuse.sshfs", f"rw,user_id={BOB}", False),
        ("/tmp/anns", "fuse.sshfs", f"rw,user_id={ANN}", True),
        ("/var/lib/kubelet/pods/1/volumes/data", "nfs4", "rw", True),
    ],
)
def test_a_new_mount_is_tied_only_to_a_pod_or_an_account(claim, path, kind, options, held):
    owned = claim([*SLURM_FILES, "/run/kubeadm/join.yaml"])
    assert owned.is_mounted(system.Mount(path, kind, options=options)) == held


def test_the_claims_own_unit_is_a_stranger_once_it_serves_another_cluster(claim, monkeypatch):
    owned = claim(["/run/kubeadm/join.yaml"], process("kubelet", 0, "kubelet.service"))
    monkeypatch.setattr(system, "unit_states", lambda units: {})
    monkeypatch.setattr(kubernetes, "authority", lambda: "the claim's")
    owned.seal()
    assert ownership.strangers() == []
    monkeypatch.setattr(kubernetes, "authority", lambda: "production's")
    assert ownership.strangers() == ["kubelet"]


def test_a_scheduler_that_starts_after_a_cleaning_is_a_stranger(claim):
    files = ["/run/kubeadm/join.yaml"]
    claim(files).note_survivors()
    claim(files, process("kubelet", 0, "kubelet.service"))
    assert ownership.strangers() == ["kubelet"]


def test_slurmd_without_sluices_settings_is_a_stranger(claim, monkeypatch, tmp_path):
    claim(SLURM_FILES, process("slurmd", 0, "system.slice/slurmd.service"))
    assert ownership.strangers() == ["slurmd"]
    monkeypatch.setattr(slurm.os.path, "lexists", SLURM_FILES.__contains__)
    assert ownership.strangers() == []


@pytest.mark.parametrize("action", ["poweroff", "reboot"])
def test_a_host_with_somebodys_virtual_machine_keeps_its_power(claim, monkeypatch, action):
    claim([], process("qemu-system-x86", 64055, "machine.slice/machine-qemu.scope"))
    monkeypatch.setattr(facts, "scan", dict)
    monkeypatch.setattr(claims, "lock", contextlib.nullcontext)
    monkeypatch.setattr(power, "_end_boot", lambda verb: pytest.fail(verb))
    assert main.handle(action) == {"error": "it runs virtual machines"}


@pytest.mark.parametrize("action", ["poweroff", "reboot"])
def test_a_free_host_that_serves_another_cluster_keeps_its_power(claim, monkeypatch, action):
    claim([], process("slurmd", 0, "system.slice/other.service"))
    facts.CLAIM_FILE.unlink()
    monkeypatch.setattr(claims, "lock", contextlib.nullcontext)
    monkeypatch.setattr(power, "_end_boot", lambda verb: pytest.fail(verb))
    assert main.handle(action)["error"]


def test_the_accounts_are_read_from_slurmds_log(tmp_path):
    log = """\
slurmd-host-3: Launching batch job 10572 for UID 2001
slurmd: launch task StepId=10574.0 request from UID:5 GID:60 HOST:10.77.0.10 PORT:55236
[2027-01-01T12:16:24.009] slurmd: Launching batch JobId=7 for UID 1815121000
slurmd: error: Security violation, launch task RPC from UID 99
"""
    (tmp_path / "journalctl").write_text(f"#!/bin/sh\ncat <<END\n{log}END")
    (tmp_path / "journalctl").chmod(0o755)
    script = (bootstrap_data._DATA / "record-accounts.sh").read_text()
    script = script.replace(str(slurm.ACCOUNTS), f"{tmp_path}/accounts")
    subprocess.run(["/bin/sh", "-c", script], env={"PATH": f"{tmp_path}:/usr/bin:/bin"}, check=True)
    recorded = {path.name for path in (tmp_path / "accounts").iterdir()}
    assert recorded == set(slurm._LAUNCH.findall(log)) == {"2001", "5", "1815121000"}
