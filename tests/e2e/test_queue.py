"""What a client can learn of the queue and the partitions, and what `sluice explain` foresees."""

import json

import yaml

from tests.e2e import harness as h


def test_events_say_why_a_pod_waits_and_one_that_selects_its_architecture_runs():
    queued = h.pod("queued", "true")
    queued["metadata"]["annotations"] = {"slurm.sluice.dev/begin": "now+200"}
    lost = h.pod("lost", "true", spec={"nodeSelector": {"sluice.dev/partition": "bacth"}})
    h.apply(queued, lost)
    standard = {"kubernetes.io/arch": "amd64", "kubernetes.io/os": "linux"}
    prompt = h.pod("prompt", "uname", "-m", spec={"nodeSelector": standard})
    assert h.output_of(prompt) == "x86_64\n"
    host = h.hosts_in("hpc-compute")[0]
    info = h.get("node", f"hpc-node-{host}")["status"]["nodeInfo"]
    assert (info["architecture"], info["kernelVersion"]) == ("amd64", h.on(host, "uname -r"))

    (message,) = h.until("the warning", lambda: h.event_messages("lost", "NoSuchPartition"))
    assert "partition bacth, but there is none. These exist: batch." in message
    (message,) = h.until("the event", lambda: h.event_messages("queued", "Queued"))
    assert "is queued: BeginTime. Slurm expects it to start at 20" in message
    assert h.event_messages("prompt", "Queued") == []
    h.delete("pods", "--selector=test=e2e")


def test_explain_asks_the_cluster_and_makes_nothing(tmp_path):
    team = h.thing("Namespace", "foreseen")
    team["metadata"]["labels"]["sluice.dev/slurm"] = "true"
    h.apply(team)
    h.until("its service account", lambda: h.items("serviceaccounts", "-nforeseen"))
    mounted = {"volumeMounts": [{"name": "v", "mountPath": "/v"}]}
    volumes = {"volumes": [{"name": "v", "hostPath": {"path": "/usr"}}]}
    pods = [
        h.pod("fine", "true", envFrom=[{"secretRef": {"name": "absent"}}]),
        h.pod("path", "true", spec=volumes, **mounted),
        h.pod("lost", "true", spec={"nodeSelector": {"gpu.sluice.dev/h100": "true"}}),
        h.pod("invalid", "true", **mounted),
    ]
    for pod in pods:
        del pod["spec"]["runtimeClassName"], pod["metadata"]["namespace"]
    (file := tmp_path / "pods.yaml").write_text(yaml.safe_dump_all(pods))
    done = h.sluice("explain", file, "--cluster", "-nforeseen", "--json", check=False)
    made = h.items("pods", "-nforeseen")
    h.run("delete", "namespace", "foreseen", "--wait=false")
    found = json.loads(done.stdout or done.stderr)["workloads"]
    reasons = [item["refusal"].partition(":")[0] for item in found]
    assert reasons == ["", "PathNotAllowed", "NoSuchGPUType", "NotAdmitted"]
    assert "--partition=batch" in found[0]["arguments"] and not made
    assert found[0]["warnings"] == ['It waits until this is mended: secret "absent" not found.']
