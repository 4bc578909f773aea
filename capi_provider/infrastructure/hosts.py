"""Reconciles Hosts: checks them, pins their keys, and cleans them when a claim is released."""

import asyncio
import concurrent.futures
import dataclasses
import random
import time

from capi_provider.infrastructure import ssh
from capi_provider.infrastructure.playbooks import Agents
from sluice.control.reconciling import Problem, Reconciler, Waiting
from sluice.control.runtime import Runtime
from sluice.resources.hosts import Claim, Facts, Host, HostPhase
from sluice.resources.kinds import Key

_HEALTHY_SECONDS = 60
_RETRY_SECONDS = 5
# Repeated failed logins get an address banned, so a refused key is tried again only when it
# changes, or after this long.
_REFUSED_SECONDS = 120
_MIN_PYTHON = (3, 9)


@dataclasses.dataclass(frozen=True)
class _Check:
    target: ssh.Target
    expires: float
    outcome: ssh.Findings | ssh.SshError


class HostReconciler(Reconciler[Host]):
    model = Host
    concurrency = 256

    def __init__(self, runtime: Runtime, agents: Agents) -> None:
        super().__init__(runtime)
        self._agents = agents
        self._threads = concurrent.futures.ThreadPoolExecutor(32, "ssh")
        self._checks: dict[Key, _Check] = {}

    async def reconcile(self, host: Host) -> float:
        if host.spec.claim and host.spec.claim.released:
            await self._clean(host, host.spec.claim)
        host.status.phase = HostPhase.CLAIMED if host.spec.claim else HostPhase.UNAVAILABLE
        findings = await self._check(host)
        if host.spec.claim is None:
            _require_free(findings)
            host.status.phase = HostPhase.AVAILABLE
        host.set_condition("Ready", True, "Reachable")
        return _HEALTHY_SECONDS * random.uniform(1, 1.2)

    async def finalize(self, host: Host) -> None:
        claim = host.spec.claim
        if claim is None or claim.quarantine:
            return
        if not claim.released:
            raise Waiting(
                "Claimed",
                f"The Host is in use by {claim.machine}. It goes once that Machine is deleted.",
            )
        await self._clean(host, claim)

    async def forget(self, key: Key) -> None:
        self._checks.pop(key, None)

    async def _check(self, host: Host) -> ssh.Findings:
        try:
            target = await ssh.Target.of(self.api, host)
            findings = await self._remembered(host.key, target)
        except ssh.SshError as error:
            raise Problem(error.reason, str(error), retry=_RETRY_SECONDS) from None
        if target.host_key is None:
            await self.update(host, {"spec": {"hostKey": findings.host_key}})
            await self.event(host, "HostKeyPinned", f"Pinned {ssh.fingerprint(findings.host_key)}.")
            pinned = dataclasses.replace(target, host_key=findings.host_key)
            self._checks[host.key] = dataclasses.replace(self._checks[host.key], target=pinned)
        host.status.facts = Facts.model_validate(findings.facts)
        _require_supported(findings)
        return findings

    async def _remembered(self, key: Key, target: ssh.Target) -> ssh.Findings:
        check = self._checks.get(key)
        if check is None or check.target != target or check.expires < time.monotonic():
            outcome: ssh.Findings | ssh.SshError
            try:
                loop = asyncio.get_running_loop()
                outcome = await loop.run_in_executor(self._threads, ssh.check, target)
                lifetime = _RETRY_SECONDS
            except ssh.SshError as error:
                outcome = error
                lifetime = _REFUSED_SECONDS if error.reason == "AuthenticationFailed" else 0
            check = self._checks[key] = _Check(target, time.monotonic() + lifetime, outcome)
        if isinstance(check.outcome, ssh.SshError):
            raise check.outcome.with_traceback(None)
        return check.outcome

    async def _clean(self, host: Host, claim: Claim) -> None:
        """End the claim, or raise. A host that cannot be verified stays claimed, so unusable."""
        if claim.quarantine:
            host.status.phase = HostPhase.QUARANTINED
            raise Problem("Quarantined", claim.quarantine)
        if host.status.phase is not HostPhase.QUARANTINED:
            host.status.phase = HostPhase.CLEANING
            host.set_condition("Ready", False, "Cleaning", f"Cleaning up after {claim.machine}.")
            await self.publish(host)
        try:
            await self._check(host)
            request = {"action": "clean", "claim": claim.id, "force": False}
            reply = await self._agents.ask(await ssh.Target.of(self.api, host), request)
        except (Problem, ssh.SshError) as error:
            host.status.phase = HostPhase.QUARANTINED
            message = f"The Host is cleaned as soon as it can be. {error}"
            raise Problem(error.reason, message, retry=_RETRY_SECONDS) from None
        await self.forget(host.key)
        if reply["state"] == "busy":
            raise Waiting("JobsRunning", f"{reply['cause']}. Cleaning waits for them.", retry=15)
        if reply["state"] == "dirty":
            await self._quarantine(host, reply["residue"])
        await self.update(host, {"spec": {"claim": None}})
        await self.event(host, "Cleaned", f"Verified clean after {claim.machine}.")

    async def _quarantine(self, host: Host, residue: list[str]) -> None:
        more = f" and {len(residue) - 8} more" if len(residue) > 8 else ""
        message = (
            f"Cleaning left {', '.join(residue[:8])}{more}. "
            f"Remove the cause, then run `sluice host retry {host.metadata.name}`."
        )
        await self.update(host, {"spec": {"claim": {"quarantine": message}}})
        host.status.phase = HostPhase.QUARANTINED
        raise Problem("Quarantined", message)


def _require_supported(findings: ssh.Findings) -> None:
    python = findings.facts["python"]
    if tuple(map(int, python.split(".")[:2])) < _MIN_PYTHON:
        message = f"The host has Python {python}. Make python3 version 3.9 or later."
        raise Problem("PythonTooOld", message, retry=_HEALTHY_SECONDS)
    if not findings.facts["systemd"]:
        message = "The host does not run systemd. Install a distribution that does."
        raise Problem("SystemdMissing", message, retry=_HEALTHY_SECONDS)


def _require_free(findings: ssh.Findings) -> None:
    if claim := findings.facts["claimID"]:
        raise Problem(
            "ForeignClaim",
            f"The machine is still under claim {claim}, perhaps as another Host or of another "
            "management cluster. If that claim is over, run `sluice host retry` to clean it.",
            retry=2 * _RETRY_SECONDS,
        )
    if running := findings.facts["schedulers"]:
        raise Problem(
            "InUse",
            f"The machine already serves a cluster ({', '.join(running)}), so Sluice leaves it "
            "alone. Take it out of that cluster first.",
            retry=2 * _RETRY_SECONDS,
        )
