"""Picks the Host for a machine, or says why there is none."""

import collections
import dataclasses
import functools
import math
from collections.abc import Sequence

from sluice.core import names
from sluice.core.control.reconciling import Problem, Waiting
from sluice.core.resources.hosts import Host, HostPhase
from sluice.core.resources.infrastructure import NO_FREE_HOST, SluiceMachine


def is_free(host: Host) -> bool:
    ready = host.status.condition("Ready")
    checked = ready is not None and ready.observed_generation == host.metadata.generation
    available = host.status.phase is HostPhase.AVAILABLE and not host.status.is_true("Paused")
    taken = host.spec.claim or host.deleting or host.is_hypervisor
    return checked and available and host.online and not taken


def is_waking(host: Host) -> bool:
    """Whether it will be free once it has booted."""
    coming = host.online and host.down and host.status.phase is not HostPhase.SET_ASIDE
    spoken_for = host.spec.claim or host.spec.move or host.held or host.deleting
    spoken_for = spoken_for or host.is_hypervisor
    return coming and not spoken_for and not host.status.is_true("Paused")


def group_of(machine: SluiceMachine) -> str | None:
    return machine.metadata.labels.get(names.DEPLOYMENT_NAME_LABEL)


def is_open_to(host: Host, machine: SluiceMachine) -> bool:
    """A hypervisor or a Host on hold is open to none, and a moving one only to its new group."""
    move = host.spec.move
    return not (host.held or host.is_hypervisor) and (
        move is None or (move.committed and move.destination == group_of(machine))
    )


@dataclasses.dataclass(frozen=True)
class Pool:
    hosts: Sequence[Host]
    # The namespace's machines that are not being deleted.
    machines: Sequence[SluiceMachine]

    def choose(self, machine: SluiceMachine, site: str | None = None) -> Host:
        """A free Host or, failing that, one that is booting, or else one to wake."""
        matching = [h for h in self.hosts if _selects(machine, h) and site in (None, h.spec.site)]
        if not matching:
            where = f" in site {site}" if site else ""
            remedy = "Add one, or correct the selector."
            message = f"No Host{where} in this namespace matches spec.hostSelector. {remedy}"
            raise Problem("NoMatchingHost", message)
        matching = _fitting(machine, matching)
        obstacles = {host.key: self._obstacle(host, machine) for host in matching}
        free = sorted((host for host in matching if not obstacles[host.key]), key=_preference)
        if _is_control_plane(machine):
            # It would keep for good a machine that a Balancer has ordered for a burst.
            free.sort(key=lambda host: names.MADE_BY_LABEL in host.metadata.labels)
        if free and free[0].spec.move:
            return free[0]
        if incoming := self._awaited(machine, matching):
            raise Waiting("WaitingForMove", f"Waiting for {', '.join(incoming)} to move here.")
        if free:
            return free[0]
        counts = collections.Counter(obstacles.values())
        detail = ", ".join(f"{count} {state}" for state, count in sorted(counts.items()))
        message = f"No matching Host is free ({detail}). Add a Host, or scale another group down."
        raise Problem(NO_FREE_HOST, message)

    @functools.cached_property
    def _chosen(self) -> dict[str, SluiceMachine]:
        """By Host: the machine that has claimed it, or is about to."""
        return {item.spec.host.name: item for item in self.machines if item.spec.host}

    @functools.cached_property
    def _names_in_use(self) -> set[str]:
        # A borrower may call a machine anything.
        ours = (host for host in self.hosts if not host.leased)
        return {_hostname(h) for h in ours if h.spec.claim or h.key.name in self._chosen}

    @functools.cached_property
    def _starved_controllers(self) -> list[SluiceMachine]:
        def starved(machine: SluiceMachine) -> bool:
            ready = machine.status.condition("Ready")
            return machine.spec.host is None and ready is not None and ready.reason == NO_FREE_HOST

        return [item for item in self.machines if _is_control_plane(item) and starved(item)]

    def _obstacle(self, host: Host, machine: SluiceMachine) -> str:
        if host.status.phase in (HostPhase.CLEANING, HostPhase.QUARANTINED):
            return host.status.phase.lower()
        if host.spec.claim or host.key.name in self._chosen:
            return "leased" if host.leased else "claimed"
        if host.is_hypervisor:
            return "kept as a hypervisor"
        if host.status.phase is HostPhase.SET_ASIDE:
            return "set aside"
        if not (is_free(host) or is_waking(host) or host.wakeable):
            return "unavailable"
        if host.status.profile and host.status.profile.drained:
            return "drained for an anomaly"
        # Two nodes of one name would be one node to Slurm, and two Hosts may be one machine.
        if _hostname(host) in self._names_in_use:
            return "with the host name of a claimed one"
        if not is_open_to(host, machine):
            return "on hold" if host.held else "moving elsewhere"
        needed = any(other.spec.accepts(host) for other in self._starved_controllers)
        if needed and not _is_control_plane(machine) and host.spec.move is None:
            return "kept for a control plane"
        return ""

    def _awaited(self, machine: SluiceMachine, matching: Sequence[Host]) -> list[str]:
        """The Hosts on their way to this group, if there is one for each machine that waits."""
        group = group_of(machine)
        arrived = {name for name, item in self._chosen.items() if group_of(item) == group}
        moving = (
            host.key.name for host in matching if host.spec.move and is_open_to(host, machine)
        )
        incoming = sorted(set(moving) - arrived)
        waiting = sum(group_of(item) == group and not item.spec.host for item in self.machines)
        return incoming if waiting <= len(incoming) else []


def _selects(machine: SluiceMachine, host: Host) -> bool:
    return machine.spec.host_selector.matches(host.metadata.labels)


def _fitting(machine: SluiceMachine, hosts: Sequence[Host]) -> list[Host]:
    shortfalls = [machine.spec.shortfall(host) for host in hosts]
    if all(shortfalls):
        counts = sorted(collections.Counter(map(str, shortfalls)).items())
        detail = "; ".join(f"on {count}, {cause}" for cause, count in counts)
        message = f"No Host meets spec.hostRequirements ({detail}). Add one, or ask for less."
        raise Problem("NoMatchingHost", message)
    return [host for host, shortfall in zip(hosts, shortfalls, strict=True) if not shortfall]


def _is_control_plane(machine: SluiceMachine) -> bool:
    return names.CONTROL_PLANE_LABEL in machine.metadata.labels


def _preference(host: Host) -> tuple[bool, bool, bool, float, int, str]:
    price = host.status.profile.number("price") if host.status.profile else None
    cost = math.inf if price is None else price
    name = host.key.name
    return host.spec.move is None, host.down, not host.online, cost, len(name), name


def _hostname(host: Host) -> str:
    return host.status.facts.hostname if host.status.facts else host.key.name
