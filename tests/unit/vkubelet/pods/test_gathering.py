"""When the pods that wait for each other are submitted, over a fake bridge and API."""

import argparse

import pytest

from sluice.core.control.caching import Store
from sluice.core.resources.kinds import Key
from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.protocol.client import Busy
from vkubelet.mapping.gangs import Gang, MemberOptions
from vkubelet.pods import gathering, groups
from vkubelet.pods.memories import Memories, Memory
from vkubelet.pods.outcomes import Refuse, Wait

GROUP = Gang("PodGroup", "g", 2)


class Fakes:
    def __init__(self, gang, others=()):
        self.sent, self.error, self.pods, self.client = [], None, {}, self
        self.group_key = groups.GroupKey(Key("", "hpc"), "default", "g", gang, 4)
        queue = argparse.Namespace(add=lambda key: None)
        runtime = argparse.Namespace(api=None, queue=lambda *_: queue)
        store = argparse.Namespace(all=lambda namespace: others)
        placements = argparse.Namespace(pods=store, link=lambda key: self)
        memories = Memories(Store())
        self.memories = memories.by_uid
        self.gatherer = gathering.Gatherer(runtime, placements, memories, lambda key: None)

    def note(self, record):
        self.pods[record.uid] = record

    async def submit_group(self, request):
        if self.error:
            raise self.error
        self.sent.append([member.uid for member in request.members])
        return pb.PodList(pods=[pb.Pod(uid=uid, job={"id": "1"}) for uid in self.sent[-1]])

    async def gather(self, uids):
        for uid in uids:
            message = pb.GroupMember(uid=uid)
            self.memories[uid] = Memory(uid, uid)
            self.gatherer.add(
                self.memories[uid],
                groups.Member(self.group_key, uid, (uid,), MemberOptions({}), message, "", 0),
            )
        await self.gatherer._reconcile(self.group_key)


@pytest.fixture(autouse=True)
def no_settling(monkeypatch):
    monkeypatch.setattr(gathering, "_SETTLE_SECONDS", 0)


def other(phase, **metadata):
    labels = {"scheduling.x-k8s.io/pod-group": "g"}
    status = {"phase": phase, "conditions": [{"type": "sluice.dev/Submitted", "status": "True"}]}
    spec = {"runtimeClassName": "slurm"}
    return {"metadata": {"labels": labels, **metadata}, "spec": spec, "status": status}


async def test_a_pod_groups_gang_is_its_first_pods():
    fakes = Fakes(GROUP)
    await fakes.gather("cab")
    assert fakes.sent == [["a", "b"]] and set(fakes.pods) == {"a", "b"}


@pytest.mark.parametrize(
    ("others", "alone"),
    [
        ([], False),
        ([other("Running"), other("Running")], True),
        ([other("Running"), other("Running", deletionTimestamp="now")], False),
        ([other("Succeeded"), other("Failed")], True),
    ],
)
async def test_a_lone_pod_of_a_pod_group_goes_once_the_minimum_has_run(others, alone):
    fakes = Fakes(GROUP, others)
    await fakes.gather("a")
    assert (fakes.memories["a"].goes_alone, fakes.sent) == (alone, [])


async def test_a_job_set_that_has_lost_a_pod_for_good_fails_the_rest():
    fakes = Fakes(Gang("JobSet", "g", 2), [other("Succeeded")])
    await fakes.gather("a")
    refusal = fakes.gatherer.obstacle(fakes.memories["a"])
    assert isinstance(refusal, Refuse) and "Start JobSet g afresh" in refusal.message


async def test_at_the_accounts_limit_a_gang_waits_and_an_array_breaks_up():
    gang, array = Fakes(GROUP), Fakes(None)
    for fakes in (gang, array):
        fakes.error = Busy("MaxSubmitJobs")
        await fakes.gather("abcd")
    assert array.memories["d"].goes_alone and not gang.memories["a"].goes_alone
    assert gang.gatherer.obstacle(gang.memories["a"]) == Wait("SubmitLimit", "MaxSubmitJobs.")
