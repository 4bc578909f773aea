"""Sites, their hypervisors and VMs, and leases, in the decision's terms."""

import dataclasses
import math
from collections.abc import Iterator, Mapping

from balancer import model
from balancer.live import states
from balancer.live.inventory import Inventory
from balancer.model import Size, State, Vm, VmState
from capi_provider.hosts import ordering
from sluice.core import clock, names
from sluice.core.resources.balancers import Balancer
from sluice.core.resources.hosts import Host, HostPhase
from sluice.core.resources.instances import Instance, InstanceState
from sluice.core.resources.leases import LeasePhase
from sluice.core.resources.sites import Site

_ASLEEP = (HostPhase.AVAILABLE, HostPhase.POWERING_OFF, HostPhase.OFF)


def usable(
    balancer: Balancer, inventory: Inventory, shunned: Mapping[str, str]
) -> Iterator[model.Site]:
    """`shunned` says, by Site, what has just gone wrong there that its status may not show."""
    failures = {
        host.spec.site: f"has failed to make {host.key.name}"
        for host in inventory.hosts
        if host.status.phase is HostPhase.SET_ASIDE and failure_of(host)
        if host.metadata.labels.get(names.MADE_BY_LABEL) == balancer.key.name
    }
    for terms in balancer.spec.sites or ():
        if site := inventory.sites.get(terms.name):
            quota, machines = site.spec.quota, site.spec.machines
            yield model.Site(
                terms.name,
                _limit(quota.instances),
                _limit(quota.cpus) * 1000,
                _limit(quota.memory_mib),
                _limit(quota.gpus),
                suspends=machines is not None and machines.when_idle == "Suspend",
                closed=_closure(site) or shunned.get(terms.name) or failures.get(terms.name, ""),
            )


def hypervisors(inventory: Inventory) -> Iterator[model.Hypervisor]:
    for name, site in inventory.sites.items():
        libvirt = site.spec.driver.libvirt if site.spec.driver else None
        for item in libvirt.hypervisors if libvirt else ():
            room = Size(item.cpus * 1000, item.memory_mib)
            yield model.Hypervisor(item.name, name, room, item.host or "")


def leases(inventory: Inventory) -> Iterator[model.Lease]:
    for name, lease in inventory.leases.items():
        until = clock.parse_time(lease.status.until) if lease.status.until else math.inf
        yield model.Lease(name, lease.spec.user, until, lease.status.phase is LeasePhase.ACTIVE)


def placed(seen: model.Host, host: Host, inventory: Inventory, balancer: str) -> model.Host:
    """`seen`, with what the Host is to its Site and to a lease."""
    lease = (host.spec.claim.lease if host.spec.claim else None) or ""
    site, instance = inventory.sites.get(host.spec.site or ""), host.spec.instance
    if seen.name in inventory.hypervisors:
        seen = dataclasses.replace(seen, state=_of_hypervisor(host) or seen.state)
    if lease:
        seen = dataclasses.replace(seen, lease=lease, state=State.UNAVAILABLE)
    if site:
        size = ordering.amounts_of(site, host)
        seen = dataclasses.replace(seen, takes=Size(size.cpus * 1000, size.memory_mib, size.gpus))
    if instance is None:
        return seen
    maker = host.metadata.labels.get(names.MADE_BY_LABEL)
    vm = _vm(host, instance, inventory, own=maker == balancer)
    state = seen.state
    # Or a second machine would be ordered while this one starts, or is checked once more.
    if host.status.phase in (None, HostPhase.POWERING_ON, *_ASLEEP) and _is_unspoken_for(host):
        state = State.OFF if instance.suspended or vm.state is VmState.UNMADE else State.FREE
    return dataclasses.replace(
        seen,
        state=state,
        vm=vm,
        # Another Balancer could not give back a machine that this one had taken.
        fixed=seen.fixed or maker not in (None, balancer),
    )


def _vm(host: Host, instance: Instance, inventory: Inventory, *, own: bool) -> Vm:
    if host.key.name in inventory.vacancies:
        return Vm(VmState.UNMADE, instance.flavor, own=True)
    shown, claim = host.status.instance, host.spec.claim
    here = (shown.hypervisor if shown else None) or ""
    # Under a cluster's claim, neither wish is obeyed.
    obeyed = claim is None or bool(claim.lease)
    elsewhere = instance.hypervisor if obeyed and instance.hypervisor != here else None
    asleep, state = obeyed and instance.suspended, VmState.CHANGING
    if failure := failure_of(host):
        state = VmState.FAILED
    elif shown and not host.deleting and not host.status.is_true("Paused"):
        if asleep and shown.state is InstanceState.SUSPENDED:
            state = VmState.SUSPENDED
        elif shown.state is InstanceState.RUNNING and not (asleep or elsewhere or host.down):
            state = VmState.RUNNING
    return Vm(
        state,
        instance.flavor,
        own,
        here,
        elsewhere or "",
        live=instance.migration == "Live",
        unused_since=_unused_since(host, inventory),
        failure=failure,
    )


def failure_of(host: Host) -> str:
    """Why a machine will never serve, if it is certain that nothing runs on it."""
    claim, ready = host.spec.claim, host.status.condition("Ready")
    if host.deleting or states.is_withheld(host):
        return ""
    if claim:
        # Cleaning has ended, and it waits for jobs.
        return "cleaning left something behind" if claim.released and claim.quarantine else ""
    cause = (ready.message if ready else "") or "it was set aside"
    return cause if host.status.phase is HostPhase.SET_ASIDE else ""


def _unused_since(host: Host, inventory: Inventory) -> float:
    lease = inventory.leases.get((host.spec.claim.lease if host.spec.claim else None) or "")
    for machine in lease.status.machines if lease else ():
        if (machine.namespace, machine.host) == host.key and machine.idle_since:
            return clock.parse_time(machine.idle_since)
    return math.inf


def _is_unspoken_for(host: Host) -> bool:
    taken = host.spec.claim or host.spec.move or host.held or host.deleting
    drained = host.status.profile and host.status.profile.drained
    return not (taken or drained or host.status.is_true("Paused"))


def _of_hypervisor(host: Host) -> State | None:
    """To the rest of Sluice it is never free, as no Machine may claim it."""
    if not _is_unspoken_for(host):
        return None
    if not host.online:
        return State.OFF if host.status.phase in _ASLEEP else None
    sound = host.status.phase is HostPhase.AVAILABLE and host.status.is_true("Ready")
    return State.FREE if sound else None


def _closure(site: Site) -> str:
    if ordering.is_open(site):
        return ""
    if site.deleting or site.status.is_true("Paused"):
        return "is being deleted" if site.deleting else "is paused"
    if site.status.is_true("Ready") and site.status.resting_until:
        return f"rests after a failure until {site.status.resting_until}"
    return "is not Ready"


def _limit(value: int | None) -> float:
    return math.inf if value is None else value
