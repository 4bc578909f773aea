"""Prints a script's log, and finds its exit code."""

import asyncio
import sys
import time

from sluice.cli import tables
from sluice.cli.scripts import submitting
from sluice.core.errors import SluiceError
from sluice.core.kube.client import ApiError, Client
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Json, Key
from vkubelet.pods import statuses

_INDEX = "batch.kubernetes.io/job-completion-index"
_LOOK_SECONDS, _LONGEST_LOOK_SECONDS = 0.05, 2.0


async def follow(api: Client, job: Key, *, with_log: bool) -> int:
    """An array's tasks are shown one after the other, and its code is the highest of theirs."""
    pods = await submitting.pods_of(api, job)
    if not pods:
        raise SluiceError(f"The Job {job.name} has been deleted.")
    pods.sort(key=lambda pod: int(pod["metadata"]["annotations"].get(_INDEX, 0)))
    return max([await _follow(api, Key.of(pod), with_log=with_log) for pod in pods])


async def _follow(api: Client, key: Key, *, with_log: bool) -> int:
    # How much has been printed of each run, as a requeued job has several.
    printed: dict[int, int] = {}
    since = time.monotonic()
    while True:
        pod = await _look(api, key)
        status: Json = next(iter(pod["status"].get("containerStatuses", [])), {"state": {}})
        if with_log and status["state"].keys() & {"running", "terminated"}:
            before = printed.get(run := status["restartCount"], 0)
            printed[run] = await _print_log(api, key, before, last="terminated" in status["state"])
            since = time.monotonic() if printed[run] > before else since
        if pod["status"]["phase"] in statuses.ENDED_PHASES:
            return _exit_code(pod["status"], status["state"].get("terminated", {}))
        pause = _LOOK_SECONDS + (time.monotonic() - since) / 10
        await asyncio.sleep(min(pause, _LONGEST_LOOK_SECONDS))


async def _look(api: Client, key: Key) -> Json:
    """A job may run for a week, so this outlasts an outage of the API server."""
    while True:
        try:
            return await api.get(kinds.POD, key)
        except ApiError as error:
            if error.status == 404:
                raise SluiceError(f"The pod {key.name} has been deleted.") from None
            if 400 <= error.status < 500 and error.status != 429:
                raise
        await asyncio.sleep(_LONGEST_LOOK_SECONDS)


async def _print_log(api: Client, key: Key, printed: int, *, last: bool) -> int:
    """From the end of what has been `printed`. Return how much has been now."""
    seen = 0
    try:
        async with api.stream(kinds.POD.path(*key, "log"), {"follow": "true"}) as pieces:
            async for piece in pieces:
                sys.stdout.buffer.write(piece[max(0, printed - seen) :])
                sys.stdout.buffer.flush()
                seen += len(piece)
    except ApiError as error:
        if last:
            print(f"sluice: warning: The log cannot be read: {error}", file=sys.stderr)
    return max(printed, seen)


def _exit_code(status: Json, ending: Json) -> int:
    if status["phase"] == "Succeeded":
        return 0
    cause = status if status.get("message") else ending
    if cause.get("message"):
        print(tables.printable(f"sluice: {cause['reason']}: {cause['message']}"), file=sys.stderr)
        return 1
    return int(ending.get("exitCode") or 1)
