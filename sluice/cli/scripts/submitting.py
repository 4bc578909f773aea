"""Makes a script's Job, and waits until Slurm has taken it."""

import asyncio
import dataclasses
import re
import sys
import time

from sluice.cli import tables
from sluice.core import names
from sluice.core.errors import SluiceError
from sluice.core.kube.client import ApiError, Client, NotFound
from sluice.core.resources import bodies, kinds
from sluice.core.resources.kinds import Json, Key
from slurm_bridge.slurm import parsing
from vkubelet.mapping import conversion, dependencies
from vkubelet.mapping.submissions import Submission
from vkubelet.translation import workloads

_LOOK_SECONDS, _LONGEST_LOOK_SECONDS = 0.05, 1.0
_PODLESS_SECONDS = 2
_WHOLE_JOB = re.compile(r"(?<=:)[0-9]+(?=$|[+:,?])")


class _Unplaced(SluiceError):
    pass


async def submit(
    api: Client, namespace: str, submission: Submission, image: str | None
) -> tuple[Key, str]:
    """Return the Job, and Slurm's number. A Job that Slurm has not taken is removed again."""
    submission = await _with_jobs_named(api, namespace, submission)
    try:
        return await _submit(api, namespace, conversion.convert(submission, image)[0])
    except _Unplaced:
        # A site may keep its partitions and GPUs private, so Slurm is to judge.
        job, _ = conversion.convert(submission, image, with_fields=False)
        return await _submit(api, namespace, job)


async def pods_of(api: Client, job: Key, **more: str) -> list[Json]:
    selector = f"{names.JOB_NAME_LABEL}={job.name}"
    return await api.items(kinds.POD, job.namespace, labelSelector=selector, **more)


async def _with_jobs_named(api: Client, namespace: str, submission: Submission) -> Submission:
    """A dependency on a Job of the namespace needs no permission, and outlasts Slurm's memory."""
    item = submission.options.get("dependency")
    if item is None or not _WHOLE_JOB.search(item.value):
        return submission
    pods = await api.items(kinds.POD, namespace, labelSelector=names.JOB_NAME_LABEL)
    known = {
        _number(pod): dependencies.PREFIX + pod["metadata"]["labels"][names.JOB_NAME_LABEL]
        for pod in sorted(filter(workloads.script_of, pods), key=_creation)
    }
    value = _WHOLE_JOB.sub(lambda found: known.get(found[0], found[0]), item.value)
    options = submission.options | {"dependency": item._replace(value=value)}
    return dataclasses.replace(submission, options=options)


async def _submit(api: Client, namespace: str, wanted: Json) -> tuple[Key, str]:
    metadata = {"generateName": f"{wanted['metadata']['name']}-", "namespace": namespace}
    job = await api.create(kinds.JOB, wanted | {"metadata": metadata})
    try:
        return Key.of(job), await _await_number(api, job)
    except BaseException:
        path = kinds.JOB.path(*Key.of(job))
        try:
            await api.request("DELETE", path, query={"propagationPolicy": "Background"})
        except NotFound:
            pass
        except ApiError as error:
            advice = f"The Job {Key.of(job).name} is left, and may yet run. Delete it."
            raise SluiceError(f"{str(error).rstrip('.')}. {advice}") from None
        raise


async def _await_number(api: Client, job: Json) -> str:
    began, told = time.monotonic(), ""
    while True:
        pods, age = await pods_of(api, Key.of(job)), time.monotonic() - began
        if number := next(filter(None, map(_number, pods)), ""):
            return number
        for pod in pods:
            _require_hope(pod)
        if len(pods) < job["spec"].get("completions", 1) and age > _PODLESS_SECONDS:
            await _require_admitted(api, job)
        news = (bodies.condition(pod, names.SUBMITTED_CONDITION).get("message") for pod in pods)
        if (latest := next(filter(None, news), told)) != told and age > _PODLESS_SECONDS:
            print(tables.printable(f"sluice: {(told := latest)}"), file=sys.stderr)
        await asyncio.sleep(min(_LOOK_SECONDS + age / 10, _LONGEST_LOOK_SECONDS))


def _require_hope(pod: Json) -> None:
    status, placed = pod["status"], bodies.condition(pod, "PodScheduled")
    if placed.get("reason") == "Unschedulable":
        raise _Unplaced(tables.printable(f"No Slurm cluster takes the job: {placed['message']}"))
    if status.get("reason"):
        raise SluiceError(tables.printable(f"{status['reason']}: {status.get('message', '')}"))
    for item in status.get("containerStatuses", []):
        waiting = item["state"].get("waiting", {})
        if re.search("Err|BackOff|Invalid", waiting.get("reason", "")):
            raise SluiceError(tables.printable(f"{waiting['reason']}: {waiting.get('message')}"))


async def _require_admitted(api: Client, job: Json) -> None:
    if await api.find(kinds.JOB, Key.of(job)) is None:
        raise SluiceError(f"The Job {Key.of(job).name} has been deleted.")
    selector = f"involvedObject.uid={job['metadata']['uid']},reason=FailedCreate"
    for event in await api.items(kinds.EVENT, Key.of(job).namespace, fieldSelector=selector):
        raise SluiceError(tables.printable(event["message"]))


def _number(pod: Json) -> str:
    notes = pod["metadata"].get("annotations", {})
    return parsing.job_number(notes.get(names.JOB_ID_ANNOTATION, ""))


def _creation(pod: Json) -> str:
    return str(pod["metadata"]["creationTimestamp"])
