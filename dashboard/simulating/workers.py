"""Runs each simulation in a new process, so that it can be limited, and ended at any moment."""

import asyncio
import contextlib
import json
import os
import sys
from collections.abc import Iterator

from dashboard.guards import Refusal
from dashboard.settings import Network
from dashboard.simulating import tasks
from sluice import extras
from sluice.errors import SluiceError
from sluice.kube.credentials import Credentials, Given
from sluice.resources.kinds import Json

AT_ONCE, LONGEST_SECONDS, MAX_MEMORY_GIB = 2, 60, 2
# The very first start compiles the engine.
_START_SECONDS, _SPARE_SECONDS = 300, 600


class Workers:
    def __init__(self, network: Network | None) -> None:
        self._network = network
        self._busy: set[str] = set()
        self._spare: asyncio.subprocess.Process | None = None
        self._starting = asyncio.Lock()

    @contextlib.contextmanager
    def turn(self, visitor: str) -> Iterator[None]:
        if visitor in self._busy:
            raise Refusal(429, "You have a simulation running. Wait for it, or stop it.")
        if len(self._busy) >= AT_ONCE:
            raise Refusal(429, f"{AT_ONCE} simulations are running. Try again in a minute.")
        self._busy.add(visitor)
        try:
            yield
        finally:
            self._busy.remove(visitor)

    async def warm(self) -> None:
        """Have a process load the simulator, while a person makes up their mind."""
        extras.require("sim", "numpy", "numba")
        async with self._starting:
            if self._spare is None or self._spare.returncode is not None:
                self._spare = await self._start()
                asyncio.get_running_loop().call_later(_SPARE_SECONDS, self._retire, self._spare)

    async def run(
        self, task: tasks.Comparison | tasks.Prediction, credentials: Credentials, namespace: str
    ) -> Json:
        identity = Given.of(credentials)
        identity.server = self._network.server if self._network else identity.server
        order = tasks.Order(task=task, credentials=identity, namespace=namespace)
        await self.warm()
        process, self._spare = self._spare, None
        assert process and process.stdout
        try:
            async with asyncio.timeout(_START_SECONDS):
                await process.stdout.readline()
            async with asyncio.timeout(LONGEST_SECONDS):
                output, _ = await process.communicate(order.model_dump_json().encode())
        except TimeoutError:
            remedy = "Try less, or use `sluice sim` or `sluice plan`, which have no limit."
            raise SluiceError(f"The simulation took over {LONGEST_SECONDS} s. {remedy}") from None
        finally:
            await _end(process)
        await self.warm()
        if not output.endswith(b"\n"):
            cause = f"perhaps at its limit of {MAX_MEMORY_GIB} GiB"
            raise Refusal(500, f"The simulation died, {cause}. The dashboard's log may say more.")
        answer: Json = json.loads(output)
        if "error" in answer:
            raise Refusal(answer["status"], answer["error"])
        return answer

    async def aclose(self) -> None:
        if self._spare:
            await _end(self._spare)

    async def _start(self) -> asyncio.subprocess.Process:
        words = [str(MAX_MEMORY_GIB), *([str(self._network.path)] if self._network else [])]
        return await asyncio.create_subprocess_exec(
            # With -P, a folder named as one of our packages in the working directory is not run.
            *(sys.executable, "-P", "-m", "dashboard.simulating.worker", *words),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "GRPC_VERBOSITY": "NONE"},
            start_new_session=True,
        )

    def _retire(self, process: asyncio.subprocess.Process) -> None:
        if process is self._spare and process.stdin:
            self._spare = None
            process.stdin.close()


async def _end(process: asyncio.subprocess.Process) -> None:
    with contextlib.suppress(ProcessLookupError):
        process.kill()
    await process.wait()
