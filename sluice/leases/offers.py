"""Finds the cheapest Site that can serve a whole lease, or says why none can."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

from capi_provider.hosts import ordering
from capi_provider.infrastructure import choosing
from sluice.core import clock
from sluice.core.control.reconciling import Problem
from sluice.core.resources.amounts import Amounts
from sluice.core.resources.hosts import Host
from sluice.core.resources.kinds import Key
from sluice.core.resources.leases import HostLease, Lending
from sluice.core.resources.sites import Flavor, Site
from sluice.leases import loans

# Those that pass by themselves come first. The others need another request, or an admin.
WAITS = ("NoRoom", "Failed")
_REASONS = (*WAITS, "OverQuota", "TermTooLong", "NotLent")


@dataclasses.dataclass(frozen=True)
class Stock:
    """A Site that lends to the lease's namespace, with the Hosts of its own namespace."""

    site: Site
    lending: Lending
    hosts: Sequence[Host]


@dataclasses.dataclass(frozen=True)
class Offer:
    stock: Stock
    price: float
    flavor: Flavor | None = None
    hosts: Sequence[Host] = ()


def lends_to(site: Site, lease: HostLease) -> bool:
    lending = site.spec.lending
    listed = lending is not None and lending.quota_of(lease.key.namespace) is not None
    return listed and lease.spec.site in (None, site.key.name) and not site.deleting


def best(lease: HostLease, stocks: Sequence[Stock], failed: Mapping[Key, str], now: float) -> Offer:
    """`failed` has the Sites (for VMs) or the Hosts that have just let this lease down, and how."""
    offers, refusals = [], []
    for stock in sorted(stocks, key=lambda item: item.site.key):
        try:
            offers.append((_vms if lease.spec.type == "VM" else _hosts)(lease, stock, failed, now))
        except Problem as problem:
            refusals.append((problem.reason, f"Site {stock.site.key.name}: {problem.message}"))
    if offers:
        return min(offers, key=lambda offer: offer.price)
    if not refusals:
        named = f" named {lease.spec.site}" if lease.spec.site else ""
        raise Problem(
            "NotLent",
            f"No Site{named} lends to namespace {lease.key.namespace}. "
            "An admin can list it in a Site's spec.lending.namespaces.",
        )
    refusals.sort(key=lambda refusal: _REASONS.index(refusal[0]))
    raise Problem(refusals[0][0], " ".join(message for _, message in refusals))


def _vms(lease: HostLease, stock: Stock, failed: Mapping[Key, str], now: float) -> Offer:
    site, allowed = stock.site, stock.lending.flavors
    flavors = site.spec.machines.flavors if site.spec.machines and site.spec.driver else []
    lent = [flavor for flavor in flavors if allowed is None or flavor.name in allowed]
    if not lent:
        hint = " Ask for type Host." if stock.lending.host_selector else ""
        raise Problem("NotLent", f"it lends no VMs.{hint}")
    fitting = [flavor for flavor in lent if lease.spec.flavor in (None, flavor.name)]
    if not fitting:
        raise Problem("NotLent", f"ask for one of its flavors: {', '.join(f.name for f in lent)}.")
    flavor = min(fitting, key=lambda f: (site.price_of(f), f.gpus, f.cpus, f.memory_mib))
    wanted = sum([ordering.amounts_of_flavor(flavor)] * lease.spec.count, Amounts())
    _require_term(lease, stock, now)
    if site.key in failed:
        raise Problem("Failed", f"{failed[site.key]} It will be tried again.")
    _require_quota(lease, stock, wanted)
    if not ordering.is_open(site):
        raise Problem("NoRoom", "it makes no machines just now. The lease waits.")
    if site.spec.quota.exceeded_by(ordering.used(site, stock.hosts) + wanted):
        raise Problem("NoRoom", "it is full. The lease waits.")
    return Offer(stock, site.price_of(flavor), flavor=flavor)


def _hosts(lease: HostLease, stock: Stock, failed: Mapping[Key, str], now: float) -> Offer:
    site, count = stock.site, lease.spec.count
    lent = [host for host in stock.hosts if _is_lent(host, stock)]
    if len(lent) < count:
        message = f"it lends only {len(lent)} whole." if lent else "it lends no whole Hosts."
        raise Problem("NotLent", message)
    _require_term(lease, stock, now)
    failures = [failed[host.key] for host in lent if host.key in failed]
    usable = [host for host in lent if _is_usable(host) and host.key not in failed]
    if len(usable) < count and failures:
        raise Problem("Failed", f"{failures[0]} It will be tried again.")
    _require_quota(lease, stock, Amounts(instances=count))
    if len(usable) < count:
        raise Problem(
            "NoRoom", f"{len(usable)} of the Hosts that it lends are free. The lease waits."
        )

    def size(host: Host) -> tuple[int, int, int]:
        amounts = ordering.amounts_of(site, host)
        return amounts.gpus, amounts.cpus, amounts.memory_mib

    # The smallest, which are the likeliest to fit the quota, and of those the ones that are on.
    chosen = sorted(usable, key=lambda h: (size(h), h.down, not h.online, h.key))[:count]
    _require_quota(lease, stock, sum((ordering.amounts_of(site, h) for h in chosen), Amounts()))
    return Offer(stock, site.spec.hourly_price or 0.0, hosts=chosen)


def _is_lent(host: Host, stock: Stock) -> bool:
    selector = stock.lending.host_selector
    own = host.spec.site == stock.site.key.name and host.spec.instance is None
    safe = stock.lending.sudo != "Always" or host.spec.reset == "Hook"
    return own and safe and selector is not None and selector.matches(host.metadata.labels)


def _is_usable(host: Host) -> bool:
    drained = host.status.profile and host.status.profile.drained
    free = choosing.is_free(host) or choosing.is_waking(host) or host.wakeable
    return free and not (host.held or host.spec.move or drained)


def _require_term(lease: HostLease, stock: Stock, now: float) -> None:
    longest = stock.lending.max_term_seconds
    if clock.parse_time(lease.spec.until) > math.floor(now) + longest:
        raise Problem("TermTooLong", f"it lends for {spell(longest)} at most. Ask for less.")


def _require_quota(lease: HostLease, stock: Stock, wanted: Amounts) -> None:
    namespace = lease.key.namespace
    quota = stock.lending.quota_of(namespace)
    assert quota is not None
    if passed := quota.exceeded_by(loans.held(namespace, stock.site, stock.hosts) + wanted):
        message = f"this would pass the namespace's quota of {passed}."
        remedy = "Ask for less." if quota.exceeded_by(wanted) else "Release another lease."
        raise Problem("OverQuota", f"{message} {remedy}")


def spell(seconds: int) -> str:
    parts = []
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)):
        count, seconds = divmod(seconds, length)
        parts += [f"{count}{unit}"] * bool(count)
    return "".join(parts) or "0s"
