"""The live veto. It simulates in a process of its own, so that Numba never loads in the manager."""

import asyncio
import contextlib
import dataclasses
import pickle
import struct
import sys
from typing import Any

from balancer.model import Decision, Snapshot
from sluice.core import extras
from sluice.core.errors import SluiceError

HEADER = struct.Struct("!Q")

_COMMAND = (sys.executable, "-P", "-m", "balancer.simulating.worker")
_ANSWER_SECONDS = 1.0
# The worker starts no further simulation after this part of that time.
_SIMULATING_PART = 0.6
_STUCK_SECONDS, _RESTART_SECONDS = 60.0, 60.0
_STARTING = "The simulator is starting, and may have to compile."
_SLOW = "The last simulation took too long."
_ENDED = "The simulator's process ended. It is started again within a minute."

_Request = tuple[bytes, asyncio.Future[Decision | None]]


class Reviewer:
    """Whenever it cannot answer in time, it lets the decision through."""

    def __init__(self, seconds: float = _ANSWER_SECONDS) -> None:
        self.state = "The simulator has not been started."
        """Empty while it works, and otherwise why it does not."""
        self._seconds = seconds
        self._task: asyncio.Task[None] | None = None
        self._turn = asyncio.Lock()
        self._next: asyncio.Future[_Request] | None = None

    async def start(self) -> None:
        """Returns at once, and may be called again."""
        if self._task:
            return
        try:
            extras.require("sim", "numpy", "numba")
        except SluiceError as error:
            self.state = str(error)
            return
        self.state, self._task = _STARTING, asyncio.create_task(self._supervise())

    async def review(self, snapshot: Snapshot, decision: Decision) -> Decision:
        """The decision without its moves that are no gain."""
        if not any(action.work for action in decision.actions):
            return decision
        try:
            async with asyncio.timeout(self._seconds), self._turn:
                if self._next is None or self._next.done():
                    return decision
                plain = dataclasses.replace(snapshot, running=dict(snapshot.running))
                data = pickle.dumps((plain, decision, self._seconds * _SIMULATING_PART))
                answer: asyncio.Future[Decision | None] = asyncio.Future()
                self._next.set_result((data, answer))
                return await answer or decision
        except TimeoutError:
            self.state = _SLOW
            return decision

    async def close(self) -> None:
        if task := self._task:
            self._task, self.state = None, "The simulator has been stopped."
            task.cancel()
            await asyncio.wait([task])

    async def _supervise(self) -> None:
        while True:
            with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
                await self._run()
                return
            self.state = _ENDED
            await asyncio.sleep(_RESTART_SECONDS)

    async def _run(self) -> None:
        """Returns if the worker says that it cannot work."""
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(*_COMMAND, stdin=pipe, stdout=pipe)
        assert process.stdin and process.stdout
        try:
            self.state = await _receive(process.stdout) or ""
            if not self.state:
                await self._serve(process.stdin, process.stdout)
        finally:
            self._next = None
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.communicate()

    async def _serve(self, requests: asyncio.StreamWriter, answers: asyncio.StreamReader) -> None:
        while True:
            self._next = asyncio.Future()
            data, answer = await self._next
            found = None
            try:
                async with asyncio.timeout(_STUCK_SECONDS):
                    requests.write(HEADER.pack(len(data)) + data)
                    await requests.drain()
                    found = await _receive(answers)
            finally:
                if not answer.done():
                    self.state = found if isinstance(found, str) else ""
                    answer.set_result(found if isinstance(found, Decision) else None)


async def _receive(answers: asyncio.StreamReader) -> Any:
    (size,) = HEADER.unpack(await answers.readexactly(HEADER.size))
    return pickle.loads(await answers.readexactly(size))
