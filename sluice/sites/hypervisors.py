"""The Hosts that a libvirt Site names as its hypervisors."""

from collections.abc import Iterable

from sluice.core.control.runtime import Runtime
from sluice.core.kube import events
from sluice.core.resources.hosts import Host, HostPhase
from sluice.core.resources.hypervisors import Hypervisor
from sluice.core.resources.sites import Site


def of(site: Site) -> list[Hypervisor]:
    driver = site.spec.driver
    return driver.libvirt.hypervisors if driver and driver.libvirt else []


class Hypervisors:
    def __init__(self, runtime: Runtime) -> None:
        self._api = runtime.api
        self._hosts = runtime.store(Host.KIND)

    def hosts(self, site: Site) -> dict[str, Host]:
        """By the hypervisor's name."""
        bodies = {h.name: self._hosts.get(site.key.sibling(h.host)) for h in of(site) if h.host}
        return {name: Host.model_validate(body) for name, body in bodies.items() if body}

    def dark(self, site: Site) -> frozenset[str]:
        return frozenset(name for name, host in self.hosts(site).items() if host.down)

    def closed(self, site: Site) -> frozenset[str]:
        """Those on which no guest may start just now."""
        hosts = self.hosts(site).items()
        return frozenset(n for n, h in hosts if h.down or not h.online or not _is_ours(h))

    async def wake(self, site: Site, wanted: Iterable[str]) -> str | None:
        """Switch on one of these, unless one is on its way. Return its name, if there is one."""
        hosts = self.hosts(site)
        closed = [name for name in wanted if name in self.closed(site)]
        sound = [name for name in closed if _can_come(hosts[name])]
        name = min(sound, key=lambda n: (not hosts[n].online, hosts[n].down), default=None)
        if name and not (host := hosts[name]).online:
            await self._api.patch(Host.KIND, host.key, {"spec": host.wish(online=True)})
            message = f"A machine of Site {site.key.name} needs this hypervisor."
            await events.post(self._api, Host.KIND, host.metadata.to_json(), "Needed", message)
        return name


def _is_ours(host: Host) -> bool:
    """Once it is marked while free, nothing claims it."""
    return host.is_hypervisor and not (host.spec.claim or host.spec.move)


def _can_come(host: Host) -> bool:
    stuck = host.status.phase is HostPhase.SET_ASIDE or host.status.is_true("Paused")
    return not (stuck or host.deleting or host.spec.claim or host.spec.move)
