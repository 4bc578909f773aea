"""Which driver makes a Site's machines."""

from pydantic import Field

from sluice.core.resources import base
from sluice.core.resources.clouds import Ec2, OpenStack
from sluice.core.resources.hypervisors import Libvirt

_ONE = "[has(self.libvirt), has(self.ec2), has(self.openstack)].filter(x, x).size() == 1"


class Driver(base.Model):
    model_config = base.checked_by((_ONE, "set exactly one of libvirt, ec2 and openstack"))

    libvirt: Libvirt | None = None
    """QEMU guests on your own hypervisors."""
    ec2: Ec2 | None = Field(default=None, alias="ec2")
    """Amazon EC2."""
    openstack: OpenStack | None = None
    """An OpenStack cloud."""
