"""An admin's Ansible roles, at bootstrap and at cleaning."""

import shutil

import pytest
import yaml

from sluice.lab import layout
from tests.e2e import harness as h
from tests.support import ROOT

GATE = [{"name": "Pass the gate", "ansible.builtin.command": "test ! -e /run/gate-shut"}]


@pytest.mark.slow
@pytest.mark.promise
def test_roles_come_before_the_cloud_config_and_a_failed_one_keeps_the_host_out():
    shutil.copytree(ROOT / "examples/roles", layout.ROLES, dirs_exist_ok=True)
    (layout.ROLES / "gate/tasks").mkdir(parents=True, exist_ok=True)
    (layout.ROLES / "gate/tasks/main.yaml").write_text(yaml.safe_dump(GATE))
    before = h.free_hosts()
    host, data = before[-1], "#cloud-config\nruncmd: [findmnt /mnt/ramdisk]\n"
    roles = {"bootstrapRoles": ["ramdisk"], "cleaningRoles": ["gate", "ramdisk"]}
    h.plain_machine("with-roles", data, host, **roles)
    h.until_condition("sluicemachine", "with-roles", reason="Provisioned", timeout=150)

    h.on(host, "touch /run/gate-shut")
    try:
        h.run("delete", "machine", "with-roles", "--timeout=100s")
        message = h.until_condition("host", host, reason="Quarantined")["message"]
        assert 'the task "Pass the gate" of the role gate failed' in message
    finally:
        h.on(host, "rm /run/gate-shut")
        h.sluice("host", "retry", host, check=False)
    h.until("the Hosts to be free", lambda: h.free_hosts() == before, 150)
    assert h.on(host, "grep ramdisk /proc/mounts /etc/fstab || rmdir /mnt/ramdisk") == ""
    assert h.residue(host) == ""
