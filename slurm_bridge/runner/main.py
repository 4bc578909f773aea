"""Runs one pod: its init containers in order, then the others side by side."""

from __future__ import annotations

import concurrent.futures
import contextlib
import json
import os
import pathlib
import signal
import sys
import threading

from slurm_bridge.runner import containers, formats
from slurm_bridge.runner.reporting import Reporter


class Pod:
    def __init__(self, spool: pathlib.Path, workload: formats.Workload) -> None:
        self._spool = spool
        self._workload = workload
        self._reporter = Reporter(spool)
        self._stopping = threading.Event()
        self._supervisors: list[containers.Supervisor] = []

    def run(self) -> int:
        """Return the first failing container's exit code, so that Slurm's record is true too."""
        policy = self._workload["restartPolicy"]
        init_policy = "OnFailure" if policy == "Always" else policy
        stages = [([spec], init_policy) for spec in self._workload["initContainers"]]
        code = 0
        for specs, stage_policy in [*stages, (self._workload["containers"], policy)]:
            code = code or self._run_together(specs, stage_policy)
        if self._stopping.is_set():
            self._reporter.finish("Stopped")
        else:
            self._reporter.finish("Failed" if code else "Succeeded")
        return code

    def stop(self, *_: object) -> None:
        if self._stopping.is_set():
            return
        self._stopping.set()
        grace = self._workload["graceSeconds"]
        with contextlib.suppress(OSError, ValueError):
            grace = int((self._spool / formats.STOP).read_text())
        self._signal(signal.SIGTERM)
        deadline = threading.Timer(grace, self._signal, [signal.SIGKILL])
        deadline.daemon = True
        deadline.start()

    def _run_together(self, specs: list[formats.Container], policy: str) -> int:
        shared = (self._workload["hostname"], self._spool, self._reporter, self._stopping)
        self._supervisors = [containers.Supervisor(spec, policy, *shared) for spec in specs]
        with concurrent.futures.ThreadPoolExecutor(len(specs)) as pool:
            codes = list(pool.map(containers.Supervisor.run, self._supervisors))
        return next(filter(None, codes), 0)

    def _signal(self, number: int) -> None:
        for supervisor in self._supervisors:
            supervisor.signal(number)


def main() -> None:
    spool = pathlib.Path(sys.argv[1])
    os.umask(0o077)
    workload: formats.Workload = json.loads((spool / formats.WORKLOAD).read_text())
    if workload["version"] != formats.VERSION:
        sys.exit(f"This runner cannot read workload version {workload['version']}. Upgrade Sluice.")
    try:
        (spool / formats.STARTED).touch(exist_ok=False)
    except FileExistsError:
        sys.exit("Another job has already run this pod.")
    pod = Pod(spool, workload)
    signal.signal(signal.SIGTERM, pod.stop)
    sys.exit(pod.run())
