"""The transitions between a Host's phases, and the one writer of the phase."""

import logging
from collections.abc import Mapping

from sluice.core import clock
from sluice.core.kube.client import Client
from sluice.core.resources.hosts import Host, HostPhase, PhaseTimes
from sluice.core.resources.kinds import Json

log = logging.getLogger(__name__)

# A Host that has no phase yet counts as being in this one.
FIRST = HostPhase.UNAVAILABLE

# From each phase, where Sluice takes a Host, and why.
TRANSITIONS: Mapping[HostPhase, Mapping[HostPhase, str]] = {
    HostPhase.UNAVAILABLE: {
        HostPhase.AVAILABLE: "verified free",
        HostPhase.CLAIMED: "has a claim",
        HostPhase.CLEANING: "has a released claim",
        HostPhase.QUARANTINED: "has a claim that cannot be cleaned",
        HostPhase.POWERING_OFF: "wished off",
        HostPhase.OFF: "has no power",
        HostPhase.POWERING_ON: "being made, or migrated offline",
    },
    HostPhase.AVAILABLE: {
        HostPhase.UNAVAILABLE: "check failed",
        HostPhase.CLAIMED: "claimed",
        HostPhase.CLEANING: "claimed and released at once",
        HostPhase.POWERING_OFF: "wished off",
        HostPhase.POWERING_ON: "migrated offline",
    },
    HostPhase.CLAIMED: {
        HostPhase.CLEANING: "released",
        HostPhase.QUARANTINED: "cannot be cleaned",
        HostPhase.AVAILABLE: "claim removed, verified free",
        HostPhase.UNAVAILABLE: "claim removed",
        HostPhase.POWERING_OFF: "suspended by its borrower",
        HostPhase.POWERING_ON: "migrated offline",
    },
    HostPhase.CLEANING: {
        HostPhase.UNAVAILABLE: "verified clean",
        HostPhase.QUARANTINED: "cleaning failed",
    },
    HostPhase.QUARANTINED: {
        HostPhase.CLEANING: "retried",
        HostPhase.UNAVAILABLE: "claim ended",
    },
    HostPhase.POWERING_OFF: {
        HostPhase.OFF: "gone off",
        HostPhase.UNAVAILABLE: "shutdown refused",
        HostPhase.POWERING_ON: "claimed meanwhile",
        HostPhase.SET_ASIDE: "stuck, and wanted",
    },
    HostPhase.OFF: {HostPhase.POWERING_ON: "wanted"},
    HostPhase.POWERING_ON: {
        HostPhase.UNAVAILABLE: "up",
        HostPhase.CLAIMED: "up, and locked by its borrower",
        HostPhase.SET_ASIDE: "did not come up",
    },
    HostPhase.SET_ASIDE: {
        HostPhase.POWERING_ON: "retried",
        HostPhase.UNAVAILABLE: "up after all",
        HostPhase.CLAIMED: "up, and locked by its borrower",
    },
}

# Others change machines too. So a Host may be found in one of these, whatever its phase was.
FOUND: Mapping[HostPhase, str] = {
    HostPhase.UNAVAILABLE: "switched on by someone else, or no longer Sluice's to switch",
    HostPhase.CLAIMED: "its machine is lost under a claim",
    HostPhase.QUARANTINED: "its machine has failed, and may still run jobs",
    HostPhase.CLEANING: "its borrower has given it back",
    HostPhase.POWERING_OFF: "the provider is suspending it",
    HostPhase.OFF: "the provider has suspended it",
    HostPhase.POWERING_ON: "its machine is wanted, and does not run",
    HostPhase.SET_ASIDE: "its machine is lost, or could not be made",
}


def enter(host: Host, phase: HostPhase, *, found: bool = False) -> None:
    """Set the phase, which is stored with the rest of the status."""
    status, old = host.status, host.status.phase or FIRST
    if phase is not old and phase not in TRANSITIONS[old] and not (found and phase in FOUND):
        # It is made all the same, as a refusal would leave the Host stuck.
        log.warning("Host %s goes from %s to %s, which is not foreseen.", host.key, old, phase)
    status.phase_times = _times_after(host, phase)
    status.phase = phase


async def begin(api: Client, host: Host, phase: HostPhase, **fields: Json) -> None:
    """Store the phase now, provided that nobody has changed the Host since it was read.

    A claim is written with a version check too, so only one of the two can happen.
    """
    times = [item.to_json() for item in _times_after(host, phase) or ()]
    status = {"phase": phase, "phaseTimes": times or None, **fields}
    patch = {"metadata": {"resourceVersion": host.metadata.resource_version}, "status": status}
    written = await api.patch(Host.KIND, host.key, patch, subresource="status")
    host.metadata.resource_version = written["metadata"]["resourceVersion"]
    enter(host, phase)


def _times_after(host: Host, phase: HostPhase) -> list[PhaseTimes] | None:
    if phase is host.status.phase:
        return host.status.phase_times
    now = clock.now()
    others = (item for item in host.status.phase_times or () if item.phase is not phase)
    ended = (item.model_copy(update={"end": item.end or now}) for item in others)
    return [*ended, PhaseTimes(phase=phase, start=now)]
