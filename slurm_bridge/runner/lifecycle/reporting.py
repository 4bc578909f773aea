"""Journals the pod's state to the spool, and tells the bridge to look."""

from __future__ import annotations

import contextlib
import json
import os
import threading
import time
from typing import BinaryIO

from slurm_bridge.runner import formats, log_files, shapes, threads
from slurm_bridge.runner.inputs import network
from slurm_bridge.runner.lifecycle import own_job

# How long each kind of news may wait for more. Each report costs a write to the API server.
_STATE_SECONDS, _NEWS_SECONDS, _REPEAT_SECONDS = 0.15, 1, 15
_MAX_EVENTS = 48
_MAX_EVENT_TEXT = 700
_MAX_JOURNAL_BYTES = 1 << 20
# The kubelet's limit for all of a pod's termination messages.
_MESSAGE_BYTES = 12 << 10


class Reporter:
    def __init__(self, spool: str, containers: int) -> None:
        self._spool = spool
        self._message_bytes = min(_MESSAGE_BYTES // containers, 4096)
        with open(f"{spool}/{formats.DOORBELL}") as file:
            self.doorbell = json.load(file)
        self._mark = ""
        self._news = threading.Condition()
        self._writing = threading.Lock()
        self._due: float | None = time.monotonic() + _NEWS_SECONDS
        self._events: dict[tuple[str, str, str], shapes.Event] = {}
        self._report: shapes.Report = {
            "version": formats.VERSION,
            "node": os.environ.get("SLURMD_NODENAME", ""),
            "jobId": os.environ.get("SLURM_JOB_ID", ""),
            "logs": {},
            "startedAt": formats.timestamp(),
            "requeues": own_job.requeues(),
            "prepared": False,
            "network": None,
            "outcome": None,
            "reason": "",
            "message": "",
            "containers": {},
            "events": [],
        }
        threads.start(self._write_when_due)

    def prepared(self) -> None:
        with self._news:
            self._report["prepared"] = True
            self._schedule(_NEWS_SECONDS)

    def connected(self, port: int, *, own: bool, addressed: bool) -> None:
        with self._news:
            self._report["network"] = {
                "port": port,
                "own": own,
                "addressed": addressed,
                "calling": False,
            }
            self._schedule(_NEWS_SECONDS)

    def calling(self, wanted: bool) -> None:
        with self._news:
            if (state := self._report["network"]) and state["calling"] != wanted:
                state["calling"] = wanted
                self._schedule(0 if wanted else _STATE_SECONDS)

    def container(self, name: str, entry: shapes.ContainerReport) -> None:
        for detail in (*entry["state"].values(), *entry["lastState"].values()):
            if text := detail.get("message"):
                shortened = text.encode(errors="replace")[: self._message_bytes]
                detail["message"] = shortened.decode(errors="ignore")
        log = formats.log_name(name, entry["restartCount"])
        length = 0 if "running" in entry["state"] else log_files.length(f"{self._spool}/{log}")
        with self._news:
            if length:
                self._report["logs"].pop(formats.log_name(name, entry["restartCount"] - 2), None)
                self._report["logs"].setdefault(log, (length, time.time()))
            self._report["containers"][name] = entry
            self._schedule(_STATE_SECONDS)

    def event(self, container: str, reason: str, message: str, *, warning: bool = False) -> None:
        message = message[:_MAX_EVENT_TEXT].encode(errors="replace").decode()
        with self._news:
            before = self._events.pop((container, reason, message), None)
            self._events[container, reason, message] = {
                "container": container,
                "reason": reason,
                "message": message,
                "warning": warning,
                "count": before["count"] + 1 if before else 1,
                "lastAt": formats.timestamp(),
            }
            if len(self._events) > _MAX_EVENTS:
                del self._events[next(iter(self._events))]
            # A probe that fails every second must not write as often, even with changing text.
            repeated = before or sum(key[:2] == (container, reason) for key in self._events) > 3
            self._schedule(_REPEAT_SECONDS if repeated else _NEWS_SECONDS)

    def finish(self, outcome: shapes.Outcome, reason: str = "", message: str = "") -> bool:
        """Return whether the journal has it."""
        with self._news:
            self._report.update({"outcome": outcome, "reason": reason, "message": message[:2000]})
        return self._write()

    def repeat(self) -> None:
        with self._news:
            self._schedule(0)

    def leave(self) -> None:
        with contextlib.suppress(OSError), open(f"{self._spool}/{formats.LEFT}", "w"):
            pass
        self._leave_mark()

    def _schedule(self, delay: float) -> None:
        due = time.monotonic() + delay
        if self._due is None or due < self._due:
            self._due = due
            self._news.notify()

    def _write_when_due(self) -> None:
        while True:
            with self._news:
                while self._due is None or self._due > time.monotonic():
                    self._news.wait(self._due and self._due - time.monotonic())
            if not self._write():
                with self._news:
                    self._schedule(_REPEAT_SECONDS)

    def _write(self) -> bool:
        with self._writing:
            with self._news:
                self._due = None
                self._report["events"] = list(self._events.values())
                line = json.dumps(self._report, ensure_ascii=False)
            # A full disk must not end the containers. Each line is whole, so the next catches up.
            try:
                with _open_anew(f"{self._spool}/{formats.JOURNAL}") as journal:
                    if journal.tell() > _MAX_JOURNAL_BYTES:
                        journal.truncate(0)
                    journal.write(f"\n{line}\n".encode(errors="replace"))
            except OSError as error:
                with contextlib.suppress(OSError):
                    print(f"Cannot write the journal: {error}", flush=True)
                return False
        self._ring()
        return True

    def _ring(self) -> None:
        """Only a hint: where it is lost, the bridge finds the journal at its next tick."""
        host, port, token = (self.doorbell[name] for name in ("host", "port", "token"))
        if not port:  # A bridge on a login node opens none.
            self._leave_mark()
            return
        with contextlib.suppress(OSError), network.connect_datagrams(host, port) as sender:
            sender.send(f"{os.path.basename(self._spool)} {token}".encode())

    def _leave_mark(self) -> None:
        """Under a new name each time, as this node may still see one that the bridge has taken."""
        if folder := self.doorbell.get("folder"):
            mark = f"{folder}/{os.path.basename(self._spool)}.{os.urandom(4).hex()}"
            with self._writing, contextlib.suppress(OSError):
                _open_anew(mark).close()
                last, self._mark = self._mark, mark
                os.unlink(last)


def _open_anew(path: str) -> BinaryIO:
    """To append. A purge also takes a folder that it has emptied."""
    try:
        return open(path, "ab")
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return open(path, "ab")
