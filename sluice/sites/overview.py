"""The view behind `sluice sites`."""

import collections
from collections.abc import Sequence

from capi_provider.hosts import ordering
from sluice.core.resources import base
from sluice.core.resources.amounts import Amounts, Quota
from sluice.core.resources.hosts import Host, HostPhase
from sluice.core.resources.sites import Site
from sluice.sites import resting


class Usage(base.Model):
    used: Amounts
    quota: Quota
    hourly_cost: float
    """Of the machines that are on, in USD."""


class SiteView(Usage):
    name: str
    driver: str | None
    hourly_prices: list[float]
    """Of one machine: each price that there is, the lowest first."""
    state: str
    message: str | None
    resting_until: str | None


def describe(sites: Sequence[Site], hosts: Sequence[Host]) -> list[SiteView]:
    """The use is counted afresh, so it is right while the manager is down."""
    members = collections.defaultdict(list)
    for host in hosts:
        if host.spec.site:
            members[host.spec.site].append(host)
    views = [_view(site, members.pop(site.key.name, []), *_state(site)) for site in sites]
    for name, own in members.items():
        remedy = "Hosts name it, but it has no Site, and so no quota or price."
        views.append(_view(Site(metadata=base.Metadata(name=name)), own, "NoSite", remedy))
    return sorted(views, key=lambda view: view.name)


def total(views: Sequence[SiteView]) -> Usage:
    """A limit that one site lacks is lacking in the total."""
    limits = {name: [getattr(view.quota, name) for view in views] for name in Quota.model_fields}
    sums = {name: sum(each) for name, each in limits.items() if each and None not in each}
    return Usage(
        used=sum((view.used for view in views), Amounts()),
        quota=Quota().model_copy(update=sums),  # The sum may pass what one Site may say.
        hourly_cost=round(sum(view.hourly_cost for view in views), 6),
    )


def _view(site: Site, hosts: Sequence[Host], state: str, message: str | None) -> SiteView:
    spec = site.spec
    prices = [f.hourly_price for f in spec.machines.flavors] if spec.machines else [None]
    known = {spec.hourly_price if price is None else price for price in prices}
    return SiteView(
        name=site.key.name,
        driver=next(iter(spec.driver.to_json()), None) if spec.driver else None,
        used=ordering.used(site, hosts),
        quota=spec.quota,
        hourly_prices=sorted(price for price in known if price is not None),
        hourly_cost=round(sum(_cost(site, host) for host in hosts), 6),
        state=state,
        message=message,
        resting_until=site.status.resting_until if state == "Resting" else None,
    )


def _cost(site: Site, host: Host) -> float:
    if host.status.phase is HostPhase.OFF:
        return 0
    if instance := host.spec.instance:
        return instance.record.hourly_price if instance.record else 0
    return site.spec.hourly_price or 0


def _state(site: Site) -> tuple[str, str | None]:
    """The first thing that keeps it from making a machine."""
    status, ready = site.status, site.status.condition("Ready")
    if site.deleting:
        return "Deleting", ready.message or None if ready else None
    if (paused := status.condition("Paused")) and paused.status == "True":
        return "Paused", paused.message
    if ready is None or ready.observed_generation != site.metadata.generation:
        return "Pending", "The manager has not looked at it since it changed."
    if ready.status != "True":
        return "NotReady", ready.message or ready.reason
    if resting.seconds_left(site):
        return "Resting", status.failure.message if status.failure else None
    if (room := status.condition("QuotaAvailable")) and room.status == "False":
        return "Full", room.message
    return "Ready", None
