"""How a Host is switched on and off."""

import enum
from typing import Annotated

from pydantic import Field

from sluice.core.resources import base

# No "@", so that a password cannot be put in the address, which events quote.
_ADDRESS = r"^(redfish|redfish\+http|ipmi|wol)://[-A-Za-z0-9._:/\[\]?=]+$"

# A Host's condition: whether it can be switched as wished, and if not, why.
CONDITION = "PowerManaged"

Seconds = Annotated[int, Field(ge=1, le=86400)]


class CredentialsReference(base.Model):
    name: base.ObjectName
    """Name of a Secret in the Host's namespace, with the entries `username` and `password`."""


class Trust(base.Model):
    ca: Annotated[str, Field(max_length=65536)] | None = None
    """The authorities that may sign the BMC's certificate, as PEM. By default, the system's."""
    fingerprint: Annotated[str, Field(pattern=r"^([0-9A-Fa-f]{2}:?){32}$")] | None = None
    """The SHA-256 of the one certificate to accept, whoever signed it."""
    insecure_skip_verify: bool | None = None
    """Accept any certificate. Whoever is on the path can then read the password."""


class Power(base.Model):
    address: Annotated[str, Field(pattern=_ADDRESS, max_length=512)]
    """redfish://BMC[/redfish/v1/Systems/ID], ipmi://BMC, or wol://BROADCAST?mac=MAC. Each may have
    a port. redfish+http:// has no TLS."""
    credentials_secret_ref: CredentialsReference | None = None
    """The BMC's login. Wake-on-LAN needs none."""
    tls: Trust | None = None
    """Which certificate a Redfish BMC must show."""
    uuid: Annotated[str, Field(pattern=r"^[0-9A-Fa-f]{8}(-?[0-9A-Fa-f]{4}){6}$")] | None = None
    """The UUID that this machine's BMC shows, where that is not the machine's own."""
    online: bool = True
    """Whether the Host should be on. One that is claimed or moving stays on all the same."""
    boot_timeout_seconds: Seconds = 900
    """How long one attempt to boot may take, until SSH answers."""
    boot_attempts: Annotated[int, Field(ge=1, le=10)] = 3
    """After this many failed attempts, the Host is set aside."""
    shutdown_timeout_seconds: Seconds = 300
    """How long a shutdown may take before the BMC cuts the power."""


class PowerState(enum.StrEnum):
    ON = "On"
    OFF = "Off"


class PowerStatus(base.Model):
    state: PowerState
    """What was last seen."""
    since: base.Time
    """When that was first seen."""
    boot_seconds: float | None = None
    """How long the last boot took, from switching on until the Host was checked."""
    attempts: int = 0
    """The attempts to boot since the Host was last up."""
    switched_at: str | None = None
    """When the shutdown, or the attempt to boot, that is under way began."""
    shutdown_accepted: bool | None = None
    """The machine found itself free, and began to shut down. It has not been seen up since."""
    planned_boots: list[str] = Field(default_factory=list)
    """The last boots that Sluice ended, which do not count against the Host's stability."""
