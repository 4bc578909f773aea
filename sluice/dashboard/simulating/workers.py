"""Runs each simulation in a new process, so that it can be limited, and ended at any moment."""

import asyncio
import contextlib
import json
import os
import shutil
import sys
import tempfile
from collections.abc import AsyncIterator
from typing import NamedTuple

from sluice.core import extras, local_lab
from sluice.core.errors import SluiceError
from sluice.core.kube.credentials import Credentials, Given
from sluice.core.resources.kinds import Json
from sluice.dashboard.guards import Refusal
from sluice.dashboard.simulating import tasks

AT_ONCE, LONGEST_SECONDS, MAX_MEMORY_GIB = 2, 60, 2
HANDOVER_SECONDS = 2
# The very first start compiles the engine.
_START_SECONDS, _SPARE_SECONDS = 300, 600


class _Worker(NamedTuple):
    process: asyncio.subprocess.Process
    folder: str
    """Its temporary files, among which are the keys of clusters that it has looked at."""

    async def end(self) -> None:
        try:
            with contextlib.suppress(ProcessLookupError):
                self.process.kill()
            await self.process.wait()
        finally:
            shutil.rmtree(self.folder, ignore_errors=True)


class Workers:
    def __init__(self, in_lab: bool) -> None:
        self._in_lab = in_lab
        self._turns: dict[str, asyncio.Event] = {}
        self._spare: _Worker | None = None
        self._starting = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def turn(self, visitor: str) -> AsyncIterator[None]:
        # A page that changes its question drops the last, whose process takes a moment to end.
        if last := self._turns.get(visitor):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(HANDOVER_SECONDS):
                    await last.wait()
        if visitor in self._turns:
            raise Refusal(429, "You have a simulation running. Wait for it, or stop it.")
        if len(self._turns) >= AT_ONCE:
            raise Refusal(429, f"{AT_ONCE} simulations are running. Try again in a minute.")
        self._turns[visitor] = asyncio.Event()
        try:
            yield
        finally:
            self._turns.pop(visitor).set()

    async def warm(self) -> None:
        """Have a process load the simulator, while a person makes up their mind."""
        extras.require("sim", "numpy", "numba")
        async with self._starting:
            if self._spare and self._spare.process.returncode is not None:
                await self.aclose()
            self._spare = self._spare or await self._start()

    async def run(
        self, task: tasks.Comparison | tasks.Prediction, credentials: Credentials, namespace: str
    ) -> Json:
        identity = Given.of(credentials)
        identity.server = local_lab.SERVER if self._in_lab else identity.server
        order = tasks.Order(task=task, credentials=identity, namespace=namespace)
        await self.warm()
        worker, self._spare = self._spare, None
        assert worker and worker.process.stdout
        try:
            async with asyncio.timeout(_START_SECONDS):
                await worker.process.stdout.readline()
            async with asyncio.timeout(LONGEST_SECONDS):
                output, _ = await worker.process.communicate(order.model_dump_json().encode())
        except TimeoutError:
            remedy = "Try less, or use `sluice sim` or `sluice plan`, which have no limit."
            raise SluiceError(f"The simulation took over {LONGEST_SECONDS} s. {remedy}") from None
        finally:
            await worker.end()
        await self.warm()
        if not output.endswith(b"\n"):
            cause = f"perhaps at its limit of {MAX_MEMORY_GIB} GiB"
            raise Refusal(500, f"The simulation died, {cause}. The dashboard's log may say more.")
        answer: Json = json.loads(output)
        if "error" in answer:
            raise Refusal(answer["status"], answer["error"])
        return answer

    async def aclose(self) -> None:
        spare, self._spare = self._spare, None
        if spare:
            await spare.end()

    async def _start(self) -> _Worker:
        words = [str(MAX_MEMORY_GIB), *([str(local_lab.NETWORK)] if self._in_lab else [])]
        with contextlib.ExitStack() as unless_started:
            folder = tempfile.mkdtemp(prefix="sluice-simulation-")
            unless_started.callback(shutil.rmtree, folder)
            settings = {"TMPDIR": folder, "OPENBLAS_NUM_THREADS": "1", "GRPC_VERBOSITY": "NONE"}
            process = await asyncio.create_subprocess_exec(
                # With -P, no folder of the working directory can pass for one of our packages.
                *(sys.executable, "-P", "-m", "sluice.dashboard.simulating.worker", *words),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                env=os.environ | settings,
                start_new_session=True,
            )
            unless_started.pop_all()
        worker = _Worker(process, folder)
        asyncio.get_running_loop().call_later(_SPARE_SECONDS, self._retire, worker)
        return worker

    def _retire(self, worker: _Worker) -> None:
        if worker is self._spare and worker.process.stdin:
            self._spare = None
            worker.process.stdin.close()
            shutil.rmtree(worker.folder, ignore_errors=True)
