"""Runs the admin's program that reboots or reimages a Host between owners."""

import asyncio
import contextlib
import os
import pathlib
import signal

from sluice.core.errors import SluiceError
from sluice.core.remote import ssh
from sluice.core.remote.logins import SshError
from sluice.core.resources.hosts import Host

_TIMEOUT_SECONDS = 3600


async def run(program: pathlib.Path | None, host: Host) -> str | None:
    """Return the Host's new public key, if the program printed one."""
    if program is None:
        raise SluiceError("spec.reset is Hook, but the manager has no --reset-hook")
    about = {
        "SLUICE_HOST": host.metadata.name,
        "SLUICE_NAMESPACE": host.metadata.namespace,
        "SLUICE_ADDRESS": host.spec.address,
    }
    pipe, nothing = asyncio.subprocess.PIPE, asyncio.subprocess.DEVNULL
    try:
        process = await asyncio.create_subprocess_exec(
            program,
            env=os.environ | about,
            stdin=nothing,
            stdout=pipe,
            stderr=pipe,
            process_group=0,
        )
    except OSError as error:
        raise SluiceError(f"The reset hook cannot be run: {error}") from error
    try:
        output, errors = await asyncio.wait_for(process.communicate(), _TIMEOUT_SECONDS)
    except TimeoutError:
        os.killpg(process.pid, signal.SIGKILL)
        raise SluiceError("The reset hook ran for over an hour") from None
    if process.returncode:
        ending = " ".join(errors.decode(errors="replace").split())[-400:]
        raise SluiceError(f"The reset hook ended with exit status {process.returncode}: {ending}")
    with contextlib.suppress(SshError, IndexError):
        return ssh.parse_host_key(output.decode(errors="replace").strip().splitlines()[-1])
    return None
