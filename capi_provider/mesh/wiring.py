"""Adds this package's controllers to the manager."""

from capi_provider.infrastructure.playbooks import Agents
from capi_provider.mesh.sending import Sender
from capi_provider.mesh.tunnels import Tunnels
from sluice.control.runtime import Runtime


def add(runtime: Runtime, agents: Agents) -> None:
    Tunnels(runtime, Sender(runtime.api))
