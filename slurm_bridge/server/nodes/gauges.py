"""Asks Slurm for its load, while a balancer wants to know."""

from __future__ import annotations

import asyncio
import secrets
import time

from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.server.nodes import demand
from slurm_bridge.server.state.monitor import Monitor
from slurm_bridge.slurm.backends.commands import Commands, parsed
from slurm_bridge.slurm.budgets import Budget

_LEAST_SECONDS = 0.5
# A long queue is read less often, so that this takes a fifth of slurmctld's time at most.
_REST = 4
_MOST_SECONDS = 15
_STATES = "--states=PENDING,RUNNING,SUSPENDED,COMPLETING,CONFIGURING,STOPPED"


class Gauge:
    def __init__(self, budget: Budget, monitor: Monitor) -> None:
        self._slurm = Commands(budget)
        self._monitor = monitor
        self._turn = asyncio.Lock()
        self._load = pb.Load()
        self._nodes: list[demand.Row] = []
        self._due = 0.0

    async def read(self) -> pb.Load:
        async with self._turn:
            if (asked := time.monotonic()) >= self._due:
                await self._refresh()
                rest = min(_REST * (time.monotonic() - asked), _MOST_SECONDS)
                self._due = asked + max(_LEAST_SECONDS, rest)
        self._load.cluster.CopyFrom(self._monitor.cluster)
        return self._load

    async def _refresh(self) -> None:
        version = self._monitor.cluster.slurm_version or await self._slurm.version()
        jobs = await self._table(demand.job_fields(version), "squeue", _STATES)
        load = parsed(lambda: demand.load(jobs, self._nodes, time.time()))
        # What the nodes have given out changes only with the jobs on them.
        if load.running != self._load.running:
            self._nodes = await self._table(demand.NODE_FIELDS, "sinfo", "--Node")
            load = parsed(lambda: demand.load(jobs, self._nodes, time.time()))
        self._load = load

    async def _table(self, fields: tuple[str, ...], *command: str) -> list[demand.Row]:
        separator = f"|{secrets.token_hex(6)}|"
        layout = ",".join(f"{field}:{separator}" for field in fields)
        text = await self._slurm.query(*command, "--all", "--noheader", f"--Format={layout}")
        return parsed(lambda: demand.rows(text, fields, separator))
