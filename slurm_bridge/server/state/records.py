"""The pods that the bridge knows. Each change goes to the ledger, if it must last, and the feed."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import time
import weakref

from slurm_bridge.server.state import lifecycle
from slurm_bridge.server.state.feed import Feed
from slurm_bridge.server.state.ledger import Ledger, Record
from slurm_bridge.server.state.lifecycle import Stage
from slurm_bridge.slurm.errors import Outage

# A job may be submitted only once these are on disk, or it could not be found after a restart.
_BEFORE_SBATCH = (lifecycle.Enrolled, lifecycle.SbatchDue, lifecycle.Withdrawn)
# These fields can be learnt again after a restart, so a change in them is not worth a save.
_FLEETING = {"requeues", "state", "reason", "node", "output", "report", "address", "starts_at"}
_WATCHED = {"job_id", *_FLEETING}


class Records:
    def __init__(self, ledger: Ledger, feed: Feed) -> None:
        self.by_uid: dict[str, Record] = {}
        # Ended or dropped records whose job Slurm may yet bring back, and since when.
        self.unconfirmed: dict[str, tuple[Record, float]] = {}
        self._ledger = ledger
        self._feed = feed
        self._unsaved: set[str] = set()
        self._locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    def load(self) -> None:
        self.by_uid.update(self._ledger.load())
        ended = [record for record in self.by_uid.values() if record.ended]
        for record in (*self._ledger.load(retired=True).values(), *ended):
            self.unconfirmed[record.uid] = record, time.monotonic() - self._ledger.age(record.uid)

    def live(self) -> list[Record]:
        ended = Stage.ENDED  # Five times as fast as the property, and each rank of a gang asks.
        return [record for record in self.by_uid.values() if record.stage is not ended]

    def clusters(self) -> set[str]:
        """The other clusters that have, or have just had, a pod's job."""
        records = (*self.live(), *(record for record, _ in self.unconfirmed.values()))
        return {record.cluster for record in records if record.cluster}

    def job_numbers(self) -> set[str]:
        """Of this cluster's jobs and arrays that are for pods."""
        return {item.job_id.partition("_")[0] for item in self.by_uid.values() if not item.cluster}

    def add(self, record: Record) -> None:
        self._save(record)
        self.confirm(record.uid)
        self.by_uid[record.uid] = record
        self._feed.pod_changed(record)

    def apply(self, record: Record, event: lifecycle.Event) -> None:
        """The only place where a job's stage changes."""
        stage = lifecycle.transition(record.stage, event)
        if stage is None or record.uid not in self.by_uid:
            return
        if isinstance(event, lifecycle.Accepted):
            record.alive_at = time.monotonic()
        news = {key: value for key, value in vars(event).items() if getattr(record, key) != value}
        if stage is not record.stage:
            news["stage"] = stage
            if stage is Stage.SUBMITTED:
                news["unrun"] = ""
        if not news:
            return
        if news.keys() - _FLEETING:
            try:
                self._save(dataclasses.replace(record, **news))
            except Outage:
                if isinstance(event, _BEFORE_SBATCH):
                    raise
                # Pods must be able to end on a full disk, as deleting them is what frees it.
                self._unsaved.add(record.uid)
        vars(record).update(news)
        if record.ended:
            self.unconfirmed[record.uid] = record, time.monotonic()
        if record.ended or news.keys() & _WATCHED:
            self._feed.pod_changed(record)

    def catch_up(self) -> None:
        """Save what the disk had no room for."""
        self._unsaved &= self.by_uid.keys()
        with contextlib.suppress(Outage):
            for uid in list(self._unsaved):
                self._save(self.by_uid[uid])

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
        self._feed.pod_changed(record)

    def lock(self, uid: str) -> asyncio.Lock:
        return self._locks.setdefault(uid, asyncio.Lock())

    def _save(self, record: Record) -> None:
        try:
            self._ledger.save(record)
        except OSError as error:
            folder = self._ledger.folder
            remedy = "Free some room there, as by deleting pods that have ended"
            message = f"The bridge cannot keep its records in {folder}: {error}. {remedy}"
            raise Outage(message) from error
        self._unsaved.discard(record.uid)
