"""Has each image pulled once, before its pods hold an allocation.

An image that needs no login goes into the shared cache, as that cache's own account, so that no pod
can write there. Any other goes into the cache of the pod's account.
"""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import hashlib
import json
import logging
import os
import pathlib
import time
import weakref

from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.runner import freshness, shapes
from slurm_bridge.runner.images import fetching
from slurm_bridge.runner.lifecycle.policies import BackOff
from slurm_bridge.server.jobs import pullers, spools
from slurm_bridge.server.jobs.pullers import FAILED, LEFT_TO_POD, PULLED, UNWANTED, News
from slurm_bridge.server.state.monitor import Monitor
from slurm_bridge.slurm import accounts
from slurm_bridge.slurm.accounts import Account
from slurm_bridge.slurm.errors import Outage, Refusal
from slurm_bridge.slurm.interface import Slurm

_AT_ONCE_HERE = 2
_PATIENCE_SECONDS, _FAILED_SECONDS, _UNWANTED_SECONDS, _MEMORY_SECONDS = 1, 5, 60, 600
_REPLACING_SECONDS = 86400
_Stage, _REFUSED = pb.PullState, "Refused"
_STAGES = {LEFT_TO_POD: _Stage.LEFT_TO_POD, _REFUSED: _Stage.REFUSED}
log = logging.getLogger(__name__)


@dataclasses.dataclass
class _Pull:
    account: Account
    request: pb.PullRequest
    order: shapes.Pull
    asked_at: float = 0
    # A SIF file serves meanwhile. In that, each file that its owner may not read is empty.
    replacing: bool = False
    task: asyncio.Task[None] | None = None
    state: pb.PullState = dataclasses.field(default_factory=pb.PullState)
    ended_at: float = 0
    # Until it may be tried again.
    pause: float = 0
    back_off: BackOff = dataclasses.field(default_factory=BackOff)

    @property
    def running(self) -> bool:
        return self.task is not None and not self.task.done()

    def tell(self, message: str) -> bool:
        self.state = pb.PullState(stage=_Stage.PULLING, message=message)
        return self.replacing or time.monotonic() - self.asked_at < _UNWANTED_SECONDS


class Pulls:
    def __init__(self, slurm: Slurm, spool: spools.Spools, monitor: Monitor) -> None:
        self._site = pullers.Site(slurm, spool, monitor, asyncio.Semaphore(_AT_ONCE_HERE), {}, {})
        self._pulls: dict[str, _Pull] = {}
        self._turns: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    async def ask(self, request: pb.PullRequest) -> pb.PullState:
        new = _Pull(accounts.look_up(request.account), request, json.loads(request.order))
        new.order["machines"] = new.order["machines"] or [os.uname().machine]
        key = _digest(new.order, new.account.name, request.spool_dir, dict(request.options))
        if (known := self._pulls.get(key)) and known.task and request.patient:
            await asyncio.wait([known.task], timeout=_PATIENCE_SECONDS)
        under_way = bool(known and known.running)
        presence = await self._presence(new)
        if presence == "Ready" or new.order["never"]:
            return pb.PullState(stage=_Stage.ABSENT if presence == "Absent" else _Stage.READY)
        if not self._site.monitor.cluster.known:  # An earlier job may be pulling it.
            raise Outage(self._site.monitor.cluster.error)
        self._forget_old()
        pull = self._pulls.setdefault(key, new)
        pull.asked_at = time.monotonic()
        waited = pull.asked_at - pull.ended_at
        if pull.replacing and presence == "Absent":
            pull.pause = 0
        pull.replacing = presence == "Outdated"
        if not (under_way or pull.running) and waited >= pull.pause:
            pull.request, pull.order = request, new.order
            pull.tell("")
            pull.task = asyncio.create_task(self._pull(pull))
        if pull.replacing:
            return pb.PullState(stage=_Stage.READY)
        if pull.state.stage == _Stage.FAILED and waited > _FAILED_SECONDS:
            pull.state.stage = _Stage.BACKING_OFF
        return pull.state

    def _forget_old(self) -> None:
        for key, pull in list(self._pulls.items()):
            if not pull.running and time.monotonic() - pull.asked_at > _MEMORY_SECONDS + pull.pause:
                del self._pulls[key]

    async def _presence(self, pull: _Pull) -> str:
        folder = spools.own_folder(pull.account, pull.request.spool_dir)
        return await self._site.spool.call(pull.account, fetching.presence, folder, pull.order)

    async def _pull(self, pull: _Pull) -> None:
        if pull.request.spool_dir:
            await asyncio.to_thread(spools.make_shared_folder, pull.request.spool_dir)
        try:
            news = await self._into_shared(pull)
            news = news or await self._into(pull, pull.account, "own", pull.order)
        except (Refusal, Outage) as error:
            news = News(_REFUSED, str(error))
        pull.ended_at, pull.pause = time.monotonic(), 0
        if news.outcome not in (PULLED, UNWANTED):
            stage = _STAGES.get(news.outcome, _Stage.FAILED)
            pull.pause = pull.back_off.after() or pull.back_off.after()
            # Each try may fill a small home, and nobody waits for it.
            pull.pause = _REPLACING_SECONDS if pull.replacing else pull.pause
            pull.state = pb.PullState(stage=stage, message=news.message)

    async def _into_shared(self, pull: _Pull) -> News | None:
        """None leaves it to the account's own cache."""
        shared = pull.order["settings"].get("shared")
        if not shared or os.geteuid():
            return None
        try:
            keeper = accounts.look_up(shared["account"])
            await asyncio.to_thread(_make_folder, shared["path"], keeper)
            news = await self._into(pull, keeper, "shared", {**pull.order, "logins": []})
        except (Refusal, Outage) as error:
            news = News(FAILED, str(error))
        if news.outcome in (PULLED, UNWANTED):
            return news
        log.warning("%s stays out of the shared cache: %s", pull.order["image"], news.message)
        return None

    async def _into(self, pull: _Pull, account: Account, cache: str, order: shapes.Pull) -> News:
        name = f"pull-{_digest(order, account.name, cache)}"
        async with self._turns.setdefault(name, asyncio.Lock()):
            # Another account's pull may have come first.
            if await self._presence(pull) == "Ready":
                return News(PULLED)
            request = pull.request if cache == "own" else _for_keeper(pull.request, order)
            puller = pullers.Puller(self._site, account, name, request, pull.tell)
            news = await puller.run(order, cache)
        give_up = time.monotonic() + freshness.LATE_SECONDS
        while news.outcome == PULLED and await self._presence(pull) != "Ready":
            if time.monotonic() > give_up:
                return News(FAILED, f"the account {pull.account.name} does not see it in the cache")
            await asyncio.sleep(pullers.LOOK_SECONDS)
        return news


def _for_keeper(request: pb.PullRequest, order: shapes.Pull) -> pb.PullRequest:
    """It cannot charge the pod's Slurm account, or use that one's QoS or reservation."""
    kept = {"partition", *order["settings"].get("jobOptions", {})}
    options = {name: value for name, value in request.options.items() if name in kept}
    return pb.PullRequest(
        spool_dir=request.spool_dir, most_bytes=request.most_bytes, options=options
    )


def _make_folder(path: str, keeper: Account) -> None:
    """Where root may not write, the admin makes it."""
    with contextlib.suppress(OSError):
        pathlib.Path(path).mkdir(0o700)
        folder = os.open(path, os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            os.fchmod(folder, 0o755)
            os.fchown(folder, keeper.uid, keeper.gid)
        finally:
            os.close(folder)


def _digest(order: shapes.Pull, *more: object) -> str:
    text = json.dumps([{**order, "freshSince": 0}, *more], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:24]
