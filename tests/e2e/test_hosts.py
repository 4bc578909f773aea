"""Hosts, claims and cloud-config, with bootstrap data that no Slurm provider wrote."""

import pytest
import yaml

from sluice.lab import commands, hosts, layout, services
from tests.e2e import harness as h


def cloud_config(**keys):
    return "#cloud-config\n" + yaml.safe_dump(keys)


@pytest.fixture
def host():
    """A free Host, which must be free and clean again afterwards."""
    before = h.free_hosts()
    yield before[-1]
    h.run("delete", "machines", "--selector=test=e2e", "--timeout=90s")
    h.until("the Hosts to be free", lambda: h.free_hosts() == before)
    assert h.residue(before[-1]) == ""


@pytest.fixture
def extra_host():
    """Registers another Host, outside the pool, for lab host 5."""

    def register(**spec):
        body = hosts.manifest(5)
        h.apply({**body, "metadata": {"name": "extra"}, "spec": body["spec"] | spec})

    yield register
    h.run("delete", "host", "extra", "--timeout=30s")


def test_the_host_key_is_pinned_on_first_contact():
    actual = h.on("host-0", "cat /etc/ssh/ssh_host_ed25519_key.pub")
    assert h.get("host", "host-0")["spec"]["hostKey"] == actual


def test_a_wrong_key_is_reported_and_a_corrected_one_works(extra_host, tmp_path):
    def store(text):
        metadata = {"name": "other-key", "labels": {"test": "e2e"}}
        data = {"ssh-privatekey": text}
        h.apply({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data})

    extra_host(sshKeySecretRef={"name": "other-key"})
    h.until_condition("host", "extra", reason="KeyMissing")
    commands.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "key")
    store((tmp_path / "key").read_text())
    found = h.until_condition("host", "extra", reason="AuthenticationFailed")
    assert "authorized_keys" in found["message"]
    store("\ufeff" + layout.SSH_KEY.read_text().strip().replace("\n", "\r\n"))
    h.until_condition("host", "extra", status="True")


def test_an_unreachable_host_is_reported(extra_host):
    extra_host(port=2222)
    assert "refused" in h.until_condition("host", "extra", reason="Unreachable")["message"]
    assert h.until("the event", lambda: h.event_messages("extra", "Unreachable"))


def test_a_given_host_key_that_differs_is_refused(extra_host):
    extra_host(hostKey=h.get("host", "host-0")["spec"]["hostKey"])
    assert "SHA256:" in h.until_condition("host", "extra", reason="HostKeyChanged")["message"]
    assert (
        "Host key verification failed" in h.sluice("ssh", "extra", "--", "true", check=False).stderr
    )


def test_a_machine_that_another_host_object_holds_is_not_offered(extra_host):
    extra_host(address=h.get("host", h.controller())["spec"]["address"])
    h.until_condition("host", "extra", reason="ForeignClaim")


def test_cloud_config_is_applied_as_cloud_init_would_and_undone(host):
    h.on(host, "echo original >/etc/motd; echo one >/etc/shells.extra; mkdir -p /shared/data")
    text = "## template: jinja\n" + cloud_config(
        runcmd=[
            "cd /etc; NAME={{ ds.meta_data.local_hostname }}",
            "false",
            'echo "$NAME $PWD $(cat /run/early)" >/tmp/seen',
            ["touch", "/run/a b;$(c)"],
        ],
        bootcmd=["echo early >/run/early"],
        write_files=[
            {"path": "/etc/motd", "content": "{% raw %}{{ 7 * 6 }}{% endraw %}"},
            {"path": "/etc/shells.extra", "content": "two\n", "append": True},
            {"path": "/etc/new/key", "content": "aGk=", "encoding": "b64", "permissions": "0400"},
        ],
        users=[
            {"name": "guest", "sudo": "ALL=(ALL) NOPASSWD:ALL", "ssh_authorized_keys": ["k"]},
            {"name": "lodger", "homedir": "/shared/data"},
        ],
        mounts=[["/shared/data", "/data", "none", "bind"]],
    )
    # It is the last free Host by name, so only its price can make it the choice.
    h.patch("host", host, {"spec": {"profiling": {"hourlyPrice": 0}}})
    h.until("the price", lambda: h.profile(host)["values"]["price"]["value"] == 0)
    generation = h.get("host", host)["metadata"]["generation"]
    h.until_condition("host", host, status="True", observedGeneration=generation)
    h.plain_machine("generic", text, hostRequirements={"minCores": 1, "maxCost": "high"})
    h.until_condition("sluicemachine", "generic", status="True")
    h.patch("host", host, {"spec": {"profiling": None}})
    assert h.on(host, "cat /tmp/seen") == f"{host} /etc early"
    assert (
        h.on(host, "cat /etc/motd; stat -c %a /etc/new/key; ls /run/a?b*")
        == "{{ 7 * 6 }}400\n/run/a b;$(c)"
    )
    assert h.on(host, "sudo -n cat ~/.ssh/authorized_keys", "guest") == "k"
    h.on(host, "echo three >>/etc/shells.extra; touch /data/precious")
    h.run("delete", "machine", "generic")
    # Root's command wrote it, which no record tells from the admin's work.
    assert "file /tmp/seen of root" in h.get("host", host)["status"]["cleaning"]["left"]
    h.on(host, "rm /tmp/seen")
    assert h.on(host, "cat /etc/motd /etc/shells.extra") == "original\none\nthree"
    assert (
        h.on(host, "! id guest 2>/dev/null && test ! -e /etc/new && ls /shared/data") == "precious"
    )


def test_an_unsupported_key_is_reported_and_claims_no_host(host):
    h.plain_machine("unsupported", cloud_config(disk_setup={"/dev/sda": {}}, runcmd=["true"]), host)
    found = h.until_condition("sluicemachine", "unsupported", reason="UnsupportedCloudConfig")
    assert "disk_setup" in found["message"]
    assert host in h.free_hosts()


def test_a_failed_bootstrap_says_why_and_frees_its_host_for_the_next_machine(host):
    token = "abcdef.0123456789abcdef"
    commands_ = ["setsid sleep 900 &", f"echo no route, with token {token}", "exit 3"]
    h.plain_machine("failing", cloud_config(runcmd=commands_), host)
    message = h.until_condition("sluicemachine", "failing", reason="BootstrapFailed")["message"]
    assert "exit status 3" in message and "no route" in message and token not in message

    h.plain_machine("next", cloud_config(runcmd=["true"]), host)
    assert "1 claimed" in h.until_condition("sluicemachine", "next", reason="NoFreeHost")["message"]
    h.run("delete", "secret", "failing")
    h.run("delete", "machine", "failing")
    h.until_condition("sluicemachine", "next", status="True")
    assert h.on(host, "pgrep -c sleep || true") == "0"


def test_killing_the_manager_mid_bootstrap_repeats_nothing_and_claims_nothing_twice(host):
    free = h.free_hosts()
    runs, gate = layout.SHARED / "runs", layout.SHARED / "runs-may-end"
    runs.write_text("")
    gate.unlink(missing_ok=True)
    script = ["hostname -s >>/shared/runs", "until [ -e /shared/runs-may-end ]; do sleep 0.1; done"]
    machines = [f"racer-{n}" for n in range(len(free) + 1)]
    for name in machines:
        h.plain_machine(name, cloud_config(runcmd=script))
    for moment in (
        lambda: h.free_hosts() != free,
        lambda: len(runs.read_text().split()) == len(free),
    ):
        h.until("the moment to kill", moment)
        services.kill("manager")
        services.resume("manager")
    gate.touch()
    h.until("every Host to be provisioned", lambda: len(h.hosts_of("test=e2e")) == len(free))
    assert sorted(runs.read_text().split()) == free
    assert sorted(h.hosts_of("test=e2e")) == free
    assert len({h.machine_on(name) for name in free}) == len(free)
