"""Tells each watcher what has changed. A slow watcher gets merged updates, not a backlog."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
from collections.abc import Iterator

from slurm_bridge.server.state.ledger import Record


@dataclasses.dataclass(eq=False)
class Subscription:
    owner: str
    pods: set[str] = dataclasses.field(default_factory=set)
    cluster: bool = True
    news: asyncio.Event = dataclasses.field(default_factory=asyncio.Event)


class Feed:
    def __init__(self) -> None:
        self._subscriptions: set[Subscription] = set()

    @contextlib.contextmanager
    def subscribe(self, owner: str) -> Iterator[Subscription]:
        subscription = Subscription(owner)
        self._subscriptions.add(subscription)
        try:
            yield subscription
        finally:
            self._subscriptions.remove(subscription)

    def pod_changed(self, record: Record) -> None:
        for subscription in self._subscriptions:
            if subscription.owner == record.owner:
                subscription.pods.add(record.uid)
                subscription.news.set()

    def cluster_changed(self) -> None:
        for subscription in self._subscriptions:
            subscription.cluster = True
            subscription.news.set()
