"""Accounts that come from LDAP, through SSSD, and are in no host's /etc/passwd."""

import shutil

import pytest

from sluice.lab import layout
from tests.e2e import harness as h

NAME, UID = "ada.lovelace", 1815121000
FOLDER = layout.SHARED / "directory"
SLAPD = """\
include /etc/ldap/schema/core.schema
include /etc/ldap/schema/cosine.schema
include /etc/ldap/schema/nis.schema
moduleload back_mdb
database mdb
suffix o=lab
directory /run/directory
"""
ENTRIES = f"""\
dn: o=lab
objectClass: organization

dn: uid={NAME},o=lab
objectClass: account
objectClass: posixAccount
cn: {NAME}
uidNumber: {UID}
gidNumber: {UID}
homeDirectory: /shared/directory/home
loginShell: /bin/sh

dn: cn={NAME},o=lab
objectClass: posixGroup
gidNumber: {UID}
"""
SSSD = """\
[sssd]
services = nss, pam
domains = lab
[domain/lab]
id_provider = ldap
auth_provider = none
access_provider = permit
ldap_uri = ldap://{server}
ldap_search_base = o=lab
ldap_id_use_start_tls = false
"""


@pytest.fixture
def directory():
    server, hosts = h.controller(), [h.controller(), *h.hosts_in("hpc-compute")]
    (FOLDER / "home").mkdir(parents=True)
    shutil.chown(FOLDER / "home", UID, UID)
    files = {"slapd.conf": SLAPD, "entries": ENTRIES, "sssd.conf": SSSD.format(server=server)}
    for name, text in files.items():
        (FOLDER / name).write_text(text)
    h.on(
        server,
        """cd directory; mkdir /run/directory; slapadd -f slapd.conf -l entries
        systemd-run -q --collect -u directory -p Type=forking slapd -f $PWD/slapd.conf""",
    )
    for host in hosts:
        h.on(host, "install -m 600 directory/sssd.conf /etc/sssd; systemctl start sssd")
    yield
    for host in hosts:
        h.on(host, "systemctl stop sssd; rm -f /etc/sssd/sssd.conf /var/lib/sss/*/* 2>&1 || true")
    h.on(server, "systemctl stop directory; rm -r /run/directory")
    shutil.rmtree(FOLDER)


@pytest.mark.slow
def test_such_an_account_runs_pods_and_jobs_and_is_cleaned_up_after(directory):
    h.pod_policy(accounts={"default": NAME})
    try:
        assert h.output_of(h.pod("directory", *h.HOST_UID)).strip() == str(UID)
        h.delete("pod", "--field-selector=metadata.name=directory")
    finally:
        h.pod_policy(accounts={"default": None})
    host = h.slurm("srun sh -c 'touch /tmp/notes; hostname -s'", NAME)
    removed, _, _ = h.sluice("host", "clean", host, "--dry-run").stdout.partition("Would leave")
    h.on(host, "rm /tmp/notes")
    assert "file /tmp/notes" in removed


@pytest.mark.slow
def test_a_pod_waits_while_the_directory_is_down(directory):
    h.slurm("systemctl stop sssd; rm -f /var/lib/sss/db/*.ldb /var/lib/sss/mc/*")
    h.pod_policy(accounts={"default": NAME})
    try:
        h.apply(h.pod("undirected", "true"))
        messages = h.until("the event", lambda: h.event_messages("undirected", "SubmitDeferred"))
        assert "directory server is down" in messages[0]
        h.slurm("systemctl start sssd")
        body = h.until_phase("undirected", "Succeeded", "Failed")
        assert body["status"]["phase"] == "Succeeded"
        h.delete("pod", "--field-selector=metadata.name=undirected")
        h.until("its spool to go", lambda: not h.spool_of(body, NAME).exists())
    finally:
        h.pod_policy(accounts={"default": None})
