"""Runs a Balancer's rules, or the last that worked."""

import asyncio
import math
import time

from balancer.model import Proposal, Snapshot
from balancer.rules import engine
from sluice.core.resources.balancers import Balancer

_RETRY_SECONDS = 60


class Rulebook:
    def __init__(self) -> None:
        self._text = ""
        self._rules: engine.Rules | None = None
        self._proposals: list[Proposal] = []
        # By text: when it failed, and how.
        self._failures: dict[str, tuple[float, str]] = {}

    async def consult(self, balancer: Balancer, snapshot: Snapshot) -> tuple[list[Proposal], str]:
        """Return the proposals, and what is wrong with the spec's rules.

        New rules replace the status's accepted ones only once they have run without an error.
        """
        wanted, accepted = balancer.spec.rules or "", balancer.status.accepted_rules or ""
        self._failures = {t: f for t, f in self._failures.items() if t in (wanted, accepted)}
        if not (fault := await self._try(wanted, snapshot)):
            balancer.status.accepted_rules = wanted or None
        elif accepted == wanted:
            fault += " What they last proposed stays in force."
        elif other := await self._try(accepted, snapshot):
            fault += f" The last good rules now fail too: {other}"
        elif accepted:
            fault += " The last good rules stay in force."
        return self._proposals, fault

    def close(self) -> None:
        if self._rules:
            self._rules.close()
        self._text, self._rules = "", None

    async def _try(self, text: str, snapshot: Snapshot) -> str:
        failed_at, fault = self._failures.get(text, (-math.inf, ""))
        if time.monotonic() - failed_at < _RETRY_SECONDS:
            return fault
        try:
            await asyncio.to_thread(self._run, text, snapshot)
        except engine.RuleError as error:
            self._failures[text] = time.monotonic(), str(error)
            return str(error)
        return ""

    def _run(self, text: str, snapshot: Snapshot) -> None:
        if text != self._text:
            self.close()
            self._text, self._rules = text, engine.Rules(text) if text else None
        self._proposals = self._rules.propose(snapshot) if self._rules else []
