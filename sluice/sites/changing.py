"""What suspending, resuming and migrating an instance have in common."""

import time

from capi_provider.hosts import phases
from sluice.core import clock
from sluice.core.control.reconciling import Problem, Waiting
from sluice.core.remote.logins import SshError
from sluice.core.resources.hosts import Host, HostPhase
from sluice.sites import scopes
from sluice.sites.drivers.interface import DriverError
from sluice.sites.scopes import InstanceScope

_REFUSED_SECONDS = 60


def serves_cluster(host: Host) -> bool:
    return bool(host.spec.move or (host.spec.claim and not host.leased))


async def in_use(scope: InstanceScope, verb: str) -> Problem | None:
    """Why the machine cannot be taken for free. A borrower's is the borrower's to stop."""
    if scope.host.leased:
        return None
    try:
        facts = await scope.consoles.facts(scope.host)
    except SshError as error:
        message = f"The machine is not {verb}, as it cannot be verified free. {error}"
        return Problem("NotVerifiedFree", message, retry=scopes.RETRY_SECONDS)
    if facts["claimID"] or facts["schedulers"] or facts["jobs"]:
        message = f"The machine is not {verb}, as it still serves a cluster."
        return Problem("InUse", message, retry=scopes.RETRY_SECONDS)
    return None


async def begin(scope: InstanceScope, phase: HostPhase, shown: Waiting) -> None:
    await phases.begin(scope.reconciler.api, scope.host, phase)
    restart_timer(scope)
    await scope.reconciler.show(scope.host, shown)


def recent_refusal(scope: InstanceScope, wish: object) -> Problem | None:
    refused, scope.memory.refused = scope.memory.refused, None
    if refused and refused[0] == wish and (left := refused[2] - time.monotonic()) > 0:
        scope.memory.refused = refused
        return Problem(refused[1].reason, refused[1].message, retry=left)
    return None


def note_refusal(
    scope: InstanceScope, wish: object, error: DriverError, seconds: float = _REFUSED_SECONDS
) -> Problem:
    problem = scopes.problem(error, seconds)
    scope.memory.refused = wish, problem, time.monotonic() + seconds
    return problem


def restart_timer(scope: InstanceScope) -> None:
    if scope.host.status.instance:
        scope.host.status.instance.since = clock.now()


def waited(scope: InstanceScope) -> float:
    status = scope.host.status.instance
    return time.time() - clock.parse_time(status.since) if status and status.since else 0
