"""HostRequest: a machine's own request to become a Host."""

from typing import Annotated

from pydantic import Field

from sluice.core.resources import base
from sluice.core.resources.base import Column
from sluice.core.resources.kinds import Kind

APPROVED = "Approved"

_FIXED = base.rules(("self == oldSelf", "a request cannot be changed; deny it, and invite again"))
_PUBLIC_KEY = r"^(ssh-ed25519|ssh-rsa|ecdsa-sha2-nistp[0-9]{3}) [A-Za-z0-9+/]+={0,2}$"


class HostRequestSpec(base.Model):
    invitation: base.ObjectName
    """The ServiceAccount whose token made the request. The API server checks this."""
    address: base.Address
    """Where the machine says that the manager can reach it."""
    port: base.Port = 22
    """SSH port."""
    user: base.UnixName = "root"
    """SSH account."""
    host_key: Annotated[str, Field(pattern=_PUBLIC_KEY, max_length=4096)]
    """The public host key, which approval pins."""
    description: Annotated[str, Field(pattern=r"^[ -~]*$", max_length=200)] = ""
    """What the machine says of itself. Nothing has checked it."""


class HostRequest(base.Resource):
    """A machine asks to become the Host of this name. Nothing contacts it until it is approved."""

    KIND = Kind("sluice.dev", base.VERSION, "HostRequest")
    COLUMNS = (
        Column("Address", ".spec.address"),
        *base.condition_columns(APPROVED),
        Column("Description", ".spec.description", wide=True),
    )

    spec: HostRequestSpec = Field(json_schema_extra=_FIXED)
    """What the machine asks for."""
    status: base.Status = Field(default_factory=base.Status)
    """The admin's decision, which `sluice host approve` and `deny` write."""

    @property
    def decision(self) -> str | None:
        """Approved or Denied, unless it is pending."""
        found = self.status.condition(APPROVED)
        return found.reason if found else None
