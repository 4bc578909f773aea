"""Starts the worker and talks to it, trusting neither its speed nor its words."""

import contextlib
import json
import os
import pathlib
import select
import signal
import subprocess
import sys
import time

from balancer.rules import limits
from sluice.core.resources.kinds import Json

_START = "import sys; sys.path[:] = sys.argv[1:]; from balancer.rules import worker; worker.main()"
_GARBLED = "got an answer from its process that makes no sense. Report this as a bug"


class Lost(Exception):
    """The worker is of no more use. The text goes on from a subject, such as `The rule x`."""


class Worker:
    def __init__(self) -> None:
        self.construct: int | None = None
        """The number of the construct that it last said it was working on."""
        path = [str(pathlib.Path(entry).absolute()) for entry in sys.path]
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _START, *path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            cwd="/",
            # Some Pythons cannot start without this one. The worker then clears it.
            env={k: v for k, v in os.environ.items() if k == "LD_LIBRARY_PATH"},
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout
        os.set_blocking(self._input.fileno(), False)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, request: Json) -> Json:
        self.construct = None
        received = bytearray()
        try:
            # A simulator's numbers may be NumPy's.
            self._exchange(json.dumps(request, default=float).encode() + b"\n", received)
        finally:
            lines = received.rsplit(b"\n", 3)[:-1]
            mark = next((line for line in reversed(lines) if line[:1] != b"{"), b"")
            self.construct = int(mark) if mark.isdigit() and len(mark) < 9 else None
        try:
            answer = json.loads(lines[-1])
        except (ValueError, RecursionError):
            raise Lost(_GARBLED) from None
        if not isinstance(answer, dict):
            raise Lost(_GARBLED)
        return answer

    def close(self) -> None:
        self._input.close()
        self._output.close()
        # Root may have the right to change user but not to signal one. The timer then ends it.
        with contextlib.suppress(PermissionError, subprocess.TimeoutExpired):
            self._process.kill()
            self._process.wait(limits.WALL_SECONDS)

    def _exchange(self, request: bytes, received: bytearray) -> None:
        deadline = time.monotonic() + limits.WALL_SECONDS
        unsent = memoryview(request)
        poll = select.poll()
        poll.register(self._input, select.POLLOUT)
        poll.register(self._output, select.POLLIN)
        while not received.endswith(b"}\n"):
            left = deadline - time.monotonic()
            if left <= 0:
                raise Lost(f"gave no answer in {limits.WALL_SECONDS:g} s. Check the machine's load")
            for descriptor, _ in poll.poll(left * 1000):
                if descriptor == self._output.fileno():
                    if not (chunk := os.read(descriptor, 1 << 16)):
                        raise Lost(self._cause_of_death(left))
                    received += chunk
                    continue
                try:
                    unsent = unsent[os.write(descriptor, unsent) :]
                except BrokenPipeError:
                    unsent = unsent[:0]
                if not unsent:
                    poll.unregister(descriptor)
            if len(received) > limits.ANSWER_BYTES:
                raise Lost(f"proposed more than {limits.ANSWER_BYTES >> 20} MiB. Propose less")

    def _cause_of_death(self, patience: float) -> str:
        try:
            code = self._process.wait(patience)
        except subprocess.TimeoutExpired:
            return _GARBLED
        if code == -signal.SIGPROF:
            return (
                f"passed the limit of {limits.CPU_SECONDS:g} s of CPU time. Look for a loop "
                "without an end, or patterns that pair every fact with every other"
            )
        if code == -signal.SIGSEGV:
            return "crashed CLIPS. Look for a function that calls itself without an end"
        if code < 0:
            return f"lost its process to signal {-code}. Check the machine's memory"
        return (
            f"passed the limit of {limits.MEMORY_BYTES >> 20} MiB of memory. Look for a value "
            "that keeps growing, or patterns that pair every fact with every other"
        )
