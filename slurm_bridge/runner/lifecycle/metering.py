"""Keeps the logs and the figures in the spool fresh, and ends a pod whose emptyDir is too full."""

from __future__ import annotations

import contextlib
import json
import threading
import time

from slurm_bridge.runner import formats, shapes, threads
from slurm_bridge.runner.lifecycle.pods import Pod
from slurm_bridge.runner.lifecycle.runtimes import Runtime

_FIRST_SECONDS, _PERIOD_SECONDS = 1, 10


class Meter:
    def __init__(self, spool: str, pod: Pod, runtime: Runtime) -> None:
        self._path, self._pod, self._runtime = f"{spool}/{formats.USAGE}", pod, runtime
        self._due = time.monotonic() + _FIRST_SECONDS
        self._last: dict[str, shapes.ContainerUsage] = {}
        self._seconds = 0.0
        self._worker: threading.Thread | None = None

    def tick(self) -> None:
        """On a thread of its own, as a slow disk must not delay a signal."""
        if not (self._worker and self._worker.is_alive()):
            self._worker = threads.start(self._work)

    def _work(self) -> None:
        for container in self._pod.containers.values():
            if run := container.run:
                run.console.log.flush()
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + _PERIOD_SECONDS
            self._measure()
            self._runtime.use.renew()

    def _measure(self) -> None:
        runs = {name: item.run for name, item in self._pod.containers.items()}
        now = {name: run.measure() for name, run in runs.items() if run}
        for name, usage in now.items():
            last = self._last.get(name)
            before = last["cpuSeconds"] if last and last["startedAt"] == usage["startedAt"] else 0
            self._seconds += usage["cpuSeconds"] - before
        self._last = now
        total: shapes.Usage = {
            "version": formats.VERSION,
            "time": time.time(),
            "cpuSeconds": self._seconds,
            "containers": now,
        }
        with contextlib.suppress(OSError), open(self._path, "r+") as file:
            file.write(json.dumps(total) + "\n")
        if excess := self._runtime.volumes.excess():
            self._pod.fail("Evicted", excess)
