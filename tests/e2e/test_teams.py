"""A namespace that opts in, its volumes on demand, and people who run as themselves."""

import pathlib

import pytest

from sluice.core.errors import SluiceError
from sluice.lab import layout, services
from tests.e2e import harness as h

TEAM, IN_TEAM = "team", "--namespace=team"
ACCOUNT = "sluice.dev/account"


@pytest.fixture(scope="module", autouse=True)
def team(demo_clusters):
    h.run("create", "namespace", TEAM)
    h.run("label", "namespace", TEAM, "sluice.dev/slurm=true")
    h.run("create", "rolebinding", "edit", IN_TEAM, "--clusterrole=edit", "--group=team")
    h.pod_policy(people={TEAM: ["lab*"]})
    h.until("its certificate", lambda: h.get("configmap", "kube-root-ca.crt", IN_TEAM))
    yield
    h.run("delete", "jobs,pods", "--all", IN_TEAM, "--timeout=60s")
    h.run("delete", "namespace", TEAM, "--timeout=90s")
    h.pod_policy(people=None)


def plain(name, script, *, labels=None, account=None, claim=None, namespace=TEAM, **container):
    """A pod that says nothing of Slurm."""
    manifest = h.shell(name, script, namespace=namespace, **container)
    del manifest["spec"]["runtimeClassName"]
    manifest["metadata"]["labels"] |= labels or {}
    manifest["metadata"]["annotations"] = {ACCOUNT: account} if account else {}
    if claim:
        manifest["spec"]["volumes"] = [{"name": "v", "persistentVolumeClaim": {"claimName": claim}}]
        manifest["spec"]["containers"][0]["volumeMounts"] = [{"name": "v", "mountPath": "/v"}]
    return manifest


def ended(manifest):
    h.apply(manifest)
    name, namespace = manifest["metadata"]["name"], manifest["metadata"]["namespace"]
    return h.until_phase(name, "Succeeded", "Failed", namespace=namespace)


def output(manifest):
    body = ended(manifest)
    assert body["status"]["phase"] == "Succeeded", body["status"]
    return h.run("logs", body["metadata"]["name"], "-n", body["metadata"]["namespace"])


def is_sent(manifest, **spec):
    manifest["spec"] |= spec
    return "slurm" in h.create(manifest, "--dry-run=server", "-ojsonpath={.spec.runtimeClassName}")


def owned(kind, **more):
    manifest = plain("owned", "true", **more)
    owner = {"apiVersion": "apps/v1", "kind": kind, "name": "owner", "uid": "1", "controller": True}
    manifest["metadata"]["ownerReferences"] = [owner]
    return manifest


def claim(name, storage="sluice-shared", **spec):
    spec |= {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    body = h.thing("PersistentVolumeClaim", name, "v1", spec=spec | {"storageClassName": storage})
    body["metadata"]["namespace"] = TEAM
    h.apply(body)


def volume_of(name):
    bound = h.until("a volume", lambda: h.get("pvc", name, IN_TEAM)["spec"].get("volumeName"))
    return bound, pathlib.Path(h.get("pv", bound)["spec"]["hostPath"]["path"])


def on_machine(path):
    return layout.SHARED / path.relative_to("/shared")


def test_a_labelled_namespace_sends_all_but_its_operators_and_daemons():
    assert h.job_of(ended(plain("sent", "true")))
    h.run("create", "serviceaccount", "operator", IN_TEAM)
    subject = f"--serviceaccount={TEAM}:operator"
    h.run("create", "rolebinding", "operator", IN_TEAM, "--clusterrole=edit", subject)
    insisting = owned("ReplicaSet", labels={"sluice.dev/slurm": "true"})
    assert is_sent(owned("ReplicaSet")) and is_sent(insisting, serviceAccountName="operator")
    assert is_sent(plain("driver", "true"), serviceAccountName="operator")
    assert not is_sent(owned("StatefulSet"), serviceAccountName="operator")
    assert not is_sent(owned("DaemonSet"))
    assert not is_sent(plain("out", "true", labels={"sluice.dev/slurm": "false"}))
    assert not is_sent(plain("elsewhere", "true", namespace="default"))


def test_while_sluice_is_down_only_its_own_pods_are_not_admitted():
    services.kill("vkubelet")
    try:
        assert not is_sent(plain("elsewhere", "true", namespace="default"))
        assert not is_sent(plain("out", "true", labels={"sluice.dev/slurm": "false"}))
        with pytest.raises(SluiceError, match=r"namespaces\.sluice\.dev"):
            is_sent(plain("in", "true"))
    finally:
        services.resume("vkubelet")
    h.until("the webhook", lambda: is_sent(plain("in", "true")))


def test_both_sides_share_a_volume_that_no_other_namespace_reaches_and_that_goes_with_its_claim():
    claim("data")
    assert output(plain("first", "echo one > /v/first", claim="data")) == ""
    script = "cd /v; cat first; mkdir -p open own/x; echo two > open/file; chmod 700 own"
    real = plain("real", script, claim="data", labels={"sluice.dev/slurm": "false"})
    assert output(real) == "one\n"
    script = "echo three >> /v/open/file; cat /v/open/file; mkdir -p /v/shut/x; chmod 0 /v/shut"
    assert output(plain("last", script, claim="data")) == "two\nthree\n"
    name, path = volume_of("data")
    for namespace in ("default", "team-b"):
        spec = {"volumes": [{"name": "all", "hostPath": {"path": "/shared"}}]}
        mounts = [{"name": "all", "mountPath": "/shared"}]
        script = f"cat {path}/first 2>/dev/null || echo nothing"
        nosy = h.shell("nosy", script, namespace=namespace, spec=spec, volumeMounts=mounts)
        assert output(nosy) == "nothing\n"
    h.run("delete", IN_TEAM, "pod/first", "pod/real", "pod/last", "pvc/data")
    h.until("the volume to go", lambda: not h.exists("pv", name))
    assert not on_machine(path).exists()


def test_a_volume_never_goes_into_a_spool_and_stays_hidden_when_its_folder_is_changed():
    usual = h.get("slurmcontrolplane", "hpc")["spec"]["pods"]["volumeDir"]
    try:
        h.pod_policy(volumeDir="/shared/former")
        claim("old")
        assert output(plain("writer", "echo one >/v/file", claim="old")) == ""
        name, path = volume_of("old")
        h.pod_policy(volumeDir=None)
        claim("homeless")
        h.apply(plain("waiter", "true", claim="homeless"))
        h.until("why", lambda: "could be purged" in h.run("describe", "pvc", "homeless", IN_TEAM))
        h.run("delete", IN_TEAM, "pod/waiter", "pvc/homeless")
    finally:
        h.pod_policy(volumeDir=usual)
    spec = {"volumes": [{"name": "all", "hostPath": {"path": "/shared"}}]}
    mounts = [{"name": "all", "mountPath": "/shared"}]
    script = f"cat {path}/file 2>/dev/null || echo nothing"
    assert output(h.shell("later", script, spec=spec, volumeMounts=mounts)) == "nothing\n"
    assert (on_machine(path) / "file").read_text() == "one\n"
    h.run("delete", IN_TEAM, "pod/writer", "pvc/old")
    h.until("the volume to go", lambda: not h.exists("pv", name))


def test_a_retained_volume_keeps_its_files_and_a_mistaken_claim_says_why():
    kept = h.thing("StorageClass", "kept", "storage.k8s.io/v1", provisioner="sluice.dev/shared")
    h.apply(kept | {"reclaimPolicy": "Retain"})
    claim("raw", "kept", volumeMode="Block")
    claim("kept", "kept")
    name, path = volume_of("kept")
    h.until("why", lambda: "Remove volumeMode: Block" in h.run("describe", "pvc", "raw", IN_TEAM))
    h.run("delete", "pvc", "kept", "raw", IN_TEAM)
    h.until("its release", lambda: h.get("pv", name)["status"]["phase"] == "Released")
    h.run("delete", f"pv/{name}", "storageclass/kept", "--timeout=30s")
    on_machine(path).rmdir()


def test_a_person_runs_as_their_own_account_with_a_volume_of_their_own():
    claim("home")
    h.create(
        plain("mine", "touch /v/mine", account="lab2", claim="home"), "--as=lab2", "--as-group=team"
    )
    body = h.until_phase("mine", "Succeeded", namespace=TEAM)
    assert "UserId=lab2" in h.slurm(f"scontrol show job {h.job_of(body)}")
    assert on_machine(volume_of("home")[1] / "mine").stat().st_uid == layout.ACCOUNTS["lab2"]
    assert "lab2's alone" in ended(plain("other", "true", claim="home"))["status"]["message"]
    for manifest in (
        plain("admin", "true", account="admin"),
        h.pod("elsewhere", "true")
        | {"metadata": plain("x", "", account="lab2", namespace="default")["metadata"]},
    ):
        assert ended(manifest)["status"]["reason"] == "AccountNotAllowed"


def test_only_who_may_use_an_account_can_name_it_or_change_what_runs_as_it():
    ann = ("--as=ann", "--as-group=team")
    manifest = plain("theirs", "true", account="lab2")
    template = {"metadata": {"annotations": {ACCOUNT: "lab2"}}, "spec": manifest["spec"]}
    job = h.thing("Job", "theirs", "batch/v1", spec={"template": template})
    timed = {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": job["spec"]}}
    labels, always = {"app": "theirs"}, manifest["spec"] | {"restartPolicy": "Always"}
    daemon = {"metadata": template["metadata"] | {"labels": labels}, "spec": always}
    daemons = {"selector": {"matchLabels": labels}, "template": daemon}
    for body in (
        manifest,
        job,
        h.thing("CronJob", "theirs", "batch/v1", spec=timed),
        h.thing("DaemonSet", "theirs", "apps/v1", spec=daemons),
    ):
        body["metadata"]["namespace"] = TEAM
        with pytest.raises(SluiceError, match="ann may not run pods as the account lab2"):
            h.create(body, *ann)
    h.apply(plain("theirs", "trap exit TERM; sleep 999 & wait", account="lab2"))
    h.until_phase("theirs", "Running", namespace=TEAM)
    debugging = ("--verb=patch", "--resource=pods/ephemeralcontainers")
    h.run("create", "role", "debug", IN_TEAM, *debugging)
    h.run("create", "rolebinding", "debug", IN_TEAM, "--role=debug", "--user=ann")
    h.run("label", "pod", "theirs", "seen=yes", IN_TEAM, *ann)
    for words in (
        ("set", "image", "pod/theirs", "main=other"),
        ("debug", "theirs", "--image=other"),
    ):
        with pytest.raises(SluiceError, match="ann may not"):
            h.run(*words, IN_TEAM, *ann)
    with pytest.raises(SluiceError, match="ann may not run commands"):
        h.run("exec", "theirs", IN_TEAM, *ann, "--", "true")
    with pytest.raises(SluiceError, match="cannot be added, changed or removed"):
        h.run("annotate", "pod", "theirs", f"{ACCOUNT}-", IN_TEAM, *ann)
    rule = {"apiGroups": ["sluice.dev"], "resources": ["accounts"], "resourceNames": ["lab2"]}
    role = h.thing(
        "Role", "lab2", "rbac.authorization.k8s.io/v1", rules=[rule | {"verbs": ["use"]}]
    )
    role["metadata"]["namespace"] = TEAM
    h.apply(role)
    h.run("create", "rolebinding", "lab2", IN_TEAM, "--role=lab2", "--user=ann")
    h.until("her right", lambda: h.create(job, *ann))
    h.until("her shell", lambda: h.run("exec", "theirs", IN_TEAM, *ann, "--", "id"))
    h.run("wait", "--for=condition=Complete", "job/theirs", IN_TEAM, "--timeout=60s")
