"""A whole Host is lent to somebody who has only a borrower's rights."""

import shlex
import subprocess

import pytest

from sluice.core import clock, local_lab
from sluice.lab import commands, kubectl, layout, network
from tests.e2e import harness as h

IN_TEAM = "--namespace=team-b"
RBAC = "rbac.authorization.k8s.io"


@pytest.fixture
def lease():
    binding = h.thing(
        "RoleBinding",
        "ann",
        f"{RBAC}/v1",
        roleRef={"apiGroup": RBAC, "kind": "ClusterRole", "name": "sluice-borrower"},
        subjects=[{"kind": "ServiceAccount", "name": "ann", "namespace": "team-b"}],
    )
    things = [h.thing("ServiceAccount", "ann"), binding]
    h.apply(*(item | {"metadata": {"name": "ann", "namespace": "team-b"}} for item in things))
    kubeconfig = kubectl.account_kubeconfig("team-b", "ann")
    # `sluice` runs outside the lab's network, where only the published port is the lab's.
    published = local_lab.published_server()
    kubeconfig.write_text(kubeconfig.read_text().replace(layout.SERVER, published))
    assert layout.ADDRESS not in kubeconfig.read_text()
    yield lambda *words, **how: h.sluice(
        "lease", *words, IN_TEAM, "--kubeconfig", kubeconfig, **how
    )
    h.run("delete", "serviceaccount,rolebinding", "ann", IN_TEAM)
    kubeconfig.unlink()


def test_a_host_is_lent_renewed_and_taken_back_clean(lent_host, lease, tmp_path):
    commands.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "id")
    asking = ["--host", "--for=30m", "--user=lab1", f"--key={tmp_path}/id.pub", "--timeout=60"]
    program, *login = shlex.split(lease("create", "box", *asking).stdout)
    options = ["-F/dev/null", "-oBatchMode=yes", "-oStrictHostKeyChecking=yes", f"-i{tmp_path}/id"]

    def ssh(script):
        argv = [*network.enter(), program, *options, *login, script]
        return subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=30
        )

    work = "id -un; hostname -s; touch /tmp/mine; nohup sleep 9999 >/dev/null 2>&1 & sudo -n id"
    assert ssh(work).stdout.split() == ["lease-lab1", lent_host]
    uid = h.on(lent_host, "id -u lease-lab1")
    processes = f"ps -u {uid} -o comm= || true"
    assert "sleep" in h.on(lent_host, processes)
    assert h.until(
        "the warning", lambda: h.items("events", IN_TEAM, "--field-selector=reason=Expiring")
    )

    first = h.get("hostlease", "box", IN_TEAM)["status"]["until"]
    lease("renew", "box", "--for=2h")
    assert h.get("hostlease", "box", IN_TEAM)["status"]["until"] > first

    ending = f'{{"spec": {{"until": "{clock.now()}"}}}}'
    h.run("patch", "hostlease", "box", IN_TEAM, "--type=merge", "--patch", ending)
    h.until("the Host to return", lambda: lent_host in h.free_hosts())
    assert h.get("hostlease", "box", IN_TEAM)["status"]["phase"] == "Ended"
    assert "Permission denied" in ssh("true").stderr
    assert (
        h.on(lent_host, f"{processes}; grep lease- /etc/passwd /etc/group || ls /home") == "admin"
    )
    assert h.residue(lent_host) == ""
    lease("release", "box")


@pytest.mark.slow
@pytest.mark.promise
def test_an_account_that_exists_is_not_taken_over(lent_host, lease, tmp_path):
    commands.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "id")
    h.on(lent_host, "useradd -m lease-ann")
    try:
        asking = ["--host", "--for=1h", "--user=ann", f"--key={tmp_path}/id.pub", "--no-wait"]
        lease("create", "box", *asking)
        ready = h.until("the refusal", lambda: "already" in (out := lease("list").stdout) and out)
        assert "choose another user name" in ready
        h.until("the Host to return", lambda: lent_host in h.free_hosts())
        assert (
            h.on(lent_host, "id -un lease-ann; find ~lease-ann -name authorized_keys")
            == "lease-ann"
        )
    finally:
        h.on(lent_host, "userdel -r lease-ann")
