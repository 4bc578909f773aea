"""HostLease: machines lent to a person until a time."""

from typing import Annotated, Literal

from pydantic import Field

from sluice.resources import base
from sluice.resources.kinds import Kind


class Lending(base.Model):
    namespaces: list[str] = Field(default_factory=list)
    """Whose leases this Site serves."""


class HostLeaseSpec(base.Model):
    type: Literal["VM", "Host"] = "VM"
    """Virtual machines that are made for the lease, or whole Hosts of the pool."""
    count: Annotated[int, Field(ge=1, le=64)] = 1
    """How many."""
    user: base.UnixName
    """The account to log in as."""
    until: base.Time
    """When the lease ends."""


class HostLease(base.Resource):
    """Lends a person machines, with their SSH key, until a time."""

    KIND = Kind("sluice.dev", base.VERSION, "HostLease")

    spec: HostLeaseSpec
    """What is lent, to whom, and until when."""
