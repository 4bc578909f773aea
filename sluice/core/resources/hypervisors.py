"""A libvirt Site's hypervisors."""

from typing import Annotated

from pydantic import Field

from sluice.core.resources import base
from sluice.core.resources.instances import ShortName

# With no parameters, since those can name a program to run, or switch off the checks of a peer.
_URI = (
    r"^qemu\+(tls://|ssh://[a-z_][-a-z0-9_.]*@)"
    r"([A-Za-z0-9][-A-Za-z0-9.]*|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?/system$"
)
LibvirtName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][-A-Za-z0-9_.]*$", max_length=64)]
Subnet = Annotated[str, Field(pattern=r"^[0-9]{1,3}(\.[0-9]{1,3}){3}/[0-9]{1,2}$")]
_ONE = "!(has(self.bridge) && has(self.network))"


class Hypervisor(base.Model):
    name: ShortName
    """What Hosts and rules call it."""
    uri: Annotated[str, Field(pattern=_URI, max_length=350)]
    """qemu+tls://HOST[:PORT]/system or qemu+ssh://USER@HOST[:PORT]/system."""
    cpus: Annotated[int, Field(ge=1, le=65536)]
    """How many processors its guests may have together."""
    memory_mib: Annotated[int, Field(ge=128, le=2**26, alias="memoryMiB")]
    """How much memory."""
    host: base.ObjectName | None = None
    """The Host that it is, so that it is switched off when empty, and on when needed."""
    migration_address: base.Address | None = None
    """Where the other hypervisors send it guests. By default, the host in its URI."""


class Libvirt(base.Model):
    model_config = base.checked_by((_ONE, "set bridge or network, not both"))

    hypervisors: list[Hypervisor] = Field(
        min_length=1, max_length=256, json_schema_extra=base.keyed_by("name")
    )
    """Where guests run."""
    pool: LibvirtName = "default"
    """The storage pool for images and disks: a folder, with the same path on each hypervisor."""
    bridge: LibvirtName | None = None
    """The hypervisors' bridge that guests join. Its network must have DHCP."""
    network: LibvirtName | None = None
    """A libvirt network in place of a bridge. With neither, the network `default`."""
    subnet: Subnet | None = None
    """Guests report their own addresses. With this, one outside it is not believed."""
    allow_emulation: bool = False
    """Also make guests on a hypervisor without KVM, where they run many times slower."""
    encrypt_migration: bool = True
    """Send a guest's memory and disk by TLS, for which QEMU needs certificates."""
