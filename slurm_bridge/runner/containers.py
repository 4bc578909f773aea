"""The life of one container: pull, run, log, and restart as the pod's policy says."""

from __future__ import annotations

import contextlib
import os
import pathlib
import subprocess
import threading
import time
from typing import Any

from slurm_bridge.runner import apptainer, formats
from slurm_bridge.runner.reporting import Reporter

# The kubelet's back-off: at once, then 10 s doubling to 5 minutes, forgotten after 10 good ones.
_FIRST_DELAY = 10
_LONGEST_DELAY = 300
_HEALTHY_SECONDS = 600
# A kubelet pulls for ever, but here each attempt holds an allocation that others wait for.
_PULL_DELAYS = (10, 20)
START_ERROR = 128
_APPTAINER_FAILED = 255


def should_restart(policy: str, code: int) -> bool:
    return policy == "Always" or (policy == "OnFailure" and code != 0)


class Supervisor:
    def __init__(
        self,
        spec: formats.Container,
        policy: str,
        hostname: str,
        spool: pathlib.Path,
        reporter: Reporter,
        stopping: threading.Event,
    ) -> None:
        self._spec = spec
        self._policy = policy
        self._hostname = hostname
        self._spool = spool
        self._reporter = reporter
        self._stopping = stopping
        self._process: subprocess.Popen[bytes] | None = None
        self._last: dict[str, Any] = {}
        self._restarts = 0

    def run(self) -> int:
        """Return the last exit code."""
        try:
            command, environment = self._prepare()
        except apptainer.ImageError as error:
            self._report({"waiting": {"reason": error.reason, "message": str(error)}})
            return START_ERROR
        delay = 0
        while not self._stopping.is_set():
            began = time.monotonic()
            ended = self._run_once(command, environment)
            code: int = ended["terminated"]["exitCode"]
            self._report(ended)
            if not should_restart(self._policy, code) or self._stopping.is_set():
                return code
            if time.monotonic() - began > _HEALTHY_SECONDS:
                delay = 0
            self._last = ended
            if delay:
                message = f"back-off {delay}s restarting container {self._spec['name']}"
                self._report({"waiting": {"reason": "CrashLoopBackOff", "message": message}})
            if self._stopping.wait(delay or 1):
                self._report(ended)
                return code
            delay = min(delay * 2 or _FIRST_DELAY, _LONGEST_DELAY)
            self._restarts += 1
        return START_ERROR

    def signal(self, number: int) -> None:
        if self._process is not None:
            self._process.send_signal(number)

    def _prepare(self) -> tuple[list[str], dict[str, str]]:
        cache = self._spool.parents[1] / "images"
        delays = list(_PULL_DELAYS)
        while True:
            try:
                image = apptainer.fetch(cache, self._spec["image"], self._spec["pullPolicy"])
                return apptainer.invocation(self._spec, image, self._hostname)
            except OSError as error:
                raise apptainer.ImageError("ErrImagePull", f"Cannot use {cache}: {error}") from None
            except apptainer.ImageError as error:
                if error.final or not delays:
                    raise
                self._report({"waiting": {"reason": error.reason, "message": str(error)}})
                if self._stopping.wait(delays.pop(0)):
                    raise

    def _run_once(self, command: list[str], environment: dict[str, str]) -> dict[str, Any]:
        started = formats.timestamp()
        # As on a kubelet, only the previous run's log is kept.
        self._log(self._restarts - 2).unlink(missing_ok=True)
        try:
            with self._log(self._restarts).open("ab", buffering=0) as log:
                code = self._execute(command, environment, log.fileno(), started)
            result = {"exitCode": code, "reason": "Error" if code else "Completed"}
        except (OSError, ValueError) as error:
            result = {"exitCode": START_ERROR, "reason": "StartError", "message": str(error)}
        return {"terminated": {**result, "startedAt": started, "finishedAt": formats.timestamp()}}

    def _execute(self, command: list[str], env: dict[str, str], log: int, started: str) -> int:
        reading, writing = os.pipe()
        with open(reading, "rb", buffering=0) as output:  # noqa: PTH123
            try:
                self._process = subprocess.Popen(
                    command,
                    env=env,
                    stdin=subprocess.DEVNULL,
                    stdout=writing,
                    stderr=writing,
                    umask=0o022,
                )
            finally:
                os.close(writing)
            self._report({"running": {"startedAt": started}})
            beginning = b""
            while data := output.read(formats.MAX_RECORD_TEXT):
                beginning = beginning or data
                # A full disk costs log lines, not the container.
                with contextlib.suppress(OSError):
                    os.write(log, formats.encode_log(data))
        code = self._process.wait()
        if code == _APPTAINER_FAILED and beginning.startswith(b"FATAL:"):
            raise OSError(" ".join(beginning[6:1000].decode(errors="replace").split()))
        return 128 - code if code < 0 else code

    def _log(self, attempt: int) -> pathlib.Path:
        return self._spool / formats.log_name(self._spec["name"], attempt)

    def _report(self, state: dict[str, Any]) -> None:
        self._reporter.container(self._spec["name"], state, self._last, self._restarts)
