"""A Balancer, with nobody moving a Host. The tests tell one story, in order."""

import pytest

from tests.e2e import harness as h

pytestmark = pytest.mark.story
BAD_RULE = "\n(defrule odd (no-such-fact) => (no-such-function))"


def status():
    return h.get("balancer", "lab")["status"]


def change(**spec):
    h.patch("balancer", "lab", {"spec": spec})


def until_wait(reason, text=""):
    def probe():
        return any(w["reason"] == reason and text in w["message"] for w in status()["waits"])

    h.until(f"the Balancer to wait for {reason} {text}", probe)


def decisions():
    return [(step["action"], step["host"], step.get("to")) for step in status()["decisions"]][::-1]


def phases(hosts):
    return {item["status"]["phase"] for item in h.items("hosts", *hosts)}


class Story:
    def __init__(self):
        self.compute, (self.worker,) = h.hosts_in("hpc-compute"), h.hosts_in("cloud-workers")
        self.fixed, self.free = h.free_hosts()
        self.pool = [*self.compute, self.worker, self.free]
        self.jobs = []


@pytest.fixture(scope="module")
def story():
    told = Story()
    h.run("label", "host", told.fixed, "sluice.dev/fixed=true")
    groups = [{"name": "hpc-compute", "max": 5}, {"name": "cloud-workers", "max": 2, "priority": 1}]
    spec = {"groups": groups, "mode": "Recommend", "idleSeconds": 1, "cooldownSeconds": 1}
    h.apply(h.thing("Balancer", "lab", "sluice.dev/v1alpha1", spec=spec))
    yield told
    h.run("delete", "balancer", "lab")
    h.slurm("scancel --user=lab1")
    h.run("label", "host", told.fixed, "sluice.dev/fixed-")
    for host in told.pool:
        h.patch("host", host, {"spec": {"power": {"online": True}}})
    h.until("the moves to end", lambda: not any("move" in i["spec"] for i in h.items("hosts")))
    h.until("the Hosts to be on", lambda: phases(told.pool) <= {"Available", "Claimed"}, 150)


def test_only_work_that_a_host_would_start_is_demand_and_recommend_only_reports(story):
    story.jobs = [h.Gate("--exclusive") for _ in story.compute]
    options = ("--hold", "--begin=now+1hour", f"--dependency=afterok:{story.jobs[0].id}")
    others = [h.Gate(option) for option in options]
    h.apply(h.idle("nowhere", spec={"runtimeClassName": None, "nodeSelector": {"no": "such"}}))
    causes = ("reason BeginTime", "reason Dependency", "reason JobHeldUser", "no group offers")
    for cause in causes:
        until_wait("NotDemand", cause)
    assert "recommendations" not in status()
    story.jobs.append(h.Gate("--exclusive"))
    (advice,) = h.until("advice", lambda: status()["recommendations"])
    assert (advice["host"], advice["to"]) == (story.free, "hpc-compute")
    assert f"for job {story.jobs[-1].id}" in advice["message"]
    assert h.until("an event", lambda: h.event_messages("lab", "Recommended"))
    assert "move" not in h.get("host", story.free)["spec"]
    h.slurm(f"scancel {' '.join(job.id for job in others)}")
    h.run("delete", "pod", "nowhere")


def test_it_stands_still_during_a_pause_refuses_the_autoscalers_group_and_reports_a_bad_rule(story):
    change(rules=BAD_RULE)
    assert (
        "ine 2" in h.until_condition("balancer", "lab", "RulesAccepted", status="False")["message"]
    )
    mark = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size"
    h.run("annotate", "machinedeployment", "cloud-workers", f"{mark}=3")
    assert "autoscaler" in h.until_condition("balancer", "lab", reason="Misconfigured")["message"]
    h.run("annotate", "machinedeployment", "cloud-workers", f"{mark}-")
    h.patch("machinedeployment", "cloud-workers", {"spec": {"paused": True}})
    try:
        h.until_condition("balancer", "lab", reason="StandingStill")
        change(mode="Act", rules=None)
        generation = h.get("balancer", "lab")["metadata"]["generation"]
        h.until_condition("balancer", "lab", observedGeneration=generation)
        until_wait("StandingStill", "cloud-workers is paused")
        assert "decisions" not in status()
    finally:
        h.patch("machinedeployment", "cloud-workers", {"spec": {"paused": False}})


def test_a_burst_of_sbatch_takes_the_free_host_and_then_the_idle_worker(story):
    story.jobs += [h.Gate("--exclusive"), h.Gate("--exclusive")]
    for job in story.jobs[:4]:
        job.wait("RUNNING", 120)
    assert decisions() == [("Move", host, "hpc-compute") for host in (story.free, story.worker)]
    until_wait("NoHostToTake", f"For job {story.jobs[4].id}: the Hosts that would do cannot be")
    assert len(h.event_messages("lab", "Move")) == 2


def test_a_deployment_pulls_a_busy_host_back_once_its_job_has_finished(story):
    web = h.web("shop", "")
    del web["spec"]["template"]["spec"]["nodeSelector"]
    h.apply(web)
    until_wait("Draining", "moves to cloud-workers")
    action, host, _ = decisions()[-1]
    running = h.slurm(f"squeue -h -w {host} -o %A")
    assert (action, h.job_state(running)) == ("Move", "RUNNING")
    next(job for job in story.jobs if job.id == running).open()
    h.run("rollout", "status", "deployment/shop", "--timeout=120s")
    assert (h.hosts_in("cloud-workers"), len(decisions())) == ([host], 3)


def test_quiet_switches_every_host_off_and_no_job_was_killed(story):
    h.run("delete", "deployment", "shop")
    for job in story.jobs:
        job.open()
    change(powerOffSeconds=1)
    h.until("the Hosts to be off", lambda: phases(story.pool) == {"Off"}, 150)
    ids = ",".join(job.id for job in story.jobs)
    ended = h.slurm(f"squeue -h -t all -j {ids} -O State,RestartCnt").split()
    assert ended == ["COMPLETED", "0"] * len(story.jobs)
    assert h.free_hosts() == [story.fixed]


def test_a_new_job_wakes_one_host(story):
    change(powerOffSeconds=None)
    h.until(
        "the change",
        lambda: (
            (b := h.get("balancer", "lab"))["status"]["observedGeneration"]
            == b["metadata"]["generation"]
        ),
    )
    job = h.Gate().wait("RUNNING", 120)
    (host,) = h.hosts_in("hpc-compute")
    assert (
        f"the sleeping {host} to hpc-compute, for job {job.id}"
        in status()["decisions"][0]["message"]
    )
    assert phases(set(story.pool) - {host}) == {"Off"}
    assert h.free_hosts() == [story.fixed]
