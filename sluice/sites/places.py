"""Names where a machine is, so that an answer from anywhere else never counts as its being gone."""

from sluice.core.resources.hypervisors import Hypervisor
from sluice.core.resources.sites import Driver

# Of a machine that is ordered, and not yet seen on any hypervisor.
_SOME_HYPERVISOR = "libvirt"
# The settings of a cloud that decide which machines it shows.
_LOCATION = ("endpoint", "authURL", "region", "projectDomainID", "project")


def of_hypervisor(hypervisor: Hypervisor) -> str:
    return f"libvirt {hypervisor.uri}"


def of(driver: Driver, hypervisor: str | None = None) -> str:
    if driver.libvirt:
        named = (item for item in driver.libvirt.hypervisors if item.name == hypervisor)
        return next(map(of_hypervisor, named), _SOME_HYPERVISOR)
    [(kind, settings)] = driver.to_json().items()
    return " ".join([kind, *(f"{name}={settings[name]}" for name in _LOCATION if name in settings)])


def all_of(driver: Driver) -> set[str]:
    hypervisors = driver.libvirt.hypervisors if driver.libvirt else []
    return {of(driver), *map(of_hypervisor, hypervisors)}
