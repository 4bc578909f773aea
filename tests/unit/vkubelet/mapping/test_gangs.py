"""Which pods are a gang, what they ask of sbatch, and the scripts that become several pods."""

import random

import pytest

from slurm_bridge.runner.inputs import gpus
from vkubelet.mapping import explanations, gangs
from vkubelet.translation.inputs import Refusal

GANG = {"sluice.dev/gang": "True "}
SET = "jobset.sigs.k8s.io/"


def job_spec(size, limits=None, runtime="slurm", **fields):
    container = {"name": "main", "image": "i", "resources": {"limits": limits or {}}}
    template = {"spec": {"runtimeClassName": runtime, "containers": [container]}}
    counts = {"completionMode": "Indexed", "completions": size, "parallelism": size}
    return counts | {"template": template} | fields


def job(size, annotations=GANG, **fields):
    metadata = {"name": "j", "annotations": annotations}
    return {"kind": "Job", "metadata": metadata, "spec": job_spec(size, **fields)}


def job_set(*parts, **fields):
    jobs = [{"name": name, "template": {"spec": spec}, **more} for name, spec, more in parts]
    return {"kind": "JobSet", "metadata": {"name": "s"}, "spec": {"replicatedJobs": jobs, **fields}}


def explained(*bodies):
    return explanations.explain(list(bodies), "default", None)[0]


def test_a_gangs_resources_are_each_pods_and_slurms_are_each_nodes():
    packed = GANG | {"slurm.sluice.dev/ntasks-per-node": "4"}
    limits = {"cpu": "3", "memory": "1Gi", "nvidia.com/gpu": "2"}
    assert " ".join(explained(job(8, packed, limits=limits)).arguments) == (
        "--cpus-per-task=3 --gres=gpu:8 --mem=4096M --nodes=2 --ntasks=8 --ntasks-per-node=4"
    )


def test_pods_that_share_a_node_get_their_own_gpus():
    spec = {"role": "main", "gpus": {"vendor": "nvidia", "first": 0, "count": 2}}
    granted = {"CUDA_VISIBLE_DEVICES": "4,5,6,7", "SLURM_GPUS_ON_NODE": "4"}
    shares = [gpus.share(spec, {"containers": [spec]}, granted, (n, 2)) for n in (0, 1)]
    assert [share.variables["CUDA_VISIBLE_DEVICES"] for share in shares] == ["4,5", "6,7"]
    bound = granted | {"CUDA_VISIBLE_DEVICES": "6,7", "SLURM_GPUS_PER_TASK": "2"}
    assert gpus.share(spec, {"containers": [spec]}, bound, (1, 2)) == shares[1]
    assert all(share.apart for share in shares)


@pytest.mark.parametrize(
    ("job", "sliced", "seen"),
    [
        ({}, False, "4,5"),
        ({}, True, "5"),
        ({"CUDA_VISIBLE_DEVICES": "5", "SLURM_GPUS_PER_TASK": "1"}, False, "5"),
    ],
)
def test_a_ranks_local_rank_names_its_own_gpu(job, sliced, seen):
    spec = {"role": "main", "gpus": {"vendor": "nvidia", "first": 0, "count": 1, "sliced": sliced}}
    job = {"CUDA_VISIBLE_DEVICES": "4,5", "SLURM_GPUS_ON_NODE": "2"} | job
    share = gpus.share(spec, {"containers": [spec]}, job, (1, 2))
    assert share.variables["CUDA_VISIBLE_DEVICES"] == seen
    assert seen.split(",")[0 if share.apart else 1] == "5"


def leader_worker_set(leader="slurm", workers="slurm", **spec):
    group = {"size": 3, "leaderTemplate": job_spec(1, runtime=leader)["template"]}
    group["workerTemplate"] = job_spec(1, runtime=workers)["template"]
    return {
        "kind": "LeaderWorkerSet",
        "metadata": {"name": "s"},
        "spec": {"leaderWorkerTemplate": group, **spec},
    }


@pytest.mark.parametrize(
    ("owner", "sizes"),
    [
        (leader_worker_set(), [3, 3, 3]),
        (leader_worker_set(None, None), [3, 3, 3]),
        (leader_worker_set(leader=None), [None, 2, 2]),
        (leader_worker_set(startupPolicy="LeaderReady"), [None, 2, 2]),
    ],
)
def test_a_leader_and_its_workers_are_a_gang_as_far_as_they_start_together_on_slurm(owner, sizes):
    prefix = "leaderworkerset.sigs.k8s.io/"
    labels = [{f"{prefix}worker-index": f"{n}", f"{prefix}group-key": "k"} for n in range(3)]
    pods = [{"metadata": {"name": "p", "labels": item}, "spec": {}} for item in labels]
    found = [gangs.of(pod, [owner]) for pod in pods]
    assert [gang and gang.size for gang in found] == sizes and found[1] == found[2]
    places = [gangs.place_of(pod, [owner], found[1]) for pod in pods]
    assert places == sorted(set(places))


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (job(4, parallelism=2), "parallelism to completions"),
        (job(4, completionMode="NonIndexed"), "completionMode: Indexed"),
        (job(1025), "may have 1024"),
        (job(2, {"sluice.dev/gang": "yes"}), "true or false"),
        (job(2, GANG | {"sluice.dev/mpi": "; id"}), "none or pmi2 or pmix"),
        (job(4, GANG | {"slurm.sluice.dev/ntasks-per-node": "3"}), "divisor of 4"),
        (job(4, GANG | {"slurm.sluice.dev/ntasks": "8"}), "is one task"),
        (job(4, GANG | {"slurm.sluice.dev/nodes": "1"}), "Remove --nodes"),
    ],
)
def test_a_gang_that_could_never_start_is_refused(body, words):
    assert words in explained(body).refusal


LEADER, WORKERS = ("leader", job_spec(1), {}), ("workers", job_spec(11), {"replicas": 2})


@pytest.mark.parametrize(
    ("body", "nodes"),
    [
        (job_set(LEADER, WORKERS), 23),
        (job_set(LEADER, ("web", job_spec(5, runtime="runc"), {}), WORKERS), 23),
        (job_set(LEADER, WORKERS, startupPolicy={"startupPolicyOrder": "InOrder"}), 1),
        (job_set(LEADER, ("after", job_spec(2), {"dependsOn": [{"name": "leader"}]})), 1),
        (job_set(LEADER, ("queue", job_spec(9, parallelism=3), {})), 1),
    ],
)
def test_a_job_set_is_a_gang_where_its_pods_run_at_once(body, nodes):
    assert f"--nodes={nodes}" in explained(body).arguments


def test_a_job_sets_ranks_follow_its_manifest():
    owners = [job_set(("z", job_spec(1), {}), ("a", job_spec(11), {"replicas": 2}))]
    wanted = [("z", 0, 0), *(("a", replica, n) for replica in (0, 1) for n in range(11))]

    def place(seat):
        labels = {f"{SET}replicatedjob-name": seat[0], f"{SET}job-index": str(seat[1])}
        notes = {"batch.kubernetes.io/job-completion-index": str(seat[2])}
        pod = {"metadata": {"name": "p", "labels": labels, "annotations": notes}, "spec": {}}
        return gangs.place_of(pod, owners, gangs.of(pod, owners))

    assert sorted(random.Random(0).sample(wanted, len(wanted)), key=place) == wanted


def test_kubernetes_own_pod_group_counts_too():
    body = job(3, {})
    body["spec"]["template"]["spec"]["schedulingGroup"] = {"podGroupName": "g"}
    policy = {"schedulingPolicy": {"gang": {"minCount": 3}}}
    group = {"kind": "PodGroup", "metadata": {"name": "g"}, "spec": policy}
    assert "--nodes=3" in explained(body, group).arguments
    group["spec"] = {"schedulingPolicy": {"basic": {}}}
    assert "--nodes=1" in explained(body, group).arguments


def test_unlike_pods_get_the_most_that_any_asks_for():
    leader = gangs.MemberOptions(
        {"mem": "2G", "cpus-per-task": "10"}, {"partition": "cpu", "time": "3"}
    )
    worker = gangs.MemberOptions(
        {"mem": "0", "cpus-per-task": "9", "gres": "gpu:1"}, {"partition": "gpu"}
    )
    wanted = {"mem": "0", "cpus-per-task": "10", "gres": "gpu:1", "partition": "gpu"}
    assert gangs.merge([leader, worker]) == wanted
    assert gangs.merge([leader, gangs.MemberOptions({}, {"time": "12"})])["time"] == "12"
    with pytest.raises(Refusal, match="--partition=a and another --partition=b"):
        gangs.merge(
            [gangs.MemberOptions({"partition": "a"}), gangs.MemberOptions({"partition": "b"})]
        )


def test_pods_that_are_meant_to_outlast_others_do_not_hold_those_up():
    pod, early = {"metadata": {}, "spec": {}}, ("a", job_spec(2, successPolicy={}), {})
    led = job_set(LEADER, WORKERS, successPolicy={"targetReplicatedJobs": ["leader"]})
    owners = (job(2), job(2, successPolicy={}), job_set(WORKERS), job_set(early), led)
    found = [gangs.of(pod, [owner]).indivisible for owner in owners]
    assert found == [True, False, True, False, False]
