"""Destroys an instance that nobody works on, and makes sure that it is gone."""

import contextlib

from sluice.core import names
from sluice.core.control.reconciling import Problem, Waiting
from sluice.core.remote.logins import SshError
from sluice.core.resources.hosts import Facts
from sluice.core.resources.instances import InstanceState
from sluice.sites import scopes
from sluice.sites.drivers.interface import Guest
from sluice.sites.scopes import InstanceScope

_AT_REST = (InstanceState.SUSPENDED, InstanceState.DESTROYING)


async def destroy(scope: InstanceScope) -> None:
    """Return once it is gone. Raise Waiting or DriverError until then."""
    duplicate = scope.duplicate()
    if duplicate and not duplicate.deleting:
        return
    status = scope.host.status.instance
    told = status is not None and status.state is InstanceState.DESTROYING
    listing, guest = await scope.look()
    if guest is None:
        if name := scope.dark_hypervisor():
            await scope.hypervisors.wake(scope.site, [name])
            message = f"The machine is destroyed once hypervisor {name} is on."
            raise Waiting("WakingHypervisor", message, retry=scopes.RETRY_SECONDS / 2)
        scope.require_answer(listing)
        if not told:
            await _require_absent(scope)
    elif not told:
        await _require_vacant(scope, guest)
        await scope.reconciler.event(scope.host, "Destroying", "The machine is being destroyed.")
    else:
        scope.note(InstanceState.DESTROYING, guest.hypervisor)
    scope.link.abandon(scope.instance.id)
    # Also for one that is not listed, whose disks may be left.
    async with scope.link.changing(scope.site, scope.instance.id) as driver:
        await driver.destroy(scope.instance.id)
    if guest is None:
        return
    scope.note(InstanceState.DESTROYING, guest.hypervisor)
    listing = await scope.link.look(scope.site, scope.instance.id)
    if scope.instance.id in listing.guests or scope.record.place not in listing.places:
        raise Waiting("Destroying", "The provider is destroying the machine.", retry=3)


async def _require_absent(scope: InstanceScope) -> None:
    if scope.elapsed < scope.settle_seconds:
        message = "The machine is not listed. Waiting to see whether it shows after all."
        raise Waiting("Destroying", message, retry=scopes.RETRY_SECONDS / 2)
    if scope.instance.configured and scope.record.place:
        with contextlib.suppress(SshError):
            await scope.consoles.facts(scope.host)
            raise unlisted(scope)


def unlisted(scope: InstanceScope) -> Problem:
    return Problem(
        "NotListed",
        f"The machine answers, but Site {scope.site.key.name} does not list it. Give the Site the "
        "credentials that made it, or restore its tags.",
        retry=6 * scopes.RETRY_SECONDS,
    )


async def _require_vacant(scope: InstanceScope, guest: Guest) -> None:
    """The machine is asked, since after a restore of etcd it knows more than its Host."""
    host, claim, name = scope.host, scope.host.spec.claim, scope.host.key.name
    if guest.state in _AT_REST or (claim and (claim.lease or claim.force)):
        return
    try:
        # With any host key, as after such a restore the Host may have an old one.
        facts = await scope.consoles.facts(host, pinned=False)
    except SshError as error:
        if not scope.instance.configured:
            return
        served = claim or (host.status.facts and host.status.facts.claim_id)
        if guest.state is InstanceState.FAILED and not served:
            return
        mark = f"{scope.site.key.name} {names.DESTROY_GUESTS_ANNOTATION}={guest.id}"
        force = f"sluice host release {name} --force" if claim else f"kubectl annotate site {mark}"
        message = f"It is not known whether jobs run on the machine. {error}"
        remedy = f"To destroy it all the same, run `{force}`."
        raise Problem("CannotVerify", f"{message} {remedy}", retry=scopes.RETRY_SECONDS) from None
    host.status.facts = Facts.model_validate(facts)
    if facts["jobs"]:
        message = "Slurm jobs still run on the machine. It is destroyed when they have ended."
        raise Waiting("JobsRunning", message, retry=scopes.RETRY_SECONDS)
    if facts["claimID"] not in (None, claim and claim.id):
        message = f"The machine is under claim {facts['claimID']}, so it is not destroyed."
        remedy = f"If that claim is over, run `sluice host retry {name}`."
        raise Problem("ForeignClaim", f"{message} {remedy}", retry=scopes.RETRY_SECONDS)
    if facts["schedulers"] and not facts["claimID"]:
        message = "The machine serves a cluster that is not Sluice's. Take it out of that first."
        raise Problem("InUse", message, retry=scopes.RETRY_SECONDS)
