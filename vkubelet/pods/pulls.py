"""Keeps a pod out of Slurm's queue until its images are in a cache.

The bridge is asked once for each image, however many pods wait for it.
"""

import asyncio
import dataclasses
import hashlib
import json
import time
from collections.abc import Callable

from sluice.core.control.runtime import Runtime
from sluice.core.resources.kinds import Key
from sluice.core.resources.pods import ImagePolicy, PodPolicy
from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.protocol.client import BridgeError, Busy, Refused
from slurm_bridge.runner import shapes
from slurm_bridge.runner.images import fetching, names
from vkubelet.bridges.links import Link
from vkubelet.mapping import jobs
from vkubelet.pods.memories import Memory
from vkubelet.pods.reports import Event, Report

PULLING, LEFT_TO_POD = "Pulling", "PullInJob"
_Stage = pb.PullState
_BRIDGE_PULL_MIB = 64
# Who pays for a job, and where it may run.
_INHERITED = ("account", "partition", "qos", "reservation", "wckey")
_READY_SECONDS, _RETRY_SECONDS = 1.0, 1.0


@dataclasses.dataclass
class _Image:
    link: Link
    request: pb.PullRequest
    first: asyncio.Future[pb.PullState]
    began: float = dataclasses.field(default_factory=time.monotonic)
    state: pb.PullState | None = None
    waiting: dict[str, Memory] = dataclasses.field(default_factory=dict)


class Pulls:
    def __init__(self, runtime: Runtime, wake: Callable[[Key], None]) -> None:
        self._wake = wake
        self._images: dict[tuple[Key, bytes], _Image] = {}
        self._queue = runtime.queue("Pull", self._follow, concurrency=64)

    async def news(
        self,
        memory: Memory,
        link: Link,
        workload: shapes.Workload,
        base: pb.PullRequest,
        machines: list[str],
    ) -> list[Event]:
        """One for each container whose image is not ready. A change wakes the pod."""
        found = []
        for spec in workload["containers"] if workload["modules"] is None else ():
            if spec["error"] or names.is_local(spec["image"]):
                continue
            order = fetching.order_for(spec, workload, workload["createdAt"], machines)
            request = pb.PullRequest(order=json.dumps(order).encode())
            request.MergeFrom(base)
            state = await self._state(memory, link, request)
            if state.stage != _Stage.READY:
                found.append(_event(spec, state))
        return found

    async def _state(self, memory: Memory, link: Link, request: pb.PullRequest) -> pb.PullState:
        # A queue logs its keys, and the request has logins.
        key = (link.key, hashlib.sha256(request.SerializeToString(deterministic=True)).digest())
        if (image := self._images.get(key)) is None:
            image = self._images[key] = _Image(
                link, request, asyncio.ensure_future(_ask(link, request))
            )
            self._queue.add(key)
        image.link = link  # A SlurmBridge that is made again has a new one.
        first = await asyncio.shield(image.first)
        state = first if image.state is None else image.state
        if state.stage not in (_Stage.READY, _Stage.LEFT_TO_POD, _Stage.REFUSED):
            image.waiting[memory.uid] = memory
            self._images.setdefault(key, image)
            self._queue.add(key)
        return state

    async def _follow(self, key: tuple[Key, bytes]) -> float | None:
        if (image := self._images.get(key)) is None:
            return None
        await asyncio.wait([image.first])
        image.waiting = {uid: item for uid, item in image.waiting.items() if not item.released}
        if image.first.exception() or not image.waiting:
            # An answer serves a burst of pods.
            left = 0 if image.first.exception() else image.began + _READY_SECONDS - time.monotonic()
            if left <= 0:
                del self._images[key]
            return left if left > 0 else None
        before, image.request.patient = image.state or image.first.result(), True
        try:
            image.state = await _ask(image.link, image.request)
        except BridgeError:
            return _RETRY_SECONDS
        if image.state != before:
            image.began = time.monotonic()
            for memory in image.waiting.values():
                self._wake(memory.key)
            image.waiting = {}
        return 0.05 if image.state.stage == _Stage.PULLING else _RETRY_SECONDS


def has_failed_in(record: pb.Pod) -> bool:
    """Whether the pod's own runner has failed to pull an image, and is about to try again."""
    if b"ImagePull" not in record.report:
        return False
    states = (container.state.get("waiting") for container in Report.of(record).containers.values())
    return any(state and state.reason in ("ErrImagePull", "ImagePullBackOff") for state in states)


def request_for(policy: PodPolicy, account: str, job: jobs.Job) -> pb.PullRequest:
    """All but its order."""
    images = policy.images or ImagePolicy()
    mebibytes = _BRIDGE_PULL_MIB if images.bridge_pull_mib is None else images.bridge_pull_mib
    options = {name: value for name, value in job.options.items() if name in _INHERITED}
    options |= {name: str(value) for name, value in (images.job_options or {}).items()}
    spool = policy.spool_dir or ""
    return pb.PullRequest(
        account=account, spool_dir=spool, options=options, most_bytes=mebibytes << 20
    )


async def _ask(link: Link, request: pb.PullRequest) -> pb.PullState:
    try:
        return await link.client.pull(request)
    except (Refused, Busy) as error:
        return pb.PullState(stage=_Stage.REFUSED, message=str(error))


def _event(spec: shapes.Container, state: pb.PullState) -> Event:
    image, name = spec["image"], spec["name"]
    if state.stage == _Stage.PULLING:
        message = " ".join(filter(None, [f'Pulling image "{image}"', state.message]))
        return Event(container=name, reason=PULLING, message=message)
    if state.stage == _Stage.REFUSED:
        # No warning, as the pod's submission will say the same.
        return Event(container=name, reason=LEFT_TO_POD, message=state.message[:1000])
    error = fetching.failed(image, state.message)
    if state.stage == _Stage.ABSENT:
        error = fetching.absent(image)
    reason, message = error.reason, str(error)
    if state.stage == _Stage.BACKING_OFF:
        reason, message = "ImagePullBackOff", f"Back-off pulling image: {message}"
    elif state.stage == _Stage.LEFT_TO_POD:
        reason = LEFT_TO_POD
        message = f'"{image}" is pulled in the pod\'s own job. {state.message}'
    return Event(container=name, reason=reason, message=message, warning=True)
