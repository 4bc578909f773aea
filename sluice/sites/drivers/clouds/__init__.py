"""EC2 and OpenStack through Libcloud, which is imported only when a Site needs it.

Libcloud signs, logs in and carries the requests. They are built here, as its node drivers read
only the first page of EC2's lists, put boot data in the URL, and tag no image as it is made.
"""

from collections.abc import Mapping

from sluice.core import extras
from sluice.core.errors import SluiceError
from sluice.core.resources.clouds import Ec2, OpenStack
from sluice.sites.drivers import interface


def connect(
    settings: Ec2 | OpenStack, owner: str, credentials: Mapping[str, bytes]
) -> interface.Driver:
    """It sends nothing yet. Keep the driver: it holds a login, and what it has just made."""
    try:
        extras.require("clouds", "libcloud")
    except SluiceError as error:
        raise interface.DriverError(interface.INVALID, str(error)) from None
    from sluice.sites.drivers.clouds import driver, ec2, openstack

    if isinstance(settings, Ec2):
        return driver.CloudDriver(ec2.Region(settings, owner, credentials))
    return driver.CloudDriver(openstack.Project(settings, owner, credentials))
