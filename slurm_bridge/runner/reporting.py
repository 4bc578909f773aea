"""Journals the pod's state to the spool, and tells the bridge to look."""

from __future__ import annotations

import contextlib
import json
import os
import pathlib
import socket
import threading
from typing import Any

from slurm_bridge.runner import formats


class Reporter:
    def __init__(self, spool: pathlib.Path) -> None:
        self._spool = spool
        self._doorbell = json.loads((spool / formats.DOORBELL).read_text())
        self._lock = threading.Lock()
        self._report: formats.Report = {
            "version": formats.VERSION,
            "node": os.environ.get("SLURMD_NODENAME", ""),
            "outcome": None,
            "containers": {},
        }

    def container(
        self, name: str, state: dict[str, Any], last: dict[str, Any], restarts: int
    ) -> None:
        with self._lock:
            entry: formats.ContainerReport
            entry = {"state": state, "lastState": last, "restartCount": restarts}
            self._report["containers"][name] = entry
            self._write()

    def finish(self, outcome: formats.Outcome) -> None:
        with self._lock:
            self._report["outcome"] = outcome
            self._write()

    def _write(self) -> None:
        # A full disk must not end the containers; each line is whole, so the next one catches up.
        try:
            with (self._spool / formats.JOURNAL).open("a") as journal:
                journal.write(f"\n{json.dumps(self._report)}\n")
        except OSError as error:
            with contextlib.suppress(OSError):
                print(f"Cannot write the journal: {error}", flush=True)
        # Only a hint: where it is lost, the bridge finds the journal at its next tick.
        with contextlib.suppress(OSError):
            host, port = self._doorbell["host"], self._doorbell["port"]
            family, kind, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)[0]
            with socket.socket(family, kind) as sender:
                sender.sendto(f"{self._spool.name} {self._doorbell['token']}".encode(), address)
