"""A pod's way from its Node to its job and to its end, and what is remembered of it."""

import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sluice.core import names
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Key
from slurm_bridge.protocol.client import BridgeError, Busy, Refused
from tests.support import merged
from tests.unit.vkubelet.fake_kubelet import FakeKubelet, has_job, shown

SETTINGS = {"envFrom": [{"configMapRef": {"name": "settings"}}]}
DELETING = {"metadata": {"deletionTimestamp": "now", "deletionGracePeriodSeconds": 30}}


def why_it_waits(pod):
    (found,) = (c for c in pod["status"]["conditions"] if c["type"] == names.SUBMITTED_CONDITION)
    return found.get("reason")


def remembered(kubelet):
    """The uids that any part of the reconciler still knows."""
    pods = kubelet.reconciler
    waiting = [uid for room in pods._gatherer._rooms.values() for uid in room.members]
    reading = [uid for entry in pods.sources._entries.values() for uid in entry.readers]
    return {*pods._memories.by_uid, *pods._publisher._backlogs, *waiting, *reading}


def add_rank(kubelet, name, **container):
    """One of a gang that is never complete."""
    gang = {"annotations": {names.GANG_ANNOTATION: "true"}}
    job = kubelet.add_owner("Job", gang, parallelism=9, completions=9, completionMode="Indexed")
    notes = {"batch.kubernetes.io/job-completion-index": name}
    kubelet.add_pod(name, job, metadata={"annotations": notes, "labels": notes}, **container)


async def test_a_pod_is_submitted_once_and_ends_with_its_job(kubelet, pass_time):
    kubelet.add_pod("p")
    await kubelet.settle()
    await pass_time(100)
    assert has_job(kubelet.pod("p")) and remembered(kubelet) == {"p"}
    kubelet.bridge.tell("p", state="TIMEOUT", ended=True)
    await kubelet.settle()
    assert shown(kubelet.pod("p")) == ("Failed", "DeadlineExceeded")
    assert (kubelet.bridge.tries, remembered(kubelet)) == (1, set())


@pytest.mark.parametrize(
    ("error", "reason", "seconds"),
    [
        (BridgeError("No route"), "SlurmUnreachable", 2),
        (Busy("MaxSubmitJobs"), "SubmitLimit", 10),
        (Busy("Try again"), "SubmitDeferred", 10),
    ],
)
async def test_a_pod_says_why_it_waits_and_tries_again(kubelet, pass_time, error, reason, seconds):
    async def turn_away(request):
        raise error

    submit, kubelet.bridge.submit = kubelet.bridge.submit, turn_away
    kubelet.add_pod("p")
    await kubelet.settle()
    assert (shown(kubelet.pod("p")), why_it_waits(kubelet.pod("p"))) == (("Pending", None), reason)
    kubelet.bridge.submit = submit
    await pass_time(seconds)
    assert has_job(kubelet.pod("p")) and kubelet.api.events == [reason, "Submitted"]


async def test_a_pod_that_could_start_nothing_is_held_until_it_can(kubelet):
    kubelet.add_pod("p", **SETTINGS)
    await kubelet.settle()
    assert (why_it_waits(kubelet.pod("p")), kubelet.bridge.tries) == ("Held", 0)
    kubelet.put(kinds.CONFIG_MAP, {"metadata": {"name": "settings"}, "data": {}})
    kubelet.add_pod("q", **SETTINGS)  # Its first read finds the change.
    await kubelet.settle()
    assert has_job(kubelet.pod("p"))


async def test_a_pod_whose_job_the_bridge_has_lost_fails_even_with_an_owner(kubelet):
    kubelet.bridge.error = Refused("No record")
    submitted = {"conditions": [{"type": names.SUBMITTED_CONDITION, "status": "True"}]}
    kubelet.add_pod("p", kubelet.add_owner("ReplicaSet"), status=submitted)
    await kubelet.settle()
    assert shown(kubelet.pod("p")) == ("Failed", "JobLost")


async def test_a_deleted_pod_stays_until_its_job_has_ended(kubelet):
    kubelet.add_pod("p")
    await kubelet.settle()
    kubelet.put(kinds.POD, merged(kubelet.pod("p"), DELETING))
    await kubelet.settle()
    assert kubelet.bridge.cancelled == ["p"] and kubelet.pod("p")
    kubelet.bridge.tell("p", state="CANCELLED", ended=True)
    await kubelet.settle()
    assert ("pods", "p") not in kubelet.api.objects and remembered(kubelet) == set()


async def test_a_pod_that_goes_while_it_is_staged_never_joins_its_gang(kubelet):
    stage = kubelet.bridge.submit

    async def stage_and_delete(request):
        await kubelet.api.delete(kinds.POD, Key("default", "0"))
        return await stage(request)

    kubelet.bridge.submit = stage_and_delete
    add_rank(kubelet, "0")
    await kubelet.settle()
    assert (kubelet.bridge.cancelled, remembered(kubelet)) == (["0"], set())


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.booleans(), st.integers(0, 12)), min_size=1, max_size=4))
def test_nothing_is_remembered_of_a_pod_whenever_it_goes(lives):
    async def yielding(call, *arguments):
        await asyncio.sleep(0)
        return await call(*arguments)

    async def live():
        async with FakeKubelet() as kubelet:
            find, submit = kubelet.api.find, kubelet.bridge.submit
            kubelet.api.find = lambda *arguments: yielding(find, *arguments)
            kubelet.bridge.submit = lambda request: yielding(submit, request)
            kubelet.put(kinds.CONFIG_MAP, {"metadata": {"name": "settings"}, "data": {}})
            for number, (in_gang, turns) in enumerate(lives):
                add = add_rank if in_gang else FakeKubelet.add_pod
                add(kubelet, str(number), **SETTINGS)
                for _ in range(turns):
                    await asyncio.sleep(0)
                await kubelet.api.delete(kinds.POD, Key("default", str(number)))
            await kubelet.settle()
            return remembered(kubelet)

    assert asyncio.run(live()) == set()
