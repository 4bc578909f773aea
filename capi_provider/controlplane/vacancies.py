"""The machines that a Site's driver could make, as Hosts that do not exist yet."""

from collections.abc import Iterator

from capi_provider.hosts import ordering
from capi_provider.hosts.profiling import flavors
from sluice.core import clock
from sluice.core.resources.amounts import Amounts
from sluice.core.resources.hosts import Host
from sluice.core.resources.profiles import Profile
from sluice.core.resources.sites import Flavor, Site

# Each becomes a placeholder node, so this also bounds a job that only new machines fit.
MOST_OF_A_FLAVOR = 32
# A kernel keeps some memory for itself. To expect too much is to pay for a machine in vain.
_MEMORY_LEFT, _MEMORY_KEPT_MIB = 0.92, 32


def of(site: Site) -> Iterator[tuple[Flavor, Host, int]]:
    """Each flavor, a Host of it, and how many the quota holds when the Site is empty."""
    for flavor in site.spec.machines.flavors if site.spec.driver and site.spec.machines else ():
        one, total, count = ordering.amounts_of_flavor(flavor), Amounts(), 0
        while count < MOST_OF_A_FLAVOR and not site.spec.quota.exceeded_by(total := total + one):
            count += 1
        host = Host.model_validate(ordering.new_host(site, flavor, "00000000"))
        host.status.profile = profile_of(site, flavor)
        yield flavor, host, count


def memory_of(flavor: Flavor) -> int:
    """The MiB that such a machine can be expected to offer."""
    return int(flavor.memory_mib * _MEMORY_LEFT) - _MEMORY_KEPT_MIB


def profile_of(site: Site, flavor: Flavor) -> Profile:
    """As the manager will write it."""
    size, price = ordering.amounts_of_flavor(flavor), site.price_of(flavor)
    return Profile.model_validate(flavors.described(size, price, clock.now()))
