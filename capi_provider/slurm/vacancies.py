"""The machines that a Site's driver could make, as Hosts that do not exist yet."""

from collections.abc import Iterator

from capi_provider.sites import ordering
from sluice.resources.amounts import Amounts
from sluice.resources.hosts import Host
from sluice.resources.sites import Flavor, Site

# Each becomes a placeholder node, so this also bounds a job that only new machines fit.
MOST_OF_A_FLAVOR = 32


def of(site: Site) -> Iterator[tuple[Flavor, Host, int]]:
    """Each flavor, a Host of it, and how many the quota holds when the Site is empty."""
    for flavor in site.spec.machines.flavors if site.spec.driver and site.spec.machines else ():
        one, total, count = ordering.amounts_of_flavor(flavor), Amounts(), 0
        while count < MOST_OF_A_FLAVOR and not site.spec.quota.exceeded_by(total := total + one):
            count += 1
        yield flavor, Host.model_validate(ordering.new_host(site, flavor, "00000000")), count
