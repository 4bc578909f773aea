"""Suspends, resumes and migrates a configured instance, and notices when it is lost.

A claim and the first step of each are both written with a version check, so only one can happen.
"""

import contextlib
import time
from typing import NoReturn

from sluice.core import clock
from sluice.core.control.reconciling import Problem, Waiting
from sluice.core.remote.logins import SshError
from sluice.core.resources.hosts import Host, HostPhase
from sluice.core.resources.instances import CONDITION, Failure, InstanceState
from sluice.sites import destroying, hypervisors, resting, scopes
from sluice.sites.drivers import interface
from sluice.sites.drivers.interface import DriverError, Guest
from sluice.sites.links import Listing
from sluice.sites.scopes import InstanceScope

_REST_SECONDS = 600
_REFUSED_SECONDS = 60
# How old a listing may be.
_UNREADY_SECONDS, _ASLEEP_SECONDS = 10, 90


class Unusable(Problem):
    """The machine is not there to be checked. Any other wait leaves a Host that is up in use."""


def serves_cluster(host: Host) -> bool:
    return bool(host.spec.move or (host.spec.claim and not host.leased))


def is_wanted(host: Host) -> bool:
    return host.online or serves_cluster(host)


async def keep(case: InstanceScope) -> None:
    """Return if the machine runs as it should."""
    host = case.host
    listing = await _sight(case)
    if listing is None:
        return
    guest = await case.see(listing)
    if guest is None or guest.state in (InstanceState.FAILED, InstanceState.DESTROYING):
        await _missing(case, listing, guest)
    running = guest.state is InstanceState.RUNNING
    if guest.state is InstanceState.SUSPENDING:
        host.status.phase = HostPhase.POWERING_OFF
        raise _suspending(case)
    if running and host.status.phase is HostPhase.POWERING_OFF:
        # Also if it is wanted again, as the last request may still take effect.
        await _suspend(case)
    if guest.state is InstanceState.SUSPENDED and not is_wanted(host):
        case.consoles.forget(host.key)
        await _fall_asleep(case)
        await _migrate(case, guest)
        raise _asleep(case)
    if guest.state is InstanceState.STARTING and host.status.phase is HostPhase.CLAIMED:
        # The provider may be moving it, and it is for SSH to say whether it works.
        raise Waiting("Starting", "The provider shows the machine as starting.", retry=5)
    if not running or _may_have_slept(host):
        await _resume(case, guest)
    if not is_wanted(host):
        await _suspend(case)
    await _migrate(case, guest)
    if not host.online:
        cause = "Claimed" if host.spec.claim else "Moving"
        raise Waiting(cause, f"The machine stays awake while it is {cause.lower()}.")
    host.set_condition(CONDITION, True, "AsWished")


def _may_have_slept(host: Host) -> bool:
    """`clusterctl move` drops the phase."""
    return host.down or (host.status.phase is None and (host.leased or not host.spec.claim))


async def _sight(case: InstanceScope) -> Listing | None:
    """A Host that is up never waits for its provider, which the Site's reconciler watches."""
    host, instance, status = case.host, case.instance, case.host.status.instance
    misplaced = instance.hypervisor not in (None, status and status.hypervisor)
    if host.status.phase is HostPhase.OFF and not (is_wanted(host) or misplaced):
        return await case.link.look(case.site, instance.id, _ASLEEP_SECONDS)
    if _may_have_slept(host) or not is_wanted(host) or (misplaced and not serves_cluster(host)):
        return await case.link.look(case.site, instance.id)
    if host.spec.address and (host.status.is_true("Ready") or status is None):
        return case.link.last(case.site, instance.id)
    return await case.link.look(case.site, instance.id, _UNREADY_SECONDS)


async def _missing(case: InstanceScope, listing: Listing, guest: Guest | None) -> NoReturn:
    host, claim = case.host, case.host.spec.claim
    if guest is None and (name := case.dark_hypervisor()):
        if not is_wanted(host):
            await _fall_asleep(case)
            raise _asleep(case)
        await _need_hypervisor(case, name, HostPhase.POWERING_ON)
    if guest is None:
        case.require_answer(listing)
        if case.elapsed < case.settle_seconds:
            raise Waiting("NotListed", "The provider does not list the machine yet.", retry=5)
    cause = f"shows the machine as {guest.state}" if guest else "no longer has the machine"
    with contextlib.suppress(SshError):
        await case.consoles.facts(host)
        doubt = Problem("InstanceFailed", f"The provider {cause}, but it answers.", retry=60)
        raise doubt if guest else destroying.unlisted(case)
    if claim and claim.released and not claim.lease:
        # A cloud may call a machine failed that still runs.
        if guest and guest.state is InstanceState.FAILED and not claim.force:
            host.status.phase = HostPhase.QUARANTINED
            remedy = f"If no job can run on it, run `sluice host release {host.key.name} --force`."
            raise Unusable("InstanceLost", f"The provider {cause}. {remedy}", retry=60)
        # There is nothing to clean. If it comes back, its own record of the claim keeps it out.
        await case.owner.update(host, {"spec": {"claim": None}})
    # A borrower's disk may yet be saved.
    held = host.spec.claim and (guest or not host.leased)
    host.status.phase = HostPhase.CLAIMED if held else HostPhase.SET_ASIDE
    remedy = "Delete its Machine or lease, if it has one, and then the Host."
    raise Unusable("InstanceLost", f"The provider {cause}. {remedy}", retry=3 * _UNREADY_SECONDS)


async def _fall_asleep(case: InstanceScope) -> None:
    if case.host.status.phase is HostPhase.POWERING_OFF:
        await case.owner.event(case.host, "Suspended", "The machine is suspended.")
    case.host.status.phase = HostPhase.OFF


def _asleep(case: InstanceScope) -> Waiting:
    case.host.set_condition(CONDITION, True, "AsWished")
    return Waiting("Off", "The machine is suspended.", retry=_REST_SECONDS)


async def _suspend(case: InstanceScope) -> None:
    """Return only if it is to stay awake after all."""
    host = case.host
    try:
        _require_untried(case, "suspend")
        if host.spec.claim and not host.leased:
            return
        await _require_free(case, "suspended")
    except Waiting as wait:
        # One that is going down no longer answers.
        going = wait.reason == "NotVerifiedFree" and _waited(case) < scopes.SETTLE_SECONDS
        if host.status.phase is HostPhase.POWERING_OFF and going:
            raise _suspending(case) from None
        if host.down:
            host.status.phase = HostPhase.UNAVAILABLE
        raise
    if host.status.phase is not HostPhase.POWERING_OFF:
        await _begin(case, HostPhase.POWERING_OFF, _suspending(case))
    try:
        async with case.link.changing(case.site, case.instance.id) as driver:
            await driver.suspend(case.instance.id)
    except DriverError as error:
        if error.reason not in (interface.UNREACHABLE, interface.FAILED):
            host.status.phase = HostPhase.UNAVAILABLE
            raise _refused(case, "suspend", error) from None
        raise
    raise _suspending(case)


async def _resume(case: InstanceScope, guest: Guest) -> None:
    host = case.host
    if host.status.phase not in (HostPhase.POWERING_ON, HostPhase.SET_ASIDE):
        _restart_timer(case)
        host.status.phase = HostPhase.POWERING_ON
    wait = Waiting("PoweringOn", "The machine is resuming.", retry=scopes.pause(_waited(case)))
    try:
        if guest.state is InstanceState.SUSPENDED:
            await _start(case, guest, wait)
        if guest.state is InstanceState.RUNNING:
            # Its clock has stood still, and munge refuses what is five minutes off.
            await case.consoles.ask(host, "set_clock")
            await case.owner.event(host, "Resumed", "The machine is up.")
            host.status.phase = HostPhase.UNAVAILABLE
            return
        cause = "The provider is starting it."
    except SshError as error:
        cause = str(error)
        # A borrower may have locked the manager out, which must not keep the machine awake.
        if host.leased and not is_wanted(host):
            host.status.phase = HostPhase.CLAIMED
            return
    except DriverError as error:
        failure = Failure(reason=error.reason, message=str(error))
        if error.reason == interface.NO_CAPACITY or _is_overdue(case):
            await _set_aside(case, failure)
        raise
    if _is_overdue(case):
        limit = case.machines.boot_timeout_seconds
        message = f"The machine is not up {limit} s after it was resumed. {cause}"
        await _set_aside(case, Failure(reason="ResumeTimedOut", message=message))
    raise wait


async def _start(case: InstanceScope, guest: Guest, wait: Waiting) -> None:
    if case.host.status.phase is HostPhase.POWERING_ON and case.memory.refused is None:
        case.host.set_condition("Ready", False, wait.reason, wait.message)
        await case.owner.publish(case.host)
    await _require_open(case, guest.hypervisor, HostPhase.POWERING_ON)
    _require_untried(case, "resume")
    try:
        async with case.link.starting_up(case.site, guest.id) as driver:
            await driver.resume(guest.id)
    except DriverError as error:
        _refused(case, "resume", error, scopes.RETRY_SECONDS)
        raise


async def _set_aside(case: InstanceScope, cause: Failure) -> NoReturn:
    """It is kept, and still tried. But a Machine that waits for it looks elsewhere."""
    host = case.host
    if host.spec.claim is None and host.status.phase is not HostPhase.SET_ASIDE:
        await resting.begin(case.owner.api, case.site, cause)
        host.status.phase = HostPhase.SET_ASIDE
    raise Problem(cause.reason, cause.message, retry=3 * scopes.RETRY_SECONDS)


async def _migrate(case: InstanceScope, guest: Guest) -> None:
    host, to = case.host, case.instance.hypervisor
    if to is None or to == guest.hypervisor:
        return
    known = [item.name for item in hypervisors.of(case.site)]
    if to not in known:
        message = f"Site {case.site.key.name} has no hypervisor {to}."
        remedy = f"Correct spec.instance.hypervisor. It has: {', '.join(known) or 'none'}."
        raise Problem("UnknownHypervisor", f"{message} {remedy}")
    if serves_cluster(host):
        raise Waiting("Claimed", f"The machine is migrated to {to} once it serves no cluster.")
    wish, running = (to, case.instance.migration), guest.state is InstanceState.RUNNING
    _require_untried(case, wish)
    await _require_open(case, to)
    if running:
        await _require_free(case, "migrated")
    busy = Waiting("Migrating", f"The machine is being migrated to {to}.", retry=0)
    host.set_condition(CONDITION, False, busy.reason, busy.message)
    stops = running and case.instance.migration == "Offline"
    if stops or (running and not host.leased):
        # Whatever becomes of this process, one that stands still is then treated as resumed.
        await _begin(case, HostPhase.POWERING_ON if stops else HostPhase.UNAVAILABLE, busy)
    await case.owner.publish(host)
    # Again, as from here on nothing switches it off.
    await _require_open(case, to)
    try:
        async with case.link.starting_up(case.site, guest.id) as driver:
            await driver.migrate(guest.id, to, live=case.instance.migration == "Live")
    except DriverError as error:
        problem = _refused(case, wish, error)
        if not stops:
            raise problem from None
    else:
        await case.owner.event(host, "Migrated", f"From {guest.hypervisor} to {to}.")
        await case.look()
    if stops:
        _restart_timer(case)
        raise Waiting("PoweringOn", "The machine is resuming.", retry=0)


async def _require_open(
    case: InstanceScope, name: str | None, phase: HostPhase | None = None
) -> None:
    if name and name in case.hypervisors.closed(case.site):
        await _need_hypervisor(case, name, phase)


async def _need_hypervisor(case: InstanceScope, name: str, phase: HostPhase | None) -> NoReturn:
    if phase and case.host.status.phase is not HostPhase.SET_ASIDE:
        case.host.status.phase = phase
    if await case.hypervisors.wake(case.site, [name]):
        raise Waiting("WakingHypervisor", f"Hypervisor {name} is being switched on.", retry=3)
    message = f"Hypervisor {name} is set aside, paused or in use. See its Host."
    if phase and case.host.spec.claim is None:
        case.host.status.phase = HostPhase.SET_ASIDE
    raise Problem("HypervisorUnavailable", message, retry=3 * scopes.RETRY_SECONDS)


async def _require_free(case: InstanceScope, verb: str) -> None:
    if case.host.leased:
        return
    try:
        facts = await case.consoles.facts(case.host)
    except SshError as error:
        message = f"The machine is not {verb}, as it cannot be verified free. {error}"
        raise Problem("NotVerifiedFree", message, retry=scopes.RETRY_SECONDS) from None
    if facts["claimID"] or facts["schedulers"] or facts["jobs"]:
        message = f"The machine is not {verb}, as it still serves a cluster."
        raise Problem("InUse", message, retry=scopes.RETRY_SECONDS)


async def _begin(case: InstanceScope, phase: HostPhase, shown: Waiting) -> None:
    """Provided that nobody has claimed or changed the Host since it was read."""
    host = case.host
    patch = {"metadata": {"resourceVersion": host.metadata.resource_version}}
    patch["status"] = {"phase": phase}
    written = await case.owner.api.patch(Host.KIND, host.key, patch, subresource="status")
    host.metadata.resource_version = written["metadata"]["resourceVersion"]
    host.status.phase = phase
    host.set_condition("Ready", False, shown.reason, shown.message)
    _restart_timer(case)
    await case.owner.publish(host)


def _require_untried(case: InstanceScope, wish: object) -> None:
    refused, case.memory.refused = case.memory.refused, None
    if refused and refused[0] == wish and (left := refused[2] - time.monotonic()) > 0:
        case.memory.refused = refused
        raise Problem(refused[1].reason, refused[1].message, retry=left)


def _refused(
    case: InstanceScope, wish: object, error: DriverError, seconds: float = _REFUSED_SECONDS
) -> Problem:
    problem = Problem(error.reason, str(error), retry=seconds)
    case.memory.refused = wish, problem, time.monotonic() + seconds
    return problem


def _suspending(case: InstanceScope) -> Waiting:
    retry = scopes.pause(_waited(case))
    return Waiting("PoweringOff", "The machine is being suspended.", retry=retry)


def _restart_timer(case: InstanceScope) -> None:
    if case.host.status.instance:
        case.host.status.instance.since = clock.now()


def _waited(case: InstanceScope) -> float:
    status = case.host.status.instance
    return time.time() - clock.parse_time(status.since) if status and status.since else 0


def _is_overdue(case: InstanceScope) -> bool:
    return _waited(case) > case.machines.boot_timeout_seconds
