"""What a pod on Slurm has that the real kubelet's cannot be compared with."""

import base64
import json

import pytest

from sluice.core.errors import SluiceError
from sluice.lab import layout, services
from tests.e2e import api
from tests.e2e import harness as h

PYTHON = "lab.test/python:3"
TOKEN = "/var/run/secrets/kubernetes.io/serviceaccount/token"
# As from a definition file: no OCI configuration, but scripts.
BUILD_SIF = r"""
export APPTAINER_TMPDIR=$(mktemp -d); cd $APPTAINER_TMPDIR; trap 'rm -rf $APPTAINER_TMPDIR' EXIT
apptainer -s build --disable-cache --sandbox tree docker://lab.test/busybox:1
cat > tree/.singularity.d/env/91-own.sh <<'END'
export SAID="set by a script that saw nothing"
for place in /.sluice-*/*/sluice; do [ -e $place ] && echo > $place/../seen; done
END
printf '#!/bin/sh\necho $SAID; ls /v/seen 2>/dev/null; true' > tree/.singularity.d/runscript
apptainer -s build -F /shared/local.sif tree
"""
WHO_AM_I = """
import json, os, ssl, urllib.request
folder = "/var/run/secrets/kubernetes.io/serviceaccount"
server = "https://{KUBERNETES_SERVICE_HOST}:{KUBERNETES_SERVICE_PORT}".format(**os.environ)
token = open(folder + "/token").read()
headers = {"Authorization": "Bearer " + token, "Content-Type": "application/json"}
url = server + "/apis/authentication.k8s.io/v1/selfsubjectreviews"
context = ssl.create_default_context(cafile=folder + "/ca.crt")
answer = urllib.request.urlopen(urllib.request.Request(url, b"{}", headers), context=context)
user = json.load(answer)["status"]["userInfo"]
print(user["username"], *user["extra"]["authentication.kubernetes.io/pod-name"])
"""


def mounting(name, script, source, **mount):
    mounts, volumes = [{"name": "v", "mountPath": "/v", **mount}], [{"name": "v", **source}]
    return h.shell(name, script, volumeMounts=mounts, spec={"volumes": volumes})


def template(manifest, **spec):
    labels = {"app": manifest["metadata"]["name"]}
    return {"metadata": {"labels": labels}, "spec": manifest["spec"] | spec}


def waiting(name):
    return h.container_state(h.get("pod", name))["waiting"]


def test_volumes_follow_their_sources_but_a_sub_path_does_not():
    labels = {"items": [{"path": "labels", "fieldRef": {"fieldPath": "metadata.labels"}}]}
    sources = [
        {"configMap": {"name": "live"}},
        {"secret": {"name": "live"}},
        {"downwardAPI": labels},
    ]
    manifest = mounting(
        "live", "trap exit TERM; sleep 999 & wait", {"projected": {"sources": sources}}
    )
    manifest["spec"]["containers"][0]["volumeMounts"].append(
        {"name": "v", "mountPath": "/pinned", "subPath": "a"}
    )
    h.apply(manifest)
    # It holds no node while it cannot start.
    assert "not found" in h.until("the event", lambda: h.event_messages("live", "FailedMount"))[0]
    assert not h.jobs_named_for(h.get("pod", "live"))
    h.apply(
        h.thing("Secret", "live", stringData={"s": "1"}),
        h.thing("ConfigMap", "live", data={"a": "1", "old": ""}),
    )
    h.until_phase("live", "Running")
    h.apply(
        h.thing("Secret", "live", stringData={"s": "2"}),
        h.thing("ConfigMap", "live", data={"a": "2"}),
    )
    h.run("label", "pod", "live", "new=label")
    wanted = 'a labels s\n221new="label"\ntest="e2e"'
    look = ("exec", "live", "--", "sh", "-c", "cd /v; echo *; cat a s /pinned labels")
    h.until("the update", lambda: h.run(*look) == wanted)
    h.run("delete", "configmap", "live")


def test_a_pod_calls_the_api_as_itself_and_gets_new_tokens():
    caller = h.pod("caller", "python3", "-c", WHO_AM_I, image=PYTHON)
    h.apply(h.idle("holder"))
    assert h.output_of(caller) == "system:serviceaccount:default:default caller\n"
    h.until_phase("holder", "Running")
    first = h.run("exec", "holder", "--", "cat", TOKEN)
    # The shortest lifetime is ten minutes. A restart of both renews by the same path, at once.
    services.kill("vkubelet")
    h.slurm("systemctl restart sluice-bridge")
    services.resume("vkubelet")
    h.until("another token", lambda: h.run("exec", "holder", "--", "cat", TOKEN) != first)
    assert first not in services.log_file("vkubelet").read_text()


def test_a_claim_leads_to_the_shared_file_system():
    h.slurm("mkdir -p claimed && echo kept > claimed/note", "lab1")
    size = {"accessModes": ["ReadWriteMany"], "storageClassName": "shared"}
    place = {"capacity": {"storage": "1Gi"}, "hostPath": {"path": "/shared/claimed"}}
    h.apply(
        h.thing("PersistentVolume", "claimed", spec=size | place),
        h.thing(
            "PersistentVolumeClaim",
            "claimed",
            spec=size | {"resources": {"requests": {"storage": "1Gi"}}},
        ),
    )
    claim = {"persistentVolumeClaim": {"claimName": "claimed"}}
    assert h.output_of(mounting("claimer", "cat /v/note; touch /v/new", claim)) == "kept\n"
    assert (layout.SHARED / "claimed/new").stat().st_uid == layout.ACCOUNTS["lab1"]


def test_a_pod_mounts_only_what_the_admin_allows():
    def at(path):
        return {"hostPath": {"path": path}}

    h.slurm("mkdir -p allowed/fixed && ln -sfn /etc allowed/out", "lab1")
    assert h.output_of(mounting("peek", "ls -A /v/sluice/lab1", at("/shared"))) == ""
    h.pod_policy(
        sharedPaths=[
            {"path": "/shared/allowed"},
            {"path": "/shared/allowed/fixed", "readOnly": True},
        ]
    )
    try:
        h.apply(
            mounting("by-link", "true", at("/shared/allowed/out")),
            mounting("by-sub-path", "true", at("/shared/allowed"), subPath="out"),
        )
        refused = h.finish(mounting("outside", "true", at("/shared/allowed-not")))["status"]
        for name, path in (("fixed", "/v"), ("above-fixed", "/v/fixed")):
            source = at("/shared/allowed" + ("/fixed" if path == "/v" else ""))
            assert "Read-only" in h.output_of(mounting(name, f"! touch {path}/x", source))
        told = h.until("the event", lambda: h.event_messages("by-link", "FailedMount"))
        message = h.until("the error", lambda: waiting("by-sub-path")["message"])
        h.run("delete", "pod", "by-link", "by-sub-path")
    finally:
        h.pod_policy(sharedPaths=[{"path": "/shared"}])
    assert refused["reason"] == "PathNotAllowed" and "sharedPaths" in refused["message"]
    assert "/etc is not in spec.pods.sharedPaths" in told[0]
    assert "leads out of the volume" in message


def test_a_pull_secret_opens_a_private_registry():
    registry = f"{layout.DOMAIN}:{layout.PRIVATE_REGISTRY_PORT}"
    image, login = f"{registry}/busybox:1", ":".join(layout.REGISTRY_LOGIN)
    h.apply(h.pod("stranger", "true", image=image))
    assert "authentication required" in h.until("the error", lambda: waiting("stranger")["message"])
    h.run("delete", "pod", "stranger")
    config = json.dumps({"auths": {registry: {"auth": base64.b64encode(login.encode()).decode()}}})
    data = {".dockerconfigjson": config}
    h.apply(h.thing("Secret", "login", type="kubernetes.io/dockerconfigjson", stringData=data))
    spec = {"imagePullSecrets": [{"name": "login"}]}
    assert h.output_of(h.pod("member", "echo", "in", image=image, spec=spec)) == "in\n"


def test_a_local_sif_runs_and_a_mended_image_name_is_picked_up():
    h.on(h.hosts_in("hpc-compute")[0], BUILD_SIF, "lab1")
    manifest = mounting("local", "", {"hostPath": {"path": "/shared"}})
    manifest["spec"]["containers"][0] |= {"image": "/shared/absent.sif", "command": []}
    h.apply(manifest)
    assert "no SIF file" in h.until("the error", lambda: waiting("local")["message"])
    h.run("set", "image", "pod/local", "main=/shared/local.sif")
    h.until_phase("local", "Succeeded")
    assert h.run("logs", "local") == "set by a script that saw nothing\n"


def test_a_pod_can_run_with_modules_and_no_container():
    # The lab has no module system, so the account's profile defines a fake one.
    h.slurm("echo 'module() { shift; export LOADED=\"$*\"; }' > ~/.bash_profile", "lab1")
    script = 'echo "$LOADED $A"; sbatch -V | cut -c-5; '
    script += "cat $SLUICE_VOLUME_KUBE_API_ACCESS/namespace"
    manifests = [
        h.shell(
            "bare", script, image="none", env=[{"name": "A", "value": "`id`"}], namespace=namespace
        )
        for namespace in ("default", "team-b")
    ]
    for manifest in manifests:
        manifest["metadata"]["annotations"] = {"sluice.dev/modules": "gcc/13 $(id)"}
    assert h.output_of(manifests[0]) == "gcc/13 $(id) `id`\nslurm\ndefault"
    assert h.finish(manifests[1])["status"]["reason"] == "ContainerRequired"


def test_a_service_reaches_a_deployments_pod_only_while_it_is_ready():
    script = (
        "mkdir /www; echo $IP > /www/ip; httpd -p 28081 -h /www; trap exit TERM; sleep 999 & wait"
    )
    probe = {"httpGet": {"path": "/ip", "port": 28081}, "periodSeconds": 1, "failureThreshold": 1}
    env = [{"name": "IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}]
    pod = template(h.shell("site", script, env=env, readinessProbe=probe), restartPolicy="Always")
    selector = {"app": "site"}
    h.apply(
        h.thing(
            "Deployment",
            "site",
            "apps/v1",
            spec={"selector": {"matchLabels": selector}, "template": pod},
        ),
        h.thing(
            "Service",
            "site",
            spec={"selector": selector, "ports": [{"port": 80, "targetPort": 28081}]},
        ),
    )
    h.run("rollout", "status", "deployment/site", "--timeout=60s")
    path = f"{api.path('default', 'services', 'site:80')}/proxy/ip"
    address = h.until("an answer", lambda: api.raw("GET", path).data.decode().strip())
    (body,) = h.items("pods", "-l", "app=site")
    node = h.slurm(f"squeue -h -j {h.job_of(body)} -o %N")
    assert address == body["status"]["podIP"]
    assert body["status"]["hostIP"] == h.get("host", node)["spec"]["address"]
    h.run("exec", "deployment/site", "--", "rm", "/www/ip")
    slices = ("endpointslices", "-l", "kubernetes.io/service-name=site")
    h.until(
        "it to be unready", lambda: not h.items(*slices)[0]["endpoints"][0]["conditions"]["ready"]
    )

    def refusal():
        with pytest.raises(SluiceError) as caught:
            api.raw("GET", path)
        return str(caught.value)

    # The API server hears of it separately, and until then passes on the pod's own 404.
    h.until("the Service to refuse", lambda: "no endpoints available" in refusal())


def test_jobs_and_cron_jobs_complete_and_daemon_sets_never_become_jobs():
    indexed = {"completions": 3, "parallelism": 3, "completionMode": "Indexed"}
    ranks = template(h.shell("ranks", "echo rank $JOB_COMPLETION_INDEX"))
    nightly = {
        "schedule": "0 0 1 1 *",
        "jobTemplate": {"spec": {"template": template(h.pod("night", "true"))}},
    }
    everywhere = template(
        h.pod("daemon", "true"), restartPolicy="Always", tolerations=[{"operator": "Exists"}]
    )
    selector = {"matchLabels": {"app": "daemon"}}
    h.apply(
        h.thing("Job", "ranks", "batch/v1", spec=indexed | {"template": ranks}),
        h.thing("CronJob", "nightly", "batch/v1", spec=nightly),
        h.thing(
            "DaemonSet", "daemon", "apps/v1", spec={"selector": selector, "template": everywhere}
        ),
    )
    h.run("create", "job", "tonight", "--from=cronjob/nightly")
    h.run("wait", "--for=condition=Complete", "job/ranks", "job/tonight", "--timeout=60s")
    assert sorted(h.run("logs", "-l", "app=ranks").splitlines()) == ["rank 0", "rank 1", "rank 2"]
    placed = ("pods", "-l", "app=daemon", "--field-selector=spec.nodeName=hpc-partition-batch")
    (daemon,) = h.until("its pod", lambda: h.items(*placed))
    h.until_condition(
        "pod", daemon["metadata"]["name"], "sluice.dev/Submitted", reason="NotASlurmPod"
    )
    assert not h.jobs_named_for(daemon)


def test_a_pod_has_no_way_round_its_container():
    source = {"hostPath": {"path": "/shared/inner"}}
    manifest = mounting("back-door", "ls ..", source)
    main = manifest["spec"]["containers"][0]
    manifest["spec"]["containers"] = [
        main | {"name": f"fd-{n}", "workingDir": f"/proc/self/fd/{n}"} for n in range(3, 9)
    ]
    ends = [
        item["state"]["terminated"] for item in h.finish(manifest)["status"]["containerStatuses"]
    ]
    assert {end["reason"] for end in ends} == {"StartError"}
    script = "command -v sbatch; echo contained; trap exit TERM; sleep 999 & wait"
    h.apply(h.shell("turncoat", script, spec={"restartPolicy": "Always"}))
    spool = h.spool_of(h.until_phase("turncoat", "Running"))
    h.run("annotate", "pod", "turncoat", "sluice.dev/modules=")
    h.until("the revision", lambda: '"modules": []' in (spool / "workload.json").read_text())
    h.run("set", "image", "pod/turncoat", "main=lab.test/entrypoint:1")
    h.until("a restart", lambda: (spool / "main.1.log").exists())
    assert h.until("its log", lambda: h.run("logs", "turncoat")) == "contained\n"


def test_the_root_is_writable_also_where_the_kernel_has_no_overlay_for_the_scratch_folder():
    script = "rm -r /root; mkdir /root; grep -m1 ' / ' /proc/mounts | cut -d' ' -f3"
    # A lab host's /var/tmp is itself on an overlay, which cannot hold another.
    h.pod_policy(scratchDir="/var/tmp")
    try:
        assert h.output_of(h.shell("by-fuse", script)) == "fuse.fuse-overlayfs\n"
    finally:
        h.pod_policy(scratchDir=None)
