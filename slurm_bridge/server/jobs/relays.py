"""Reaches a pod's runner through srun, so that compute nodes need no port besides Slurm's."""

from __future__ import annotations

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator

from slurm_bridge.runner import frames
from slurm_bridge.server.jobs import spool_worker, spools
from slurm_bridge.server.state.ledger import Record
from slurm_bridge.slurm import accounts
from slurm_bridge.slurm.errors import Outage, Refusal
from slurm_bridge.slurm.interface import Slurm

MAX_RELAYS = 256
_START_SECONDS = 30


class Relays:
    def __init__(self, slurm: Slurm, spool: spools.Spools) -> None:
        self._slurm = slurm
        self._spool = spool
        self._places = asyncio.Semaphore(MAX_RELAYS)

    @contextlib.asynccontextmanager
    async def open(
        self, record: Record, outgoing: AsyncIterator[bytes]
    ) -> AsyncIterator[asyncio.StreamReader]:
        if record.ended or not record.report or (record.in_gang and not record.node):
            raise Refusal("The pod is not running.")
        if self._places.locked():
            raise Outage(f"{MAX_RELAYS} pods have sessions open already. Try again later.")
        async with self._places:
            account = accounts.look_up(record.account)
            runner = await self._spool.call(account, spool_worker.runner, record.folder)
            argv = [*spools.PYTHON, runner, record.folder, "relay"]
            node = record.node if record.in_gang else ""
            # Without a task's own number, it would take an squeue to find that.
            own = record.reported("jobId", str) if record.in_array else ""
            job_id = own if re.fullmatch("[0-9]{1,10}", own) else record.job_id
            step = await self._slurm.on(record.cluster).start_step(account, job_id, argv, node)
            assert step.stdin and step.stdout and step.stderr
            errors = asyncio.create_task(_ending(step.stderr))
            sending = asyncio.create_task(_send(outgoing, step.stdin))
            try:
                await _await_greeting(step.stdout, errors)
                yield step.stdout
            finally:
                sending.cancel()
                step.stdin.close()
                # The relay ends with its input. A signal would be logged as the step's failure.
                asyncio.get_running_loop().call_later(_START_SECONDS, _terminate, step)


async def _await_greeting(output: asyncio.StreamReader, errors: asyncio.Task[str]) -> None:
    try:
        await asyncio.wait_for(output.readuntil(frames.GREETING), _START_SECONDS)
    except asyncio.IncompleteReadError:
        raise Outage(f"Cannot reach the pod: {await errors}") from None
    except (asyncio.TimeoutError, asyncio.LimitOverrunError):
        raise Outage("Cannot reach the pod: srun starts no step in its job") from None


async def _send(outgoing: AsyncIterator[bytes], sink: asyncio.StreamWriter) -> None:
    with contextlib.closing(sink), contextlib.suppress(OSError):
        async for data in outgoing:
            sink.write(data)
            await sink.drain()


async def _ending(stream: asyncio.StreamReader) -> str:
    text = b""
    while data := await stream.read(4096):
        text = (text + data)[-600:]
    return " ".join(text.decode(errors="replace").split())


def _terminate(step: asyncio.subprocess.Process) -> None:
    with contextlib.suppress(ProcessLookupError):
        step.kill()
