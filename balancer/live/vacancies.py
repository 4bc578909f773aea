"""The room in a Balancer's Sites, as Hosts that do not exist yet."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from capi_provider.controlplane import vacancies
from capi_provider.hosts import ordering, phases
from sluice.core import names
from sluice.core.resources.amounts import Amounts
from sluice.core.resources.balancers import Balancer
from sluice.core.resources.hosts import Facts, Host, HostPhase
from sluice.core.resources.sites import Flavor, Site

# Every decision looks at each.
_MOST = 2048

# By Site, flavor, processors and memory: what the last such machine turned out to be.
Samples = dict[tuple[str, str, int, int], Facts]


class Vacancy(NamedTuple):
    site: Site
    flavor: Flavor
    host: Host


def of(balancer: Balancer, sites: Mapping[str, Site], samples: Samples) -> dict[str, Vacancy]:
    """By a name that no Host can have. The decision itself sees to quotas and failures."""
    kinds = [
        (site, flavor, host, count)
        for terms in balancer.spec.sites or ()
        if (site := sites.get(terms.name))
        for flavor, host, count in vacancies.of(site)
        if terms.flavors is None or flavor.name in terms.flavors
    ]
    most = min(max(group.max for group in balancer.spec.groups), _MOST // max(1, len(kinds)))
    found = {}
    for site, flavor, host, count in kinds:
        host.metadata.labels[names.MADE_BY_LABEL] = balancer.key.name
        phases.enter(host, HostPhase.OFF)
        host = _expected(host, site, flavor, samples)
        # Even one that the quota never holds, so that the decision can say so.
        for number in range(max(1, min(count, most))):
            name = f"{site.key.name}/{flavor.name}/{number + 1}"
            metadata = host.metadata.model_copy(update={"name": name})
            found[name] = Vacancy(site, flavor, host.model_copy(update={"metadata": metadata}))
    return found


def faults(balancer: Balancer, sites: Mapping[str, Site]) -> Iterator[str]:
    for terms in balancer.spec.sites or ():
        if (site := sites.get(terms.name)) is None:
            yield f"There is no Site {terms.name}. Create it, or remove it from spec.sites."
        elif not (site.spec.driver and site.spec.machines):
            yield f"Site {terms.name} makes no machines. Give it spec.driver and spec.machines."
        elif unknown := [name for name in terms.flavors or () if not site.flavor(name)]:
            yield f"Site {terms.name} has no flavor {unknown[0]}. Correct spec.sites."


def learn(samples: Samples, hosts: Sequence[Host], sites: Mapping[str, Site]) -> None:
    """A flavor that promises more than its machines have would be ordered again and again."""
    for host in hosts if sites else ():
        site, instance = sites.get(host.spec.site or ""), host.spec.instance
        # A borrower can make a machine say anything.
        if site and instance and host.status.facts and not host.leased:
            size = ordering.amounts_of(site, host)
            samples[_key(site, instance.flavor, size)] = host.status.facts


def completed(host: Host, sites: Mapping[str, Site], samples: Samples) -> Host:
    """A machine that has been ordered and has not yet answered is still as it was expected."""
    if host.spec.instance is None or (host.status.facts and host.status.profile):
        return host
    site = sites.get(host.spec.site or "")
    flavor = site.flavor(host.spec.instance.flavor) if site else None
    return _expected(host, site, flavor, samples) if site and flavor else host


def _expected(host: Host, site: Site, flavor: Flavor, samples: Samples) -> Host:
    sample = samples.get(_key(site, flavor.name, ordering.amounts_of_flavor(flavor)))
    facts = host.status.facts or Facts(
        hostname=host.key.name,
        os="",
        architecture=sample.architecture if sample else "",
        cpus=sample.cpus if sample else flavor.cpus,
        memory_mib=sample.memory_mib if sample else vacancies.memory_of(flavor),
        python="",
    )
    profile = host.status.profile or vacancies.profile_of(site, flavor)
    status = host.status.model_copy(update={"facts": facts, "profile": profile})
    return host.model_copy(update={"status": status})


def _key(site: Site, flavor: str, size: Amounts) -> tuple[str, str, int, int]:
    return site.key.name, flavor, size.cpus, size.memory_mib
