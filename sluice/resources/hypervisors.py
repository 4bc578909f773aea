"""A libvirt Site's hypervisors."""

from typing import Annotated

from pydantic import Field

from sluice.resources import base
from sluice.resources.instances import ShortName


class Hypervisor(base.Model):
    name: ShortName
    """What Hosts and rules call it."""
    uri: str
    """Its libvirt connection."""
    cpus: Annotated[int, Field(ge=1, le=65536)]
    """How many processors its guests may have together."""
    memory_mib: Annotated[int, Field(ge=128, le=2**26, alias="memoryMiB")]
    """How much memory."""
    host: base.ObjectName | None = None
    """The Host that it is, so that it is switched off when empty, and on when needed."""


class Libvirt(base.Model):
    hypervisors: list[Hypervisor] = Field(
        min_length=1, max_length=256, json_schema_extra=base.keyed_by("name")
    )
    """Where guests run."""
