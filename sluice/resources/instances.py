"""The part of a Host that a Site's driver makes."""

import enum
from typing import Annotated, Literal

from pydantic import Field

from sluice.resources import base

Identifier = Annotated[str, Field(pattern=r"^[a-z0-9]{8,32}$")]
ShortName = Annotated[str, Field(pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$", max_length=30)]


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
