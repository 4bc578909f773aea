"""Picks the Host for a machine, or says why there is none."""

import collections
import dataclasses
from collections.abc import Collection, Sequence

from sluice.control.reconciling import Waiting
from sluice.resources.hosts import Host, HostPhase
from sluice.resources.selectors import Selector


@dataclasses.dataclass(frozen=True)
class Wish:
    selector: Selector
    site: str | None = None

    def matches(self, host: Host) -> bool:
        return self.selector.matches(host.metadata.labels) and self.site in (None, host.spec.site)


def is_free(host: Host) -> bool:
    ready = host.status.condition("Ready")
    checked = ready is not None and ready.observed_generation == host.metadata.generation
    available = host.status.phase is HostPhase.AVAILABLE and not host.status.is_true("Paused")
    return checked and available and host.spec.claim is None and not host.deleting


def choose(hosts: Sequence[Host], wish: Wish, spoken_for: Collection[str]) -> Host:
    """`spoken_for` names the Hosts that other machines are about to claim."""
    matching = [host for host in hosts if wish.matches(host)]
    if not matching:
        site = f" in site {wish.site}" if wish.site else ""
        raise Waiting(
            "NoMatchingHost",
            f"No Host{site} in this namespace matches spec.hostSelector. "
            "Add one, or correct the selector.",
        )
    # Two nodes of one name would be one node to Slurm, and two Hosts may be one machine.
    taken = {_hostname(h) for h in hosts if h.spec.claim or h.metadata.name in spoken_for}
    free = [host for host in matching if is_free(host) and _hostname(host) not in taken]
    if free:
        return min(free, key=lambda host: (len(host.metadata.name), host.metadata.name))
    counts = collections.Counter(_obstacle(host) for host in matching)
    detail = ", ".join(f"{count} {state}" for state, count in sorted(counts.items()))
    raise Waiting(
        "NoFreeHost",
        f"No matching Host is free ({detail}). Add a Host, or scale another group down.",
    )


def _hostname(host: Host) -> str:
    return host.status.facts.hostname if host.status.facts else host.metadata.name


def _obstacle(host: Host) -> str:
    if is_free(host):
        return "being claimed, or with the host name of a claimed one"
    if host.status.phase is HostPhase.AVAILABLE and host.spec.claim:
        return "claimed"
    if host.status.phase in (None, HostPhase.AVAILABLE):
        return "unavailable"
    return str(host.status.phase).lower()
