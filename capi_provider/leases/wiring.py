"""Adds this package's controllers to the manager."""

from capi_provider.infrastructure.playbooks import Agents
from capi_provider.leases.keeping import Keeper
from capi_provider.leases.leases import LeaseReconciler
from capi_provider.leases.visits import Visits
from sluice.control.runtime import Runtime


def add(runtime: Runtime, agents: Agents) -> None:
    visits = Visits(runtime.api)
    LeaseReconciler(runtime, visits)
    Keeper(runtime, visits)
