"""Reads from the caches what the planning needs."""

from sluice.core import names
from sluice.core.control.runtime import Runtime
from sluice.core.resources.hosts import Host
from sluice.core.resources.infrastructure import SluiceMachine
from sluice.core.resources.kinds import Json
from sluice.core.resources.sites import Site
from sluice.sites.mesh import planning


class View:
    def __init__(self, runtime: Runtime) -> None:
        self._hosts = runtime.store(Host.KIND)
        self._sites = runtime.store(Site.KIND)
        self._machines = runtime.store(SluiceMachine.KIND)

    def in_use(self, namespace: str) -> bool:
        """A quick look, which spares most pools the planning."""
        hosts = self._hosts.all(namespace)
        wished = ("wireguard" in site.get("spec", {}) for site in self._sites.all(namespace))
        built = ("mesh" in host.get("status", {}) for host in hosts)
        sited = ("site" in host["spec"] for host in hosts)
        return any(wished) or any(built) or (any(sited) and any(map(_is_public, hosts)))

    def plan(self, host: Host) -> planning.Plan | None:
        namespace = host.key.namespace
        if not self.in_use(namespace):
            return None
        sites = {site.key.name: site for site in self._sites.models(Site, namespace)}
        return planning.plan(host, self._hosts.models(Host, namespace), sites)

    def controllers(self, namespace: str) -> set[str]:
        """The names of the SluiceMachines that belong to a control plane."""
        machines = (body["metadata"] for body in self._machines.all(namespace))
        return {m["name"] for m in machines if names.CONTROL_PLANE_LABEL in m.get("labels", {})}


def _is_public(host: Json) -> bool:
    return any(
        map(planning.is_public, host.get("status", {}).get("facts", {}).get("addresses", []))
    )
