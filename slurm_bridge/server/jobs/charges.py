"""Adds up what jobs have held, from Slurm's accounting.

Accounting keeps a job's working directory at every site, but its comment at few. So a pod's job
starts in a folder whose path names the pod's namespace. See `Record.work_dir`.
"""

from __future__ import annotations

import asyncio
import os
import re
import secrets
import time

from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.protocol import wellknown
from slurm_bridge.server.state import ledger
from slurm_bridge.slurm import processes
from slurm_bridge.slurm.backends.commands import Commands, parsed
from slurm_bridge.slurm.budgets import Budget
from slurm_bridge.slurm.errors import Busy, Outage, Refusal

_FIELDS = ("User", "UID", "ElapsedRaw", "AllocTRES", "JobName", "WorkDir")
# A row for each run of a requeued job, with only its seconds within the period, and no steps.
_ROWS = ("--allocations", "--duplicates", "--truncate", "--noheader", "--parsable", "--noconvert")
_WORK_DIR = re.compile(
    rf"/{ledger.NAMESPACES}/({ledger.NAMESPACE})/(?:pods/[-0-9a-f]+|groups[-/\w]*)\Z"
)
_MOST_CALLERS = 4
_LEAST_REST_SECONDS = 0.2
_SETTINGS_SECONDS = 5
_NO_ACCOUNTING = (
    "This Slurm keeps no accounting, so nothing records what its jobs have used. "
    "On a cluster that Sluice built, set spec.accounting of the SlurmControlPlane."
)


class Books:
    def __init__(self, budget: Budget) -> None:
        self._slurm = Commands(budget)
        self._turn = asyncio.Lock()
        self._callers = 0
        self._rested_at = 0.0

    async def read(self, period: pb.Period) -> pb.Charges:
        """One sacct at a time, and after each a rest as long, however many ask."""
        longest = wellknown.MAX_PERIOD_SECONDS
        if not 0 < period.since < period.until <= min(period.since + longest, 2**32):
            raise Refusal(f"A period must end after it begins, and within {longest} seconds.")
        if self._callers >= _MOST_CALLERS:
            raise Busy("Others are reading Slurm's accounting. Try again in a minute")
        self._callers += 1
        try:
            async with self._turn:
                await asyncio.sleep(self._rested_at - time.monotonic())
                began = time.monotonic()
                try:
                    return await self._ask(period)
                finally:
                    now = time.monotonic()
                    self._rested_at = now + max(now - began, _LEAST_REST_SECONDS)
        finally:
            self._callers -= 1

    async def _ask(self, period: pb.Period) -> pb.Charges:
        separator = f"|{secrets.token_hex(6)}|"
        layout = (f"--format={','.join(_FIELDS)}", f"--delimiter={separator}")
        times = (f"--starttime={_in_utc(period.since)}", f"--endtime={_in_utc(period.until)}")
        whose = f"--user={os.geteuid()}" if os.geteuid() else "--allusers"
        result = await processes.run("sacct", *_ROWS, *layout, *times, whose, env={"TZ": "UTC0"})
        if "accounting storage is disabled" in result.errors:
            raise Refusal(_NO_ACCOUNTING)
        # After some errors of slurmdbd, sacct lists nothing and yet exits with 0.
        if result.code or ("error:" in result.errors and not result.output):
            raise Outage(f"Slurm's accounting does not answer: {result.errors[-400:]}")
        charges = await asyncio.to_thread(parsed, lambda: add_up(result.output, separator))
        settings = await self._slurm.settings(_SETTINGS_SECONDS)
        counts_gpus = any(map(_is_gpu, settings.get("AccountingStorageTRES", "").split(",")))
        return pb.Charges(charges=charges, counts_gpus=counts_gpus)


def add_up(text: str, separator: str) -> list[pb.Charge]:
    *cells, rest = text.split(separator)
    if len(cells) % len(_FIELDS) or rest.strip():
        raise ValueError("sacct's output is cut short")
    found: dict[tuple[str, str, bool], pb.Charge] = {}
    for start in range(0, len(cells), len(_FIELDS)):
        name, uid, seconds, resources, job_name, work_dir = cells[start : start + len(_FIELDS)]
        if not resources or not int(seconds):
            continue
        named = _WORK_DIR.search(work_dir)
        user, namespace = name.strip() or uid, named[1] if named else ""
        pods = bool(named or ledger.JOB_NAME.fullmatch(job_name))
        if (user, namespace, pods) not in found:
            found[user, namespace, pods] = pb.Charge(user=user, namespace=namespace, pods=pods)
        charge, (cpus, gpus) = found[user, namespace, pods], _amounts(resources)
        charge.cpu_seconds += int(seconds) * cpus
        charge.gpu_seconds += int(seconds) * gpus
    return list(found.values())


def _amounts(resources: str) -> tuple[int, int]:
    """A site may count GPUs as a whole, by their types, or both ways."""
    held = dict(item.split("=") for item in resources.split(","))
    typed = sum(int(count) for name, count in held.items() if _is_gpu(name))
    return int(held.get("cpu", 0)), int(held.get("gres/gpu", typed))


def _is_gpu(resource: str) -> bool:
    return resource.partition(":")[0] == "gres/gpu"


def _in_utc(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))
