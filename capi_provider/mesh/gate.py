"""Holds a bootstrap back until its Host can reach the other Sites."""

from sluice.control.runtime import Runtime
from sluice.resources.hosts import Host


class Gate:
    def __init__(self, runtime: Runtime) -> None:
        pass

    def require_connected(self, host: Host) -> None:
        """Raise Waiting until then."""
