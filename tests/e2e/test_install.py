"""Sluice as `clusterctl init` installs it: Deployments of its image, under its own RBAC."""

import base64
import datetime
import json
import re

import pytest
import yaml

from capi_provider.bootstrap.keys import Keys
from sluice.core import pki
from sluice.core.errors import SluiceError
from slurm_bridge.protocol import wellknown
from tests.e2e import clusterctl, in_cluster
from tests.e2e import harness as h
from tests.e2e.network import worlds


@pytest.fixture(scope="module", autouse=True)
def job(demo_clusters):
    """It runs from before the installation until after its removal."""
    running = h.Gate().wait("RUNNING")
    with in_cluster.installed():
        yield running
    running.open()


def test_all_pods_but_the_gateways_are_restricted_and_can_do_no_more_than_their_work():
    enforce = "pod-security.kubernetes.io/enforce=restricted"
    strictly = ("--dry-run=server", "--warnings-as-errors")
    with pytest.raises(SluiceError) as caught:
        h.run("label", "namespace", "sluice-system", enforce, *strictly)
    assert re.findall(r"Warning: (sluice-[a-z]+)-", str(caught.value)) == ["sluice-gateway"]
    assert "other pod" not in str(caught.value)
    script = "id -un; test -w /opt/sluice || echo fixed; python3 -c 'import numba; print(1)'"
    assert in_cluster.inside("manager", "sh", "-c", script).split() == ["sluice", "fixed", "1"]
    for part, request in [
        ("manager", "list secrets"),
        ("manager", "create pods"),
        ("manager", "delete sluicemachines"),
        ("vkubelet", "list secrets"),
        ("vkubelet", "get hosts"),
    ]:
        account = f"--as=system:serviceaccount:sluice-system:sluice-{part}"
        with pytest.raises(h.SluiceError, match=r"\nno$"):
            h.run("auth", "can-i", *request.split(), account)


def test_the_main_job_a_host_joins_slurm_runs_a_pod_and_is_cleaned():
    free = h.free_hosts()
    h.scale("hpc-compute", 3)
    try:
        assert h.output_of(h.pod("installed", *h.HOST_UID)) == "2001\n"
        h.settled("hpc-compute")
        (new,) = set(free) - set(h.free_hosts())
        assert h.slurm(f"srun -w {new} hostname -s", "lab1") == new
        h.run("annotate", "machine", h.machine_on(new), "cluster.x-k8s.io/delete-machine=")
    finally:
        h.scale("hpc-compute", 2)
    h.until("the Host to be free", lambda: h.free_hosts() == free)
    assert h.residue(new) == ""
    for part in in_cluster.PARTS:
        lines = in_cluster.log(part).splitlines()
        assert all(map(json.loads, lines)) and not [line for line in lines if "forbidden" in line]


def test_credentials_past_half_of_their_life_are_renewed():
    authority = Keys.from_secret(h.secret("hpc-slurm-keys")).authority
    old = pki.issue(authority, wellknown.VKUBELET, lifetime=datetime.timedelta(minutes=20))
    pems = {"tls.crt": old.certificate, "tls.key": old.key}
    data = {name: base64.b64encode(pem.encode()).decode() for name, pem in pems.items()}
    h.patch("secret", "hpc-slurm-bridge", {"data": data})
    kubeconfig = h.secret("hpc-kubeconfig")
    due = "sluice.dev/renew-after=2000-01-01T00:00:00Z"
    h.run("annotate", "secret", "hpc-kubeconfig", due, "--overwrite")
    # Or it would look again only after ten seconds.
    h.run("annotate", "slurmcontrolplane", "hpc", "test=renewal", "--overwrite")

    def certificate():
        return h.secret("hpc-slurm-bridge")["tls.crt"].decode()

    h.until("a new certificate", lambda: not pki.past_half_life(certificate()))
    h.until("a new token", lambda: h.secret("hpc-kubeconfig") != kubeconfig)
    token = yaml.safe_load(h.secret("hpc-kubeconfig")["value"])["users"][0]["user"]["token"]
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview"}
    verdict = h.run(
        "create", "-f-", "-ojson", stdin=json.dumps(review | {"spec": {"token": token}})
    )
    assert json.loads(verdict)["status"]["user"]["username"].endswith(":sluice-node-access")


@pytest.mark.parametrize("flavor", ["", "topology"])
def test_clusterctl_generates_what_the_api_server_accepts(flavor):
    text = clusterctl.generate("made", f"--flavor={flavor}", "--worker-machine-count=3")
    assert re.search('replicas: "?3', text) and "default: lab1" in text
    accepted = h.run("apply", "--dry-run=server", "--filename=-", stdin=text)
    assert "cluster.cluster.x-k8s.io/made created" in accepted
    assert ("clusterclass.cluster.x-k8s.io/slurm created" in accepted) == bool(flavor)


def test_pods_on_slurm_and_real_pods_meet_through_the_daemon_set():
    with worlds.site_server():
        worlds.check(worlds.SLURM)


def test_clusterctl_describes_the_cluster():
    tree = clusterctl.run("describe", "cluster", "hpc", "--echo", "--grouping=false")
    for kind in ("SluiceCluster", "SlurmControlPlane", "SluiceMachine", "SlurmConfig"):
        assert f"{kind} default/hpc" in tree


def test_clusterctl_delete_revokes_every_right_and_leaves_the_job(job):
    clusterctl.run("delete", *clusterctl.PROVIDERS)
    assert not h.items(
        "deployments,serviceaccounts", in_cluster.SYSTEM, "-lclusterctl.cluster.x-k8s.io"
    )
    bound = h.run("get", "clusterrolebindings", "--output=wide")
    assert not re.search("sluice-system/sluice-(manager|vkubelet|node-access)", bound)
    assert h.exists("host", "host-0") and h.job_state(job.id) == "RUNNING"
