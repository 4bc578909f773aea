"""Tells this process's SlurmBridges from those of another with a different --watch-filter."""

from sluice.core.control.runtime import Runtime
from sluice.core.resources.bridges import SlurmBridge
from sluice.core.resources.kinds import Json, Key


class Shard:
    def __init__(self, runtime: Runtime) -> None:
        self._scope, self._bridges = runtime.scope, runtime.store(SlurmBridge.KIND)

    def has(self, bridge: Key | None) -> bool:
        """What a SlurmBridge has left behind is everyone's to clear away."""
        body = self._bridges.get(bridge) if bridge else None
        return self.covers(body) if body else bridge is not None

    def covers(self, bridge: Json) -> bool:
        return self._scope.covers_labels(bridge["metadata"].get("labels", {}))
