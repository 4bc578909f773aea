"""What each way of making machines must offer.

Every call is safe to repeat, and touches only machines that carry this Site's owner tag.
"""

import dataclasses
from collections.abc import Sequence
from typing import Protocol

from sluice.core.errors import SluiceError
from sluice.core.resources.instances import InstanceState
from sluice.core.resources.sites import Flavor

# The provider refuses the credentials, or there are none.
LOGIN_REFUSED = "LoginRefused"
# The provider's own quota or capacity is used up.
NO_CAPACITY = "NoCapacity"
# An image, size, network or the like does not exist, or the driver cannot do this.
INVALID = "InvalidRequest"
# These two leave it unknown whether the request took effect.
UNREACHABLE = "ProviderUnreachable"
FAILED = "ProviderFailed"
UNCERTAIN = (UNREACHABLE, FAILED)


class DriverError(SluiceError):
    """Its message names the cause and the remedy, holds no secret, and is the same each time."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


@dataclasses.dataclass(frozen=True)
class Order:
    id: str
    name: str
    """The machine's host name."""
    flavor: Flavor
    image: str
    user_data: str = dataclasses.field(repr=False)
    hypervisor: str | None = None


@dataclasses.dataclass(frozen=True)
class Guest:
    id: str
    state: InstanceState
    address: str | None = None
    hypervisor: str | None = None
    unfinished: bool = False
    """Its creation was cut short. The same order, given again, completes it."""


@dataclasses.dataclass(frozen=True)
class Image:
    label: str
    """What it was captured as."""
    reference: str
    """For an order."""
    ready: bool


class Driver(Protocol):
    async def guests(self) -> Sequence[Guest]:
        """All of this Site's, also the half-made. It raises rather than leave one out."""

    async def create(self, order: Order) -> None:
        """The tags are part of the request, and a second order of one id makes nothing."""

    async def destroy(self, guest: str) -> None:
        """With its disks. One that is gone is no error."""

    async def suspend(self, guest: str) -> None: ...

    async def resume(self, guest: str) -> None: ...

    async def migrate(self, guest: str, hypervisor: str, *, live: bool) -> None: ...

    async def images(self) -> Sequence[Image]:
        """Those that this Site has captured."""

    async def capture(self, guest: str, label: str) -> None:
        """Take an image of a running guest's disk. The guest runs on."""

    async def delete_image(self, label: str) -> bool:
        """Return False, and keep it, while a guest's disk depends on it."""
