"""Which of Kueue's Workloads are demand. The objects are made up, with Kueue's own messages."""

import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from balancer.live import admitting, feeds, kueue, pods
from balancer.live.kueue import Cause
from balancer.live.workers import Workers
from balancer.model import Side, Size
from sluice.core.kube.client import ApiError
from sluice.core.resources.kinds import Key
from tests.unit.balancer.seats import seat
from tests.unit.fake_api import FakeApi

ROOM = 'couldn\'t assign flavors to pod set main: topology "t" allows to fit only 1 out of 2 pod(s)'
NO_NODES = "couldn't assign flavors to pod set main: no topology domains at level: rack"
QUOTA = "couldn't assign flavors to pod set main: insufficient unused quota for cpu in flavor f"
FAST = {"profile.sluice.dev/avx512": "true"}


def condition(type_, status="False", reason="Pending", message=""):
    return {"type": type_, "status": status, "reason": reason, "message": message}


def workload(name="w", message=ROOM, conditions=(), spec=(), status=(), pod=(), **pod_set):
    template = {"spec": {"containers": [{"resources": {"limits": {"cpu": 2}}}], **dict(pod)}}
    verdict = [condition("QuotaReserved", message=message)] if message else []
    pod_sets = [{"name": "main", "count": 2, "template": template, **pod_set}]
    return {
        "metadata": {"name": name, "namespace": "n", "creationTimestamp": "2030-01-01T00:00:00Z"},
        "spec": {"queueName": "team", "podSets": pod_sets, **dict(spec)},
        "status": {"conditions": [*conditions, *verdict], **dict(status)},
    }


def sight(*bodies, quota=100, used=0, flavors=({},), levels=(), notes=None, **queue):
    """Hosts a and b have 8 CPUs each, and are in two sites. Only b has AVX-512."""
    names = [f"f{number}" for number in range(len(flavors))]
    offered = [{"name": n, "resources": [{"name": "cpu", "nominalQuota": quota}]} for n in names]
    reserved = [{"name": "f0", "resources": [{"name": "cpu", "total": str(used)}]}]
    spec = {"resourceGroups": [{"coveredResources": ["cpu"], "flavors": offered}], **queue}
    cluster_queue = {"spec": spec, "status": {"flavorsReservation": reserved}}
    specs = ({"spec": item | {"topologyName": "t"}} for item in flavors)
    queues = kueue.Queues(
        {item.key: item for item in map(kueue.workload, bodies) if item},
        {Key("n", "team"): Key("", "all")},
        {Key("", "all"): kueue.cluster_queue(cluster_queue)},
        {Key("", name): kueue.flavor(body) for name, body in zip(names, specs, strict=True)},
        {Key("", "t"): [pods.HOSTNAME, *levels]},
    )
    return admitting.see(queues, Workers([seat("web", Side.KUBERNETES, {}, (), notes)], {}, [], {}))


def names(seen):
    return [work.name.removeprefix("workload n/") for work in seen.waiting]


@pytest.mark.parametrize(
    "body",
    [
        workload(),
        workload(message=NO_NODES),
        workload(message="Exceeded", conditions=[condition("Requeued", reason="PodsReadyTimeout")]),
    ],
)
def test_a_workload_that_lacks_only_room_is_one_piece_of_work(body):
    (work,) = sight(body).waiting
    assert (work.size, work.tasks, work.per_host) == (Size(2000, 0, 0, 1), 2, 2)
    assert work.where == {"web": {"a", "b"}}


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (workload(message=QUOTA), Cause.QUOTA),
        (workload(message=f"{ROOM}. Pending the preemption of 1 workload(s)"), Cause.PREEMPTION),
        (workload(message="", conditions=[condition("QuotaReserved", "True")]), Cause.CHECK),
        (workload(conditions=[condition("QuotaReserved", reason="Waiting")]), Cause.OTHERS),
        (workload(message="Workload namespace doesn't match ClusterQueue selector"), Cause.OTHER),
        (workload(message=""), Cause.TURN),
        (workload(spec={"queueName": "stopped"}), Cause.QUEUE),
        (workload(pod={"nodeSelector": {"no": "such"}}), Cause.FLAVOR),
        (workload(pod={"containers": [{"resources": {"limits": {"cpu": "x"}}}]}), Cause.TEMPLATE),
        (workload(pod={"nodeSelector": []}), Cause.TEMPLATE),
        (workload(spec={"active": False}), None),
        (workload(conditions=[condition("Admitted", "True")]), None),
        (workload(conditions=[condition("Finished", "True")]), None),
        (workload(pod={"runtimeClassName": "slurm"}), None),
    ],
)
def test_what_no_host_would_cure_is_no_demand_and_is_named(body, cause):
    seen = sight(body)
    assert (seen.waiting, list(seen.passed_over)) == ([], [cause] if cause else [])


@settings(max_examples=40)
@given(st.lists(st.integers(1, 4), min_size=1, max_size=6), st.integers(0, 30), st.integers(0, 30))
def test_beyond_the_first_they_draw_no_more_than_the_unused_quota(counts, quota, used):
    bodies = [workload(f"w{index}", count=count) for index, count in enumerate(counts)]
    seen = sight(*bodies, quota=quota, used=used)
    asked = sum(2 * work.tasks for work in seen.waiting)
    assert names(seen)[0] == "w0" and asked <= max(2 * counts[0], quota - used)
    left_out = (n for index, n in enumerate(counts) if f"w{index}" not in names(seen))
    assert all(asked + 2 * count > quota - used for count in left_out)


def test_those_behind_the_head_of_a_strict_queue_count_until_one_cannot_pass():
    line = [workload("a"), workload("b", ""), workload("c", "", count=99), workload("d", "")]
    assert names(sight(*line, queueingStrategy="StrictFIFO")) == ["a", "b"]
    assert names(sight(*line)) == ["a", "b", "d"]
    urgent = workload("z", QUOTA, spec={"priority": 9})
    assert names(sight(*line, urgent, queueingStrategy="StrictFIFO")) == []


def test_the_flavor_is_the_first_that_has_quota_and_that_a_group_offers():
    def hosts(**queue):
        return sight(workload(), **queue).waiting[0].where["web"]

    assert hosts(flavors=[{"nodeLabels": {"no": "such"}}, {"nodeLabels": FAST}]) == {"b"}
    assert hosts(flavors=[{"nodeLabels": FAST}, {}], quota=4) == {"b"}
    assert hosts(flavors=[{"nodeLabels": FAST}, {}], quota=4, used=1) == {"a", "b"}
    notes = {"capacity.cluster-autoscaler.kubernetes.io/taints": "batch=x:NoSchedule"}
    bears = {"tolerations": [{"key": "batch", "operator": "Exists"}]}
    assert hosts(flavors=[{}, bears], notes=notes) == {"a", "b"}


def test_a_host_helps_only_with_the_labels_of_the_topology():
    assert sight(workload(), levels=["rack"]).passed_over == {Cause.FLAVOR: 1}
    notes = {"capacity.cluster-autoscaler.kubernetes.io/labels": "rack=1"}
    within = workload(topologyRequest={"required": "rack"})
    assert sight(within, levels=["rack"], notes=notes).waiting[0].where == {"web": {"a", "b"}}


@pytest.mark.parametrize(
    ("fields", "cpu", "tasks"),
    [
        ({"topologyRequest": {"required": pods.HOSTNAME}}, 4000, 1),
        (
            {
                "count": 6,
                "topologyRequest": {
                    "podSetSliceRequiredTopology": pods.HOSTNAME,
                    "podSetSliceSize": 2,
                },
            },
            4000,
            3,
        ),
        ({"count": 9, "minCount": 3}, 2000, 3),
        ({"status": {"reclaimablePods": [{"name": "main", "count": 1}]}}, 2000, 1),
        ({"status": {"resourceRequests": [{"name": "main", "resources": {"cpu": "5"}}]}}, 2500, 2),
    ],
)
def test_its_tasks_are_what_kueue_must_place(fields, cpu, tasks):
    (work,) = sight(workload(**fields)).waiting
    assert (work.size.cpu, work.tasks) == (cpu, tasks)


def test_a_site_is_left_for_the_decision_to_choose():
    (work,) = sight(workload(topologyRequest={"required": "sluice.dev/site"})).waiting
    assert work.one_site and work.where == {"web": {"a", "b"}}


class FakeCluster(FakeApi):
    version, refusal = None, None

    async def request(self, method, path, *arguments, **more):
        if self.version and path == f"/apis/{kueue.GROUP}":
            return {"preferredVersion": {"version": self.version}}
        if self.refusal:
            raise self.refusal
        return await super().request(method, path, *arguments, **more)


async def test_kueue_may_be_absent_or_unreadable_and_is_noticed_when_it_comes(monkeypatch):
    api, feed, changed = FakeCluster(), feeds.KueueFeed(), asyncio.Event()
    await feed.read(api)
    assert (feed.queues(), feed.trouble) == (None, "")
    api.version, api.refusal = "v1beta1", ApiError(403, "workloads is forbidden")
    await feed.read(api)
    assert feed.queues() is None and feed.trouble.endswith("workloads is forbidden.")
    api.refusal = None
    api.put("workloads", workload())
    monkeypatch.setattr(feeds, "_ABSENT_SECONDS", 0)
    monkeypatch.setattr(feeds.Watch, "follow", lambda *_: asyncio.Event().wait())
    following = asyncio.create_task(feed.follow(api, changed.set))
    await changed.wait()
    following.cancel()
    assert (list(feed.queues().workloads), feed.trouble) == ([Key("n", "w")], "")
