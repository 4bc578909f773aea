"""Pods as Slurm jobs."""

import json

import pytest

from sluice.core.errors import SluiceError
from sluice.lab import commands, layout, network, registry
from tests.e2e import harness as h

HOSTILE = "$(id) `id` $HOME \\ \"a\" 'b', c=d;\n#SBATCH --uid=0\né "


def test_command_args_and_env_stay_text():
    env = [{"name": "TEXT", "value": HOSTILE}, {"name": "ALIAS", "value": "<$(TEXT)>"}]
    script = 'printf "[%s]" "$TEXT" "$ALIAS" "$@"'
    body = h.finish(h.pod("text", "sh", "-c", script, args=["sh", HOSTILE, ""], env=env))
    assert body["status"]["phase"] == "Succeeded"
    assert h.run("logs", "text") == f"[{HOSTILE}][<{HOSTILE}>][{HOSTILE}][]"
    assert "uid=0" not in h.slurm(f"scontrol show job {h.job_of(body)}")


def test_cpu_and_memory_reach_slurm():
    resources = {"requests": {"cpu": "1500m", "memory": "100Mi"}, "limits": {"memory": "300Mi"}}
    job = h.job_of(h.finish(h.pod("sized", "true", resources=resources)))
    assert h.slurm(f"squeue -h -t all -j {job} -o '%C %m'") == "2 300M"


def test_each_namespace_runs_as_its_account_and_keeps_its_spool_private():
    h.finish(h.pod("whoami", *h.HOST_UID, namespace="team-b"))
    assert h.run("logs", "whoami", "-n", "team-b") == "2002\n"
    with pytest.raises(SluiceError, match="Permission denied"):
        h.slurm("ls /shared/sluice/lab2", "lab1")


@pytest.mark.parametrize(
    ("accounts", "reason", "cause"),
    [
        ({"*": None}, "NamespaceNotMapped", "spec.pods.accounts"),
        ({"*": "root"}, "SubmitRefused", "privileged account 'root'"),
        ({"*": "nosuch"}, "SubmitRefused", "no account 'nosuch'"),
    ],
    ids=["unmapped", "root", "unknown"],
)
def test_only_a_mapped_ordinary_account_runs_pods(accounts, reason, cause):
    def remap(change):
        h.patch("slurmcontrolplane", "hpc", {"spec": {"pods": {"accounts": change}}})
        policy = lambda: h.get("slurmbridge", "hpc")["spec"]["pods"]["accounts"]  # noqa: E731
        h.until("the policy", lambda: policy().get("*") == change["*"])

    remap(accounts)
    try:
        status = h.finish(h.pod(f"as-{accounts['*']}".lower(), "true"))["status"]
    finally:
        remap({"*": "lab1"})
    assert (status["phase"], status["reason"]) == ("Failed", reason)
    assert cause in status["message"]


def test_a_symlink_in_the_spool_does_not_make_the_bridge_read_as_root():
    uid = h.finish(h.pod("linked", "true"))["metadata"]["uid"]
    h.slurm(f"ln -sf /etc/sluice/bridge/tls.key sluice/lab1/pods/{uid}/main.0.log", "lab1")
    with pytest.raises(SluiceError, match="Permission denied"):
        h.run("logs", "linked")


@pytest.mark.parametrize("transport", ["docker-archive", "oci-archive"])
def test_an_archive_loaded_into_the_lab_can_be_run(transport, tmp_path):
    source, target = (
        f"docker://{layout.ADDRESS}/busybox:1",
        f"{transport}:/media/a.tar:{transport}:2",
    )
    save = ["skopeo", "--insecure-policy", "copy", "--src-cert-dir=/mnt/trust", source, target]
    commands.run(*network.enter(), *registry.in_servers(*save, folder=tmp_path))
    image = h.sluice("lab", "load", tmp_path / "a.tar").stdout.strip()
    assert image == f"lab.test/{transport}:2"
    assert h.finish(h.pod(transport, "true", image=image))["status"]["phase"] == "Succeeded"
    assert "not an image archive" in h.sluice("lab", "load", __file__, check=False).stderr


def test_init_containers_run_first_and_failures_restart():
    first = {"name": "first", "image": "lab.test/busybox:1", "command": ["echo", "prepared"]}
    spec = {"initContainers": [first], "restartPolicy": "OnFailure"}
    h.apply(h.pod("restarts", "sh", "-c", "echo again; exit 3", spec=spec))
    h.until(
        "back-off",
        lambda: (
            h.container_state(h.get("pod", "restarts"))["waiting"]["reason"] == "CrashLoopBackOff"
        ),
    )
    status = h.get("pod", "restarts")["status"]
    assert (status["phase"], status["containerStatuses"][0]["restartCount"]) == ("Running", 1)
    assert h.run("logs", "restarts", "-c", "first") == "prepared\n"
    assert h.run("logs", "restarts", "-c", "main", "--previous") == "again\n"
    h.run("delete", "pod", "restarts")


def test_deleting_a_pod_runs_its_hook_cancels_its_job_and_leaves_nothing():
    script = "trap 'cat /w/hook > /w/last; exit' TERM; seq 5; sleep 600 & wait"
    # The hook outlasts the pod's own grace period, but not the one that it is deleted with.
    hook = {"preStop": {"exec": {"command": ["sh", "-c", "sleep 2.5; echo hook > /w/hook"]}}}
    spec = {
        "terminationGracePeriodSeconds": 1,
        "volumes": [{"name": "w", "hostPath": {"path": "/shared/goodbye"}}],
    }
    mounts = [{"name": "w", "mountPath": "/w"}]
    h.apply(h.shell("long", script, lifecycle=hook, volumeMounts=mounts, spec=spec))
    body = h.until_phase("long", "Running")
    node = h.slurm(f"squeue -h -j {h.job_of(body)} -o %N")
    h.until("its output", lambda: h.run("logs", "long"))
    assert h.run("logs", "long", "--tail=2") == "4\n5\n"
    assert h.run("logs", "long", "--limit-bytes=3") == "1\n2"
    h.run("delete", "pod", "long", "--grace-period=60", "--timeout=25s")
    assert (layout.SHARED / "goodbye/last").read_text() == "hook\n"
    assert h.job_state(h.job_of(body)) == "CANCELLED"
    h.until("the spool to go", lambda: not h.spool_of(body).exists())
    leftovers = "ps -o args= -u lab1 || true; find /tmp /dev/shm -maxdepth 1 -user lab1"
    assert h.on(node, leftovers) == ""


def test_a_refused_sbatch_fails_only_that_pod():
    status = h.finish(h.pod("huge", "true", resources={"requests": {"cpu": "500"}}))["status"]
    assert (status["phase"], status["reason"]) == ("Failed", "SubmitRefused")
    assert "sbatch: error" in status["message"]
    assert h.until("the event", lambda: h.event_messages("huge", "SubmitRefused"))
    assert h.finish(h.pod("modest", "true"))["status"]["phase"] == "Succeeded"


def test_an_unsupported_field_fails_the_pod_by_name():
    body = h.finish(h.pod("privileged", "true", securityContext={"privileged": True}))
    assert body["status"]["reason"] == "UnsupportedField"
    assert (
        "spec.containers[main].securityContext.privileged (a job has no"
        in body["status"]["message"]
    )
    assert not h.jobs_named_for(body)


def test_a_missing_image_gives_the_registrys_message():
    h.apply(h.pod("no-image", "true", image="lab.test/absent:1"))
    message = h.until(
        "the error", lambda: h.container_state(h.get("pod", "no-image"))["waiting"]["message"]
    )
    assert "manifest unknown" in message
    h.run("delete", "pod", "no-image")


def test_a_pod_that_merely_tolerates_everything_never_becomes_a_job():
    spec = {"nodeName": "hpc-partition-batch", "runtimeClassName": None}
    h.apply(h.pod("stray", "true", spec=spec))
    h.until_condition("pod", "stray", "sluice.dev/Submitted", reason="NotASlurmPod")
    assert not h.jobs_named_for(h.get("pod", "stray"))
    h.run("delete", "pod", "stray", "--timeout=20s")


def test_one_account_cannot_forge_anothers_status():
    h.apply(h.idle("victim", namespace="team-b"), h.idle("forger"))
    victim, forger = (
        h.until_phase("victim", "Running", namespace="team-b"),
        h.until_phase("forger", "Running"),
    )
    uid = victim["metadata"]["uid"]
    with pytest.raises(SluiceError, match="Permission denied"):
        h.slurm(f"echo >> sluice/lab2/pods/{uid}/journal.jsonl", "lab1")
    twin = h.Gate(f"-J pod-{uid}").wait("RUNNING")
    twin.open()
    twin.wait("COMPLETED")
    # Nor can it give its own pod an address, or have the bridge write through a symlink.
    lie = json.dumps({"node": "10.9.9.9", "outcome": "Failed", "reason": "Lied"})
    spool = f"sluice/lab1/pods/{forger['metadata']['uid']}"
    h.slurm(f"echo '{lie}' >> {spool}/journal.jsonl; ln -sf /etc/forged {spool}/stop", "lab1")
    assert h.until_phase("forger", "Failed")["status"]["podIP"] == forger["status"]["podIP"]
    h.run("delete", "pod", "forger", "--timeout=40s")
    h.until("its job to end", lambda: h.job_state(h.job_of(forger)) == "CANCELLED")
    assert h.slurm("ls /etc/forged 2>/dev/null || true") == ""
    assert h.get("pod", "victim", "-n", "team-b")["status"] == victim["status"]
