"""A Host's life cycle: a handler for each phase, and the loop that follows their results."""

import dataclasses
import random
from collections.abc import Awaitable, Callable, Mapping

from capi_provider.hosts import checking, phases
from capi_provider.hosts.cleaning import Cleaner
from capi_provider.hosts.power.interface import Switch
from capi_provider.hosts.results import Go, Result, Stay
from sluice.core.control.reconciling import Problem, Waiting
from sluice.core.resources.hosts import Host, HostPhase


@dataclasses.dataclass(frozen=True)
class HostScope:
    host: Host
    switch: Switch
    checker: checking.Checker
    cleaner: Cleaner


async def advance(scope: HostScope) -> Stay | Waiting:
    """Take the Host as far as it can go now."""
    host = scope.host
    result: Result | None = await scope.switch.look()
    if isinstance(result, Go):
        phases.enter(host, result.phase, found=True)
        result = result.wait
    while result is None:
        result = await HANDLERS[host.status.phase or phases.FIRST](scope)
        if isinstance(result, Go):
            phases.enter(host, result.phase)
            result = result.wait
    return result


async def _in_service(scope: HostScope) -> Result:
    claim = scope.host.spec.claim
    if claim and claim.released:
        return await _cleaning(scope)
    return await scope.switch.before_check() or await _check(scope)


async def _cleaning(scope: HostScope) -> Result:
    host, claim = scope.host, scope.host.spec.claim
    if claim is None or not claim.released:
        return Go(HostPhase.UNAVAILABLE)
    if result := await scope.switch.before_check() or await scope.cleaner.end_claim(host, claim):
        return result
    phases.enter(host, HostPhase.UNAVAILABLE)
    return await _check(scope)


async def _check(scope: HostScope) -> Result:
    host, switch = scope.host, scope.switch
    unverified = HostPhase.CLAIMED if host.spec.claim else HostPhase.UNAVAILABLE
    try:
        findings = await scope.checker.check(host)
        if host.spec.claim is None:
            checking.require_free(findings)
    except BaseException as failure:
        # Whatever has cut the check short, nobody may claim the Host on the strength of the last.
        phases.enter(host, unverified)
        if not isinstance(failure, Problem):
            raise
        return await switch.after_failed_check(failure) or failure
    phases.enter(host, HostPhase.CLAIMED if host.spec.claim else HostPhase.AVAILABLE)
    host.set_condition("Ready", True, "Reachable")
    result = await switch.after_check(findings.facts["bootID"])
    return result or Stay(min(switch.due, checking.HEALTHY_SECONDS * random.uniform(1, 1.2)))


async def _off(scope: HostScope) -> Result:
    return await (scope.switch.switch_on() if scope.switch.wanted else scope.switch.stay_off())


HANDLERS: Mapping[HostPhase, Callable[[HostScope], Awaitable[Result]]] = {
    HostPhase.UNAVAILABLE: _in_service,
    HostPhase.AVAILABLE: _in_service,
    HostPhase.CLAIMED: _in_service,
    HostPhase.CLEANING: _cleaning,
    HostPhase.QUARANTINED: _cleaning,
    HostPhase.POWERING_OFF: lambda scope: scope.switch.await_off(),
    HostPhase.OFF: _off,
    HostPhase.POWERING_ON: lambda scope: scope.switch.await_on(),
    HostPhase.SET_ASIDE: lambda scope: scope.switch.recover(),
}
