"""From nothing to two clusters and back, with everything in pods. Each test builds on the last."""

import json
import os
import pathlib
import subprocess

import pytest

from sluice import release
from sluice.lab import cgroups, layout
from sluice.lab.workstation import places
from tests.e2e import harness as h
from tests.e2e import work
from tests.tutorials import following

FIRST = following.sections("first-cluster.md")
KUBERNETES = following.sections("kubernetes-clusters.md")
HOSTS = [layout.host_name(index) for index in range(layout.DEFAULT_HOSTS)]
CONFIG = "--config ~/sluice-release/clusterctl.yaml"
NEXT = f"{release.version().rpartition('.')[0]}.999"
ENDPOINT = "10.77.0.250"
# A privileged kubelet, kube-proxy or systemd would set each of these.
SETTINGS = "vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops kernel/pid_max"
SETTINGS += " kernel/keys/root_maxkeys kernel/core_pattern fs/file-max fs/nr_open"
SETTINGS += " net/ipv4/ip_forward net/netfilter/nf_conntrack_max"


def machine():
    files = (pathlib.Path("/proc/sys", name) for name in SETTINGS.split())
    found = {str(file): file.read_text() for file in files if file.exists()}
    found["links"] = sorted(pathlib.Path("/sys/class/net").iterdir())
    found["mounts"] = pathlib.Path("/proc/mounts").read_text().count(layout.NAME)
    found["podman"] = pathlib.Path("/var/lib/containers").exists()
    found["namespaces"] = sorted(pathlib.Path("/run/netns").glob("netns-*"))
    return found


BEFORE = machine()
WITH_DOCKER = os.environ.get("SLUICE_KIND_ENGINE") == "docker"


@pytest.fixture(scope="module")
def sh():
    words = (h.SLUICE, "lab", "shell", *(["--docker"] if WITH_DOCKER else []))
    subprocess.run([*words, "true"], check=True)
    with following.shell(*words) as shell:
        yield shell


def get(sh, words):
    return json.loads(sh.attempt(f"kubectl get {words} --output json")[1])


def until_prints(sh, command, wanted, timeout=180):
    def printed():
        status, output = sh.attempt(command)
        return status == 0 and wanted in output

    h.until(f"`{command}` to print {wanted!r}", printed, timeout)


def job_of_the_pod(sh):
    return get(sh, "pod hello")["metadata"]["annotations"]["sluice.dev/job-id"]


def assert_the_pod_goes_on(sh, job):
    until_prints(sh, "kubectl exec hello -- echo there", "there")
    assert sh.run("kubectl logs hello") == "Hello from a pod"
    assert sh.run("sluice ssh hpc -- squeue --noheader --format=%A") == job


def assert_clean(sh, hosts):
    for host in hosts:
        assert get(sh, f"host {host}")["status"]["phase"] == "Available"
        assert [h.on(host, script) for script in work.TRACES.values()] == ["", ""]
        more = f"ip address | grep {ENDPOINT}; pgrep -l 'keepalived|etcd|kube-'"
        more += "; ls -d /var/lib/etcd/* /etc/kubernetes/manifests/* /etc/systemd/system/sluice*"
        assert h.on(host, f"set +e; exec 2>/dev/null; {more}; true") == ""
    assert h.admins_losses() == {}


def hosts_of(sh, cluster):
    claims = {x["metadata"]["name"]: x["spec"].get("claim", {}) for x in get(sh, "hosts")["items"]}
    return [name for name, claim in claims.items() if claim.get("cluster") == cluster]


def test_the_first_cluster_is_built_as_the_manual_says(sh):
    sh.follow(*(text for title, text in FIRST.items() if title != "Clean up"))
    namespaces = {pod["metadata"]["namespace"] for pod in get(sh, "pods -A")["items"]}
    assert {"cert-manager", "capi-system", "sluice-system"} <= namespaces


def test_the_virtual_kubelet_has_a_signed_certificate_that_nobody_approved_by_hand(sh):
    requests = get(sh, "certificatesigningrequests")["items"]
    own = [item for item in requests if item["spec"]["username"].endswith(":sluice-vkubelet")]
    assert own and all(item["status"]["certificate"] for item in own)
    sh.run("sluice doctor")


def test_an_upgrade_leaves_the_pod_running(sh):
    job = job_of_the_pod(sh)
    sh.run(f"docker tag $IMAGE:{release.version()} $IMAGE:{NEXT} && docker push $IMAGE:{NEXT}")
    release.write(places.HOME / "sluice-release", sh.run("echo $IMAGE"), NEXT)
    providers = " ".join(f"--{provider} sluice:{NEXT}" for provider in release.PROVIDERS)
    sh.run(f"clusterctl upgrade apply {CONFIG} {providers} --wait-providers")
    workloads = get(sh, "deployments,daemonsets --namespace sluice-system")["items"]
    images = [item["spec"]["template"]["spec"]["containers"][0]["image"] for item in workloads]
    assert [image.rpartition(":")[2] for image in images] == [NEXT] * 3
    assert_the_pod_goes_on(sh, job)


def test_a_kubernetes_cluster_passes_kubeadms_checks_and_serves_a_deployment(sh):
    sh.follow(KUBERNETES["Build one"])
    assert "ignorePreflightErrors" not in sh.attempt("kubectl get kubeadmconfigs -o yaml")[1]


def test_a_balancer_gives_a_worker_to_slurm_and_takes_it_back(sh):
    sh.follow(KUBERNETES["Let Hosts flow"])
    decisions = get(sh, "balancer pool")["status"]["decisions"]
    assert [item["to"] for item in decisions[::-1]][:2] == ["hpc-compute", "cloud-workers"]


def test_its_pods_run_on_slurm_through_a_virtual_kubelet_from_helm(sh):
    sh.follow(KUBERNETES["Run its pods on Slurm"])
    # Through the gateways, and so by the cluster's own DNS and Service.
    slurm = """--overrides '{"spec": {"runtimeClassName": "slurm"}}'"""
    sh.run(f"cloud run visitor --image $BUSYBOX {slurm} -- sleep infinity")
    sh.run("cloud wait pod/visitor --for=condition=Ready --timeout=2m")
    until_prints(sh, "cloud exec visitor -- wget -T 5 -qO- web", "web-")
    sh.run("cloud delete pod visitor --grace-period=1")


def test_a_host_moves_when_asked(sh):
    sh.run('kubectl patch balancer pool --type merge --patch \'{"spec": {"mode": "Recommend"}}\'')
    sh.run("cloud scale deployment web --replicas 1")
    sh.run("sluice move --count 1 --from cloud-workers --to hpc-compute")
    assert len(hosts_of(sh, "hpc")) == 4
    assert len(sh.run("sluice ssh hpc --user lab1 -- srun -QN3 hostname").split()) == 3


def test_deleting_the_kubernetes_cluster_leaves_its_hosts_clean(sh):
    hosts = hosts_of(sh, "cloud")
    sh.follow(KUBERNETES["Delete it"])
    assert len(hosts) == 2
    assert_clean(sh, hosts)


def test_helm_takes_over_and_upgrades_all_of_sluice_while_the_pod_runs(sh):
    job = job_of_the_pod(sh)
    providers = " ".join(f"--{provider} sluice" for provider in release.PROVIDERS)
    sh.run(f"clusterctl delete {CONFIG} {providers}")
    chart = "sluice ~/sluice-release/chart --namespace sluice-system --wait"
    sh.run(f"helm install {chart} --take-ownership --force-conflicts")
    assert_the_pod_goes_on(sh, job)
    sh.run(f"helm upgrade {chart} --set dashboard.enabled=true --set vkubelet.podLabels.again=yes")
    assert get(sh, "deployment sluice-dashboard -n sluice-system")["status"]["readyReplicas"] == 1
    assert_the_pod_goes_on(sh, job)


def test_deleting_the_slurm_cluster_leaves_every_host_clean(sh):
    for command, shown in following.steps(FIRST["Clean up"])[:-1]:
        assert following.missing(shown, sh.run(command)) is None
    assert_clean(sh, HOSTS)


def generate(name, controllers):
    sizes = f"--control-plane-machine-count {controllers} --worker-machine-count 0"
    flavor = f"--infrastructure sluice:{NEXT} --flavor kubeadm --kubernetes-version v1.34.3"
    return f"clusterctl generate cluster {name} {CONFIG} {flavor} {sizes} | kubectl apply -f -"


def holders():
    return [host for host in HOSTS if ENDPOINT in h.on(host, "ip -4 -brief address")]


def test_the_endpoint_leaves_a_host_whose_api_server_has_stopped(sh):
    sh.run(generate("three", 3))
    sh.run("kubectl wait kcp/three --for=jsonpath='{.status.readyReplicas}'=3 --timeout=12m")
    sh.run("clusterctl get kubeconfig three > ~/cloud.kubeconfig")
    (first,) = holders()
    h.on(first, "mv /etc/kubernetes/manifests/kube-apiserver.yaml /root")
    h.until("another host to have the address", lambda: len(x := holders()) == 1 and x != [first])
    until_prints(sh, "cloud --request-timeout=5s get --raw=/readyz", "ok")
    h.on(first, "mv /root/kube-apiserver.yaml /etc/kubernetes/manifests")


def test_an_address_that_is_taken_is_refused(sh):
    sh.run(generate("second", 1))
    wanted = f"Another machine has {ENDPOINT}"
    until_prints(sh, "kubectl get sluicemachines --output json", wanted)
    assert len(holders()) == 1
    sh.run("kubectl delete cluster three second")
    assert_clean(sh, HOSTS)


def test_helm_uninstall_keeps_the_hosts_and_lets_pods_be_made(sh):
    sh.run("kubectl label namespace default sluice.dev/slurm=true")
    sh.run("helm uninstall sluice --namespace sluice-system --wait")
    assert get(sh, "deployments,daemonsets --namespace sluice-system")["items"] == []
    assert len(get(sh, "hosts")["items"]) == len(HOSTS)
    until_prints(sh, "kubectl run plain --image $BUSYBOX --dry-run=server", "created")


def test_nothing_of_kind_is_left_on_the_machine(sh):
    command, _ = following.steps(FIRST["Clean up"])[-1]
    sh.run(command)
    h.sluice("lab", "down")
    assert cgroups.processes() == []
    # Docker's own network and settings are Docker's.
    assert WITH_DOCKER or machine() == BEFORE
