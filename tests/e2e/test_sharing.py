"""Hosts that another cluster uses too."""

import contextlib

import pytest

from sluice.lab import layout
from tests.e2e import harness as h

OTHER_CLUSTER = """\
ClusterName=other
SlurmctldHost=localhost
AuthInfo=socket=/opt/other/socket
SlurmdSpoolDir=/opt/other/spool
SlurmdPidFile=/opt/other/pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
NodeName={host}
"""


@contextlib.contextmanager
def other_slurmd(host):
    """A real one, with its files where a build from source would have them."""
    h.on(
        host,
        f"""mkdir -p /opt/other/spool; cd /opt/other; echo CgroupPlugin=disabled >cgroup.conf
        printf '{OTHER_CLUSTER.format(host=host)}' >slurm.conf
        mungekey -k key
        systemd-run -q --collect --unit=other-munge -p Type=forking munged --key-file=$PWD/key \
          --socket=$PWD/socket --pid-file=$PWD/munge.pid --seed-file=$PWD/seed --syslog
        systemd-run -q --collect --unit=other slurmd -D -f $PWD/slurm.conf""",
    )
    try:
        yield
        assert h.on(host, "systemctl is-active other") == "active"
    finally:
        h.on(host, "systemctl stop other other-munge; rm -r /opt/other")


@pytest.fixture
def host():
    before = h.free_hosts()
    yield before[-1]
    h.patch("host", before[-1], {"spec": {"power": {"online": True}}})
    h.run("delete", "machines", "--selector=test=e2e", "--timeout=90s")
    h.until("the Hosts to be free", lambda: h.free_hosts() == before)


def test_a_node_of_another_cluster_is_neither_switched_off_nor_claimed(host):
    with other_slurmd(host):
        h.patch("host", host, {"spec": {"power": {"online": False}}})
        assert "slurmd" in h.until_condition("host", host, reason="InUse")["message"]
        h.plain_machine("next", "#cloud-config\nruncmd: ['true']", host)
        h.until_condition("sluicemachine", "next", reason="NoFreeHost")
        h.run("delete", "machine", "next")
        h.patch("host", host, {"spec": {"power": {"online": True}}})


@pytest.mark.slow
@pytest.mark.promise
def test_cleaning_waits_for_another_clusters_daemon_and_keeps_the_key_that_it_needs(host):
    h.plain_machine("tenant", "#cloud-config\nwrite_files: [{path: /etc/tenant}]", host)
    h.until_condition("sluicemachine", "tenant", status="True")
    assert h.get("secret", layout.SSH_SECRET)["metadata"]["finalizers"] == ["sluice.dev/cleanup"]
    with other_slurmd(host):
        h.run("delete", "machine", "tenant", "--wait=false")
        assert "slurmd" in h.until_condition("host", host, reason="InUse")["message"]
        assert h.on(host, "ls /etc/tenant") == "/etc/tenant"
    h.until("the Host to be free", lambda: host in h.free_hosts())
    assert "file /etc/tenant" in h.get("host", host)["status"]["cleaning"]["removed"]


def test_a_chosen_python_is_used(host):
    h.patch("host", host, {"spec": {"python": "/opt/python/bin/python3"}})
    try:
        assert "spec.python" in h.until_condition("host", host, reason="PythonMissing")["message"]
        h.on(host, "mkdir -p /opt/python/bin; ln -s /usr/bin/python3 /opt/python/bin")
        assert "no claim" in h.sluice("host", "clean", host, "--dry-run").stdout
    finally:
        h.patch("host", host, {"spec": {"python": None}})
        h.on(host, "rm -rf /opt/python")
