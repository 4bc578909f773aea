"""Sluice leaves the rest of its Kubernetes cluster as it was."""

import pytest

from sluice.core.errors import SluiceError
from tests.e2e import harness as h

NODE_ACCESS = "--as=system:serviceaccount:sluice-system:sluice-node-access"


def workload(kind, name, pod, **spec):
    labels = {"app": name, "test": "e2e"}
    spec["template"] = {"metadata": {"labels": labels}, "spec": pod["spec"]}
    if kind != "Job":
        spec["selector"], pod["spec"]["restartPolicy"] = {"matchLabels": labels}, "Always"
    return h.thing(kind, name, "batch/v1" if kind == "Job" else "apps/v1", spec=spec)


def pods_of(name):
    return h.items("pods", f"--selector=app={name}")


def test_a_daemon_set_that_tolerates_everything_rolls_out():
    spec = {"tolerations": [{"operator": "Exists"}], "terminationGracePeriodSeconds": 0}
    pod = h.pod("agent", "sleep", "9999", spec=spec, resources={"requests": {"cpu": "10m"}})
    del pod["spec"]["runtimeClassName"]
    h.apply(workload("DaemonSet", "agent", pod))
    h.run("rollout", "status", "daemonset/agent", "--timeout=60s")
    h.run("set", "env", "daemonset/agent", "RELEASE=2")
    h.run("rollout", "status", "daemonset/agent", "--timeout=60s")
    phases = {body["spec"]["nodeName"]: body["status"]["phase"] for body in pods_of("agent")}
    virtual = [node["metadata"]["name"] for node in h.items("nodes", "-ltype=virtual-kubelet")]
    real = h.items("nodes", "-l!sluice.dev/virtual-node")
    assert len(virtual) == 4 and [phases.pop(name) for name in virtual] == ["Pending"] * 4
    assert phases == {node["metadata"]["name"]: "Running" for node in real}
    h.delete("daemonsets,pods", "--selector=test=e2e")


def test_each_workload_has_one_refused_pod_which_runs_once_it_is_allowed():
    mount = {"volumeMounts": [{"name": "v", "mountPath": "/v"}]}
    spec = {"volumes": [{"name": "v", "hostPath": {"path": "/usr"}}]}
    spec["terminationGracePeriodSeconds"] = 0
    names = {kind: f"refused-{kind.lower()}" for kind in ("Deployment", "StatefulSet", "Job")}

    def first_pod(name, probe):
        return h.until(f"the pod of {name}", lambda: list(filter(probe, pods_of(name))))[0]

    for kind, name in names.items():
        h.apply(workload(kind, name, h.pod(name, "sleep", "9999", spec=spec, **mount)))
    try:
        refused = {
            name: first_pod(name, lambda body: body["status"].get("reason") == "PathNotAllowed")
            for name in names.values()
        }
        h.pod_policy(sharedPaths=[{"path": "/shared"}, {"path": "/usr", "readOnly": True}])
        for name, before in refused.items():
            first_pod(name, lambda body: body["status"]["phase"] == "Running")
            assert [body["metadata"]["uid"] for body in pods_of(name)] == [
                before["metadata"]["uid"]
            ]
            assert len(h.event_messages(before["metadata"]["name"], "PathNotAllowed")) == 1
    finally:
        h.delete("deployments,statefulsets,jobs,pods", "--selector=test=e2e")
        h.pod_policy(sharedPaths=[{"path": "/shared"}])


def test_a_slurm_clusters_kubeconfig_changes_only_its_machines_nodes():
    def may(*words):
        try:
            return bool(h.run(*words, NODE_ACCESS, "--dry-run=server"))
        except SluiceError as error:
            assert "only for the virtual Nodes" in str(error)
            return False

    label = "sluice.dev/virtual-node"
    cases = {f"{label}=machine": True, f"{label}=partition": False, f"!{label}": False}
    for selector, allowed in cases.items():
        node = h.items("nodes", f"--selector={selector}")[0]["metadata"]["name"]
        assert may("delete", "node", node) == may("label", "node", node, "a=b") == allowed


@pytest.mark.slow
def test_a_large_job_starts_few_more_tasks_once_it_is_deleted():
    def started():
        return len(h.slurm("cat sweep/* 2>/dev/null || true").split())

    spec = {"volumes": [{"name": "v", "hostPath": {"path": "/shared/sweep"}}]}
    mounts = [{"name": "v", "mountPath": "/v"}]
    pod = h.shell("sweep", "echo x >/v/$JOB_COMPLETION_INDEX", spec=spec, volumeMounts=mounts)
    h.slurm("rm -rf sweep; mkdir sweep", "lab1")
    size = {"completions": 1000, "parallelism": 1000, "completionMode": "Indexed"}
    h.apply(workload("Job", "sweep", pod, **size))
    h.until("a long queue", lambda: int(h.slurm("squeue -hr | wc -l")) > 700, 300)
    h.run("delete", "job", "sweep")
    before = started()
    h.until("an empty queue", lambda: not h.slurm("squeue -h"), 300)
    print(f"{before} tasks had started, and {started() - before} more did")
    assert started() - before < 100
    h.delete("pods", "--selector=app=sweep", timeout=300)
    h.slurm("rm -r sweep", "lab1")
