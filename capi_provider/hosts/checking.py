"""Logs in to a Host, pins its key, and judges whether it is fit and free."""

import contextlib
import dataclasses
import functools
import time

from sluice.agent import facts
from sluice.core.control.reconciling import Problem, Reconciler
from sluice.core.remote import ssh
from sluice.core.remote.logins import SshError, fingerprint
from sluice.core.remote.workers import Workers
from sluice.core.resources.hosts import Facts, Host
from sluice.core.resources.kinds import Key

HEALTHY_SECONDS = 60
RETRY_SECONDS = 5
# Repeated failed logins get an address banned, so a refused key is tried again only when it
# changes, or after this long.
_REFUSED_SECONDS = 120
RUNS_MANAGER = (
    "Sluice's manager runs on this machine, and must not clean it or switch it off. Run the "
    "manager elsewhere, or remove the Host."
)
_MIN_PYTHON = (3, 9)


@dataclasses.dataclass(frozen=True)
class _Check:
    target: ssh.Target
    expires: float
    outcome: ssh.Findings | SshError


class Checker:
    def __init__(self, reconciler: Reconciler[Host]) -> None:
        self._reconciler = reconciler
        self._workers = Workers(32)
        self._checks: dict[Key, _Check] = {}

    def forget(self, key: Key) -> None:
        self._checks.pop(key, None)

    async def check(self, host: Host) -> ssh.Findings:
        try:
            target = await ssh.Target.of(self._reconciler.api, host)
            findings = await self._remembered(host.key, target)
        except SshError as error:
            raise Problem(error.reason, str(error), retry=RETRY_SECONDS) from None
        if target.host_key is None:
            await self._reconciler.update(host, {"spec": {"hostKey": findings.host_key}})
            message = f"Pinned {fingerprint(findings.host_key)}."
            await self._reconciler.event(host, "HostKeyPinned", message)
            pinned = dataclasses.replace(target, host_key=findings.host_key)
            self._checks[host.key] = dataclasses.replace(self._checks[host.key], target=pinned)
        host.status.facts = Facts.model_validate(findings.facts)
        _require_supported(findings)
        return findings

    async def _remembered(self, key: Key, target: ssh.Target) -> ssh.Findings:
        check = self._checks.get(key)
        if check is None or check.target != target or check.expires < time.monotonic():
            outcome: ssh.Findings | SshError
            try:
                outcome = await self._workers.run(ssh.check, target)
                lifetime = RETRY_SECONDS
            except SshError as error:
                outcome = error
                lifetime = _REFUSED_SECONDS if error.reason == "AuthenticationFailed" else 0
            check = self._checks[key] = _Check(target, time.monotonic() + lifetime, outcome)
        if isinstance(check.outcome, SshError):
            raise check.outcome.with_traceback(None)
        return check.outcome


@functools.cache
def own_boot() -> str | None:
    """A pod has the boot id of its node. Not every system that the manager runs on has one."""
    with contextlib.suppress(OSError):
        return facts.boot_id()
    return None


def require_free(findings: ssh.Findings) -> None:
    if findings.facts["bootID"] == own_boot():
        raise Problem("InUse", RUNS_MANAGER, retry=2 * RETRY_SECONDS)
    if claim := findings.facts["claimID"]:
        raise Problem(
            "ForeignClaim",
            f"The machine is still under claim {claim}, perhaps as another Host or of another "
            "management cluster. If that claim is over, run `sluice host retry` to clean it.",
            retry=2 * RETRY_SECONDS,
        )
    if running := findings.facts["schedulers"]:
        raise Problem(
            "InUse",
            f"The machine already serves a cluster ({', '.join(running)}), so Sluice leaves it "
            "alone. Take it out of that cluster first.",
            retry=2 * RETRY_SECONDS,
        )


def _require_supported(findings: ssh.Findings) -> None:
    python = findings.facts["python"]
    if tuple(map(int, python.split(".")[:2])) < _MIN_PYTHON:
        message = f"The host has Python {python}. Install 3.9 or later, or correct spec.python."
        raise Problem("PythonTooOld", message, retry=HEALTHY_SECONDS)
    if not findings.facts["systemd"]:
        message = "The host does not run systemd. Install a distribution that does."
        raise Problem("SystemdMissing", message, retry=HEALTHY_SECONDS)
