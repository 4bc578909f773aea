"""The Slurm cluster that examples/ builds."""

import base64
import subprocess

import pytest

from sluice.core.errors import SluiceError
from sluice.lab import commands, layout, network, registry, services
from tests.e2e import harness as h

HPC = "--selector=cluster.x-k8s.io/cluster-name=hpc"


def test_machines_are_running_and_ready_on_nodes_of_their_own():
    h.until_condition("cluster", "hpc", "Available", status="True")
    machines = h.items("machines", HPC)
    assert len(machines) == 3
    for machine in machines:
        assert machine["status"]["phase"] == "Running"
        assert h.condition(machine, "Ready")["status"] == "True"
        node = h.get("node", machine["status"]["nodeRef"]["name"])
        assert node["spec"]["providerID"] == machine["spec"]["providerID"]
    assert h.get("cluster", "hpc")["status"]["phase"] == "Provisioned"


def test_a_stock_kubeadm_worker_joins_with_its_provider_id():
    (host,) = h.hosts_in("cloud-workers")
    node, machine = h.get("node", h.node_of(host)), h.get("machine", h.machine_on(host))
    assert node["spec"]["providerID"] == machine["spec"]["providerID"]
    assert node["status"]["nodeInfo"]["containerRuntimeVersion"].startswith("containerd://")


def test_compute_nodes_are_configless_and_dynamic():
    for host in h.hosts_in("hpc-compute"):
        assert h.on(host, "test ! -e /etc/slurm/slurm.conf && sinfo -ho %P") == "batch*"
        assert "DYNAMIC_NORM" in h.slurm(f"scontrol show node {host}")


def test_a_prepared_image_installs_nothing():
    assert "Installing" not in h.slurm("cat /var/lib/sluice/claim/bootstrap.log")


def test_bootstrap_data_passes_cloud_inits_schema(tmp_path):
    for config in h.items("slurmconfigs"):
        (tmp_path / "data").write_bytes(h.secret(config["status"]["dataSecretName"])["value"])
        check = registry.in_servers("cloud-init", "schema", "-c", "/media/data", folder=tmp_path)
        assert "Valid schema" in commands.run(*network.enter(), *check)


def test_sluice_ssh_reaches_a_cluster_or_a_host_and_keeps_words_whole():
    words = ["printf", "[%s]", "a b", "$(id)", ""]
    assert h.sluice("ssh", "hpc", "--", *words).stdout == "[a b][$(id)][]"
    assert h.sluice("ssh", "host-5", "--user", "lab2", "--", "whoami; pwd").stdout.split() == [
        "lab2",
        "/shared/home/lab2",
    ]
    assert h.sluice("ssh", "hpc", "--", "exit 7", check=False).returncode == 7
    assert "no Host or Cluster" in h.sluice("ssh", "nowhere", "--", "true", check=False).stderr


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"NoSuchSetting": "1"}, "NoSuchSetting"),
        ({"SchedulerType": "sched/nonsense"}, "sched/nonsense"),
        ({"MaxJobCount": "5\nSlurmUser=root"}, "one line"),
    ],
    ids=["unknown key", "fatal in slurmctld", "second line"],
)
def test_an_invalid_setting_is_reported_and_slurm_goes_on(settings, cause):
    before = h.slurm("cat /etc/slurm/slurm.conf")
    found = h.plane(settings=settings)
    try:
        assert found["status"] == "False" and cause in found["message"]
        assert h.slurm("cat /etc/slurm/slurm.conf") == before
        assert h.slurm("srun echo fine", "lab1") == "fine"
    finally:
        assert h.plane(settings=dict.fromkeys(settings))["status"] == "True"


def test_the_api_server_rejects_a_malformed_resource():
    with pytest.raises(SluiceError, match=r"spec\.address"):
        h.patch("host", "host-5", {"spec": {"address": "-oProxyCommand=id"}})


def test_a_paused_cluster_is_left_alone():
    h.patch("cluster", "hpc", {"spec": {"paused": True}})
    try:
        for kind in ("slurmcontrolplanes", "sluiceclusters", "sluicemachines", "slurmconfigs"):
            for body in h.items(kind, HPC):
                h.until_condition(kind, body["metadata"]["name"], "Paused", status="True")
        h.patch("slurmcontrolplane", "hpc", {"spec": {"settings": {"MaxArraySize": 77}}})
        generation = h.get("slurmcontrolplane", "hpc")["metadata"]["generation"]
        h.until_condition("slurmcontrolplane", "hpc", "Paused", observedGeneration=generation)
        assert "MaxArraySize" not in h.slurm("cat /etc/slurm/slurm.conf")
    finally:
        h.patch("cluster", "hpc", {"spec": {"paused": False}})
    h.until("the setting", lambda: h.slurm("scontrol show config | grep 'MaxArraySize *= 77'"))
    h.plane(settings={"MaxArraySize": None})


def test_the_kubelet_port_turns_strangers_away():
    def status(token):
        script = (
            "import http.client, ssl, sys\n"
            f"link = http.client.HTTPSConnection('{layout.ADDRESS}', 10250)\n"
            "link.putrequest('GET', '/containerLogs/default/hello/main')\n"
            "link.putheader('Authorization', input()); link.endheaders()\n"
            "print(link.getresponse().status)"
        )
        return h.on("host-5", f'echo Bearer {token} | python3 -c "{script}"')

    assert status("nonsense") == "401"
    assert status(h.run("create", "token", "default").strip()) == "403"


def test_secrets_stay_out_of_logs_events_and_process_lists():
    keys = h.secret("hpc-slurm-keys")
    secrets = [
        base64.b64encode(keys["munge.key"]).decode()[:40],
        keys["ca.key"].decode().splitlines()[1],
        layout.SSH_KEY.read_text().splitlines()[3],
    ]
    places = [
        h.run("get", "events,sluice", "-A", "-o", "yaml"),
        subprocess.run(["ps", "-eww", "-o", "args"], capture_output=True, text=True).stdout,
        h.slurm("journalctl -o cat; cat /var/lib/sluice/claim/*.log /var/lib/sluice/claim/*.json"),
        *(services.log_file(name).read_text() for name in ("manager", "vkubelet")),
    ]
    assert not [secret for secret in secrets for place in places if secret in place]
