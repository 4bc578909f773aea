"""Adds this package's controllers to the manager."""

from capi_provider.infrastructure.playbooks import Agents
from sluice.control.runtime import Runtime


def add(runtime: Runtime, agents: Agents) -> None:
    pass
