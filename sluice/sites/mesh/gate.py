"""Holds a bootstrap back until its Host can reach the other Sites."""

from sluice.core.control.reconciling import Problem, Waiting
from sluice.core.control.runtime import Runtime
from sluice.core.resources.hosts import Host
from sluice.sites.mesh import planning
from sluice.sites.mesh.views import View

_RETRY_SECONDS = 5


class Gate:
    def __init__(self, runtime: Runtime) -> None:
        self._view = View(runtime)

    def require_connected(self, host: Host) -> None:
        """Raise Waiting until then."""
        status = planning.current_status(host)
        if status and status.admitted:
            return
        # What an earlier claim left must go first, as its routes could cut this cluster off.
        if host.status.mesh is None and self._view.plan(host) is None:
            return
        mesh, message = host.status.mesh, f"Host {host.key.name} waits for its WireGuard tunnels."
        wait = Problem if mesh and mesh.troubled else Waiting
        detail = mesh.message if mesh else ""
        raise wait("WaitingForTunnels", f"{message} {detail}".strip(), retry=_RETRY_SECONDS)
