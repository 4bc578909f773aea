"""Gathers what the runners have measured."""

from __future__ import annotations

import asyncio
import collections
import contextlib
from collections.abc import Iterable

from slurm_bridge.server.jobs import spool_worker
from slurm_bridge.server.jobs.spools import Spools
from slurm_bridge.server.state.ledger import Record
from slurm_bridge.slurm import accounts
from slurm_bridge.slurm.errors import Outage, Refusal


async def collect(spool: Spools, records: Iterable[Record]) -> dict[str, bytes]:
    """By uid. An account whose spool cannot be read is left out."""
    by_account, found = collections.defaultdict(list), {}
    for record in records:
        if record.report and not record.ended:
            by_account[record.account].append(record)

    async def read(name: str) -> None:
        with contextlib.suppress(Refusal, Outage):
            texts = await spool.each(accounts.look_up(name), spool_worker.usages, by_account[name])
            found.update({uid: text.encode() for uid, text in texts.items() if text})

    await asyncio.gather(*map(read, by_account))
    return found
