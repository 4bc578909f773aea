"""The pods that the bridge knows. Each change goes to the ledger, if it must last, and the feed."""

from __future__ import annotations

import asyncio
import time
import weakref
from typing import Any

from slurm_bridge.server.feed import Feed
from slurm_bridge.server.ledger import Ledger, Record

# Sluice's own job states. GONE is a job that Slurm has dropped, and says nothing of how it ended.
GONE = "GONE"
REQUEUED = "REQUEUED"
EVICTED = "EVICTED"
_PRIVATE = {"fate", "cancel_at", "staged", "group", "index"}
# The other fields can be learnt again after a restart.
_DURABLE = {"job_id", "ended", *_PRIVATE}


class Records:
    def __init__(self, ledger: Ledger, feed: Feed) -> None:
        self.by_uid: dict[str, Record] = {}
        # When Slurm last showed each job to be alive. An older list may rightly lack the job.
        self.alive_at: dict[str, float] = {}
        # Ended or dropped records whose job Slurm may yet bring back, and since when.
        self.unconfirmed: dict[str, tuple[Record, float]] = {}
        self._ledger = ledger
        self._feed = feed
        self._locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    def load(self) -> None:
        self.by_uid.update(self._ledger.load())
        for record in (*self._ledger.load_retired().values(), *self.by_uid.values()):
            if record.ended:
                self.unconfirmed[record.uid] = record, time.monotonic()

    def live(self) -> list[Record]:
        return [record for record in self.by_uid.values() if not record.ended]

    def add(self, record: Record) -> None:
        self._ledger.save(record)
        self.confirm(record.uid)
        self.by_uid[record.uid] = record
        self._feed.pod_changed(record)

    def accept(self, record: Record, job_id: str, state: str) -> None:
        self.alive_at[record.uid] = time.monotonic()
        self.change(record, job_id=job_id, state=state)

    def change(self, record: Record, **fields: Any) -> None:
        news = {name: value for name, value in fields.items() if getattr(record, name) != value}
        if not news or record.ended or record.uid not in self.by_uid:
            return
        if news.keys() & _DURABLE:
            # First, so that a full disk leaves the change to be made again.
            self._ledger.save(Record(**vars(record) | news))
        vars(record).update(news)
        if record.ended:
            self.unconfirmed[record.uid] = record, time.monotonic()
        if news.keys() - _PRIVATE:
            self._feed.pod_changed(record)

    def settle(self) -> None:
        self._ledger.settle()

    def confirm(self, uid: str) -> None:
        if self.unconfirmed.pop(uid, None):
            self._ledger.remove_retired(uid)

    def drop(self, record: Record) -> None:
        if record.uid in self.unconfirmed:
            self._ledger.retire(record.uid)
        else:
            self._ledger.remove(record.uid)
        del self.by_uid[record.uid]
        self.alive_at.pop(record.uid, None)
        self._feed.pod_changed(record)

    def lock(self, uid: str) -> asyncio.Lock:
        return self._locks.setdefault(uid, asyncio.Lock())
