"""The life of a loan, as pure functions of the time."""

from collections.abc import Sequence

from sluice.core import clock
from sluice.core.resources.hosts import Host
from sluice.core.resources.leases import HostLease
from sluice.core.resources.sites import Site
from sluice.leases import loans
from sluice.leases.loans import Lent, Loan


def wanted_end(lease: HostLease) -> float | None:
    """None for a day that no calendar has, which the schema's pattern lets through."""
    try:
        return clock.parse_time(lease.spec.until)
    except ValueError:
        return None


def latest_end(lent: Lent, site: Site | None) -> float | None:
    """The term runs from when the machine was taken, so no renewal starts it again."""
    lending = site.spec.lending if site and not site.deleting else None
    if lending is None or lending.quota_of(lent.lease.namespace) is None:
        return None
    return clock.parse_time(lent.loan.since) + lending.max_term_seconds


def destroy_at(loan: Loan) -> float | None:
    return clock.parse_time(loan.expired_at) + loan.grace_seconds if loan.expired_at else None


def objection(
    lent: Lent, lease: HostLease, site: Site | None, hosts: Sequence[Host], now: float
) -> tuple[str, str] | None:
    """The reason and the message with which the lease's end is refused, if it is."""
    wanted, latest = wanted_end(lease), latest_end(lent, site)
    if wanted is None:
        return "InvalidTime", f"There is no such time as {lease.spec.until}. Correct spec.until."
    if wanted <= clock.parse_time(lent.loan.until):
        return None
    if wanted <= now:
        return "InvalidTime", f"{lease.spec.until} has passed. Ask for a later end."
    if latest is None or site is None or site.spec.lending is None:
        return "NotLent", f"Site {lent.site.name} no longer lends to this namespace. Ask its admin."
    if wanted > latest:
        limit = clock.format_time(latest)
        return "TermTooLong", f"The Site's longest term ends at {limit}. Ask for no later end."
    if lent.host.deleting:
        return "NotLent", f"The admin wants Host {lent.host.key.name} back. Create another lease."
    quota = site.spec.lending.quota_of(lent.lease.namespace)
    if passed := quota and quota.exceeded_by(loans.held(lent.lease.namespace, site, hosts)):
        return "OverQuota", f"The namespace holds more than its {passed}. Release another lease."
    return None


def advance(
    lent: Lent, lease: HostLease | None, site: Site | None, hosts: Sequence[Host], now: float
) -> Loan:
    """Without a lease, the loan runs out as it was last granted."""
    loan = lent.loan
    if lent.over or (lease and lease.deleting):
        return loan.but(ended=True)
    if lease and loans.digest(lease.spec) == loan.request:
        loan = loan.but(wake=lease.spec.wake)
        if objection(lent, lease, site, hosts, now) is None:
            loan = loan.but(until=lease.spec.until)
    if now < clock.parse_time(loan.until):
        return loan.but(expired_at=None)
    if not (lent.is_vm and loan.granted):
        return loan.but(ended=True)
    # From the suspension, so that neither an outage nor an end in the past eats the grace period.
    loan = loan.but(expired_at=loan.expired_at or clock.format_time(now))
    return loan.but(ended=now >= (destroy_at(loan) or 0))


def should_sleep(before: Loan, after: Loan) -> bool | None:
    """None leaves it to the rules."""
    if after.expired_at:
        return True
    return False if before.expired_at or before.wake != after.wake else None
