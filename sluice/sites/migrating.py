"""Takes an instance that serves no cluster to the hypervisor that its Host names."""

from sluice.core.control.reconciling import Problem, Waiting
from sluice.core.resources.hosts import HostPhase
from sluice.core.resources.instances import CONDITION, InstanceState
from sluice.sites import hypervisors, scopes
from sluice.sites.drivers.interface import DriverError, Guest
from sluice.sites.scopes import InstanceScope


async def migrate(scope: InstanceScope, guest: Guest) -> Waiting | None:
    """Return None once it is where it should be."""
    host, to = scope.host, scope.instance.hypervisor
    if to is None or to == guest.hypervisor:
        return None
    known = [item.name for item in hypervisors.of(scope.site)]
    if to not in known:
        message = f"Site {scope.site.key.name} has no hypervisor {to}."
        remedy = f"Correct spec.instance.hypervisor. It has: {', '.join(known) or 'none'}."
        return Problem("UnknownHypervisor", f"{message} {remedy}")
    if scopes.serves_cluster(host):
        return Waiting("Claimed", f"The machine is migrated to {to} once it serves no cluster.")
    wish, running = (to, scope.instance.migration), guest.state is InstanceState.RUNNING
    if wait := scope.recent_refusal(wish) or await _await_open(scope, to):
        return wait
    if running and (wait := await scope.in_use("migrated")):
        return wait
    busy = Waiting("Migrating", f"The machine is being migrated to {to}.", retry=0)
    host.set_condition(CONDITION, False, busy.reason, busy.message)
    stops = running and scope.instance.migration == "Offline"
    if stops or (running and not host.leased):
        # Whatever becomes of this process, one that stands still is then treated as resumed.
        await scope.begin(HostPhase.POWERING_ON if stops else HostPhase.UNAVAILABLE, busy)
    await scope.reconciler.publish(host)
    # Again, as from here on nothing switches it off.
    if wait := await _await_open(scope, to):
        return wait
    try:
        async with scope.link.starting_up(scope.site, guest.id) as driver:
            await driver.migrate(guest.id, to, live=scope.instance.migration == "Live")
    except DriverError as error:
        problem = scope.note_refusal(wish, error)
        if not stops:
            return problem
    else:
        await scope.reconciler.event(host, "Migrated", f"From {guest.hypervisor} to {to}.")
        try:
            await scope.look()
        except DriverError as error:
            return scopes.problem(error)
    if not stops:
        return None
    scope.restart_timer()
    return Waiting("PoweringOn", "The machine is resuming.", retry=0)


async def _await_open(scope: InstanceScope, name: str) -> Waiting | None:
    closed = name in scope.hypervisors.closed(scope.site)
    return await scope.wake_hypervisor(name) if closed else None
