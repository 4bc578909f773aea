"""The events that tell of a pod's wait, in Slurm's queue or for a Node."""

import time

import pytest

from sluice.core.resources import kinds

UNSCHEDULABLE = {"conditions": [{"type": "PodScheduled", "reason": "Unschedulable"}]}


def told(kubelet, reason="Queued"):
    found = (event for event in kubelet.api.all("events") if event["reason"] == reason)
    return [(event["involvedObject"]["name"], event["message"]) for event in found]


async def queue(kubelet, name, *owners, **job):
    kubelet.add_pod(name, *owners)
    await kubelet.settle()
    kubelet.bridge.tell(name, reason="Priority", **job)
    await kubelet.settle()


async def test_only_a_pod_that_stays_queued_gets_an_event(kubelet, pass_time):
    await queue(kubelet, "slow", starts_at=1900000020)
    await queue(kubelet, "quick")
    await pass_time(3)
    kubelet.bridge.tell("quick", state="RUNNING", reason="None")
    await kubelet.settle()
    await pass_time(3)
    await pass_time(60)
    message = "Slurm job 1 is queued: Priority. Slurm expects it to start at 2030-03-17T17:47:00Z."
    assert told(kubelet) == [("slow", message)]


@pytest.mark.parametrize(
    ("hours", "shift", "reason", "events"),
    [
        (0.1, 200, "Priority", 1),
        (0.1, 400, "Priority", 2),
        (10, 3600, "Priority", 1),
        (10, -5 * 3600, "Priority", 2),
        (1, 0, "Resources", 2),
    ],
)
async def test_only_real_news_is_told_and_after_a_pause(
    kubelet, pass_time, hours, shift, reason, events
):
    start = int(time.time() + hours * 3600)
    await queue(kubelet, "p", starts_at=start)
    await pass_time(6)
    kubelet.bridge.tell("p", reason=reason, starts_at=start + shift)
    await kubelet.settle()
    await pass_time(20)
    assert len(told(kubelet)) == 1
    await pass_time(20)
    assert len(told(kubelet)) == events


async def test_a_long_queue_is_told_slowly_and_holds_up_no_other_workload(kubelet, pass_time):
    job = kubelet.add_owner("Job")
    for index in range(12):
        await queue(kubelet, f"many-{index}", job)
    await queue(kubelet, "single")
    await pass_time(11)
    await pass_time(0.25)
    assert [name for name, _ in told(kubelet)] == ["many-0", "single"]
    for _ in range(11):
        await pass_time(0.25)
    assert len(told(kubelet)) == 13


async def test_a_pod_that_has_ended_is_forgotten(kubelet, pass_time):
    await queue(kubelet, "p")
    kubelet.bridge.tell("p", state="CANCELLED", ended=True)
    await kubelet.settle()
    await pass_time(6)
    assert told(kubelet) == [] and not kubelet.reconciler._herald._waits


async def test_an_unplaced_pod_is_told_what_exists_and_again_when_that_changes(kubelet):
    spec = {"nodeName": "", "nodeSelector": {"sluice.dev/partition": "gpu"}}
    kubelet.add_pod("ours", spec=spec, status=UNSCHEDULABLE)
    kubelet.add_pod("new", spec=spec)
    kubelet.add_pod("other", spec=spec | {"runtimeClassName": "kata"}, status=UNSCHEDULABLE)
    await kubelet.settle()
    labels = {"sluice.dev/virtual-node": "partition", "sluice.dev/partition": "q"}
    kubelet.put(kinds.NODE, {"metadata": {"name": "q", "labels": labels}})
    await kubelet.settle()
    found = [(name, text.split(". ")[1]) for name, text in told(kubelet, "NoSuchPartition")]
    assert found == [("ours", "These exist: p"), ("ours", "These exist: p, q")]
