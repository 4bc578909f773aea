"""Runs programs, with a clean environment."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from slurm_bridge.protocol import wellknown
from slurm_bridge.slurm.accounts import Account
from slurm_bridge.slurm.errors import Outage

# What a site may set so that Slurm's commands work.
_SITE = {"SLURM_CONF", "SLURM_CONF_SERVER", "LD_LIBRARY_PATH", "HOME", "USER", "LOGNAME"}


@dataclasses.dataclass(frozen=True)
class Result:
    code: int
    output: str
    errors: str


def environment(account: Account | None) -> dict[str, str]:
    """Built afresh: sbatch copies its environment into the job, and obeys SBATCH_* variables."""
    found = {name: os.environ[name] for name in _SITE & os.environ.keys()}
    found.update(PATH=os.environ.get("PATH", wellknown.SYSTEM_PATH), LANG="C.UTF-8")
    if account is not None:
        found.update(HOME=account.home, USER=account.name, LOGNAME=account.name)
    return found


async def start(
    *argv: str, account: Account | None = None, env: Mapping[str, str] | None = None, **more: Any
) -> asyncio.subprocess.Process:
    if account is not None and account.uid != os.geteuid():
        more.update(user=account.uid, group=account.gid, extra_groups=account.groups)
    more = {**dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE), **more}
    variables = {**environment(account), **(env or {})}
    try:
        return await asyncio.create_subprocess_exec(*argv, env=variables, cwd="/", **more)
    except OSError as error:
        raise Outage(f"Cannot run {argv[0]}: {error.strerror}") from error


async def run(
    *argv: str,
    stdin: str = "",
    account: Account | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float = 60,
) -> Result:
    process = await start(*argv, account=account, env=env)
    try:
        output, errors = await asyncio.wait_for(process.communicate(stdin.encode()), timeout)
    except asyncio.TimeoutError:
        raise Outage(f"{argv[0]} gave no answer within {timeout:.0f} s") from None
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
    code = await process.wait()
    return Result(code, output.decode(errors="replace"), errors.decode(errors="replace").strip())
