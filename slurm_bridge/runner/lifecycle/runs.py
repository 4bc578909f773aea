"""One run of one container, from its start to its exit code."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Sequence

from slurm_bridge.runner import formats, shapes, threads
from slurm_bridge.runner.errors import StartError
from slurm_bridge.runner.lifecycle import usage
from slurm_bridge.runner.lifecycle.consoles import Console
from slurm_bridge.runner.processes import Command, Process, Streams
from slurm_bridge.runner.sandbox.limits import Limits
from slurm_bridge.runner.sandbox.sandboxes import Sandbox

_MESSAGE_BYTES = 4096
_KILLED = 128 + signal.SIGKILL


class Run:
    def __init__(
        self,
        spec: shapes.Container,
        sandbox: Sandbox,
        command: Command,
        console: Console,
        stop_signal: int,
        limits: Limits | None = None,
    ) -> None:
        self.spec, self.console, self.stop_signal = spec, console, stop_signal
        self._sandbox, self._command, self._limits = sandbox, command, limits
        self._guests: list[Process] = []
        self._admitting = threading.Lock()
        self._watchers: list[Callable[[], None]] = []
        self._kills_before = usage.kills_for_memory()
        self._outgrown = False
        self._sample = (time.monotonic(), 0.0)
        self.ended = threading.Event()
        streams = Streams(spec["stdin"], spec["tty"], split=spec["stdin"])
        self.process = sandbox.start(_for_terminal(command, streams), streams)
        self.began, self._began_at = time.monotonic(), time.time()
        self.started_at = formats.timestamp()
        if spec["memoryLimit"]:
            threads.start(self._enforce_memory_limit)

    def finish(self, message_file: str) -> shapes.Json:
        """Wait for the end, and return it as Kubernetes' ContainerStateTerminated."""
        code = self.process.finish(self.console.stdout, self.console.stderr)
        self.ended.set()
        for watcher in list(self._watchers):
            watcher()
        # Only a container with its own PID namespace takes its children with it.
        with contextlib.suppress(OSError):
            os.killpg(self.process.pid, signal.SIGKILL)
        for guest in self._guests:
            guest.signal(signal.SIGKILL, group=True)
        starved = self._outgrown or usage.kills_for_memory() > self._kills_before
        reason = "OOMKilled" if starved and code == _KILLED else "Error" if code else "Completed"
        message = _ending(message_file)
        if code and self.spec["messageFromLog"]:
            message = message or self.console.ending()
        times = {"startedAt": self.started_at, "finishedAt": formats.timestamp()}
        text = {"message": message.decode(errors="replace")} if message else {}
        return {"exitCode": code, "reason": reason, **text, **times}

    def when_ended(self, watcher: Callable[[], None]) -> None:
        self._watchers.append(watcher)
        if self.ended.is_set():
            watcher()

    def execute(self, argv: Sequence[str], streams: Streams) -> Process:
        if self.ended.is_set() or not argv:
            raise StartError("the container has ended" if argv else "no command was given")
        command = _for_terminal(self._command._replace(argv=argv), streams)
        process = self._sandbox.start_beside(self.process, command, streams)
        with self._admitting:
            self._guests = [process, *(guest for guest in self._guests if guest.alive)]
        return process

    def measure(self) -> shapes.ContainerUsage:
        pids, now, (then, before) = self._family(), time.monotonic(), self._sample
        seconds = max(before, usage.cpu_seconds(pids))
        self._sample, memory = (now, seconds), _memory(pids)
        if self._limits:
            self._limits.show_usage(memory, seconds)
        return {
            "startedAt": self._began_at,
            "cpuSeconds": seconds,
            "cores": (seconds - before) / (now - then),
            "memoryBytes": memory,
        }

    def _family(self) -> list[int]:
        alive = (item.pid for item in (self.process, *self._guests) if item.alive)
        return usage.family(alive, without=self.process.helper)

    def _enforce_memory_limit(self) -> None:
        """Slurm limits only the whole job, and only where it uses cgroups."""
        limit = self.spec["memoryLimit"]
        while not self.ended.wait(min(0.02 + (time.monotonic() - self.began) / 50, 2)):
            pids = self._family()
            if usage.resident_bytes(pids) > limit and _memory(pids) > limit:
                self._outgrown = True
                self.process.signal(signal.SIGKILL, group=True)


def _memory(pids: list[int]) -> int:
    if len(pids) == 1:
        return usage.resident_bytes(pids)
    largest = max((usage.resident_bytes([pid]) for pid in pids), default=0)
    return usage.proportional_bytes(pids) or largest


def _for_terminal(command: Command, streams: Streams) -> Command:
    return command._replace(env={"TERM": "xterm", **command.env}) if streams.tty else command


def _ending(path: str) -> bytes:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _MESSAGE_BYTES))
        return file.read(_MESSAGE_BYTES)
    return b""
