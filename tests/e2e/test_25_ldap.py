"""An account from a real LDAP server, through SSSD, which lists no accounts."""

import shlex

import pytest

from sluice_lab import layout
from tests.e2e import harness as h

ACCOUNT, UID = "ada.king@uni.example", 3_000_000_001
FOLDER = "/run/test-ldap"
SERVER = f"""
include /etc/ldap/schema/core.schema
include /etc/ldap/schema/cosine.schema
include /etc/ldap/schema/nis.schema
pidfile {FOLDER}/pid
modulepath /usr/lib/ldap
moduleload back_mdb
database mdb
suffix o=uni
directory {FOLDER}
"""
ENTRIES = f"""dn: o=uni
objectClass: organization
o: uni

dn: uid=ada.king,o=uni
objectClass: account
objectClass: posixAccount
uid: ada.king
cn: Ada King
uidNumber: {UID}
gidNumber: {UID}
homeDirectory: /shared/ada

dn: cn=physics,o=uni
objectClass: posixGroup
cn: physics
gidNumber: {UID}
"""
CLIENT = """[sssd]
services = nss
domains = uni.example
[nss]
entry_negative_timeout = 1
[domain/uni.example]
id_provider = ldap
auth_provider = none
ldap_uri = ldap://{address}
ldap_search_base = o=uni
ldap_id_use_start_tls = false
use_fully_qualified_names = true
"""
FORGET = "systemctl stop sssd; rm -f /var/lib/sss/db/*.ldb /var/lib/sss/mc/*"


def writing(path, text):
    return f"(umask 077; printf %s {shlex.quote(text)} > {path})"


@pytest.fixture
def directory():
    server, hosts = h.controller(), [h.controller(), *h.hosts_in("hpc-compute")]
    client = CLIENT.format(address=layout.host_address(int(server.removeprefix("host-"))))
    files = f"{writing(f'{FOLDER}/conf', SERVER)}; {writing(f'{FOLDER}/entries', ENTRIES)}"
    h.slurm(f"mkdir {FOLDER}; {files}; slapadd -f {FOLDER}/conf -l {FOLDER}/entries")
    h.slurm(f"systemd-run --collect --unit=test-ldap slapd -d 0 -f {FOLDER}/conf")
    h.slurm(f"install -d -o {UID} -g {UID} ada")
    for host in hosts:
        h.on(host, f"{writing('/etc/sssd/sssd.conf', client)}; systemctl start sssd")
        h.until("the account", lambda: h.on(host, f"getent passwd {ACCOUNT} || true"))  # noqa: B023
    h.pod_policy(accounts={"*": ACCOUNT})
    yield
    h.delete("pods", "--selector=test=e2e")
    spool = layout.SHARED / "sluice" / ACCOUNT
    h.until("the spools to go", lambda: not list(spool.glob("pods/*")))
    h.pod_policy(accounts={"*": "lab1"})
    for host in hosts:
        h.on(host, f"{FORGET}; rm /etc/sssd/sssd.conf")
    h.slurm(f"systemctl stop test-ldap; rm -rf {FOLDER} ada sluice/{ACCOUNT}")


@pytest.mark.slow
@pytest.mark.usefixtures("directory")
def test_a_pod_runs_as_a_directorys_account_and_waits_while_that_is_down():
    assert h.output_of(h.pod("from-ldap", "id", "-u")) == f"{UID}\n"
    h.slurm(FORGET)
    h.apply(h.pod("ldap-down", "true"))
    messages = h.until("the event", lambda: h.event_messages("ldap-down", "SubmitDeferred"))
    assert "directory server is down" in messages[0]
    h.slurm("systemctl start sssd")
    assert h.until_phase("ldap-down", "Succeeded", "Failed")["status"]["phase"] == "Succeeded"
