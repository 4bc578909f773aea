"""A Balancer with its defaults, beside the real Kueue. The tests tell one story, in order."""

import pytest

from tests.e2e import harness as h
from tests.e2e import kueue

pytestmark = [pytest.mark.slow, pytest.mark.story]


def status():
    return h.get("balancer", "lab")["status"]


def until_no_demand(cause):
    def probe():
        return any(w["reason"] == "NotDemand" and cause in w["message"] for w in status()["waits"])

    h.until(f"the Balancer to say that work waits for {cause}", probe)


def worker_cpus():
    (host,) = h.hosts_in("cloud-workers")
    return int(h.get("node", h.node_of(host))["status"]["allocatable"]["cpu"])


def set_quota(cpus, flavor="workers", **spec):
    flavors = [{"name": flavor, "resources": [{"name": "cpu", "nominalQuota": cpus}]}]
    groups = [{"coveredResources": ["cpu"], "flavors": flavors}]
    spec = {"namespaceSelector": {}, "resourceGroups": groups, "stopPolicy": "None", **spec}
    h.apply(h.thing("ClusterQueue", "all", kueue.API, spec=spec))


def submit(name, pods, cpus):
    resources = {"limits": {"cpu": cpus}}
    spec = h.idle(name, spec={"runtimeClassName": None}, resources=resources)["spec"]
    sizes = {"parallelism": pods, "completions": pods}
    job = h.thing("Job", name, "batch/v1", spec={**sizes, "template": {"spec": spec}})
    job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] = "team"
    h.apply(job)


@pytest.fixture(scope="module")
def cpus():
    """Those of one worker. Kueue comes after the Balancer, which must notice it."""
    groups = [{"name": name, "max": 5} for name in ("hpc-compute", "cloud-workers")]
    h.apply(h.thing("Balancer", "lab", "sluice.dev/v1alpha1", spec={"groups": groups}))
    try:
        h.until_condition("balancer", "lab", reason="Balancing")
        with kueue.running():
            levels = [{"nodeLabel": "kubernetes.io/hostname"}]
            flavor = {"nodeLabels": {"kubernetes.io/os": "linux"}, "topologyName": "hosts"}
            h.apply(
                h.thing("Topology", "hosts", kueue.API, spec={"levels": levels}),
                h.thing("ResourceFlavor", "workers", kueue.API, spec=flavor),
                h.thing("LocalQueue", "team", kueue.API, spec={"clusterQueue": "all"}),
            )
            yield worker_cpus()
            h.delete("jobs", "--selector=test=e2e")
    finally:
        h.run("delete", "balancer", "lab")
        h.until("the moves to end", lambda: not any("move" in i["spec"] for i in h.items("hosts")))


def test_work_that_lacks_quota_or_whose_queue_is_stopped_draws_no_host(cpus):
    set_quota(cpus)
    submit("wide", 2, cpus)
    until_no_demand("1 for quota in Kueue")
    set_quota(2 * cpus, stopPolicy="Hold")
    until_no_demand("1 for a queue in Kueue that is missing or stopped")
    submit("next", 2, cpus)
    until_no_demand("2 for a queue")
    assert "decisions" not in status() and not h.items("pods", "--selector=job-name")


def test_work_that_lacks_only_room_draws_the_hosts_that_its_quota_can_use(cpus):
    set_quota(2 * cpus)
    h.until("both pods to run", lambda: h.get("job", "wide")["status"]["ready"] == 2, 120)
    until_no_demand("1 for quota in Kueue")
    drawn = [step for step in status()["decisions"] if step["reason"] == "WorkWaits"]
    assert [step["to"] for step in drawn] == ["cloud-workers"]
    assert "for workload default/job-wide-" in drawn[0]["message"]
    assert h.get("job", "next")["spec"]["suspend"]


def test_a_workload_whose_pods_were_removed_for_not_all_starting_is_still_demand(cpus):
    h.patch("balancer", "lab", {"spec": {"mode": "Recommend"}})
    h.delete("jobs", "--selector=test=e2e")
    h.apply(h.thing("ResourceFlavor", "plain", kueue.API))
    set_quota(9 * cpus, "plain")
    patience = {"timeout": "2s", "requeuingStrategy": {"backoffBaseSeconds": 600}}
    kueue.start(waitForPodsReady=patience)
    submit("gang", 3, cpus)

    def is_advised():
        return "for workload default/job-gang-" in str(status()["recommendations"])

    h.until("a Host to be advised for the Workload", is_advised)
    assert h.get("job", "gang")["spec"]["suspend"]
