"""Slurm on hosts with full names, a site's own build, a firewall and a directory of accounts."""

import contextlib

import pytest

from sluice.agent.slurm_setup import paths
from sluice.lab import layout, lived_in
from tests.e2e import harness as h

slow = pytest.mark.slow
CLUSTER_API, POOL = "cluster.x-k8s.io/v1beta2", "sluice.dev/pool"
STARTED = "systemctl show --value -p InvocationID slurmd"
FIREWALL = "firewall-cmd --list-all; firewall-cmd --permanent --list-all; ls /etc/firewalld/zones"
DIRECTORY = """
mkdir -p /run/directory/data; cd /run/directory
cat >slapd.conf <<END
include /etc/ldap/schema/core.schema
include /etc/ldap/schema/cosine.schema
include /etc/ldap/schema/nis.schema
moduleload /usr/lib/ldap/back_mdb.so
database mdb
suffix o=lab
directory /run/directory/data
END
account() {
  printf '%s\\n' "dn: uid=$1,o=lab" 'objectClass: account' 'objectClass: posixAccount' "uid: $1" \
    "cn: $1" "uidNumber: $2" 'gidNumber: 5000' 'homeDirectory: /' ''
}
{ printf 'dn: o=lab\\nobjectClass: organization\\no: lab\\n\\n'; account slurm 64030
  account munge 5001; } | slapadd -f slapd.conf
systemd-run --unit=directory -p Type=forking slapd -f $PWD/slapd.conf -h ldap://127.0.0.1
(umask 077; cat >/etc/sssd/sssd.conf) <<END
[sssd]
services = nss
domains = lab
[domain/lab]
id_provider = ldap
ldap_uri = ldap://127.0.0.1
ldap_search_base = o=lab
ldap_id_use_start_tls = false
END
userdel slurm; userdel munge
chown -R 5001:5000 /etc/munge /var/lib/munge /var/log/munge
systemctl start sssd
"""


def members():
    return [h.controller(), *h.hosts_in("hpc-compute")]


@contextlib.contextmanager
def pinned(host):
    """Frees the host, and yields a function that makes it a third compute node."""
    h.run("label", "host", host, f"{POOL}=pinned", "--overwrite")
    if host not in h.free_hosts():
        h.run("delete", "machine", h.machine_on(host), "--timeout=120s")
    h.until(f"{host} to be free", lambda: host in h.free_hosts())
    h.settled("hpc-compute")
    metadata = {"name": "pinned", "labels": {"test": "e2e"}}
    machines = h.get("sluicemachinetemplate", "hpc") | {"metadata": metadata, "status": None}
    machines["spec"]["template"]["spec"]["hostSelector"] = {"matchLabels": {POOL: "pinned"}}
    template = h.get("machinedeployment", "hpc-compute")["spec"]["template"]["spec"]
    template["infrastructureRef"]["name"] = "pinned"
    spec = {"clusterName": "hpc", "replicas": 1, "selector": {}, "template": {"spec": template}}

    def join():
        h.apply(machines, h.thing("MachineDeployment", "pinned", CLUSTER_API, spec=spec))
        h.settled("pinned")

    try:
        yield join
    finally:
        h.delete("machinedeployments,sluicemachinetemplates", "--selector=test=e2e")
        h.until(f"{host} to be free", lambda: host in h.free_hosts())
        h.run("label", "host", host, f"{POOL}=lab", "--overwrite")


def test_machines_go_by_their_short_names_and_commands_use_the_clusters_configuration():
    assert any(h.node_of(host) != host for host in members())
    h.until_nodes(h.hosts_in("hpc-compute"))
    for host in members():
        assert f"at {h.controller()} is UP" in h.on(host, f"PATH={paths.BRIDGE_PATH} scontrol ping")


def test_a_node_registers_again_if_a_crash_makes_slurmctld_forget_it():
    host, show = h.hosts_in("hpc-compute")[-1], "systemctl show --value -p InvocationID slurmd"
    # Slurm saves the deletion at once, and then nothing for 5 s.
    h.slurm(f"scontrol delete NodeName={host}")
    first = h.on(host, f"systemctl restart slurmd; {show}")
    h.until("the node to register", lambda: host in h.slurm_nodes())
    h.slurm("systemctl kill -s KILL slurmctld")
    h.until("slurmctld to be back", h.slurm_nodes)
    # Slurm may have saved it after all, and then must forget it in another way.
    h.slurm(f"scontrol delete NodeName={host} 2>/dev/null || true")
    h.until("the node to serve again", lambda: h.slurm_nodes()[host] == "idle")
    assert h.on(host, show) != first
    assert h.slurm(f"srun -w {host} hostname -s", "lab1") == host
    h.settled("hpc-compute")


@pytest.mark.slow
@pytest.mark.promise
def test_nodes_whose_removal_a_crash_undoes_are_removed_again():
    """One host stays away, and Slurm thinks that a job runs there. The other has joined again."""
    away, back = sorted(h.hosts_in("hpc-compute"), reverse=True)
    state = h.slurm("scontrol show config | awk '/^StateSaveLocation/ {print $3}'")
    job = h.Gate(f"-w {away} --no-requeue").wait("RUNNING")
    h.slurm(
        f"""scontrol update NodeName={back} AvailableFeatures=compute,old ActiveFeatures=compute
        systemctl stop slurmctld; cp -a {state} /tmp/earlier; systemctl start slurmctld"""
    )
    job.open()
    h.scale("hpc-compute", 0)
    h.settled("hpc-compute")
    h.until("the Hosts to be free", lambda: {away, back} <= set(h.free_hosts()))
    h.run("label", "host", *(free := h.free_hosts()), f"{POOL}=not", "--overwrite")
    try:
        # A machine gets its bootstrap data only while the bridge answers.
        h.scale("hpc-compute", 1)
        configs = "slurmconfigs", "--selector=cluster.x-k8s.io/deployment-name=hpc-compute"
        h.until("its bootstrap data", lambda: h.items(*configs)[0]["status"]["dataSecretName"])
        h.slurm(
            f"""systemctl stop slurmctld sluice-bridge
            cp -a /tmp/earlier/job_state /tmp/earlier/node_state {state}; rm -r /tmp/earlier
            systemctl start slurmctld"""
        )
        h.until("both nodes to be back", lambda: h.slurm_nodes().keys() == {away, back})
        h.run("label", "host", back, f"{POOL}=lab", "--overwrite")
        h.until("its slurmd", lambda: "Version=" in h.slurm(f"scontrol show node {back}"))
    finally:
        h.slurm("systemctl start sluice-bridge")
        h.run("label", "host", *free, f"{POOL}=lab", "--overwrite")
    shown = "sinfo -hN -o '%N %T %f' | sed 's/,sluice[^,]*//g'"
    h.until("only a new node", lambda: h.slurm(shown) == f"{back} idle compute")
    assert h.slurm("squeue -h") == ""
    h.scale("hpc-compute", 2)
    h.settled("hpc-compute")


def test_slurmd_comes_back_after_a_crash():
    host, show = h.hosts_in("hpc-compute")[0], "systemctl show --value -p MainPID slurmd"
    crashed = h.on(host, f"{show}; systemctl kill --kill-whom=main -s KILL slurmd")
    h.until("another slurmd", lambda: h.on(host, show) not in ("0", crashed))
    assert h.slurm(f"srun -w {host} hostname -s", "lab1") == host


@slow
def test_x11_forwarding_can_be_turned_on():
    try:
        assert h.plane(settings={"PrologFlags": "X11"})["status"] == "True"
        hosts = sorted(h.hosts_in("hpc-compute"))
        assert sorted(h.slurm("srun -N2 hostname -s", "lab1").split()) == hosts
        assert "X11" in h.on(hosts[0], "scontrol show config | grep PrologFlags")
    finally:
        h.plane(settings={"PrologFlags": None})


@slow
def test_firewalld_lets_jobs_through_after_a_reload_and_a_reboot_and_is_as_before_afterwards():
    host = layout.host_name(min(lived_in.FIREWALLD))
    with pinned(host) as join:
        h.on(host, "firewall-cmd --permanent --add-port=6818/tcp; firewall-cmd --reload")
        before = h.on(host, FIREWALL)
        join()
        first = h.on(host, f"{STARTED}; systemctl --no-block reboot")
        h.until("the reboot", lambda: h.on(host, STARTED) not in ("", first))
        h.on(host, "firewall-cmd --reload")
        # srun listens on that host, and the others call back.
        assert len(h.on(host, "srun -N3 hostname", "lab1").split()) == 3
    assert h.on(host, FIREWALL) == before
    assert h.on(host, "cat /etc/slurm/slurm.conf") == lived_in.PACKAGED_CONF.strip()
    assert h.residue(host) == ""
    h.on(host, "firewall-cmd --permanent --remove-port=6818/tcp; firewall-cmd --reload")


@slow
def test_accounts_from_ldap_are_used_and_none_is_created():
    host = h.free_hosts()[-1]
    try:
        with pinned(host) as join:
            h.on(host, DIRECTORY)
            join()
            assert h.slurm(f"srun -w {host} hostname -s", "lab1") == host
            assert h.on(host, "stat -c %u /etc/munge/munge.key") == "5001"
            assert h.on(host, "grep -E '^(slurm|munge):' /etc/passwd || true") == ""
    finally:
        h.reimage(host, stock=False)
