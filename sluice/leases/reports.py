"""What a borrower, who may not read Hosts, is shown of one."""

from sluice.core.resources.hosts import HostPhase
from sluice.core.resources.leases import LeasedMachine, LeasedState
from sluice.leases.loans import Lent


def state(lent: Lent) -> LeasedState:
    host = lent.host
    if host.spec.instance and host.spec.instance.suspended:
        return LeasedState.SUSPENDED
    if host.status.phase is HostPhase.SET_ASIDE:
        return LeasedState.UNREACHABLE
    if host.status.phase is not HostPhase.CLAIMED:
        return LeasedState.STARTING
    return LeasedState.RUNNING if host.status.is_true("Ready") else LeasedState.UNREACHABLE


def trouble(lent: Lent) -> str:
    name, ready = lent.host.key.name, lent.host.status.condition("Ready")
    if lent.host.deleting and not lent.loan.granted:
        return f"Host {name} is being removed."
    return f"Host {name}: {ready.message if ready else 'It has not been checked yet.'}"


def machine(lent: Lent, account: str | None = None) -> LeasedMachine:
    """Without the account, it has no login yet."""
    host = lent.host
    shown = LeasedMachine(host=host.key.name, namespace=host.key.namespace)
    if account:
        shown.state, shown.account = state(lent), account
        shown.address, shown.port = host.spec.address or None, host.spec.port
        shown.host_key = host.spec.host_key
    return shown
