"""The states of a namespace's pods, and of their jobs in the simulated Slurm."""

import collections

from sluice.core.resources import kinds
from tests.simulated import objects


async def states(stage, namespace):
    found = await stage.api.items(kinds.POD, namespace)
    return {body["metadata"]["name"]: objects.pod_state(body) for body in found}


async def until_states(stage, namespace, **wanted):
    async def probe():
        return collections.Counter((await states(stage, namespace)).values()) == wanted

    await stage.until(f"the pods to be {wanted}", probe)
    return await states(stage, namespace)


async def job_states(stage, namespace):
    found = await stage.site("jobs", namespace=namespace)
    return {pod: list(jobs.values()) for pod, jobs in found.items()}
