"""What a step in a Host's life returns: Stay, Go, or a Waiting, which may be a Problem."""

import dataclasses

from sluice.core.control.reconciling import Waiting
from sluice.core.resources.hosts import HostPhase


@dataclasses.dataclass(frozen=True)
class Stay:
    """The Host is ready, and is looked at again after `seconds`."""

    seconds: float


@dataclasses.dataclass(frozen=True)
class Go:
    """Enter `phase` and wait there. Without a `wait`, its handler runs at once."""

    phase: HostPhase
    wait: Waiting | None = None


Result = Stay | Go | Waiting
