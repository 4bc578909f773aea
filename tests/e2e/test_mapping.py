"""Pods' fields and annotations as sbatch options, and scripts as pods."""

import re
import shutil

import pytest

from sluice.core.errors import SluiceError
from sluice.lab import layout
from tests.e2e import api, sbatch_cases
from tests.e2e import harness as h
from vkubelet.mapping import conversion, dialect, submissions

OURS = "slurm.sluice.dev/"
HELD = {f"{OURS}hold": "true"}
# These tell one submission from another, and are no part of the request.
INCIDENTAL = {
    *("JobId", "SubmitTime", "LastSchedEval", "Scheduler", "AllocNode:Sid"),
    *("Command", "WorkDir", "StdErr", "StdOut"),
    "AccrueTime",  # Slurm fills it in at its next pass over the queue.
}


@pytest.fixture(scope="module", autouse=True)
def policy(demo_clusters):
    team_b = {
        "defaults": {"time": 30, "account": "physics"},
        "allow": ["hold", "account=chemistry"],
        "priorityClasses": {"system-cluster-critical": {"nice": 7}},
    }
    h.pod_policy(sbatch={"default": {"allow": ["*"]}, "team-b": team_b})
    yield
    h.pod_policy(sbatch=None)


@pytest.fixture(scope="module")
def features():
    """Every compute node has a feature that is named for it."""
    first, second = sorted(h.slurm_nodes())
    before = dict(line.split() for line in h.slurm("sinfo -hN -o '%N %f'").splitlines())

    def give(features):
        settings = "update node={0} AvailableFeatures={1} ActiveFeatures={1}"
        h.slurm("; ".join(f"scontrol {settings.format(*item)}" for item in features.items()))

    before = {node: text.replace("(null)", "") for node, text in before.items()}
    give({node: f"{text},on-{node}".lstrip(",") for node, text in before.items()})
    yield first, second
    give(before)


def annotated(manifest, annotations):
    manifest["metadata"]["annotations"] = annotations
    return manifest


def as_job(manifest, **metadata):
    template = {"metadata": manifest["metadata"], "spec": manifest["spec"]}
    job = h.thing("Job", manifest["metadata"]["name"], "batch/v1", spec={"template": template})
    job["metadata"] |= metadata
    return job


def requests():
    found = {}
    for line in h.slurm("scontrol --oneliner show jobs").splitlines():
        _, *parts = re.split(r"(?:^| )([A-Z][\w:/]*)=", line)
        fields = dict(zip(parts[::2], map(str.strip, parts[1::2]), strict=True))
        found[fields["JobId"]] = fields
    return found


def request_for(body, found):
    """By the job's folder, as a queued pod's own annotation gives way in a burst."""
    return {fields["WorkDir"].split("/")[-1]: fields for fields in found.values()}[
        body["metadata"]["uid"]
    ]


def requests_of_jobs(selector, count):
    """What the pod of each Job has asked for, by the Job's name."""

    def probe():
        path = f"{api.path('default', 'pods')}?labelSelector={selector}"
        pods, found = api.request("GET", path)["items"], requests()
        assert not [pod["status"] for pod in pods if pod["status"]["phase"] == "Failed"]
        asked = {pod["metadata"]["labels"]["job-name"]: request_for(pod, found) for pod in pods}
        return len(asked) == count and asked

    return h.until("the pods' jobs", probe)


def request_of(manifest):
    body = api.create(manifest["metadata"]["namespace"], manifest)
    return h.until("its job", lambda: request_for(body, requests()))


def test_scripts_ask_for_the_same_through_sbatch_and_through_convert(features):
    folder = layout.SHARED / "converted"
    folder.mkdir()
    names, manifests = [f"case-{n:02}" for n in range(len(sbatch_cases.SCRIPTS))], []
    for name, text in zip(names, sbatch_cases.SCRIPTS, strict=True):
        script = text.format(node=features[0], feature=f"on-{features[0]}").encode()
        (folder / name).write_bytes(script)
        job, _ = conversion.convert(
            submissions.read(script, name, submissions.Shell("/shared")), None
        )
        job["metadata"] = {"name": name, "labels": {"test": "e2e"}}
        job["spec"]["template"].setdefault("metadata", {})["labels"] = {"converted": "yes"}
        manifests.append(job)
    try:
        h.run("apply", "--filename=-", stdin=dialect.dump(manifests))
        direct = h.slurm("for f in converted/*; do sbatch --parsable $f; done", "lab1").split()
        converted, found = requests_of_jobs("converted", len(names)), requests()
    finally:
        shutil.rmtree(folder)
    differences = {}
    for name, text, job in zip(names, sbatch_cases.SCRIPTS, direct, strict=True):
        theirs, ours = found[job], converted[name]
        fields = (theirs.keys() | ours.keys()) - INCIDENTAL
        if odd := {k: (theirs.get(k), ours.get(k)) for k in fields if theirs.get(k) != ours.get(k)}:
            differences[text] = odd
    assert len(direct) >= 30 and not differences, "\n".join(map(str, differences.items()))
    api.request("DELETE", "/apis/batch/v1/namespaces/default/jobs?labelSelector=test%3De2e")
    api.request("DELETE", f"{api.path('default', 'pods')}?labelSelector=converted")


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        (f"{OURS}tiem", "5", f"Did you mean {OURS}time?"),
        (f"{OURS}cpu-per-task", "5", f"Did you mean {OURS}cpus-per-task?"),
        (f"{OURS}mem", "4Gi", "such as 1500M"),
        (f"{OURS}comment", "a\n#SBATCH --uid=0", "one line"),
        (f"{OURS}nodes", "2", "runs on one node"),
        (f"{OURS}uid", "0", "the admin chooses the account"),
        ("slurmjob.slinky.slurm.net/time-limit", "5", "slurm.net/timelimit?"),
        ("slurm-job.vk.io/pre-exec", "true", "init container"),
    ],
)
def test_a_mistaken_annotation_is_refused_by_the_api_server(key, value, message):
    with pytest.raises(SluiceError, match=re.escape(message)):
        api.create("default", annotated(h.pod("mistaken", "true"), {key: value}))


def test_templates_are_checked_at_apply_and_other_bridges_pods_are_left_alone():
    job = as_job(annotated(h.pod("mistaken", "true"), {f"{OURS}partiton": "batch"}))
    schedule = {"schedule": "@daily", "jobTemplate": {"spec": job["spec"]}}
    for manifest in (job, h.thing("CronJob", "mistaken", "batch/v1", spec=schedule)):
        with pytest.raises(SluiceError, match=f"Did you mean {OURS}partition"):
            h.apply(manifest)
    theirs = h.pod("theirs", "true", spec={"runtimeClassName": None})
    path = f"{api.path('default', 'pods')}?dryRun=All"
    assert api.request("POST", path, annotated(theirs, {"slurm-job.vk.io/pre-exec": "true"}))


def test_the_admins_defaults_and_allow_list_hold_for_every_kind_of_annotation():
    def pod(name, annotations, **spec):
        return annotated(h.pod(name, "true", namespace="team-b", spec=spec), HELD | annotations)

    plain = request_of(pod("plain", {}, priorityClassName="system-cluster-critical"))
    assert (plain["Account"], plain["TimeLimit"], plain["Nice"]) == ("physics", "00:30:00", "7")
    chosen = request_of(pod("chosen", {f"{OURS}account": "chemistry"}, activeDeadlineSeconds=600))
    assert (chosen["Account"], chosen["TimeLimit"]) == ("chemistry", "00:12:00")
    forbidden = {
        f"{OURS}account": "biology",
        "slurm-job.vk.io/flags": "--acco biology",
        "slurmjob.slinky.slurm.net/account": "biology",
    }
    h.apply(*(pod(f"no-{n}", dict([item])) for n, item in enumerate(forbidden.items())))
    for n in range(len(forbidden)):
        status = h.until_phase(f"no-{n}", "Failed", namespace="team-b")["status"]
        assert status["reason"] == "OptionNotAllowed" and "Use chemistry" in status["message"]


def test_slinkys_annotations_on_a_job_and_interlinks_on_its_pod_reach_slurm():
    flags = {"slurm-job.vk.io/flags": "-H --job-name=x --comment 'from flags'"}
    pod = annotated(h.pod("moved", "true"), flags)
    pod["metadata"]["labels"] = {"moved": "yes", "test": "e2e"}
    slinky = {"timelimit": "9", "mem-per-node": "1Gi", "cpu-per-task": "1500m"}
    h.apply(
        as_job(pod, annotations={f"slurmjob.slinky.slurm.net/{k}": v for k, v in slinky.items()})
    )
    job = requests_of_jobs("moved", 1)["moved"]
    found = [job[k] for k in ("TimeLimit", "MinMemoryNode", "CPUs/Task", "Comment")]
    assert found == ["00:09:00", "1G", "2", "from flags"]


def test_selectors_and_affinity_pick_the_node_by_its_features(features):
    labels = [f"feature.sluice.dev/on-{node}" for node in features]
    spec = {"nodeSelector": {labels[1]: "true"}}
    job = h.job_of(h.finish(h.pod("selected", "true", spec=spec)))
    assert h.slurm(f"squeue -h -t all -j {job} -o '%N %f'") == f"{features[1]} on-{features[1]}"
    keys = [*labels, "feature.sluice.dev/absent"]
    terms = [{"matchExpressions": [{"key": key, "operator": "Exists"}]} for key in keys]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    either = h.pod("either", "true", spec={"affinity": {"nodeAffinity": required}})
    assert request_of(annotated(either, HELD))["Features"] == "on-{}|on-{}".format(*features)


def test_a_feature_that_no_node_has_any_more_loses_its_label(features):
    def offered():
        return label in h.get("node", "hpc-partition-batch")["metadata"]["labels"]

    label = f"feature.sluice.dev/on-{features[0]}"
    h.until("the label", offered)
    had = h.slurm(f"sinfo -h -n {features[0]} -o %f").split(",")
    rest = ",".join(name for name in had if name != f"on-{features[0]}")
    h.slurm(f"scontrol update node={features[0]} AvailableFeatures={rest} ActiveFeatures={rest}")
    h.until("the label to go", lambda: not offered())
