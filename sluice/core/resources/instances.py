"""The part of a Host that a Site's driver makes."""

import enum
from typing import Annotated, Literal

from pydantic import Field

from sluice.core.resources import base
from sluice.core.resources.amounts import Amounts

# A Host's condition: whether its machine can be suspended, resumed or migrated as wished.
CONDITION = "InstanceManaged"

Identifier = Annotated[str, Field(pattern=r"^[a-z0-9]{8,32}$")]
ShortName = Annotated[str, Field(pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$", max_length=30)]


class Stage(enum.StrEnum):
    ORDERED = "Ordered"
    BOOTING = "Booting"
    CAPTURING = "Capturing"
    SECURING = "Securing"
    CONFIGURED = "Configured"


class Record(base.Model):
    owner: Identifier
    """The Site's ownerID, which tags the machine."""
    place: Annotated[str, Field(max_length=2048)] | None = None
    """Where the machine is. It counts as gone only when this place says so. Remove this field if
    the place itself is gone for good."""
    size: Amounts
    """What it takes of the quota, whatever becomes of its flavor."""
    hourly_price: float = 0
    """Its price when it was ordered, in USD an hour."""
    image: Annotated[str, Field(max_length=1024)]
    """What it was started from."""
    recipe: Annotated[str, Field(max_length=63)]
    """A digest of what went into it, which labels its golden image."""
    golden: bool = False
    """Whether it was started from that image."""
    stage: Stage
    """How far it has come."""
    since: base.Time
    """When that stage began."""


class Failure(base.Model):
    reason: Annotated[str, Field(max_length=100)]
    """The cause, as one word for programs."""
    message: Annotated[str, Field(max_length=base.MAX_MESSAGE_LENGTH)]
    """The cause and the remedy, for people."""


class Instance(base.Model):
    id: Identifier
    """Tags the machine, so that it is found again if the answer to its creation is lost."""
    flavor: ShortName
    """One of the Site's flavors."""
    suspended: bool = False
    """Whether it should sleep. One that serves a cluster or is moving stays awake all the same."""
    hypervisor: ShortName | None = None
    """Where it should run, with libvirt. A change migrates it. By default, wherever it fits."""
    migration: Literal["Live", "Offline"] = "Live"
    """How it is migrated."""
    record: Record | None = None
    """Written by Sluice before it asks for the machine. Unlike a status, it survives `clusterctl
    move`."""
    failure: Failure | None = None
    """Why the machine could not be made. Sluice writes this."""

    @property
    def configured(self) -> bool:
        return bool(self.record and self.record.stage is Stage.CONFIGURED and not self.failure)


class InstanceState(enum.StrEnum):
    STARTING = "Starting"
    RUNNING = "Running"
    SUSPENDING = "Suspending"
    SUSPENDED = "Suspended"
    DESTROYING = "Destroying"
    FAILED = "Failed"


class InstanceStatus(base.Model):
    state: InstanceState
    """What the driver last showed."""
    hypervisor: str | None = None
    """Where it runs, with libvirt."""
    since: base.Time | None = None
    """When that was first seen."""
