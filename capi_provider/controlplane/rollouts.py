"""Decides the next change to the controller Machines: one at a time, and never losing the queue."""

import dataclasses
import enum
from collections.abc import Sequence


@dataclasses.dataclass(frozen=True)
class Controller:
    name: str
    provisioned: bool
    up_to_date: bool
    deleting: bool = False
    # Every host that it could use is taken, and the oldest controller has one of them.
    starved: bool = False
    # A MachineHealthCheck asks for it to be replaced.
    unhealthy: bool = False


class Verb(enum.Enum):
    CREATE = enum.auto()
    DELETE = enum.auto()


@dataclasses.dataclass(frozen=True)
class Step:
    verb: Verb
    name: str = ""


def next_step(
    controllers: Sequence[Controller], replicas: int, *, replaceable: bool
) -> Step | None:
    """`controllers` is oldest first. `replaceable` means that a new one can take the queue over."""
    live = [item for item in controllers if not item.deleting]
    starting = [item for item in live if not item.provisioned]
    for item in starting:
        if not item.up_to_date or item.unhealthy:
            return Step(Verb.DELETE, item.name)
    leaving = len(live) < len(controllers)
    outdated = [item for item in live if not item.up_to_date or item.unhealthy]
    if len(live) > replicas and not leaving:
        if not outdated:
            return Step(Verb.DELETE, live[-1].name)
        # In a full pool, the old controller's own host is the only one to be had.
        if replaceable and all(item.starved for item in starting):
            return Step(Verb.DELETE, outdated[0].name)
    # Age decides which controller is the primary, so they must be provisioned in that order.
    if starting or (leaving and not replaceable):
        return None
    if len(live) < replicas or (len(live) == replicas and outdated and replaceable and not leaving):
        return Step(Verb.CREATE)
    return None
