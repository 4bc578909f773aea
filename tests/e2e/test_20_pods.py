"""Pods as Slurm jobs."""

import subprocess

import pytest

from sluice.errors import SluiceError
from sluice_lab import commands, kubectl, layout, network, registry, services
from tests.e2e import harness as h

HOSTILE = "$(id) `id` $HOME \\ \"a\" 'b', c=d;\n#SBATCH --uid=0\né "


def state(body, index=0):
    return body["status"]["containerStatuses"][index]["state"]


def jobs_named_for(body):
    return h.slurm(f"squeue -h -t all -n pod-{body['metadata']['uid']} -o %A").split()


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


@pytest.mark.parametrize(
    ("name", "command", "code", "reason"),
    [
        ("exits", ["sh", "-c", "exit 137"], 137, "Error"),
        ("killed", ["sh", "-c", "kill -9 $$$$"], 137, "Error"),
        ("missing", ["no-such-program"], 128, "StartError"),
    ],
)
def test_the_exit_code_is_true(name, command, code, reason):
    body = h.finish(h.pod(name, *command))
    assert body["status"]["phase"] == "Failed"
    assert (state(body)["terminated"]["exitCode"], state(body)["terminated"]["reason"]) == (
        code,
        reason,
    )


def test_each_namespace_runs_as_its_account_and_keeps_its_spool_private():
    h.finish(h.pod("whoami", "whoami", namespace="team-b"))
    assert h.run("logs", "whoami", "-n", "team-b") == "lab2\n"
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


def test_an_image_supplies_its_own_command():
    body = h.finish(
        h.pod("python", image="lab.test/python:3", args=["python3", "-c", "print(6*7)"])
    )
    assert (body["status"]["phase"], h.run("logs", "python")) == ("Succeeded", "42\n")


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
        lambda: state(h.get("pod", "restarts"))["waiting"]["reason"] == "CrashLoopBackOff",
    )
    status = h.get("pod", "restarts")["status"]
    assert (status["phase"], status["containerStatuses"][0]["restartCount"]) == ("Running", 1)
    assert h.run("logs", "restarts", "-c", "first") == "prepared\n"
    assert h.run("logs", "restarts", "-c", "main", "--previous") == "again\n"
    h.run("delete", "pod", "restarts")


def test_logs_follow_and_deleting_the_pod_cancels_its_job():
    h.apply(h.pod("long", "sh", "-c", "seq 5; exec sleep 600"))
    body = h.until_phase("long", "Running")
    follow = kubectl.command("logs", "long", "--follow")
    with subprocess.Popen(follow, stdout=subprocess.PIPE, text=True) as follower:
        assert [follower.stdout.readline() for _ in range(5)] == [f"{n}\n" for n in range(1, 6)]
        assert h.run("logs", "long", "--tail=2") == "4\n5\n"
        assert h.run("logs", "long", "--limit-bytes=3") == "1\n2"
        h.run("delete", "pod", "long", "--timeout=25s")
        follower.wait(10)
    assert h.job_state(h.job_of(body)) == "CANCELLED"
    spool = layout.SHARED / "sluice/lab1/pods" / body["metadata"]["uid"]
    h.until("the spool to go", lambda: not spool.exists())


def test_scancel_fails_the_pod_with_the_reason():
    h.apply(h.pod("cancelled", "sleep", "600"))
    h.slurm(f"scancel {h.job_of(h.until_phase('cancelled', 'Running'))}")
    assert h.until_phase("cancelled", "Failed")["status"]["reason"] == "Cancelled"


def test_a_queued_pod_is_pending_with_slurms_reason():
    gate = h.Gate("-N2 --exclusive").wait("RUNNING")
    h.apply(h.pod("queued", "true"))
    try:
        h.until("the reason", lambda: "queued: " in h.get("pod", "queued")["status"]["message"])
        assert h.get("pod", "queued")["status"]["phase"] == "Pending"
    finally:
        gate.open()
    h.until_phase("queued", "Succeeded")


def test_a_refused_sbatch_fails_only_that_pod():
    status = h.finish(h.pod("huge", "true", resources={"requests": {"cpu": "500"}}))["status"]
    assert (status["phase"], status["reason"]) == ("Failed", "SubmitRefused")
    assert "sbatch: error" in status["message"]
    assert h.until("the event", lambda: h.event_messages("huge", "SubmitRefused"))
    assert h.finish(h.pod("modest", "true"))["status"]["phase"] == "Succeeded"


def test_an_unsupported_field_fails_the_pod_by_name():
    body = h.finish(h.pod("privileged", "true", securityContext={"privileged": True}))
    assert body["status"]["reason"] == "UnsupportedField"
    assert "spec.containers[main].securityContext" in body["status"]["message"]
    assert not jobs_named_for(body)


def test_a_missing_image_gives_the_registrys_message():
    h.apply(h.pod("no-image", "true", image="lab.test/absent:1"))
    message = h.until("the error", lambda: state(h.get("pod", "no-image"))["waiting"]["message"])
    assert "manifest unknown" in message
    h.run("delete", "pod", "no-image")


def test_a_pod_that_merely_tolerates_everything_never_becomes_a_job():
    spec = {"nodeName": "hpc-partition-batch", "runtimeClassName": None}
    h.apply(h.pod("stray", "true", spec=spec))
    h.until_condition("pod", "stray", "sluice.dev/Submitted", reason="NotASlurmPod")
    assert not jobs_named_for(h.get("pod", "stray"))
    h.run("delete", "pod", "stray", "--timeout=20s")


def test_restarts_of_the_vkubelet_and_the_bridge_lose_no_outcome_and_leak_no_job():
    h.apply(h.pod("survivor", "sleep", "601"), h.pod("forced", "sleep", "602"))
    survivor, forced = (h.until_phase(name, "Running") for name in ("survivor", "forced"))
    services.kill("vkubelet")
    h.slurm("systemctl stop sluice-bridge")
    h.run("delete", "pod", "forced", "--force", "--grace-period=0")
    assert h.job_state(h.job_of(survivor)) == "RUNNING"
    node = h.slurm(f"squeue -h -j {h.job_of(survivor)} -o %N")
    h.on(node, "kill -USR1 $(pgrep -xf 'sleep 601|/bin/sleep 601')")
    h.until("the job to end", lambda: h.job_state(h.job_of(survivor)) == "FAILED")
    h.slurm("systemctl start sluice-bridge")
    services.resume("vkubelet")
    assert state(h.until_phase("survivor", "Failed"))["terminated"]["exitCode"] == 138
    assert jobs_named_for(survivor) == [h.job_of(survivor)]
    h.until("the orphan's end", lambda: h.job_state(h.job_of(forced)) == "CANCELLED")


def test_pods_run_again_after_the_api_server_has_crashed():
    services.kill("kube-apiserver")
    h.sluice("lab", "up")
    assert h.finish(h.pod("afterwards", "true"))["status"]["phase"] == "Succeeded"
    assert (
        "Succeeded"
        in h.sluice("lab", "kubectl", "-n", "default", "get", "pod/afterwards", "-oyaml").stdout
    )
