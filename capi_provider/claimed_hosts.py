"""Finds the Host behind a Machine, from the caches alone."""

from sluice.core.control.runtime import Runtime
from sluice.core.resources.hosts import Host
from sluice.core.resources.infrastructure import SluiceMachine
from sluice.core.resources.kinds import Json, Key


class ClaimedHosts:
    def __init__(self, runtime: Runtime) -> None:
        self._hosts = runtime.store(Host.KIND)
        self._infrastructure = runtime.store(SluiceMachine.KIND)

    def host_of(self, machine: Json) -> Json | None:
        """None for a Machine of another provider, or one that holds no Host."""
        reference, key = machine["spec"]["infrastructureRef"], Key.of(machine)
        ours = reference["kind"] == SluiceMachine.KIND.name
        body = self._infrastructure.get(key.sibling(reference["name"])) if ours else None
        chosen = body.get("spec", {}).get("host") if body else None
        host = self._hosts.get(key.sibling(chosen["name"])) if chosen else None
        held = host and chosen and host["spec"].get("claim", {}).get("id") == chosen["claimID"]
        return host if held else None
