"""Runs a Balancer's rules, or the last that worked."""

import asyncio
import math
import time

from balancer.model import Proposal, Snapshot
from balancer.rules import engine
from sluice.resources.balancers import Balancer

_RETRY_SECONDS = 60


class Rulebook:
    def __init__(self) -> None:
        self._text = ""
        self._rules: engine.Rules | None = None
        self._proposals: list[Proposal] = []
        # The text that failed, when, and how.
        self._failure = ("", -math.inf, "")

    async def consult(self, balancer: Balancer, snapshot: Snapshot) -> tuple[list[Proposal], str]:
        """Return the proposals, and what is wrong with the spec's rules.

        New rules replace the status's accepted ones only once they have run without an error.
        """
        wanted, accepted = balancer.spec.rules or "", balancer.status.accepted_rules or ""
        text, failed_at, fault = self._failure
        if text != wanted or time.monotonic() - failed_at > _RETRY_SECONDS:
            try:
                await asyncio.to_thread(self._run, wanted, snapshot)
            except engine.RuleError as error:
                self._failure = (wanted, time.monotonic(), fault := str(error))
            else:
                self._failure = ("", -math.inf, "")
                balancer.status.accepted_rules = wanted or None
                return self._proposals, ""
        if accepted == wanted:
            return self._proposals, f"{fault} What they last proposed stays in force."
        try:
            await asyncio.to_thread(self._run, accepted, snapshot)
        except engine.RuleError as error:
            return self._proposals, f"{fault} The last good rules now fail too: {error}"
        return self._proposals, f"{fault} The last good rules stay in force." if accepted else fault

    def close(self) -> None:
        if self._rules:
            self._rules.close()
        self._text, self._rules = "", None

    def _run(self, text: str, snapshot: Snapshot) -> None:
        if text != self._text:
            self.close()
            self._text, self._rules = text, engine.Rules(text) if text else None
        self._proposals = self._rules.propose(snapshot) if self._rules else []
