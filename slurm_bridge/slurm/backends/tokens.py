"""Each account's JSON web token. It is kept in memory, and no message ever quotes it."""

from __future__ import annotations

import asyncio
import pathlib
import re
import time

from slurm_bridge import texts
from slurm_bridge.slurm import processes
from slurm_bridge.slurm.accounts import Account
from slurm_bridge.slurm.budgets import Budget
from slurm_bridge.slurm.errors import Outage

LIFESPAN = 300
_MAX_BYTES = 16 << 10
_TOKEN = r"[-\w]+\.[-\w]+\.[-\w]+"
_LINE = re.compile(rf"""(?:(?:export\s+)?SLURM_JWT=)?(["']?)({_TOKEN})\1""", re.ASCII | re.I)


class Tokens:
    def __init__(self, budget: Budget, file: str = "") -> None:
        self._budget = budget
        self._file = file
        self._issued: dict[Account | None, tuple[float, str]] = {}

    async def of(self, account: Account | None) -> str:
        """With no account, the bridge's own."""
        if self._file:  # Each time, as the site renews it.
            return await asyncio.to_thread(read, self._file)
        issued_at, token = self._issued.get(account, (float("-inf"), ""))
        if (now := time.monotonic()) - issued_at > LIFESPAN / 2:
            token = await self._issue(account)
            self._issued[account] = (now, token)
        return token

    def discard(self, account: Account | None) -> None:
        self._issued.pop(account, None)

    async def _issue(self, account: Account | None) -> str:
        argv = ("scontrol", "token", f"lifespan={LIFESPAN}")
        await self._budget.spend(argv)
        result = await processes.run(*argv, account=account)
        if token := _find(result.output):
            return token
        raise Outage(
            f"`scontrol token` gives no token for slurmrestd ({result.errors[-300:]}). The site "
            "needs AuthAltTypes=auth/jwt. If it hands out tokens itself, give their file"
        )


def read(file: str) -> str:
    """The file has the token alone, or the line that `scontrol token` prints."""
    path = pathlib.Path(file).expanduser()
    try:
        if not path.is_file():
            raise Outage(f"There is no file {file}. Put a token for slurmrestd in it")
        with path.open("rb") as stream:
            data = stream.read(_MAX_BYTES + 1)
    except OSError as error:
        raise Outage(f"Cannot read the token in {file}: {error.strerror}") from None
    token = _find(texts.decode(data))
    if not token or len(data) > _MAX_BYTES:
        raise Outage(f"{file} must hold one JSON web token, of at most 16 KiB, and nothing else")
    return token


def _find(text: str) -> str:
    found = _LINE.fullmatch(text.strip())
    return found[2] if found else ""
