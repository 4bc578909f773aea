"""Follows a kind in all namespaces or, where that is forbidden, in those that are allowed."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from sluice.core.kube.client import ApiError
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Json, Key, Kind
from sluice.dashboard.live.sources import Connect, Source, State

T = TypeVar("T")

MAX_NAMESPACES = 32


class Spread(Generic[T]):
    def __init__(
        self, kind: Kind, digest: Callable[[Json], T | None], changed: Callable[[], None]
    ) -> None:
        self.whole = Source(kind, digest, self._changed)
        self.revision = 0
        self._kind, self._digest, self._notify = kind, digest, changed
        self._parts: dict[str, Source[T]] = {}
        self._wanted: list[str] = []
        self._stirred = asyncio.Event()

    @property
    def sources(self) -> list[Source[T]]:
        allowed = [part for part in self._parts.values() if part.state is not State.DENIED]
        return allowed if allowed and not self.whole.known else [self.whole]

    @property
    def namespaces(self) -> list[str] | None:
        """Those that can be seen, unless all can."""
        if self.whole.known or not self._parts:
            return None
        return sorted(name for name, part in self._parts.items() if part.known)

    @property
    def known(self) -> bool:
        return any(source.known for source in self.sources)

    def values(self) -> list[T]:
        return [item for source in self.sources for item in source.items.values()]

    def look_in(self, namespaces: Iterable[str]) -> None:
        self._wanted = list(dict.fromkeys([*namespaces, *self._wanted]))[:MAX_NAMESPACES]
        self._stirred.set()

    async def run(self, connect: Connect) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self.whole.run(connect))
            running: dict[str, asyncio.Task[None]] = {}
            listed = None
            while await self._stirred.wait():
                self._stirred.clear()
                wanted: list[str] = []
                if self.whole.state is State.DENIED:
                    listed = await _namespaces(connect) if listed is None else listed
                    wanted = list(dict.fromkeys([*self._wanted, *listed]))[:MAX_NAMESPACES]
                elif self.whole.state is not State.LIVE:
                    continue
                for name in running.keys() - wanted:
                    running.pop(name).cancel()
                    del self._parts[name]
                for name in set(wanted) - running.keys():
                    self._parts[name] = Source(self._kind, self._digest, self._changed, name)
                    running[name] = group.create_task(self._parts[name].run(connect))

    def _changed(self) -> None:
        self.revision += 1
        self._stirred.set()
        self._notify()


async def _namespaces(connect: Connect) -> list[str]:
    with contextlib.suppress(ApiError):
        async with connect() as api:
            return [Key.of(body).name for body in await api.items(kinds.NAMESPACE)]
    return []
