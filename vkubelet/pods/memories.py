"""What the queues remember of each pod, from their first look at it until its end."""

import dataclasses
import time
from collections.abc import Callable
from typing import NamedTuple

from sluice.core.control.caching import Store
from sluice.core.resources.kinds import Json, Key, Kind
from vkubelet.pods import statuses
from vkubelet.pods.groups import GroupKey
from vkubelet.pods.outcomes import Refuse


class Token(NamedTuple):
    text: str
    renew_at: float


class Pause(NamedTuple):
    seconds: float
    ends: float

    @property
    def left(self) -> float:
        return self.ends - time.monotonic()


@dataclasses.dataclass(slots=True)
class Memory:
    uid: str
    key: Key
    # A step that was under way at the pod's end may still write here, and nothing keeps that.
    released: bool = False
    # The group that it waits in. If it has left that with no job, it goes alone or is refused.
    group: GroupKey | None = None
    goes_alone: bool = False
    refusal: Refuse | None = None
    # Until its next try, after a refusal.
    pause: Pause | None = None
    # Of the workload that this process last sent.
    digest: bytes | None = None
    sources: set[tuple[Kind, Key]] = dataclasses.field(default_factory=set)
    # By audience and lifetime.
    tokens: dict[tuple[str, int], Token] = dataclasses.field(default_factory=dict)
    # Since when its runner has failed to pull an image.
    pull_failed_at: float | None = None
    # Since when a burst has put off the news of its start, and of its wait.
    start_put_off: float | None = None
    detail_put_off: float | None = None

    def next_renewal(self) -> float | None:
        """In seconds from now."""
        times = [token.renew_at for token in self.tokens.values()]
        return max(0, min(times) - time.time()) if times else None


class Memories:
    def __init__(self, pods: Store) -> None:
        self.by_uid: dict[str, Memory] = {}
        self._pods = pods
        self._listeners: list[Callable[[Memory], None]] = []
        pods.subscribe(self._pod_changed)

    def of(self, pod: Json) -> Memory:
        uid, key = pod["metadata"]["uid"], Key.of(pod)
        if uid not in self.by_uid:
            if not statuses.goes_on(pod, self._pods.get(key)):
                return Memory(uid, key, released=True)
            self.by_uid[uid] = Memory(uid, key)
        return self.by_uid[uid]

    def on_release(self, listener: Callable[[Memory], None]) -> None:
        """For what pods share, such as a group or a Secret."""
        self._listeners.append(listener)

    def _pod_changed(self, old: Json | None, new: Json | None) -> None:
        if old is None or statuses.goes_on(old, new):
            return
        if memory := self.by_uid.pop(old["metadata"]["uid"], None):
            memory.released = True
            for listener in self._listeners:
                listener(memory)
