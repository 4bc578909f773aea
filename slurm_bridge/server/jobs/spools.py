"""The bridge's side of the spool workers: one process for each account."""

from __future__ import annotations

import asyncio
import collections
import contextlib
import json
import os
import pathlib
import shlex
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar, cast

from slurm_bridge.protocol import wellknown
from slurm_bridge.runner import formats, freshness
from slurm_bridge.server.jobs import spool_worker
from slurm_bridge.server.state.ledger import Record
from slurm_bridge.slurm import accounts
from slurm_bridge.slurm.accounts import Account
from slurm_bridge.slurm.budgets import Budget
from slurm_bridge.slurm.errors import Busy, Outage, Refusal

T = TypeVar("T")

# No site packages and no variables, but the script's own folder to import from.
PYTHON = (os.environ.get("SLUICE_PYTHON", "python3"), "-E", "-S", "-X", "utf8")
_TIMEOUT = 20
BATCH = 40
_ROOT = str(pathlib.Path(spool_worker.__file__).resolve().parents[3])
_START = (
    f"import sys; sys.path.insert(0, sys.argv[2]); import {spool_worker.__name__} as w; w.main()"
)

_MACHINE_CHECK = (
    'own=$(uname -m); case " $0 " in *" $own "*) exec "$@";; esac; '
    'echo "The pod selects the architecture $0, but its node has $own." >&2; exit 1'
)
# The runner's files may show late on the node. start.py waits for the others.
_RUNNER_WAIT = (
    'n=$1; shift; until [ -s "$0" ] || [ $n = 0 ]; do sleep 1; n=$((n - 1)); done; '
    'export SLUICE_PATIENCE=$n; exec "$@"'
)


def command(runner: str, folder: str, budget: Budget) -> list[str]:
    argv = [*PYTHON, runner, folder]
    waiting = ["/bin/sh", "-c", _RUNNER_WAIT, runner, str(freshness.LATE_SECONDS)]
    return [*waiting, *argv] if budget.list_seconds else argv


def own_folder(account: Account, spool_dir: str) -> str:
    return f"{spool_dir}/{account.name}" if spool_dir else f"{account.home}/.sluice"


def pod_folder(account: Account, spool_dir: str, uid: str) -> str:
    return f"{own_folder(account, spool_dir)}/pods/{uid}"


def script(argv: Sequence[str]) -> str:
    return f"#!/bin/sh\nexec {shlex.join(argv)}\n"


def only_on(machines: Sequence[str], argv: Sequence[str]) -> list[str]:
    """A node that joins while a job is queued is in nobody's list of those to leave out."""
    return ["/bin/sh", "-c", _MACHINE_CHECK, " ".join(machines), *argv] if machines else [*argv]


def output_pattern(folder: str, *below: str) -> str:
    """For sbatch, which expands what follows a percent sign."""
    return "/".join([folder.replace("%", "%%"), *below, formats.RUNNER_OUTPUT])


def make_shared_folder(spool_dir: str) -> None:
    """Where the bridge may not write there, the admin makes it, and the worker says if not."""
    folder = pathlib.Path(spool_dir)
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700)
        # Only root's bridge serves several accounts. A project's setgid bit decides whose quota
        # the files count against, so it stays.
        if not os.geteuid():
            folder.chmod(folder.stat().st_mode | 0o1777)


class Spools:
    def __init__(self) -> None:
        self._workers: dict[str, asyncio.subprocess.Process] = {}
        self._turns: dict[str, asyncio.Lock] = collections.defaultdict(asyncio.Lock)

    async def call(self, account: Account, operation: Callable[..., T], *arguments: object) -> T:
        """Run one of spool_worker's functions as the account."""
        request = json.dumps([operation.__name__, arguments]).encode() + b"\n"
        # Shielded, so that a caller who gives up leaves no reply behind for the next one.
        reply = await asyncio.shield(self._exchange(account, request))
        if "error" in reply:
            message = f"The account {account.name} cannot use its spool: {reply['error']}"
            if reply["lasting"]:
                raise Refusal(f"{message}. Mend that, or set spec.pods.spoolDir.")
            if reply.get("full"):
                remedy = "Free some room there, or set spec.pods.spoolDir to a larger folder"
                raise Busy(f"{message}. Its file system or its quota is full. {remedy}")
            raise Outage(message)
        return cast(T, reply["result"])

    async def each(
        self, account: Account, operation: Callable[[list[str]], list[str]], pods: Sequence[Record]
    ) -> dict[str, str]:
        """Read one thing for each pod, by uid. Batches keep each reply within its limit."""
        shared = operation is spool_worker.outputs
        folders = [pod.output_folder if shared else pod.folder for pod in pods]
        batches = (folders[n : n + BATCH] for n in range(0, len(folders), BATCH))
        found = [text for batch in batches for text in await self.call(account, operation, batch)]
        return {pod.uid: text for pod, text in zip(pods, found)}

    async def usage(self, records: Iterable[Record]) -> dict[str, bytes]:
        """What the runners have measured, by uid. A spool that cannot be read is left out."""
        by_account, found = collections.defaultdict(list), {}
        for record in records:
            if record.report and not record.ended:
                by_account[record.account].append(record)

        async def read(name: str) -> None:
            with contextlib.suppress(Refusal, Outage):
                account = accounts.look_up(name)
                texts = await self.each(account, spool_worker.usages, by_account[name])
                found.update({uid: text.encode() for uid, text in texts.items() if text})

        await asyncio.gather(*map(read, by_account))
        return found

    async def any_started(self, pods: Sequence[Record]) -> bool:
        return any(await self.have(pods, formats.STARTED))

    async def ask(
        self, operation: Callable[[list[str]], list[bool]], pods: Sequence[Record]
    ) -> list[bool]:
        """About the spool of each of one account's pods."""
        folders = [pod.folder for pod in pods]
        return await self.call(accounts.look_up(pods[0].account), operation, folders)

    async def have(self, pods: Sequence[Record], name: str) -> list[bool]:
        """Whether the spool of each of one account's pods has that file."""
        paths = [pod.file(name) for pod in pods]
        return await self.call(accounts.look_up(pods[0].account), spool_worker.exist, paths)

    async def close(self) -> None:
        for name in list(self._workers):
            await self._end(name).wait()

    async def _exchange(self, account: Account, request: bytes) -> Any:
        async with self._turns[account.name]:
            worker = self._workers.get(account.name)
            if worker is None or worker.returncode is not None:
                try:
                    worker = self._workers[account.name] = await _start(account)
                except OSError as error:
                    return {"error": f"no process can be started ({error})", "lasting": False}
            assert worker.stdin is not None and worker.stdout is not None
            try:
                worker.stdin.write(request)
                return json.loads(await asyncio.wait_for(worker.stdout.readline(), _TIMEOUT))
            except (asyncio.TimeoutError, OSError, ValueError):
                self._end(account.name)
                return {"error": "the file system does not answer", "lasting": False}

    def _end(self, name: str) -> asyncio.subprocess.Process:
        worker = self._workers.pop(name)
        with contextlib.suppress(ProcessLookupError):
            worker.kill()
        return worker


async def _start(account: Account) -> asyncio.subprocess.Process:
    identity = json.dumps([account.uid, account.gid, account.groups])
    pipe = asyncio.subprocess.PIPE
    return await asyncio.create_subprocess_exec(
        *(sys.executable, "-I", "-c", _START, identity, _ROOT),
        stdin=pipe,
        stdout=pipe,
        cwd="/",
        limit=wellknown.MAX_MESSAGE_BYTES,
    )
