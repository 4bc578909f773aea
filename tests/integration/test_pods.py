"""One pod, one job, wherever the virtual kubelet dies."""

import pytest

from sluice.core.resources import kinds
from sluice.core.resources.kinds import Key
from tests.integration.pod_states import job_states, until_states
from tests.simulated import objects

pytestmark = pytest.mark.asyncio(loop_scope="session")
PROCESSORS = 9


async def create(stage, namespace, count):
    names = [f"work-{number}" for number in range(count)]
    for name in names:
        await stage.api.create(kinds.POD, objects.bound_pod(name, namespace))
    return names


async def test_a_kill_in_a_burst_repeats_no_job_and_loses_no_outcome(stage, own_namespace):
    names = await create(stage, own_namespace, 60)
    await stage.until("a first job", lambda: job_states(stage, own_namespace))
    stage.kill("vkubelet")
    stage.start_vkubelet()
    await until_states(stage, own_namespace, Running=PROCESSORS, Queued=60 - PROCESSORS)

    stage.kill("vkubelet")
    submitted = await stage.site("jobs", namespace=own_namespace)
    # The queue is served in this order, so each has started by its turn.
    for job_id in sorted((job for jobs in submitted.values() for job in jobs), key=int):
        await stage.site("end_job", job_id=job_id)
    stage.start_vkubelet()
    await until_states(stage, own_namespace, Succeeded=60)
    assert await job_states(stage, own_namespace) == {name: ["COMPLETED"] for name in names}


async def test_pods_that_are_deleted_by_force_in_an_outage_leak_no_job(stage, own_namespace):
    await create(stage, own_namespace, PROCESSORS + 3)
    before = await until_states(stage, own_namespace, Running=PROCESSORS, Queued=3)
    stage.kill("vkubelet")
    await stage.api.fetch("DELETE", f"{kinds.POD.path(own_namespace)}?gracePeriodSeconds=0")
    stage.start_vkubelet()

    async def all_have_ended():
        found = (await job_states(stage, own_namespace)).values()
        return all(jobs in (["CANCELLED"], ["COMPLETED"]) for jobs in found)

    await stage.until("the jobs to end", all_have_ended)
    assert (await job_states(stage, own_namespace)).keys() == before.keys()


async def test_deleting_a_queued_pod_cancels_its_job_and_no_other(stage, own_namespace):
    await create(stage, own_namespace, PROCESSORS + 1)
    before = await until_states(stage, own_namespace, Running=PROCESSORS, Queued=1)
    (queued,) = (name for name, state in before.items() if state == "Queued")
    await stage.api.delete(kinds.POD, Key(own_namespace, queued))
    await until_states(stage, own_namespace, Running=PROCESSORS)
    assert await job_states(stage, own_namespace) == {
        name: ["CANCELLED" if name == queued else "RUNNING"] for name in before
    }
